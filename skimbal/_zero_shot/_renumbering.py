"""Noticing that a wrapper has renumbered integer labels, which nothing in ``y`` shows."""

import math

import numpy as np
from numpy.typing import NDArray

_BEAM = 300


def other_labels(centres: NDArray, descriptions: NDArray) -> NDArray | None:
    """Return rows of the table, in order, that suit the classes far better than its first ones.

    Classes that lie close together should have like descriptions. A beam search looks for the
    rows under which they have; it must beat the first rows by more than chance would among so many.
    """
    n, n_described = len(centres), len(descriptions)
    near, alike = _standard_similarities(centres), _standard_similarities(descriptions)
    paths, scores = np.zeros((1, 0), dtype=int), np.zeros(1)
    for i in range(n):
        rows = np.arange(i, n_described - n + i + 1)
        gains = scores[:, None] + near[i, :i] @ alike[:, rows][paths]
        gains[paths.max(axis=1, initial=-1)[:, None] >= rows] = -np.inf
        best = np.argsort(-gains, axis=None)[:_BEAM]
        best = best[np.isfinite(gains.flat[best])]
        paths, scores = np.c_[paths[best // len(rows)], rows[best % len(rows)]], gains.flat[best]
    pairs = np.triu_indices(n, 1)
    found, first = (
        max(np.corrcoef(near[pairs], alike[np.ix_(rows, rows)][pairs])[0, 1], 0)
        for rows in (paths[0], np.arange(n))
    )
    evidence = len(pairs[0]) * math.log((1 - first**2 + 1e-9) / (1 - found**2 + 1e-9)) / 2
    chance = math.log(math.comb(n_described, n))
    return paths[0] if found > max(0.45, 1.5 * first) and evidence > 2 * chance + 20 else None


def _standard_similarities(rows: NDArray) -> NDArray:
    rows = rows - rows.mean(axis=0)
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    cosines = rows @ rows.T
    others = cosines[np.triu_indices(len(rows), 1)]
    return (cosines - others.mean()) / max(others.std(), 1e-12) + 1e-9 * np.arange(len(rows))
