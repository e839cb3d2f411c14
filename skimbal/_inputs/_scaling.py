"""Column scaling that outliers cannot spoil."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# Scaled values approach, and never pass, this many spreads from the centre.
_CLIP = 3.0


def robust_statistics(sample: NDArray, half_range: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each column's median, its spread, and whether it has more than two values.

    The spread is the interquartile range. For a mostly constant column it is half of what the
    other values typically differ by, or ``half_range`` if the sample has none. For a constant
    column it is infinity, which makes it zero. NaN is passed over.
    """
    values = np.sort(sample, axis=0)  # NaN sorts last
    lower, median, upper = _quantiles(values, [0.25, 0.5, 0.75])
    distances = np.abs(values / 2 - median / 2)
    (typical,) = _quantiles(np.sort(np.where(distances > 0, distances, np.nan), axis=0), [0.5])
    spread = np.where(typical > 0, typical, half_range)
    spread = np.where(upper > lower, 2 * np.minimum(upper / 2 - lower / 2, 1e38), spread)
    continuous = (values[1:] > values[:-1]).sum(axis=0) > 1
    return median, np.where(spread > 0, spread, np.inf).astype(np.float32), continuous


def _quantiles(ordered: NDArray, shares: list[float]) -> NDArray:
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    places = np.round(np.array(shares)[:, None] * last).astype(int)
    return np.nan_to_num(np.take_along_axis(ordered, places, axis=0))


def soft_clip(x: Tensor) -> Tensor:
    """Squeeze large values smoothly, keeping their order."""
    x = x.clamp(-1e9, 1e9)
    return x * (x / _CLIP).square().add_(1).rsqrt()
