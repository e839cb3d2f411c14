"""Column scaling that outliers cannot spoil."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# Scaled values approach, and never pass, this many spreads from the centre.
_CLIP = 3.0


def robust_statistics(sample: NDArray, half_range: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each column's median, its spread, and whether it has more than two values.

    The spread is the interquartile range; for a mostly constant column, half its range; and
    for a constant one, infinity, which makes it zero. NaN is passed over.
    """
    values = np.sort(sample, axis=0)  # NaN sorts last
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    places = np.round(np.array([[0.25], [0.5], [0.75]]) * last).astype(int)
    lower, median, upper = np.nan_to_num(np.take_along_axis(values, places, axis=0))
    spread = np.where(upper > lower, 2 * np.minimum(upper / 2 - lower / 2, 1e38), half_range)
    continuous = (values[1:] > values[:-1]).sum(axis=0) > 1
    return median, np.where(spread > 0, spread, np.inf).astype(np.float32), continuous


def soft_clip(x: Tensor) -> Tensor:
    """Squeeze large values smoothly, keeping their order."""
    x = x.clamp(-1e9, 1e9)
    return x * (x / _CLIP).square().add_(1).rsqrt()
