"""Each class's position, between what its description predicts and what its examples show."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

#: The numbers of examples with which held-out classes are rehearsed.
SHOTS = (0, 1, 2, 5)


@dataclass
class Examples:
    """What examples say about every class, in coordinates whose noise has unit variance."""

    #: How many independent rows each class has had, and their mean.
    counts: NDArray
    means: NDArray
    #: How far a class's centre lies from its prediction, as a variance in each coordinate.
    variance: float
    #: A class with this many rows needs no lift.
    plenty: float
    #: What is added to the logit of a class with each of ``SHOTS[1:]`` examples.
    lifts: NDArray

    @classmethod
    def empty(cls, n_classes: int, width: int, variance: float, plenty: float) -> Self:
        """Return the state before any example, with no lifts yet."""
        means = np.zeros((n_classes, width), dtype=np.float32)
        return cls(np.zeros(n_classes), means, variance, plenty, np.zeros(len(SHOTS) - 1))

    def with_means(self, classes: NDArray, counts: NDArray, means: NDArray) -> Self:
        """Return a copy that has met further rows of some classes."""
        total, merged = self.counts.copy(), self.means.copy()
        total[classes] += counts
        merged[classes] += (means - merged[classes]) * (counts / total[classes])[:, None]
        return replace(self, counts=total, means=merged)

    def moved_to(self, places: NDArray, n_classes: int) -> Self:
        """Return a copy in which these classes have other numbers, among more."""
        counts, means = np.zeros(n_classes), np.zeros((n_classes, self.means.shape[1]), "f4")
        counts[places], means[places] = self.counts, self.means
        return replace(self, counts=counts, means=means)

    def centres(self, predicted: NDArray) -> NDArray:
        """Return the posterior means of the classes' centres."""
        trust = 1 - self._doubt(self.counts)
        return predicted + trust[:, None] * (self.means - predicted)

    def lift(self) -> NDArray:
        """Return each class's lift. Beyond the rehearsed counts, it fades with the doubt."""
        near = np.interp(self.counts, SHOTS[1:], self.lifts)
        floor = self._doubt(self.plenty)
        fading = (self._doubt(self.counts) - floor) / max(
            self._doubt(min(SHOTS[-1], self.plenty / 2)) - floor, 1e-12
        )
        return near * fading.clip(0, 1) * (self.counts > 0)

    def _doubt(self, counts: NDArray | float) -> NDArray:
        return 1 / (1 + np.asarray(counts) * self.variance)


def class_means(
    points: NDArray, labels: NDArray, weights: NDArray, groups: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the classes that occur, how many groups of related rows each has, and their means."""
    classes, inverse = np.unique(labels, return_inverse=True)
    sums = np.zeros((len(classes), points.shape[1]))
    np.add.at(sums, inverse, points * weights[:, None])
    return classes, count_groups(inverse, groups), sums / np.bincount(inverse, weights)[:, None]


def count_groups(labels: NDArray, groups: NDArray, n_classes: int = 0) -> NDArray:
    """Return for each class how many groups of related rows it has."""
    return np.bincount(np.unique(np.c_[labels, groups], axis=0)[:, 0], minlength=n_classes) * 1.0


def is_scarce(counts: NDArray) -> NDArray:
    """Mark the classes whose few rows would only disturb the map from descriptions."""
    usual = np.median(np.repeat(counts, counts.astype(int).clip(max=1000)))
    scarce = counts < min(20, usual / 4)
    return scarce if (~scarce).sum() >= 2 else np.zeros(len(counts), dtype=bool)
