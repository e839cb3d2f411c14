"""From a row's views to its surprise, calibrated on rows that made no centre."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._novelty._centres import View, distances, find_centres
from skimbal._novelty._standards import standards
from skimbal._novelty._surprise import Surprise
from skimbal._typing import State
from skimbal._validation import Split

# A row that is one in n for its own class counts as at most one in n plus this many.
_SLACK = 7
# The rate holds among all rows, and also if each counts by this power of its class's size. At -1,
# classes would count alike; but a tiny one looks odder when part of it is held out than it is.
_RARITY_POWER = -0.5
# How many standard deviations further a class counts for each unit that its logit trails by.
_DOUBT = 10.0
_LONE_FACTOR = 1.5
_VALUES_AT_ONCE = 2**22


class Known(NamedTuple):
    """A sample of the training rows."""

    points: Tensor
    #: The points that they would have if they had been no part of the sample.
    as_if_new: Tensor
    labels: NDArray
    #: How many of all rows each stands for.
    weights: NDArray
    groups: NDArray
    split: Split
    #: A classifier's held-out logits of the classes, if there are any.
    logits: Tensor | None = None


class NoveltyScore(nn.Module):
    """The lower of two surprises, each from the distances to the nearest centre.

    The first measures all distances alike, and so takes rare rows for novel. The second measures
    them by what is usual in the centre's class, and limits how often any class is rejected. It
    passes over classes that a classifier finds unlikely, or a class of varied defects would excuse
    every odd row that is predicted to be good.
    """

    centres: Tensor
    owners: Tensor
    #: A score is the distances times ``scales``, plus ``shifts``. Each has a row for either
    #: score, and its last axis is the classes.
    scales: Tensor
    shifts: Tensor

    def __init__(
        self, views: list[View], arrays: dict[str, NDArray], curves: dict[str, Surprise]
    ) -> None:
        super().__init__()
        self.views, self.arrays, self.curves = views, arrays, nn.ModuleDict(curves)
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    @classmethod
    def fit(
        cls, known: Known, views: list[View], n_centres: int, favour: float, seed: int
    ) -> Self | None:
        """Find centres, and calibrate. ``favour`` is how much nearer a commoner class counts."""
        rng, labels, weights = np.random.default_rng(seed), known.labels, known.weights

        def centres_of(rows: NDArray | slice) -> tuple[Tensor, NDArray]:
            points, groups = known.points[rows], known.groups[rows]
            return find_centres(points, labels[rows], groups, views, n_centres, rng)

        folds = [
            _Fold(np.flatnonzero(tests), *centres_of(trains))
            for trains, tests in zip(known.split.trains.T, known.split.tests.T, strict=True)
            if trains.any() and tests.any()
        ]
        found, held = _own_distances(known, folds, views)
        if not len(held):
            return None
        centres, owners = centres_of(slice(None))
        # A class that was never held out is judged by its own rows, which lie too near.
        lone = _Fold(np.flatnonzero(~np.isin(labels, held)), centres, owners)
        seen, theirs = _own_distances(known, [lone] if len(lone.rows) else [], views)
        seen = _LONE_FACTOR * np.maximum(seen, found.mean(axis=1, keepdims=True))
        scales, shifts = standards(np.c_[found, seen], np.r_[held, theirs], labels, views)
        shifts[0] -= favour * np.log(np.bincount(labels, weights) / weights.sum())
        arrays = {"centres": centres.numpy(), "owners": owners, "scales": scales, "shifts": shifts}
        score = cls(views, arrays, {})
        score._calibrate(known, folds)
        return score

    def _calibrate(self, known: Known, folds: list["_Fold"]) -> None:
        alike, by_class, own, others = self._held_out_scores(known, folds)
        judged = np.isfinite(own)  # a row whose class had no other was as good as novel
        alike, by_class, own, others = (part[judged] for part in (alike, by_class, own, others))
        weights, labels = known.weights[judged], known.labels[judged]
        sizes = np.bincount(labels, weights)[labels]
        # Rare rows would fill this score's tail, and leave no common row room to be novel.
        self.curves["alike"] = Surprise.fit(alike, weights * sizes)
        self.curves["by_class"] = Surprise.fit(own)
        self.curves["others"] = Surprise.fit(others[np.isfinite(others)])
        lower = self._lower(torch.from_numpy(alike), torch.from_numpy(by_class)).numpy()
        self.curves["natural"] = Surprise.fit(lower, weights)
        self.curves["balanced"] = Surprise.fit(lower, weights * sizes**_RARITY_POWER)

    def _held_out_scores(self, known: Known, folds: list["_Fold"]) -> NDArray:
        """Return both scores, the second in a row's own class, and the first among the others."""
        found = np.full((4, len(known.labels)), np.nan)
        for rows, fold, is_own in _chunks(known, folds):
            alike, by_class = self._scores(known.as_if_new[rows], fold.centres, fold.owners)
            own = by_class.masked_fill(~is_own, np.inf).amin(1)
            others = alike.masked_fill(is_own, 0).sum(1) / (~is_own).sum(1)
            if known.logits is not None:
                by_class = by_class + _doubts(known.logits[rows], fold.owners)
            found[:, rows] = np.stack([alike.amin(1), by_class.amin(1), own, others])
        return found

    def _scores(self, points: Tensor, centres: Tensor, owners: NDArray | Tensor) -> list[Tensor]:
        """Return both scores of each row at each centre."""
        found = distances(points, centres, self.views)
        scores = []
        for scales, shifts in zip(self.scales.to(points), self.shifts.to(points), strict=True):
            terms = (own * scale[owners] for own, scale in zip(found, scales, strict=True))
            scores.append(sum(terms, shifts[owners]))
        return scores

    def _lower(self, alike: Tensor, by_class: Tensor) -> Tensor:
        limit = self.curves["by_class"](by_class)
        limit = limit + (1 + _SLACK * (-limit).exp()).log()
        return self.curves["alike"](alike).minimum(limit)

    def forward(self, points: Tensor, logits: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the surprise; and what it would be for a row of some further, ordinary class."""
        alike, by_class = self._scores(points.double(), self.centres.double(), self.owners)
        if logits is not None:
            by_class = by_class + _doubts(logits, self.owners)
        alike, by_class = alike.amin(1), by_class.amin(1)
        lower = self._lower(alike, by_class)
        surprise = self.curves["natural"](lower).minimum(self.curves["balanced"](lower))
        return surprise, self.curves["others"](alike)

    def get_state(self) -> State:
        curves = {name: curve.arrays for name, curve in self.curves.items()}
        return {
            "views": [list(view) for view in self.views],
            "arrays": self.arrays,
            "curves": curves,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        curves = {name: Surprise(**arrays) for name, arrays in state["curves"].items()}
        return cls([View(*view) for view in state["views"]], state["arrays"], curves)


class _Fold(NamedTuple):
    """Some held-out rows, and the centres of the others with their classes."""

    rows: NDArray
    centres: Tensor
    owners: NDArray


def _doubts(logits: Tensor, owners: NDArray | Tensor) -> Tensor:
    """Return how much further each centre counts, for its class's being unlikely."""
    return _DOUBT * (logits.amax(1, keepdim=True) - logits)[:, owners]


def _chunks(known: Known, folds: list[_Fold]) -> Iterator[tuple[NDArray, _Fold, Tensor]]:
    """Yield held-out rows, their fold, and which of its centres are of each row's class."""
    for fold in folds:
        n_chunks = 1 + len(fold.rows) * len(fold.centres) // _VALUES_AT_ONCE
        for rows in np.array_split(fold.rows, min(n_chunks, len(fold.rows))):
            yield rows, fold, torch.from_numpy(known.labels[rows, None] == fold.owners)


def _own_distances(known: Known, folds: list[_Fold], views: list[View]) -> tuple[NDArray, NDArray]:
    """Return held-out rows' distances from their classes' nearest centres, and their labels."""
    found, labels = [np.empty((len(views), 0))], [np.empty(0, dtype=int)]
    for rows, fold, is_own in _chunks(known, folds):
        by_view = distances(known.as_if_new[rows], fold.centres, views)
        nearest = torch.stack([torch.where(is_own, own, np.inf).amin(1) for own in by_view])
        has_centre = is_own.any(1).numpy()
        found.append(nearest.numpy()[:, has_centre])
        labels.append(known.labels[rows[has_centre]])
    return np.hstack(found), np.concatenate(labels)
