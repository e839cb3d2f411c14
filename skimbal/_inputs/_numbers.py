"""Columns of numbers, however they are written, and what every kind of column has in common."""

import re
import warnings
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs._teacher import Teacher

#: From this many rows on, what all of a column's values have in common is no accident.
MANY = 20
# What people write in a column of numbers or times where one is missing.
_GAP_MARKS = ("", "?", "-", ".", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "unknown")
_FORMATTED = re.compile(r"(?=.*[,%$€£])[-+]?[$€£]? ?\d[\d., ]*[%€]?")


@dataclass
class Distinct:
    """A column as its distinct values, and for each row which one it has."""

    name: str
    values: pd.Series
    inverse: NDArray

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        try:
            inverse, values = pd.factorize(column, use_na_sentinel=False)
        except TypeError as error:
            raise TypeError(
                f"In column {column.name!r}, each argument must be a string or a number; found an "
                f"{error}."
            ) from None
        return cls(
            repr(column.name), pd.Series(np.asarray(values, dtype=object), dtype=object), inverse
        )

    @property
    def counts(self) -> NDArray:
        return np.bincount(self.inverse, minlength=len(self.values))

    def written(self) -> pd.Series:
        """Return the values that are not gaps, as text without surrounding spaces."""
        text = self.values.dropna().map(lambda value: str(value).strip()).astype(object)
        return text[~text.str.lower().isin(_GAP_MARKS)]

    def share(self, some: pd.Series, of: pd.Series) -> float:
        """Return the share of the rows with the values ``of`` that have the values ``some``."""
        return self.counts[some.index].sum() / max(self.counts[of.index].sum(), 1)

    def expand(self, parsed: pd.Series, kind: str) -> NDArray:
        """Return each row's parsed value. What could not be parsed is a gap, and is named."""
        written = self.written()
        strays = written[parsed.reindex(written.index).isna()]
        if len(strays) == len(written) and self.counts[strays.index].sum() >= MANY:
            raise ValueError(
                f"Column {self.name} held {kind} in training; now it has {list(strays[:3])}."
            )
        if len(strays):
            warn(f"Column {self.name} holds {kind}, so {list(strays[:3])} is read as a gap.")
        return parsed.reindex(self.values.index).to_numpy(float, na_value=np.nan)[self.inverse]


def warn(message: str) -> None:
    """Tell the user how a column is read."""
    warnings.warn(message, UserWarning, stacklevel=2)


@dataclass
class Column:
    """A rule for reading a column.

    ``parse`` gives one number for each row. ``derive`` gives ``width`` further ones, which a
    ``supervised`` column learns from the labels.
    """

    kind: ClassVar[str]
    supervised: ClassVar[bool] = False

    @property
    def width(self) -> int:
        return 0

    def parse(self, column: pd.Series) -> NDArray:
        raise NotImplementedError

    def derive(self, column: pd.Series, parsed: NDArray) -> NDArray:
        return np.empty((len(parsed), 0))

    def fit(self, column: pd.Series, teacher: Teacher) -> NDArray:
        """Learn from the labels, and return what ``derive`` gives each row without its own."""
        raise NotImplementedError


@dataclass
class Ignored(Column):
    """Identifiers."""

    kind = "ignored"

    numeric: bool = False

    def parse(self, column: pd.Series) -> NDArray:
        return np.zeros(len(column))


@dataclass
class Number(Column):
    """Numbers, perhaps as text, and perhaps with a few words among them."""

    kind = "number"

    @classmethod
    def accept(cls, distinct: Distinct) -> Self | None:
        written = distinct.written()
        words = written[_to_numbers(distinct.values[written.index]).isna()]
        numbers = written.drop(words.index)
        if len(words) > 10 and words.str.fullmatch(_FORMATTED).all():
            _refuse_formatted(distinct.name, words)
        if not len(numbers) or (len(words) and numbers.str.match(r"0\d").any()):  # codes, as "07"
            return None
        few = distinct.share(words, of=written) <= 0.05
        return cls() if few or len(numbers) > max(MANY, 4 * len(words)) else None

    def parse(self, column: pd.Series) -> NDArray:
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: column {column.name!r}.")
        distinct = Distinct.of(column)
        written = distinct.written()
        numbers = _to_numbers(distinct.values[written.index])
        _refuse_formatted(distinct.name, written[numbers.isna()])
        if len(bounds := written[numbers.notna() & written.str.match("[<>]")]):
            warn(
                f"Column {distinct.name} holds numbers, so {list(bounds[:3])} is read as its bound."
            )
        return distinct.expand(numbers, "numbers")


def _to_numbers(values: pd.Series) -> pd.Series:
    bare = values.map(
        lambda value: value.strip().lstrip("<>= ") if isinstance(value, str) else value
    )
    return pd.to_numeric(bare.astype(object), errors="coerce").astype(float)


def _refuse_formatted(name: str, words: pd.Series) -> None:
    for word in words[words.str.fullmatch(_FORMATTED)][:1]:
        raise ValueError(
            f"Column {name} holds numbers written as text, such as {word!r}. Convert it, for "
            'example with read_csv(decimal=","); or, if they are codes, make it categorical.'
        )
