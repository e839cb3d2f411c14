"""Columns with a list of numbers in each cell, such as an embedding."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs.columns._reading import Reading
from skimbal._inputs.columns._values import Values

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# As a list, a tuple or an array is written to a CSV file.
_WRITTEN = re.compile(rf"[\[(]\s*{_NUMBER}(?:[,\s]+{_NUMBER})+\s*[\])]")


@dataclass
class Vector(Reading):
    """A number for each entry."""

    kind = "vector"

    length: int

    @classmethod
    def of(cls, column: pd.Series) -> Self | None:
        """Return the reading of a column that starts with a vector, or else None."""
        if column.dtype.kind != "O":
            return None
        cells = column.dropna()
        first = next((cell for cell in cells if not _is_blank(cell)), None)
        entries = _entries(first)
        if entries is None:
            return None
        if isinstance(first, str):  # texts in brackets may be anything, so many must agree
            found = [_entries(cell) for cell in cells[:100] if not _is_blank(cell)]
            if any(other is None or len(other) != len(entries) for other in found):
                return None
        return cls(len(entries))

    @property
    def n_values(self) -> int:
        return self.length

    def read(self, values: Values) -> NDArray:
        matrix = np.full((len(values), self.length), np.nan)
        for i, cell in enumerate(values.distinct):
            if _is_blank(cell):
                continue
            entries = _entries(cell)
            if entries is None or len(entries) != self.length:
                raise ValueError(
                    f"Column {values.name!r} holds vectors of {self.length} numbers, but also "
                    f"{cell!r:.60}. Give all one length; or, if they are lists of codes, fit with "
                    f"column_types={{{values.name!r}: 'text'}}."
                )
            matrix[i] = entries
        return matrix

    def describe(self) -> str:
        return f"{self.length} entries"


def is_vector(cell: object) -> bool:
    """Say whether a cell is a flat list, tuple or array of numbers."""
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return cell.ndim == 1 and cell.size > 0 and cell.dtype.kind in "biuf"
    if not isinstance(cell, (list, tuple, np.ndarray)) or not len(cell):
        return False
    return isinstance(next((entry for entry in cell if entry is not None), None), Real)


def _entries(cell: object) -> NDArray | None:
    if isinstance(cell, str):
        is_written = _WRITTEN.fullmatch(cell.strip()) and ("[" in cell or ", " in cell)
        return np.array(re.findall(_NUMBER, cell), dtype=float) if is_written else None
    try:
        return np.asarray(cell, dtype=float) if is_vector(cell) else None
    except (TypeError, ValueError):  # numbers beside words
        return None


def _is_blank(cell: object) -> bool:
    if isinstance(cell, (str, list, tuple, np.ndarray)):
        return len(cell) == 0
    return pd.isna(cell) is True
