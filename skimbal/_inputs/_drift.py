"""Warnings for a batch in which a column is unlike what it was in training."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs._scaling import quantiles
from skimbal._inputs.columns import MANY

# Fewer training rows than this do not show a column's range.
_FEWEST_ROWS = 100
# A unit is suspect if the typical size of the numbers has changed by this factor.
_OTHER_UNIT = 8


@dataclass
class Ranges:
    """What the numbers of some columns were like in training."""

    columns: NDArray
    #: Whether most rows had a value.
    filled: NDArray
    #: The lowest value, the 1st and 99th percentile and the highest; NaN if any range is fine.
    bounds: NDArray
    #: The median size of the values that are not 0.
    sizes: NDArray

    @classmethod
    def of(cls, sample: NDArray, columns: NDArray) -> Self:
        """Measure some columns of training rows, in which gaps are NaN."""
        values = sample[:, columns]
        bounds = quantiles(np.sort(values, axis=0), [0, 0.01, 0.99, 1])
        n_known = (~np.isnan(values)).sum(axis=0)
        bounds[:, (bounds[1] == bounds[2]) | (n_known < _FEWEST_ROWS)] = np.nan
        return cls(columns, n_known > len(values) / 2, bounds, _typical_sizes(values))

    def all_missing(self, sample: NDArray) -> NDArray:
        """Return the columns that had mostly values, and now have none."""
        return self.columns[self.filled & np.isnan(sample[:, self.columns]).all(axis=0)]

    def looks_usual(self, sample: NDArray) -> bool:
        """Say quickly whether no column has enough unusual values for ``far_outside``."""
        values, (_, low, high, _) = sample[:, self.columns], self.bounds
        return bool((((values < low) | (values > high)).sum(axis=0) <= MANY / 2).all())

    def far_outside(self, sample: NDArray) -> NDArray:
        """Return the columns in which most values are beyond the range, or in another unit."""
        values = sample[:, self.columns]
        lowest, low, high, highest = self.bounds
        margin = (high - low) / 4
        # Zero is zero in any unit.
        n_telling = (np.abs(values) > 0).sum(axis=0)
        is_beyond = (values < lowest - margin) | (values > highest + margin)
        is_unusual = ((values < low) | (values > high)) & (values != 0)
        sizes = _typical_sizes(values)
        resized = (sizes > _OTHER_UNIT * self.sizes) | (_OTHER_UNIT * sizes < self.sizes)
        beyond = is_beyond.sum(axis=0) > np.maximum((~np.isnan(values)).sum(axis=0), MANY) / 2
        rescaled = resized & (is_unusual.sum(axis=0) > np.maximum(n_telling / 3, MANY / 2))
        return self.columns[beyond | rescaled]


def _typical_sizes(values: NDArray) -> NDArray:
    sizes = np.where(values == 0, np.nan, np.abs(values))
    return quantiles(np.sort(sizes, axis=0), [0.5])[0]
