"""Training an attribute network on some of the seen classes: for the fit, and for rehearsals."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._defaults import head_recipe
from skimbal._device import seeded
from skimbal._inputs import flattened
from skimbal._training import Net, Rows, TrainConfig, collect, encode
from skimbal._validation import Folds
from skimbal._zero_shot._closed_form import class_folds
from skimbal._zero_shot._descriptions import Descriptions
from skimbal._zero_shot._examples import SHOTS, Examples, class_means, count_groups, is_scarce
from skimbal._zero_shot._heads import choose_feature_map, solve_head
from skimbal._zero_shot._network import AttributeNetwork, AttributeObjective
from skimbal._zero_shot._rehearsal import Rehearsal
from skimbal._zero_shot._scores import Scores

# More rows than this would hardly move a class's mean.
_MOST_AVERAGED = 2000


@dataclass(kw_only=True)
class AttributeTrainer:
    """The stages of an ABNZeroShotClassifier's fit.

    The head trains alone while the backbone is frozen, and then everything trains. With ``ridge``
    the head starts from its closed form, and returns to it after the backbone has moved.
    """

    config: TrainConfig
    backbone: nn.Module
    rows: Rows
    folds: Folds
    table: Descriptions
    described: bool
    #: Which of a row's features each attribute is, where descriptions are read as its texts are.
    shared: NDArray | None
    ridge: bool
    centred: bool
    softmax: str
    hidden: str
    verbose: bool | int | str
    checkpoint: Path | None

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.config.seed)
        # Seen classes first, so that a row's class number is also its place here.
        self.order = np.argsort(~self.table.seen, kind="stable")
        self.n_seen = int(self.table.seen.sum())
        self.moves = self.config.freeze_epochs < self.config.max_epochs
        self.layer: tuple[str, bool] | None = None
        self.frozen_features: Rows | None = None

    def new_network(self, train: Rows, seen: NDArray) -> AttributeNetwork:
        """Return a network for the classes in the mask ``seen``, solved if it can be."""
        order = np.flatnonzero(seen)
        if self.softmax == "all":  # those that have rows come first
            order = np.r_[order, np.setdiff1d(np.arange(len(self.order)), order)]
        descriptions = self.describe(seen)[order]
        backbone = copy.deepcopy(self.backbone) if self.moves else self.backbone
        if self.ridge and self.config.freeze_epochs:
            return self._solve(backbone, self.recall(train), descriptions)
        with seeded(self.config.seed):
            network = AttributeNetwork(backbone, descriptions.shape[1], len(descriptions))
        network.descriptions.copy_(descriptions)
        return network

    def resume(self, network: AttributeNetwork) -> None:
        """Go on with an earlier fit's network, which must have had the same descriptions."""
        now = self.describe(np.ones(self.n_seen, dtype=bool))[: self.n_seen].float()
        before = network.descriptions[: self.n_seen].cpu()
        # An encoder's rounding depends on the device, and on the other texts of its batch.
        tolerance = 0.0 if self.table.texts is None else 0.01
        if before.shape != now.shape or (before - now).abs().max() > tolerance:
            raise ValueError("warm_start needs the seen classes' descriptions of the first fit.")
        if network.feature_map is not None:
            self.layer = network.feature_map.hidden, network.feature_map.per_column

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
                net.optimizer, net.lr = (
                    "adam",
                    head_recipe(len(train), len(train), self.ridge, config).lr,
                )
            if alone and config.augment is None:
                rows, held_out = self.recall(train), valid and self._encode(self.backbone, valid)
            path = self.checkpoint and self.checkpoint.with_suffix(f".{name}{stage}.pt")
            net.fit_loop(rows, valid=held_out, checkpoint=path)
        if self.ridge and self.moves:
            backbone, descriptions = net.module_.backbone, net.module_.descriptions.cpu().double()
            net.module = self._solve(backbone, self._encode(backbone, train), descriptions).eval()
            net.for_prediction()

    def rehearse(self, fitted: Net, polish: bool) -> dict[int, list[Rehearsal]]:
        """Train without some classes and rows; return their logits, for each number of examples."""
        rehearsals: dict[int, list[Rehearsal]] = defaultdict(list)
        if self.n_seen < 3 or not self.described:
            return rehearsals
        rows, config, balance = self.rows, self.config, fitted.criterion_.balance
        trains, spared = (m[:, 0] & (rows.y >= 0) for m in self.folds.split(1, 0.15, self.rng))
        for i, held in enumerate(class_folds(self.n_seen, config.n_rehearsals or 0, self.rng, 1)):
            unseen = held[rows.y] & (rows.y >= 0)
            train = replace(rows, codes=(np.cumsum(~held) - 1)[rows.codes])[trains & ~unseen]
            if not (spared & ~unseen).any() or len(np.unique(train.y)) < (~held).sum():
                continue
            objective = AttributeObjective(int((~held).sum()), balance, self.ridge)
            network = self.new_network(train, ~held)
            net = Net(network, objective, config=config, group=fitted.group, verbose=self.verbose)
            if polish:
                self.train(net, train, None, f"rehearsal{i}.")
            judged = rows[spared | unseen].subsample_per_class(200)
            for shots, rehearsal in self._judge(net.for_prediction().module_, train, judged, held):
                rehearsals[shots].append(rehearsal)
        return rehearsals

    def _judge(
        self, network: AttributeNetwork, train: Rows, judged: Rows, held: NDArray
    ) -> Iterator[tuple[int, Rehearsal]]:
        hidden, descriptions = (
            self.hidden_layer(network, judged),
            self.describe(~held).numpy()[: self.n_seen],
        )

        def rehearsal(examples: Examples | None, kept: NDArray) -> Rehearsal:
            scores = Scores(network, descriptions, examples)
            logits = (hidden @ scores.to_classes.float()).numpy() + scores.bias
            return Rehearsal(
                logits[kept], judged.y[kept], held, scores.distances(hidden[kept]).numpy()
            )

        if not self.ridge:
            yield 0, rehearsal(None, np.ones(len(judged), dtype=bool))
            return
        known = Examples.empty(self.n_seen, network.centres.shape[1], network.variance, np.inf)
        known = known.with_means(
            np.flatnonzero(~held), count_groups(train.y, train.groups), network.centres.numpy()
        )
        yield 0, rehearsal(known, np.ones(len(judged), dtype=bool))
        numbered = replace(judged, index=np.arange(len(judged)))[held[judged.y]]
        kept = ~np.isin(judged.groups, numbered.subsample_per_class(SHOTS[-1]).groups)
        for shots in SHOTS[1:] if len(np.unique(held[judged.y[kept]])) == 2 else ():
            few = numbered.subsample_per_class(shots)
            points = (hidden[few.index] @ network.projection.cpu()).numpy()
            yield (
                shots,
                rehearsal(
                    known.with_means(*class_means(points, few.y, few.weights, few.groups)), kept
                ),
            )

    def gather(
        self,
        network: AttributeNetwork,
        labels: NDArray,
        counts: NDArray,
        lifts: list[float],
        earlier: Examples | None,
    ) -> Examples | None:
        """Return what the fit's rows say about their classes, scarce ones included."""
        if network.feature_map is None or not (self.described and self.ridge):
            return None
        classes = self.table.classes
        variance = network.variance or (earlier.variance if earlier else 1.0)
        plenty = float(np.median(counts[~is_scarce(counts) & (counts > 0)])) / 2
        examples = Examples.empty(len(classes), network.projection.shape[1], variance, plenty)
        # A lift never grows with the examples. One that was not rehearsed is the one before it.
        examples.lifts = np.minimum.accumulate((lifts + lifts[-1:] * len(SHOTS))[: len(SHOTS)])[1:]
        rows = replace(self.rows, codes=np.searchsorted(classes, labels)[:, None])
        rows = rows.subsample_per_class(_MOST_AVERAGED)
        hidden = self.hidden_layer(network, rows).numpy()
        found, n, means = class_means(hidden, rows.y, rows.weights, rows.groups)
        return examples.with_means(found, n, means @ network.projection.numpy(force=True))

    def hidden_layer(self, network: AttributeNetwork, rows: Rows) -> Tensor:
        """Return the hidden layer for some of the fit's rows."""
        rows = rows if self.moves else self.recall(rows)
        place = network.backbone, torch.device(self.config.device), self.config.precision
        return collect(lambda x: network.eval().predict(x, rows.encoded)[0], rows, *place)

    def describe(self, seen: NDArray) -> Tensor:
        """Return the scaled descriptions of all classes, given a mask of those that train."""
        trains = np.isin(np.arange(len(self.order)), self.order[np.flatnonzero(seen)])
        return torch.from_numpy(self.table.scaled(trains, self.centred)[self.order])

    def _encode(self, backbone: nn.Module, rows: Rows) -> Rows:
        if self.config.backbone == "linear":  # there is nothing to compute, and X may be large
            assert rows.reader is not None
            source = flattened(rows.reader, rows.source)
            return replace(rows, reader=None, source=source, encoded=True)
        device = torch.device(self.config.device)
        return encode(backbone, rows, device, self.config.precision, self.verbose)

    def recall(self, rows: Rows) -> Rows:
        """Return some of the fit's rows as the features of the backbone before it trains."""
        if self.frozen_features is None:
            self.frozen_features = self._encode(self.backbone, self.rows)
        order = np.argsort(self.rows.index)
        found = self.frozen_features[
            order[np.searchsorted(self.rows.index, rows.index, sorter=order)]
        ]
        return replace(found, codes=rows.codes, weights=rows.weights)

    def _solve(self, backbone: nn.Module, features: Rows, descriptions: Tensor) -> AttributeNetwork:
        shared = self.shared if self.config.backbone == "linear" else None
        if self.layer is None:  # the fit itself comes first and chooses; rehearsals follow it
            describe = self.describe if self.described else None
            self.layer = choose_feature_map(features, describe, self.hidden, self.rng, shared)
        with seeded(self.config.seed):
            head = solve_head(backbone, features, descriptions, self.described, *self.layer, shared)
            return head.to(self.config.device)
