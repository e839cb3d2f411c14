"""Training an attribute network on some of the seen classes: for the fit, and for rehearsals."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from skimbal._inputs import TensorSource, hold_out
from skimbal._params import Configured, or_auto, unpack
from skimbal._solvers._zero_shot import class_folds
from skimbal._training import Net, Objective, Rows
from skimbal.backbones import PHOTO_BACKBONE, choose_backbone
from skimbal.estimators._attribute_heads import choose_view, solve_head
from skimbal.estimators._attribute_network import (
    AttributeNetwork,
    AttributeObjective,
    AttributePlan,
    ViewPlan,
)
from skimbal.estimators._descriptions import Descriptions, scale_descriptions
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
        self.features: Any = None

    def describe(self, seen: NDArray) -> torch.Tensor:
        """Return the scaled descriptions of all classes, given a mask of those that train."""
        mask = np.r_[seen, np.zeros(len(self.values) - len(seen), dtype=bool)]
        return torch.from_numpy(
            scale_descriptions(self.values, mask, self.estimator.centre_attributes)
        )

    def train(self, train: Rows, valid: Rows | None, seen: NDArray, stage: str = "") -> Net:
        """Train on rows of the classes in the mask ``seen``; ``stage`` names a rehearsal."""
        estimator, job, n_seen = self.estimator, self.job, int(seen.sum())
        train = replace(train, codes=(np.cumsum(seen) - 1)[train.codes])
        descriptions = self.describe(seen)
        mask = np.r_[seen, np.zeros(len(descriptions) - len(seen), dtype=bool)]
        others = descriptions[~mask] if estimator.softmax == "all" else descriptions[:0]
        descriptions = torch.cat([descriptions[mask], others])
        history = None if stage else job.history
        if history is not None:
            network = copy.deepcopy(job.previous.module_)
            trained_on = network.descriptions[:n_seen].cpu()
            if not torch.equal(trained_on, descriptions[:n_seen].float()):
                raise ValueError(
                    "warm_start needs the seen classes' descriptions of the first fit."
                )
        else:
            plan = AttributePlan(self.blueprint, descriptions.shape[1], len(descriptions))
            network = plan.build(copy.deepcopy(self.backbone) if self.moves else self.backbone)
            network.descriptions.copy_(descriptions)
            if self.ridge and (self.n_frozen or not self.moves):
                network = self._solve(network, self._features(network, train), descriptions, seen)

        objective = AttributeObjective(n_seen, estimator.attribute_balance, 1 - self.ridge)
        n_frozen = 0 if history and self.moves else min(self.n_frozen, self.n_epochs)
        for frozen, n_epochs in (True, n_frozen), (False, self.n_epochs - n_frozen):
            if n_epochs:
                net = self._net(network, objective, warm_up=frozen and n_epochs < self.n_epochs)
                net.callbacks = None if stage else net.callbacks
                course = estimator._course(job, self.recipe, train, valid, watched=not stage)
                course.n_epochs, course.freeze_epochs = n_epochs, np.inf if frozen else 0
                course.checkpoints = job.checkpoints(f"{stage}-{'head' if frozen else 'all'}")
                if (frozen or not self.moves) and course.augment is None:
                    course.train = self._features(network, train, cached=job.previous is None)
                    course.valid = valid and self._features(network, valid, cached=False)
                    network.reads_features = True
                history = net.follow(course, history).history
                network.reads_features = False
        if self.ridge and self.moves:
            features = self._features(network, train, cached=False)
            net.module = net.module_ = self._solve(network, features, descriptions, seen).eval()
        return net

    def _net(self, network: AttributeNetwork, objective: AttributeObjective, warm_up: bool) -> Net:
        net = self.estimator._net(self.job, self.recipe, network, objective)
        if warm_up:  # as in the paper, Adam trains the head before the chosen optimizer takes over
            net.optimizer, net.lr = "adam", head_recipe(1, self.ridge).lr
        return net

    def _solve(
        self, network: AttributeNetwork, features: Rows, descriptions: torch.Tensor, seen: NDArray
    ) -> AttributeNetwork:
        if self.view is None:
            where = np.flatnonzero(seen)

            def describe(kept: NDArray) -> torch.Tensor:
                return self.describe(np.isin(np.arange(len(seen)), where[kept]))[where]

            self.view = choose_view(
                features, describe if self.describable else None, self.estimator.hidden, self.rng
            )
        return solve_head(network, features, descriptions, self.view).to(self.job.device)

    def _features(self, network: AttributeNetwork, rows: Rows, cached: bool = True) -> Rows:
        """Return rows as the backbone's features; those of the untrained one are computed once."""
        if cached and self.features is None:
            self.features = self._features(network, self.job.rows, cached=False).source
        if cached:
            order = np.argsort(self.job.rows.index)
            index = order[np.searchsorted(self.job.rows.index, rows.index, sorter=order)]
            return replace(rows, reader=None, source=self.features, index=index)
        net = self.estimator._net(
            self.job, self.recipe, BackboneOnly(network.backbone), Objective()
        )
        features = net.for_prediction().collect(
            rows, lambda features, _: features, self.estimator.verbose
        )
        source = TensorSource(features).to(self.job.device)
        return replace(rows, reader=None, source=source, index=np.arange(len(rows)))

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
            network = self.train(rows[~spared & ~unseen], None, ~held, f"-rehearsal{i}")
            judged = thin(rows[spared | unseen], 200)
            module = network.module_
            module.descriptions = self.describe(~held)[: self.n_seen].to(module.descriptions)
            module.reads_features = not self.moves
            judged = judged if self.moves else self._features(module, judged)
            logits = network.held_out_logits(judged)[:, 0].double().numpy()
            rehearsals.append(Rehearsal(logits, judged.codes[:, 0], held))
        return rehearsals


class BackboneOnly(torch.nn.Module):
    """A backbone in the form that a net runs."""

    exact = False

    def __init__(self, backbone: torch.nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.backbone(x)
        return features, features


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
