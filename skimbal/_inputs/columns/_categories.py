"""Frequent values: their codes, and what each says about the labels."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns._people import fewest_to_store
from skimbal._inputs.columns._reading import LearnedReading
from skimbal._inputs.columns._values import MANY, Values

#: So few values are levels, and no codes.
FEW_CATEGORIES = 16
#: Up to this many categories have a feature each. More get their effects on the labels, which
#: are noisier, and from which held-out rows can learn a little about each other.
MOST_ONE_HOT = 256
_E_MAIL = re.compile(r"\S+@\S+\.\w+")
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0*)?")


@dataclass
class Category(LearnedReading):
    """A code for each value that several people have, the commonest first; -1 for any other."""

    kind = "category"

    #: A gap is "". Of spellings that fold alike, the last stands for any that is not listed.
    codes: dict[str, int]
    #: Whether training, too, had mostly values with no code.
    mostly_unknown: bool = False
    #: The shrunk mean of the targets, with a last row of zeros for the code -1.
    effects: NDArray | None = None

    @classmethod
    def of(
        cls, values: Values, people: NDArray, with_effects: bool, among: NDArray | None = None
    ) -> Self | None:
        """Return the frequent values, perhaps only ``among`` some; or None if there are none.

        Spellings that are both frequent stay apart. A rare one joins the commonest that is like it.
        """
        fewest = fewest_to_store(people)
        among = np.ones(len(values), dtype=bool) if among is None else among
        by_spelling = pd.Series(people[among]).groupby(values.stripped[among]).sum()
        folded = np.array([fold(name) for name in by_spelling.index], dtype=object)
        is_frequent = by_spelling.to_numpy() >= fewest
        # Spellings that are frequent only together are stored as none of them was written.
        scattered = ~is_frequent & ~pd.Index(folded).isin(folded[is_frequent])
        together = by_spelling[scattered].groupby(folded[scattered]).sum()
        sizes = dict(by_spelling[is_frequent].items()) | dict(together[together >= fewest].items())
        names = [name for name, n in sizes.items() if n >= MANY or not _E_MAIL.fullmatch(name)]
        if not names:
            return None
        names.sort(key=lambda name: (-sizes[name], name))
        codes = dict(reversed([(name, code) for code, name in enumerate(names)]))
        mostly_unknown = sum(sizes[name] for name in names) < people.sum() / 2
        learns = with_effects and len(names) > MOST_ONE_HOT
        return cls(codes, bool(mostly_unknown), np.zeros((len(names) + 1, 0)) if learns else None)

    @property
    def n_codes(self) -> int:
        return max(self.codes.values(), default=-1) + 1

    @cached_property
    def folded_codes(self) -> dict[str, int]:
        """The codes of values that are spelled as in no training row."""
        return {fold(name): code for name, code in self.codes.items()}

    def encode(self, values: Values) -> NDArray:
        """Return the code of each distinct value."""
        return np.array([self._code(name) for name in values.spellings], dtype=np.int64)

    def _code(self, name: str) -> int:
        code = self.codes.get(name, self.codes.get(name.strip()))
        return self.folded_codes.get(fold(name), -1) if code is None else code

    def read(self, values: Values) -> NDArray:
        return self.encode(values)[:, None].astype(float)

    def describe(self) -> str:
        return f"{self.n_codes} categories" if self.n_codes != 1 else "1 category"

    @property
    def needs_teacher(self) -> bool:
        return self.effects is not None

    @property
    def n_scores(self) -> int:
        return 0 if self.effects is None else self.effects.shape[1]

    def learn(self, values: Values, is_rest: NDArray, teacher: Teacher) -> NDArray:
        self.effects, held_out = teacher.effects(self.encode(values)[values.inverse], self.n_codes)
        return held_out

    def score(self, values: Values, is_rest: NDArray) -> NDArray:
        if self.effects is None:
            return np.empty((len(values), 0))
        return self.effects[self.encode(values)]


def fold(name: str) -> str:
    """Return what spellings share that a CSV reader or a typist would not tell apart."""
    name = unicodedata.normalize("NFC", name).strip().casefold()
    if number := _WHOLE_NUMBER.fullmatch(name):
        return number[1]
    return {"true": "1", "false": "0"}.get(name, name)
