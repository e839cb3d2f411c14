"""From a row's views to its surprise, calibrated on rows that made no centre."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._novelty._centres import View, distances, find_centres
from skimbal._novelty._surprise import Surprise
from skimbal._typing import State
from skimbal._validation import Split, is_common

# A row that is one in n for its own class counts as at most one in n plus this many.
_SLACK = 7
# The rate holds among all rows, and also if each counts by this power of its class's size. At -1,
# classes would count alike; but a tiny one looks odder when part of it is held out than it is.
_RARITY_POWER = -0.5
# A class's spread of distances is drawn towards that of all as if by this many rows.
_PRIOR_ROWS = 10
# How many standard deviations further a class counts for each unit that its logit trails by.
_DOUBT = 10.0
_VALUES_AT_ONCE = 2**22


class Known(NamedTuple):
    """A sample of the training rows."""

    points: Tensor
    labels: NDArray
    #: How many of all rows each stands for.
    weights: NDArray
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
    def fit(cls, known: Known, views: list[View], n_centres: int, favour: float, seed: int) -> Self:
        """Find centres, and calibrate. ``favour`` is how much nearer a commoner class counts."""
        points, labels, weights, (trains, tests), _ = known
        rng = np.random.default_rng(seed)
        folds = [
            _Fold(
                np.flatnonzero(tested),
                *find_centres(points[own], labels[own], views, n_centres, rng),
            )
            for own, tested in zip(trains.T, tests.T, strict=True)
            if own.any() and tested.any()
        ]
        centres, owners = find_centres(points, labels, views, n_centres, rng)
        scales, shifts = _standards(*_own_distances(known, folds, views), labels, views)
        shifts[0] -= favour * np.log(np.bincount(labels, weights) / weights.sum())
        arrays = {"centres": centres.numpy(), "owners": owners, "scales": scales, "shifts": shifts}
        score = cls(views, arrays, {})
        score._calibrate(known, folds)
        return score

    def _calibrate(self, known: Known, folds: list["_Fold"]) -> None:
        parts = [np.empty((6, 0))]
        for rows, fold, is_own in _chunks(known, folds):
            alike, by_class = self._scores(known.points[rows], fold.centres, fold.owners)
            own = by_class.masked_fill(~is_own, np.inf).amin(1)
            others = alike.masked_fill(is_own, 0).sum(1) / (~is_own).sum(1)
            if known.logits is not None:
                by_class = by_class + _doubts(known.logits[rows], fold.owners)
            nearest = alike.amin(1), by_class.amin(1)
            parts.append(np.stack([*nearest, own, others, known.weights[rows], known.labels[rows]]))
        found = np.hstack(parts)  # a row whose class had no other was as good as novel
        alike, by_class, own, others, weights, labels = found[:, np.isfinite(found[2])]
        sizes = np.bincount(labels.astype(int), weights)[labels.astype(int)]
        # Rare rows would fill this score's tail, and leave no common row room to be novel.
        self.curves["alike"] = Surprise.fit(alike, weights * sizes)
        self.curves["by_class"] = Surprise.fit(own)
        self.curves["others"] = Surprise.fit(others[np.isfinite(others)])
        lower = self._lower(torch.from_numpy(alike), torch.from_numpy(by_class))
        self.curves["natural"] = Surprise.fit(lower.numpy(), weights)
        self.curves["balanced"] = Surprise.fit(lower.numpy(), weights * sizes**_RARITY_POWER)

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
        by_view = distances(known.points[rows], fold.centres, views)
        nearest = torch.stack([torch.where(is_own, own, np.inf).amin(1) for own in by_view])
        has_centre = is_own.any(1).numpy()
        found.append(nearest.numpy()[:, has_centre])
        labels.append(known.labels[rows[has_centre]])
    return np.hstack(found), np.concatenate(labels)


def _standards(
    found: NDArray, held: NDArray, labels: NDArray, views: list[View]
) -> tuple[NDArray, NDArray]:
    """Return the scales and shifts that standardise distances: among all rows, and by class."""
    n_classes = labels.max() + 1
    means, spreads = np.ones((2, 2, len(views), n_classes))
    for view, own in enumerate(found if len(held) else ()):
        means[0, view], spreads[0, view] = own.mean(), own.std() + 0.02 * own.mean() + 0.01
        means[1, view], spreads[1, view] = _by_class(own + 0.01, held, n_classes)
    weights = np.ones(means.shape) * np.array([view.weight for view in views])[:, None]
    is_rare = np.bincount(labels, is_common(labels[:, None])) == 0
    weights[1, np.array([[view.common_only] for view in views]) & is_rare] = 0
    scales = weights / np.linalg.norm(weights, axis=1, keepdims=True) / spreads
    return scales, -(scales * means).sum(axis=1)


def _by_class(found: NDArray, labels: NDArray, n_classes: int) -> tuple[NDArray, NDArray]:
    """Return each class's mean distance, and the spread that a new row of it would show."""
    sizes = np.bincount(labels, minlength=n_classes)
    means = np.bincount(labels, found, n_classes) / np.maximum(sizes, 1)
    squares = np.bincount(labels, np.square(found / means[labels] - 1), n_classes)
    freedom = np.maximum(sizes - 1, 0)
    pooled = squares.sum() / max(freedom.sum(), 1)
    variation = np.sqrt((squares + _PRIOR_ROWS * pooled) / (freedom + _PRIOR_ROWS)) + 0.02
    means = np.where(sizes > 0, means, means.max())  # a single row gets the benefit of the doubt
    return means, means * variation * (1 + 1 / np.maximum(sizes, 1) ** 0.5)
