"""An exact two-class SVM solver: SMO on working sets, with shrinking.

See ``_smo_steps`` for the names ``beta``, ``gain``, ``lower`` and ``upper``.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skimbal._svm._kernels import OVERFLOW, Points
from skimbal._svm._row_cache import RowCache
from skimbal._svm._smo_steps import optimise_block

_WORKING_SET = 512
LARGEST_BLOCK = 2560
# Shrinking copies the points and empties the cache, so it waits until this share can go.
_WORTH_SHRINKING = 0.4
# While the cache can hold every row that still moves, it also waits this many steps for each row.
_PATIENCE = 4


class Solution(NamedTuple):
    """The decision function is ``beta @ K + intercept``."""

    beta: NDArray
    intercept: float
    gain: NDArray
    n_steps: int


def solve(
    points: Points,
    y: NDArray,
    penalty: NDArray,
    tol: float,
    cache: RowCache,
    max_steps: int,
    start: NDArray | None = None,
) -> Solution:
    """Solve the dual for labels ``y`` of -1 and 1, to libsvm's stopping rule."""
    lower, upper = np.minimum(y * penalty, 0), np.maximum(y * penalty, 0)
    beta = np.zeros(len(y)) if start is None else start.copy()
    gain = y - _effect(points, points, beta)
    n_steps = 0
    while True:
        high, low = _extremes(gain, beta, lower, upper)
        if high - low < tol or n_steps >= max_steps:
            break
        steps = _descend(points, gain, beta, lower, upper, tol, cache, max_steps - n_steps)
        if not steps:  # the tolerance is below what the kernel's precision can resolve
            break
        n_steps += steps
    free = (beta > lower) & (beta < upper)
    return Solution(beta, gain[free].mean() if free.any() else (high + low) / 2, gain, n_steps)


def _descend(
    points: Points,
    gain: NDArray,
    beta: NDArray,
    lower: NDArray,
    upper: NDArray,
    tol: float,
    cache: RowCache,
    max_steps: int,
) -> int:
    """Improve ``beta`` and ``gain`` in place, one working set after another.

    When many rows have settled at a bound, the rest are solved as a smaller problem, and the
    settled rows' gains are then brought up to date for the caller to check.
    """
    n_steps = 0
    recent = np.zeros(0, dtype=np.int64)
    cache.reset(points)
    while n_steps < max_steps:
        rising = np.where(beta < upper, gain, -np.inf)
        falling = np.where(beta > lower, gain, np.inf)
        high, low = rising.max(), falling.min()
        if not np.isfinite(high - low):
            raise ValueError(OVERFLOW)
        if high - low < tol:
            break
        active = (rising >= low) | (falling <= high)
        is_cached = len(cache.rows) > np.count_nonzero((beta > lower) & (beta < upper))
        waits = is_cached and n_steps < _PATIENCE * len(gain)
        if len(gain) > _WORKING_SET and active.mean() < 1 - _WORTH_SHRINKING and not waits:
            kept, settled = np.flatnonzero(active), np.flatnonzero(~active)
            part, part_gain, part_beta = points[kept], gain[kept], beta[kept]
            n_steps += _descend(
                part,
                part_gain,
                part_beta,
                lower[kept],
                upper[kept],
                tol,
                cache,
                max_steps - n_steps,
            )
            gain[settled] -= _effect(points[settled], part, part_beta - beta[kept])
            gain[kept], beta[kept] = part_gain, part_beta
            break

        # A kernel is best computed whole, and only once, if half of it is known, or if it is
        # costly and many rows have moved.
        fits = len(gain) <= min(LARGEST_BLOCK, cache.largest_block)
        pays = points.corners is not None or (points.is_costly and np.mean(beta != 0) > 0.25)
        whole = len(gain) <= _WORKING_SET or (fits and pays)
        rows = np.arange(len(gain)) if whole else _working_set(rising, falling, recent)
        kernel, own, new = cache.block(rows), gain[rows], beta[rows]
        goal = tol * 0.9 if whole else max(tol / 2, (high - low) / 10)
        steps = optimise_block(
            kernel,
            own,
            new,
            lower[rows],
            upper[rows],
            goal,
            min(1000 * len(rows), max_steps - n_steps),
        )
        moved = new != beta[rows]
        if not moved.any():
            break
        n_steps += steps
        if whole:
            gain[:] = own
        else:
            gain -= cache.combine(rows[moved], (new - beta[rows])[moved])
        beta[rows] = new
        recent = rows[moved & (new > lower[rows]) & (new < upper[rows])]
    return n_steps


def _working_set(rising: NDArray, falling: NDArray, recent: NDArray) -> NDArray:
    """Choose the worst violators on each side, and some recent rows, which damp zigzags."""
    recent = recent[: _WORKING_SET // 2]
    rising[recent], falling[recent] = -np.inf, np.inf
    k = (_WORKING_SET - len(recent)) // 2
    up = np.argpartition(-rising, k)[:k]
    up = up[np.isfinite(rising[up])]
    down = np.argpartition(falling, k)[:k]
    falling[up] = np.inf
    return np.concatenate([up, down[np.isfinite(falling[down])], recent])


def _extremes(gain: NDArray, beta: NDArray, lower: NDArray, upper: NDArray) -> tuple[float, float]:
    return gain[beta < upper].max(), gain[beta > lower].min()


def _effect(targets: Points, points: Points, change: NDArray) -> NDArray:
    moved = np.flatnonzero(change)
    if not len(moved):
        return np.zeros(len(targets))
    return targets.expand(points[moved], change[moved][None])[0]
