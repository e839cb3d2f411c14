"""How many people share a value. Weights and copies must not make one person look like many."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs.columns._values import MANY, Values
from skimbal._inputs.columns._vectors import Vector

#: A value of fewer people than this is theirs, and is never stored.
SEVERAL = 5
# A table with no more distinct rows than this lists kinds of case, not people.
_FEW_ROWS = 100


class Census:
    """The distinct rows of a table, each of which is taken for one person.

    ``copies`` says for how many rows each row stands.
    """

    def __init__(self, columns: list[pd.Series], copies: NDArray) -> None:
        self.columns = columns
        self.copies = copies

    @cached_property
    def _hashes(self) -> NDArray:
        total = np.zeros(len(self.copies), dtype=np.uint64)
        for column in self.columns:
            cells = column.map(_as_bytes) if Vector.of(column) else column
            total += _hash(Values.of(cells))
        return total

    @cached_property
    def first_rows(self) -> NDArray:
        """One row for each distinct row."""
        return np.flatnonzero(~pd.Series(self._hashes).duplicated().to_numpy())

    @cached_property
    def _most_rows_repeat(self) -> bool:
        repeats = np.bincount(pd.factorize(self._hashes)[0], self.copies)
        return bool((repeats > 1).mean() > 0.5)

    def count(self, values: Values, is_prose: bool) -> NDArray:
        """Return how many people have each of a column's distinct values."""
        if self._equal_by_chance(values, is_prose):
            return np.bincount(values.inverse, self.copies, len(values))
        return np.bincount(values.inverse[self.first_rows], minlength=len(values)).astype(float)

    def _equal_by_chance(self, values: Values, is_prose: bool) -> bool:
        """Say whether the table is so coarse that different people often have equal rows."""
        if not self._most_rows_repeat or (is_prose and len(values) > MANY):
            return False
        n_rows = len(self.first_rows)
        n_without_column = len(pd.unique(self._hashes - _hash(values)))
        if n_rows <= _FEW_ROWS or n_without_column <= 2:
            return True
        identifies_rows = len(values) > 0.9 * n_rows
        return n_without_column <= n_rows / 2 and not identifies_rows


def fewest_to_store(people: NDArray) -> float:
    """Return how many people must share a value for it to be a category.

    That is fewer in a tiny table, and more in a column that is mostly personal.
    """
    fewest = np.clip(people.sum() / MANY, 2, SEVERAL)
    mostly_personal = people[people < fewest].sum() > 0.75 * people.sum()
    return MANY if mostly_personal else float(fewest)


def _as_bytes(cell: object) -> object:
    return np.asarray(cell).tobytes() if isinstance(cell, np.ndarray) else cell


def _hash(values: Values) -> NDArray:
    salt = pd.util.hash_array(np.array([repr(values.name)], dtype=object))
    return pd.util.hash_array(values.inverse.astype(np.uint64) + salt)
