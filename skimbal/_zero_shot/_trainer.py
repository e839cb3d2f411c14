"""Training an attribute network on some of the seen classes: for the fit, and for rehearsals."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from skimbal._base._defaults import head_defaults
from skimbal._device import seeded
from skimbal._inputs import Splitter, flattened
from skimbal._training import Net, Rows, TrainConfig, encode
from skimbal._zero_shot._closed_form import class_folds
from skimbal._zero_shot._descriptions import Descriptions, scale_descriptions
from skimbal._zero_shot._heads import choose_feature_map, solve_head
from skimbal._zero_shot._network import AttributeNetwork, AttributeObjective
from skimbal._zero_shot._rehearsal import Rehearsal


@dataclass(kw_only=True)
class AttributeTrainer:
    """The stages of an ABNZeroShotClassifier's fit.

    The head trains alone while the backbone is frozen, and then everything trains. With ``ridge``
    the head starts from its closed form, and returns to it after the backbone has moved.
    """

    config: TrainConfig
    backbone: nn.Module
    rows: Rows
    splitter: Splitter
    table: Descriptions
    described: bool
    ridge: bool
    centred: bool
    softmax: str
    hidden: str
    verbose: bool | int | str
    checkpoint: Path | None

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.config.seed)
        # Seen classes first, so that a row's class number is also its place here.
        self.values = np.r_[self.table.values[self.table.seen], self.table.values[~self.table.seen]]
        self.n_seen = int(self.table.seen.sum())
        self.moves = self.config.freeze_epochs < self.config.max_epochs
        self.layer: tuple[str, bool] | None = None
        self.frozen_features: Rows | None = None

    def new_network(self, train: Rows, seen: NDArray) -> AttributeNetwork:
        """Return a network for the classes in the mask ``seen``, solved if it can be."""
        order = np.flatnonzero(seen)
        if self.softmax == "all":  # those that have rows come first
            order = np.r_[order, np.setdiff1d(np.arange(len(self.values)), order)]
        descriptions = self.describe(seen)[order]
        backbone = copy.deepcopy(self.backbone) if self.moves else self.backbone
        if self.ridge and self.config.freeze_epochs:
            return self._solve(backbone, self._recall(train), descriptions)
        with seeded(self.config.seed):
            network = AttributeNetwork(backbone, descriptions.shape[1], len(descriptions))
        network.descriptions.copy_(descriptions)
        return network

    def train(self, net: Net, train: Rows, valid: Rows | None, name: str = "") -> None:
        """Train the head, and then everything."""
        config, warm = net.config, bool(net.history)
        n_frozen = 0 if warm and self.moves else config.freeze_epochs
        stages = {"head": n_frozen, "all": config.max_epochs - n_frozen}
        for stage in filter(stages.__getitem__, stages):
            alone, rows, held_out = stage == "head", train, valid
            net.config = replace(config, freeze_epochs=alone * (len(net.history or ()) + n_frozen))
            net.max_epochs, net.optimizer, net.lr = stages[stage], config.optimizer, config.lr
            if alone and stages["all"]:  # as in the paper, Adam trains the head first
                net.optimizer, net.lr = "adam", head_defaults(train, self.ridge).lr
            if alone and config.augment is None:
                rows, held_out = self._recall(train), valid and self._encode(self.backbone, valid)
            path = self.checkpoint and self.checkpoint.with_suffix(f".{name}{stage}.pt")
            net.fit_loop(rows, valid=held_out, checkpoint=path)
        if self.ridge and self.moves:
            backbone, descriptions = net.module_.backbone, net.module_.descriptions.cpu().double()
            net.module = self._solve(backbone, self._encode(backbone, train), descriptions).eval()
            net.for_prediction()

    def rehearse(self, fitted: Net, polish: bool) -> list[Rehearsal]:
        """Train without some classes and some rows, and return the logits of what was left out."""
        if self.n_seen < 3 or not self.described:
            return []
        rows, config, rehearsals = self.rows, self.config, []
        trains, spared = (mask[:, 0] for mask in self.splitter.split(1, 0.15, self.rng))
        for i, held in enumerate(class_folds(self.n_seen, config.n_rehearsals or 0, self.rng, 1)):
            unseen = held[rows.y]
            if (
                not (spared & ~unseen).any()
                or len(np.unique(rows.y[trains & ~unseen])) < (~held).sum()
            ):
                continue
            train = replace(rows, codes=(np.cumsum(~held) - 1)[rows.codes])[trains & ~unseen]
            network = self.new_network(train, ~held)
            objective = AttributeObjective(
                int((~held).sum()), fitted.criterion_.balance, self.ridge
            )
            net = Net(network, objective, config=config, group=fitted.group, verbose=self.verbose)
            if polish:
                self.train(net, train, None, f"rehearsal{i}.")
            network = net.for_prediction().module_
            network.descriptions = self.describe(~held)[: self.n_seen].to(network.descriptions)
            judged = rows[spared | unseen].subsample_per_class(200)
            logits = net.logits(judged if self.moves else self._recall(judged))
            rehearsals.append(Rehearsal(logits[:, 0].double().numpy(), judged.y, held))
        return rehearsals

    def describe(self, seen: NDArray) -> torch.Tensor:
        """Return the scaled descriptions of all classes, given a mask of those that train."""
        return torch.from_numpy(scale_descriptions(self.values, np.flatnonzero(seen), self.centred))

    def _encode(self, backbone: nn.Module, rows: Rows) -> Rows:
        if self.config.backbone == "linear":  # there is nothing to compute, and X may be large
            assert rows.reader is not None
            source = flattened(rows.reader, rows.source)
            return replace(rows, reader=None, source=source, encoded=True)
        device = torch.device(self.config.device)
        return encode(backbone, rows, device, self.config.precision, self.verbose)

    def _recall(self, rows: Rows) -> Rows:
        """Return some of the fit's rows as the features of the backbone before it trains."""
        if self.frozen_features is None:
            self.frozen_features = self._encode(self.backbone, self.rows)
        order = np.argsort(self.rows.index)
        found = self.frozen_features[
            order[np.searchsorted(self.rows.index, rows.index, sorter=order)]
        ]
        return replace(found, codes=rows.codes, weights=rows.weights)

    def _solve(
        self, backbone: nn.Module, features: Rows, descriptions: torch.Tensor
    ) -> AttributeNetwork:
        if self.layer is None:  # the fit itself comes first and chooses; rehearsals follow it
            describe = self.describe if self.described else None
            self.layer = choose_feature_map(features, describe, self.hidden, self.rng)
        with seeded(self.config.seed):
            return solve_head(backbone, features, descriptions, *self.layer).to(self.config.device)
