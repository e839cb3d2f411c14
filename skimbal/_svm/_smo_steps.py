"""The compiled loops of the SVM solver.

The unknowns are signed, ``beta = y * alpha``, and lie in ``[lower, upper]``. ``gain`` is
``y - K @ beta``: what the dual objective gains from raising each. At the optimum, no row that
may rise has a larger gain than one that may fall.
"""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled


@compiled(fastmath=True)
def optimise_block(
    kernel: NDArray,
    gain: NDArray,
    beta: NDArray,
    lower: NDArray,
    upper: NDArray,
    tolerance: float,
    max_steps: int,
) -> int:
    """Run SMO with second-order pair selection on one working set, in place; count the steps.

    Rows are ranked by float32 scores that are zero for those that may not move.
    """
    n = len(gain)
    diagonal = np.diag(kernel).copy()
    scores = np.empty(n, dtype=np.float32)
    bits = scores.view(np.int32)
    may_rise = (beta < upper).astype(np.float32)
    may_fall = (beta > lower).astype(np.float32)
    low, high = gain[beta > lower].min(), gain[beta < upper].max()
    floor = low - (high - low)  # near the contest, so that float32 can tell the leaders apart
    for step in range(max_steps):
        for t in range(n):
            scores[t] = np.float32(gain[t] - floor) * may_rise[t]
        i = _position_of_largest(bits)
        row_i, top, own = kernel[i], gain[i], diagonal[i]
        violators = 0
        for t in range(n):
            gap = max(np.float32(top - gain[t]), np.float32(0)) * may_fall[t]
            curvature = np.float32(own + diagonal[t] - row_i[t] - row_i[t])
            scores[t] = gap * gap / max(curvature, np.float32(1e-12))
            violators += gap >= np.float32(tolerance)
        if violators == 0 or may_rise[i] == 0:
            return step
        j = _position_of_largest(bits)
        row_j = kernel[j]
        bend = max(np.float64(own) + diagonal[j] - 2.0 * row_i[j], 1e-12)
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        move = min((top - gain[j]) / bend, room_i, room_j)
        beta[i] = upper[i] if move == room_i else beta[i] + move
        beta[j] = lower[j] if move == room_j else beta[j] - move
        for k in (i, j):
            may_rise[k], may_fall[k] = beta[k] < upper[k], beta[k] > lower[k]
        for t in range(n):
            gain[t] -= move * (np.float64(row_i[t]) - np.float64(row_j[t]))
    return max_steps


@compiled(inline="always")
def _position_of_largest(bits: NDArray) -> np.int32:
    # Positive floats are ordered like their bits, and these two loops vectorise; argmax does not.
    best = np.int32(0)
    for t in range(len(bits)):
        best = max(best, bits[t])
    position = np.int32(0)
    for t in range(len(bits)):
        position = max(position, np.int32(t) if bits[t] == best else np.int32(0))
    return position
