"""Numbers by their place in the training range, with no limit beyond it."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._inputs._scaling import quantiles
from skimbal._validation import Split

# How far apart the ends of a column's range are, if it has more than two values.
_RANGE = 1.5
# How far a value is that training never had, as a gap or in a constant column.
_NEVER_SEEN = 3.0
# Further out than this many ranges, all values are alike.
_FURTHEST = 1e4
# This share of the values at either end may be typing errors.
_TYPOS = 0.005


class RangeScaling(nn.Module):
    """A value becomes ``(value - low) * scales``, up to ``limits``; and a gap becomes ``fills``."""

    low: Tensor
    scales: Tensor
    limits: Tensor
    fills: Tensor

    def __init__(self, **arrays: NDArray) -> None:
        super().__init__()
        self.arrays = arrays
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    @classmethod
    def fit(cls, values: NDArray) -> Self:
        """Learn each column's range."""
        low, high = (np.nan_to_num(ends.reduce(values)) for ends in (np.fmin, np.fmax))
        low, high = _without_typos(values, low, high)
        # Any change in a constant column, beyond the rounding of float32, reaches the limit.
        is_constant, rounding = high == low, 1e-4 * np.abs(low) + 1e-30
        has_more_values = ((values > low) & (values < high)).any(axis=0)
        scales = np.where(has_more_values, _RANGE, 1) / np.where(is_constant, rounding, high - low)
        limits = np.where(is_constant, _NEVER_SEEN, _RANGE * _FURTHEST)
        fills, is_gap = np.full(len(low), -_NEVER_SEEN), np.isnan(values)
        gaps = is_gap.any(axis=0)
        sums = np.nansum(values[:, gaps] - low[gaps], axis=0)
        fills[gaps] = scales[gaps] * sums / np.maximum((~is_gap[:, gaps]).sum(axis=0), 1)
        return cls(low=low, scales=scales, limits=limits, fills=fills)

    def forward(self, values: Tensor) -> Tensor:
        scaled = ((values - self.low) * self.scales).minimum(self.limits).maximum(-self.limits)
        return torch.where(values.isnan(), self.fills, scaled)

    def as_if_new(self, values: Tensor, split: Split) -> Tensor:
        """Scale the rows of the fit. A value that only its own fold has is out of range."""
        scaled = self(values)
        for trains, tests in zip(split.trains.T, split.tests.T, strict=True):
            if trains.any():
                theirs = self.fit(values.numpy()[trains])(values[tests])
                scaled[tests] = torch.where((theirs < 0) | (theirs > _RANGE), theirs, scaled[tests])
        return scaled


def _without_typos(values: NDArray, low: NDArray, high: NDArray) -> tuple[NDArray, NDArray]:
    """Draw in the ends that lie far beyond all but a few values, unless those are all alike."""
    first, last = quantiles(np.sort(values, axis=0), [_TYPOS, 1 - _TYPOS])
    margin = np.where(last > first, last - first, np.inf)
    return np.maximum(low, first - margin), np.minimum(high, last + margin)
