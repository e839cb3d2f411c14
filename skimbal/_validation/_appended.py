"""The rows that an over-sampler has added.

imbalanced-learn appends them a class at a time, after the real rows. Such a run of one class is a
sampler's if it greatly enlarges a class whose other rows lie among the rest. In a table that is
sorted by class the order shows nothing, so there the class must be about as large as the largest,
and its last rows must copy its first ones or lie between two of them.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._validation._interpolations import N_CANDIDATES, nearest_segment
from skimbal._validation._neighbours import nearest
from skimbal._validation._sample import Sample

_WIDTH, _N_PROBES = 64, 16
# Runs that shuffled rows would end with more often than this are no sign of a sampler.
_CHANCE = 1e-6
# Some samplers miss the size of the largest class by up to this factor, on either side.
_NEARLY = 0.8
# A run that makes its class this many times as large is no burst of real rows.
_ENLARGED = 1.5


def count_real_rows(sample: Sample) -> int:
    """Return how many rows come before any that a sampler has appended."""
    if sample.codes.shape[1] > 1:
        return len(sample)
    labels, n_real = sample.codes[:, 0], len(sample)
    sizes = np.bincount(labels)
    last_rows = np.zeros(len(sizes), dtype=int)
    np.maximum.at(last_rows, labels, np.arange(len(labels)))
    largest = np.flatnonzero(sizes >= _NEARLY * sizes.max())
    untouched = largest[last_rows[largest].argmin()]
    if _could_be_chance(labels, last_rows[untouched] + 1):
        return n_real

    lineage, real_rows = Lineage(sample), np.flatnonzero(labels == untouched)
    for start, label in _trailing_runs(labels, last_rows[untouched] + 1):
        rows = np.flatnonzero(labels == label)
        n_before = int(np.searchsorted(rows, start))
        scattered = np.count_nonzero(np.diff(rows[:n_before]) > 1) >= 2
        balanced, enlarges = label in largest, len(rows) > _ENLARGED * n_before
        if (scattered or balanced) and lineage.ends_derived(rows, n_before, real_rows):
            n_real = int(rows[lineage.first_derived(rows, n_before)])
        elif scattered and (balanced or enlarges):
            n_real = start
        else:
            break
        if not n_before:  # so the run begins with the class's real rows
            break
    return len(labels) if _could_be_chance(labels, n_real) else n_real


def _could_be_chance(labels: NDArray, start: int) -> bool:
    """Say whether shuffled rows might well end in the order that these have from ``start`` on."""
    shares = np.bincount(labels) / len(labels)
    return bool(np.log(shares[labels[start:]]).sum() > np.log(_CHANCE))


def _trailing_runs(labels: NDArray, earliest: int) -> Iterator[tuple[int, int]]:
    """Yield the start and class of the last runs, backwards, while they are in class order."""
    starts = earliest + np.flatnonzero(np.diff(labels[earliest - 1 :]))
    later = np.inf
    for start in starts[::-1].tolist():
        if labels[start] >= later:
            return
        yield start, (later := labels[start])


class Lineage:
    """Tells which rows derive from earlier ones: as copies, or as rounded interpolations."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        probe = sample.probe(np.arange(len(sample))).nan_to_num()
        self.centre = probe.mean(0)
        varies = (probe != probe[0]).any(0)
        # A sampler casts its rows back to the table's types: whole numbers, or perhaps float32.
        float_spacing = probe.abs().amax(0) * torch.finfo(torch.float32).eps
        rounding = torch.where((probe.frac() == 0).all(0), 1, float_spacing)
        self.per_rounding = torch.where(varies, 1 / rounding, 0)
        self.tolerance = float(varies.sum()) ** 0.5
        mixing = np.random.default_rng(0).normal(0, _WIDTH**-0.5, (len(varies), _WIDTH))
        self.mixing = torch.from_numpy(mixing) if len(varies) > _WIDTH else None

    def ends_derived(self, rows: NDArray, start: int, real_rows: NDArray) -> bool:
        """Say whether the last of these rows, from ``start`` on, derive from some first ones.

        On a coarse grid, real rows also copy others or lie between them. So these must do so far
        more often than the ``real_rows`` of another class do, among equally many.
        """
        first = max(start, len(rows) - _N_PROBES, len(rows) // 2, 1)
        if first >= len(rows):
            return False
        probes, others = rows[first:], real_rows[-_N_PROBES:]
        # Among many derived rows, a row's parents are hard to find. So ever fewer are searched.
        sizes = np.unique(np.geomspace(1, first, 2 * first.bit_length()).astype(int))
        for n in sizes.tolist():
            share = self._derive_from(probes, rows[:n]).mean()
            earlier = real_rows[: max(1, min(n, len(real_rows) - _N_PROBES))]
            if share > 0.5 and share - self._derive_from(others, earlier).mean() > 0.5:
                return True
        return False

    def first_derived(self, rows: NDArray, start: int) -> int:
        """Return the place among these rows, from ``start`` on, where the real ones end."""
        low, high = max(start, 1), len(rows) - 1
        while high - low > _N_PROBES:
            middle = min((low + high) // 2, 2 * low + _N_PROBES)
            if self._derive_from(rows[middle : middle + _N_PROBES], rows[:middle]).mean() > 0.8:
                high = middle
            else:
                low = middle
        places = range(low, min(high + _N_PROBES, len(rows)))
        derived = np.concatenate([self._derive_from(rows[[i]], rows[:i]) for i in places])
        lead_of_real_rows = np.r_[0, np.cumsum(0.8 - derived[:-1])]
        return low + int(lead_of_real_rows.argmax())

    def parents(self, rows: NDArray, earlier: NDArray) -> tuple[NDArray, NDArray]:
        """Return each row's two likeliest parents, and whether rounding explains the rest."""
        (queries, fine_queries), (points, fine_points) = self._points(rows), self._points(earlier)
        candidates = nearest(queries, points, N_CANDIDATES)[1]
        pairs, distances = nearest_segment(fine_queries, fine_points, candidates)
        return earlier[pairs], distances < self.tolerance

    def _derive_from(self, rows: NDArray, earlier: NDArray) -> NDArray:
        copied = np.isin(self.sample.keys[rows], self.sample.keys[earlier])
        return (
            copied
            if copied.all() or not self.tolerance
            else copied | self.parents(rows, earlier)[1]
        )

    def _points(self, rows: NDArray) -> tuple[Tensor, Tensor]:
        """Return rows in few dimensions: in the sampler's units, and in units of rounding."""
        coarse, fine = [], []
        for chunk in self.sample.amounts_in_chunks(rows):
            chunk = (chunk - self.centre).nan_to_num_()
            coarse.append(self._mixed(chunk))
            fine.append(self._mixed(chunk * self.per_rounding))
        return torch.cat(coarse), torch.cat(fine)

    def _mixed(self, x: Tensor) -> Tensor:
        return x if self.mixing is None else x @ self.mixing
