"""Columns of categories: their codes, and what each says about the labels."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs._numbers import MANY, Column, Distinct, warn
from skimbal._inputs._teacher import Teacher

# With more categories than this, each also gets its effect on the labels.
_FEW = 16
_E_MAIL = re.compile(r"\S+@\S+\.\w+")


@dataclass
class Category(Column):
    """A code for each value that several rows have, the commonest first; -1 for any other."""

    kind = "category"
    supervised = True

    #: Every spelling that training met. A gap is "".
    codes: dict[str, int]
    #: Whether training, too, had mostly values with no code.
    mostly_unknown: bool = False
    #: The shrunk mean of the targets, with a last row of zeros for the code -1.
    effects: NDArray | None = None

    @classmethod
    def accept(cls, distinct: Distinct, copies: NDArray, extras: bool) -> Self | None:
        """Return None for identifiers. ``copies`` says for how many rows each row counts."""
        spellings = [spelling(value) for value in distinct.values]
        keys, numbers = np.unique(
            np.array([_fold(s) for s in spellings], object), return_inverse=True
        )
        sizes = np.bincount(numbers[distinct.inverse], copies, len(keys)).round(6)
        mostly_single = sizes[sizes <= 1].sum() > sizes.sum() / 2
        kept = sizes >= (MANY if mostly_single else 2)
        kept &= [not _E_MAIL.fullmatch(key) for key in keys]
        if not kept[keys != ""].any() and (keys != "").any():
            return None
        order = np.flatnonzero(kept)[np.argsort(-sizes[kept], kind="stable")]
        code = dict(zip(order.tolist(), range(len(order)), strict=True))
        codes = {
            s: code[n] for s, n in sorted(zip(spellings, numbers.tolist(), strict=True)) if kept[n]
        }
        effects = np.zeros((len(order) + 1, 0)) if extras and len(order) > _FEW else None
        return cls(codes, bool(sizes[kept].sum() < sizes.sum() / 2), effects)

    @property
    def n_codes(self) -> int:
        return max(self.codes.values(), default=-1) + 1

    @property
    def width(self) -> int:
        return 0 if self.effects is None else self.effects.shape[1]

    @cached_property
    def _folded(self) -> dict[str, int]:
        return {_fold(name): code for name, code in self.codes.items()}

    def spellings(self) -> dict[str, int]:
        """Return the codes of the spellings that were met, and of their usual variants."""
        forms = (str, str.lower, str.upper, str.title, str.capitalize, _fold)
        variants = {form(name.strip()): code for name, code in self.codes.items() for form in forms}
        return variants | self.codes

    def parse(self, column: pd.Series) -> NDArray:
        values, inverse = column, np.arange(len(column))
        if len(column) >= MANY:
            distinct = Distinct.of(column)
            values, inverse = distinct.values, distinct.inverse
        names = [spelling(value) for value in values]
        found = [self.codes.get(n, self.codes.get(n.strip(), -1)) for n in names]
        found = [
            c if c >= 0 else self._folded.get(_fold(n), -1)
            for c, n in zip(found, names, strict=True)
        ]
        codes = np.array(found, dtype=float)[inverse]
        if len(codes) >= MANY and (codes < 0).mean() > 0.9 and not self.mostly_unknown:
            warn(f"Nearly all values of column {column.name!r} are new, such as {names[:3]}.")
        return codes

    def derive(self, column: pd.Series, parsed: NDArray) -> NDArray:
        return (
            super().derive(column, parsed)
            if self.effects is None
            else self.effects[parsed.astype(int)]
        )

    def fit(self, column: pd.Series, teacher: Teacher) -> NDArray:
        if self.effects is None:
            return np.empty((len(column), 0))
        self.effects, held_out = teacher.effects(self.parse(column).astype(int), self.n_codes)
        return held_out


def spelling(value: Any) -> str:
    """Return a value as text: a gap as "", and a whole number without a point."""
    if isinstance(value, str):
        return value
    if pd.isna(value) is True:
        return ""
    whole = isinstance(value, (Real, np.bool_)) and float(value).is_integer()
    return str(int(value) if whole else value)


def _fold(name: str) -> str:
    """Return what spellings share that a CSV reader or a typist would not tell apart."""
    name = unicodedata.normalize("NFC", name).strip()
    if number := re.fullmatch(r"0*(\d+)(?:\.0*)?", name):
        return number[1]
    return {"true": "1", "false": "0"}.get(name.casefold(), name.casefold())
