"""Training an attribute network on some of the seen classes: for the fit, and for rehearsals."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from skimbal._inputs import hold_out
from skimbal._params import Configured, or_auto, unpack
from skimbal._solvers._zero_shot import class_folds
from skimbal._training import Net, Rows
from skimbal.backbones import PHOTO_BACKBONE, choose_backbone
from skimbal.estimators._attribute_heads import choose_view, solve_head
from skimbal.estimators._attribute_network import (
    AttributeNetwork,
    AttributeObjective,
    AttributePlan,
    ViewPlan,
)
from skimbal.estimators._descriptions import Descriptions, scale_descriptions
from skimbal.estimators._features import Features
from skimbal.estimators._job import Job, thin
from skimbal.estimators._recipes import head_recipe, image_recipe, table_recipe
from skimbal.estimators._rehearsal import Rehearsal

# The automatic backbone for colour images stays frozen, so it can afford to see more pixels.
_PHOTO_SIDE = 160


class AttributeTrainer:
    """The stages of an ABNZeroShotClassifier's fit.

    The head trains alone while the backbone is frozen, and then everything trains. With
    ``solver="ridge"`` the head starts from its closed form, and returns to it after the
    backbone has moved.
    """

    def __init__(self, estimator: Any, job: Job, table: Descriptions) -> None:
        self.estimator, self.job = estimator, job
        self.rng = np.random.default_rng(job.seed)
        self.ridge = estimator.solver == "ridge"
        # Seen classes first, so that a row's class number is also its place here.
        self.values = np.r_[table.values[table.seen], table.values[~table.seen]]
        self.n_seen = int(table.seen.sum())
        self.view: ViewPlan | None = (
            None if job.previous is None else job.previous.module_.plan.view
        )
        self.describable = estimator.class_attributes is not None

        shape = job.rows.reader.shape
        backbone = automatic_backbone(estimator.backbone, estimator.pretrained, shape)
        self.blueprint, pretrained, module = choose_backbone(
            backbone, estimator.pretrained, job.rows.reader
        )
        self.backbone = self.blueprint.build(pretrained, module)
        learns = any(parameter.requires_grad for parameter in self.backbone.parameters())
        self.n_frozen = or_auto(estimator.freeze_epochs, 0 if learns and not pretrained else np.inf)
        if not learns or self.n_frozen >= or_auto(estimator.max_epochs, np.inf):
            self.recipe = head_recipe(len(job.rows), self.ridge)
        elif len(shape) == 1:
            self.recipe = table_recipe(job.rows.shape, [self.n_seen], "module")
        else:
            self.recipe = image_recipe(job.rows, self.backbone if pretrained else None)
            self.recipe.lr /= 5 if pretrained else 1  # knowledge of unseen classes must survive
        self.n_epochs = or_auto(estimator.max_epochs, self.recipe.n_epochs)
        if estimator.max_epochs == "auto" and self.n_frozen < np.inf:
            self.n_epochs += self.n_frozen
        self.moves = learns and self.n_frozen < self.n_epochs
        training = estimator.max_epochs, estimator.lr, estimator.optimizer
        #: The default steps hardly move a solved head, so rehearsals do without them.
        self.only_polishes = self.ridge and not self.moves and training == ("auto", "auto", "adamw")
        bfloat16 = estimator._uses_bfloat16(job.device, shape)
        self.features = Features(job, self.blueprint.name == "linear", bfloat16, estimator.verbose)

    def train(self, train: Rows, valid: Rows | None, seen: NDArray, rehearsal: str = "") -> Net:
        """Train on rows of the classes in the mask ``seen``, for the fit or a named rehearsal."""
        estimator, job = self.estimator, self.job
        train = replace(train, codes=(np.cumsum(seen) - 1)[train.codes])
        history = None if rehearsal else job.history
        network = self._new_network(train, seen) if history is None else self._previous(seen)
        objective = AttributeObjective(int(seen.sum()), estimator.attribute_balance, 1 - self.ridge)
        n_frozen = 0 if history and self.moves else min(self.n_frozen, self.n_epochs)
        stages = {"head": n_frozen, "all": self.n_epochs - n_frozen}
        for stage in filter(stages.__getitem__, stages):
            net = estimator._net(job, self.recipe, network, objective)
            net.callbacks = None if rehearsal else net.callbacks
            if rehearsal and self.only_polishes:
                return net.for_prediction()
            if stage == "head" and stages["all"]:  # as in the paper, Adam trains the head first
                net.optimizer, net.lr = "adam", head_recipe(len(train), self.ridge).lr
            course = estimator._course(job, self.recipe, train, valid, watched=not rehearsal)
            course.n_epochs, course.freeze_epochs = stages[stage], np.inf if stage == "head" else 0
            course.checkpoints = job.checkpoints(f"{rehearsal}-{stage}")
            if (stage == "head" or not self.moves) and course.augment is None:
                course.train = self.features.recall(network.backbone, train)
                course.valid = valid and self.features.compute(network.backbone, valid)
                network.reads_features = True
            history = net.follow(course, history).history
            network.reads_features = False
        if self.ridge and self.moves:
            features = self.features.compute(network.backbone, train)
            net.module = net.module_ = self._solve(network, features).eval()
        return net

    def rehearse(self, n_rehearsals: int | str) -> list[Rehearsal]:
        """Train without some classes and some rows, and return the logits of what was left out."""
        n_rehearsals = or_auto(n_rehearsals, 1 if self.moves else 5)
        if self.n_seen < 3 or not self.describable:
            return []
        rows, rehearsals = self.job.rows, []
        spared = hold_out(rows.codes, 0.15, self.rng)
        for i, held in enumerate(class_folds(self.n_seen, n_rehearsals, self.rng, least=1)):
            unseen = held[rows.codes[:, 0]]
            if not (spared & ~unseen).any():
                continue
            net = self.train(rows[~spared & ~unseen], None, ~held, f"-rehearsal{i}")
            judged, network = thin(rows[spared | unseen], 200), net.module_
            network.descriptions = self._describe(~held)[: self.n_seen].to(network.descriptions)
            if not self.moves:
                judged = self.features.recall(network.backbone, judged)
                network.reads_features = True
            logits = net.held_out_logits(judged)[:, 0].double().numpy()
            rehearsals.append(Rehearsal(logits, judged.codes[:, 0], held))
        return rehearsals

    def _describe(self, seen: NDArray) -> torch.Tensor:
        """Return the scaled descriptions of all classes, given a mask of those that train."""
        centred = self.estimator.centre_attributes
        return torch.from_numpy(scale_descriptions(self.values, np.flatnonzero(seen), centred))

    def _in_softmax(self, seen: NDArray) -> torch.Tensor:
        """Return the descriptions in the training softmax, with those that have rows first."""
        order = np.flatnonzero(seen)
        if self.estimator.softmax == "all":
            order = np.r_[order, np.setdiff1d(np.arange(len(self.values)), order)]
        return self._describe(seen)[order]

    def _new_network(self, train: Rows, seen: NDArray) -> AttributeNetwork:
        descriptions = self._in_softmax(seen)
        plan = AttributePlan(self.blueprint, descriptions.shape[1], len(descriptions))
        network = plan.build(copy.deepcopy(self.backbone) if self.moves else self.backbone)
        network.descriptions.copy_(descriptions)
        if self.ridge and (self.n_frozen or not self.moves):
            return self._solve(network, self.features.recall(network.backbone, train))
        return network

    def _previous(self, seen: NDArray) -> AttributeNetwork:
        network = copy.deepcopy(self.job.previous.module_)
        before, now = network.descriptions.cpu(), self._describe(seen).float()
        if not torch.equal(before[: self.n_seen], now[: self.n_seen]):
            raise ValueError("warm_start needs the seen classes' descriptions of the first fit.")
        return network

    def _solve(self, network: AttributeNetwork, features: Rows) -> AttributeNetwork:
        if self.view is None:  # the fit itself comes first and chooses; rehearsals follow it
            describe = self._describe if self.describable else None
            self.view = choose_view(features, describe, self.estimator.hidden, self.rng)
        descriptions = network.descriptions.cpu().double()
        return solve_head(network, features, descriptions, self.view).to(self.job.device)


def automatic_backbone(backbone: Any, pretrained: Any, shape: tuple[int, ...]) -> Any:
    """Resolve "auto": a table's columns pass through, and colour images get pretrained features."""
    name, options = unpack(backbone)
    if not isinstance(name, str) or name != "auto":
        return backbone
    if len(shape) == 1:
        return Configured("mlp" if options else "linear", **options)
    if shape[0] == 3 and min(shape[1:]) >= 32 and pretrained:
        return Configured(PHOTO_BACKBONE, **{"size": max(_PHOTO_SIDE, min(shape[1:])), **options})
    return backbone
