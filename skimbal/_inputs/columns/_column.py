"""A column, as the readings that fit it."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns._categories import Category
from skimbal._inputs.columns._embeddings import Photographs, Sentences
from skimbal._inputs.columns._ngrams import NGrams
from skimbal._inputs.columns._numbers import Number
from skimbal._inputs.columns._reading import LearnedReading, Reading
from skimbal._inputs.columns._times import Time, holds_times, seconds_of
from skimbal._inputs.columns._values import MANY, Values, warn
from skimbal._inputs.columns._vectors import Vector
from skimbal._typing import State

_READINGS: dict[str, type[Reading]] = {
    reading.kind: reading
    for reading in (Number, Time, Vector, Category, NGrams, Sentences, Photographs)
}


@dataclass
class Column:
    """How one column is read. With no readings, it is ignored.

    A number, time or vector comes first, then the categories, then the n-grams and the
    sentences' meaning. Together they give each row ``n_values`` numbers, and ``n_scores`` more
    that were learned from the labels.
    """

    readings: list[Reading] = field(default_factory=list)
    #: Whether training had numbers here, and no text.
    numeric: bool = False
    #: Whether most training rows had a value.
    filled: bool = False
    #: Why it is ignored.
    reason: str = ""

    def find[R: Reading](self, kind: type[R]) -> R | None:
        """Return the reading of one kind, if the column has it."""
        return next((reading for reading in self.readings if isinstance(reading, kind)), None)

    @property
    def learned(self) -> list[LearnedReading]:
        """The readings that give scores."""
        return [r for r in self.readings if isinstance(r, LearnedReading) and r.needs_teacher]

    @property
    def n_values(self) -> int:
        return max(1, sum(reading.n_values for reading in self.readings))

    @property
    def is_plain(self) -> bool:
        """Whether it is read as the column of a numeric array is."""
        return self.readings == [Number()]

    def read(self, column: pd.Series, scored: bool = True) -> tuple[NDArray, list[NDArray]]:
        """Return each row's values, and if ``scored`` the scores of each learned reading."""
        if not self.readings:
            return np.zeros((len(column), 1)), []
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: column {column.name!r}.")
        if self.is_plain and column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)[:, None], []
        if vector := self.find(Vector):
            return vector.read(Values(column.name, column, np.arange(len(column)))), []
        values = Values.to_read(column)
        if self.is_plain and holds_times(values.distinct):
            return seconds_of(values)[values.inverse, None], []
        parts = {reading.kind: reading.read(values) for reading in self.readings}
        is_rest = parts["category"][:, 0] < 0 if "category" in parts else np.ones(len(values), bool)
        if "text" not in parts and "image" not in parts:
            self._check_unread(values, parts[self.readings[0].kind][:, 0], is_rest)
        scores = [
            reading.score(values, is_rest)[values.inverse] for reading in self.learned if scored
        ]
        return np.concatenate([*parts.values()], axis=1)[values.inverse], scores

    def learn(self, column: pd.Series, teacher: Teacher) -> list[NDArray]:
        """Return the scores of each learned reading, for each row as if it were new."""
        if not self.learned:
            return []
        values = Values.of(column)
        return [reading.learn(values, self._is_rest(values), teacher) for reading in self.learned]

    def texts(self, column: pd.Series) -> NDArray:
        """Return each row's text, as the column's n-grams read it."""
        values, ngrams = Values.to_read(column), self.find(NGrams)
        assert ngrams is not None
        return ngrams.texts(values, self._is_rest(values))[values.inverse]

    def _is_rest(self, values: Values) -> NDArray:
        category = self.find(Category)
        return np.ones(len(values), bool) if category is None else category.encode(values) < 0

    def _check_unread(self, values: Values, first: NDArray, is_rest: NDArray) -> None:
        """Name the values that no reading understands; ``first`` is what the first one gave."""
        reading, name, n_rows = self.readings[0], values.name, len(values.inverse)
        if isinstance(reading, Category):
            is_new = (is_rest & (values.stripped != ""))[values.inverse]
            if n_rows >= MANY and is_new.mean() > 0.9 and not reading.mostly_unknown:
                examples = values.examples(is_rest)
                warn(f"Nearly all values of column {name!r} are new, such as {examples}.")
            return
        is_unread = np.isnan(first).all()
        if isinstance(reading, Time) and values.is_numeric and is_unread and values.written.any():
            raise ValueError(f"Column {name!r} held times in training; now it has numbers.")
        if values.is_numeric or values.distinct.dtype.kind in "mM":
            return
        strays, kind = values.written & np.isnan(first) & is_rest, f"{reading.kind}s"
        if isinstance(reading, Number):
            reading.check_strays(values, strays)
            is_bound = np.array([text.startswith(("<", ">")) for text in values.stripped])
            if bounds := values.examples(is_bound & is_rest & ~strays):
                warn(f"Column {name!r} holds numbers, so {bounds} is read as its bound.")
        examples = values.examples(strays)
        if (strays == values.written).all() and strays[values.inverse].sum() >= MANY:
            raise ValueError(f"Column {name!r} held {kind} in training; now it has {examples}.")
        if examples:
            warn(f"Column {name!r} holds {kind}, so {examples} is read as a missing value.")

    def describe(self) -> dict[str, str]:
        """Return this column's row of ``columns_``."""
        kinds = [r.kind for r in self.readings if not isinstance(r, Sentences)] or ["ignore"]
        category = self.find(Category)
        # The type is the reading that most rows get.
        if category is not None and not category.mostly_unknown:
            kinds.sort(key=lambda kind: kind != "category")
        else:
            kinds.sort(key=lambda kind: kind == "category")
        notes = [self.reason, *(reading.describe() for reading in self.readings)]
        return {
            "type": kinds[0],
            "also": ", ".join(kinds[1:]),
            "note": "; ".join(filter(None, notes)),
        }

    def get_state(self) -> State:
        """Return the column as plain data."""
        return vars(self) | {"readings": [reading.get_state() for reading in self.readings]}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Undo ``get_state``."""
        readings = [_READINGS[own["kind"]].from_state(own) for own in state["readings"]]
        return replace(cls(**state), readings=readings)
