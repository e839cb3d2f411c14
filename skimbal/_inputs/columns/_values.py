"""A column as its distinct values, so that each is looked at only once."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

#: From this many rows on, what all of a column's values have in common is no accident.
MANY = 20
#: What people write in a column of numbers or times where one is missing.
GAP_MARKS = frozenset(
    ["", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "unknown"]
)
_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclass
class Values:
    """A column's distinct values, and for each row which one it has."""

    name: object
    distinct: pd.Series
    inverse: NDArray

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """Find the distinct values of a column."""
        try:
            inverse, distinct = pd.factorize(column, use_na_sentinel=False)
        except TypeError:
            cells = column.map(lambda cell: _hashable(cell, column.name))
            inverse, distinct = pd.factorize(cells, use_na_sentinel=False)
        if isinstance(distinct.dtype, pd.CategoricalDtype):
            distinct = distinct.astype(object)
        return cls(column.name, pd.Series(distinct, dtype=distinct.dtype), inverse)

    @classmethod
    def to_read(cls, column: pd.Series) -> Self:
        """Like ``of``, but a few rows are left as they are, which is quicker."""
        if len(column) < MANY:
            return cls(column.name, column, np.arange(len(column)))
        return cls.of(column)

    def __len__(self) -> int:
        return len(self.distinct)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether all values are numbers or gaps, and none is text."""
        if self.distinct.dtype != object:
            return self.distinct.dtype.kind in "biuf"
        return pd.api.types.infer_dtype(self.distinct.dropna()) in _NUMERIC

    @cached_property
    def spellings(self) -> NDArray:
        """Each value as text."""
        return np.array([spelling(value) for value in self.distinct.tolist()], dtype=object)

    @cached_property
    def stripped(self) -> NDArray:
        """Each value as text, without surrounding spaces."""
        return np.array([text.strip() for text in self.spellings], dtype=object)

    @cached_property
    def written(self) -> NDArray:
        """Which values are neither gaps nor marks for one, such as "n/a"."""
        return np.array([text.lower() not in GAP_MARKS for text in self.stripped], dtype=bool)

    @property
    def hashes(self) -> NDArray:
        """A number for each value, which tells it from others and says nothing else."""
        return (pd.util.hash_array(self.spellings, categorize=False) >> 12).astype(float)

    def examples(self, which: NDArray) -> list[str]:
        """Return a few of some values, for a message."""
        return list(dict.fromkeys(self.stripped[which]))[:3]


def spelling(value: object) -> str:
    """Return a value as text: a gap as "", and a whole number without a point."""
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple, np.ndarray)):
        return ", ".join(map(spelling, value))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, (Integral, np.bool_)):
        return str(int(value))
    if isinstance(value, Real) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def warn(message: str) -> None:
    """Tell the user how a column is read."""
    warnings.warn(message, UserWarning, stacklevel=2)


def _hashable(cell: object, name: object) -> object:
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, set):
        cell = sorted(cell)
    if isinstance(cell, list):
        cell = tuple(cell)
    try:
        hash(cell)
    except TypeError as error:
        raise TypeError(
            f"In column {name!r}, each argument must be a string or a number; found an {error}."
        ) from None
    return cell
