"""Numbers, however they are written: with a currency or a unit, separators, or in brackets."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs.columns._reading import Reading
from skimbal._inputs.columns._values import MANY, Values

#: A number as programs write it, perhaps as a bound. ONNX Runtime must understand this too.
PLAIN_NUMBER = r"[<>]?=? *([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?)"
_PLAIN = re.compile(PLAIN_NUMBER)
_CONSTANTS = {"true": 1.0, "false": 0.0, "inf": np.inf, "-inf": -np.inf}
_SYMBOL = "[$\xa2-\xa5\u0e3f\u20a0-\u20c0]"
_CURRENCY = rf"[A-Z]{{0,2}}{_SYMBOL}|Rs\.?|Rp|kr\.?|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK"
_AMOUNT = re.compile(
    rf"[<>]?=? ?(?P<before>[-+(]?) ?(?P<currency>{_CURRENCY})? ?(?P<between>[-+(]?) ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]{1,3})?)(?P<after>[-)]?)"
    rf"(?P<space> ?)(?P<unit>%|{_SYMBOL}|°?[^\W\d_][^\s\d,()]{{0,11}}[23]?)?\)?"
)
# For each decimal mark: digits in groups of three, or of two as in India, and then a fraction.
_DIGITS = {
    decimal: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{2,3}})*[{group}' ][0-9]{{3}})"
        rf"(?:[{decimal}][0-9]+)?(?:[eE][-+]?[0-9]+)?"
    )
    for decimal, group in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019", "--'")
# More endings than this are parts of codes or addresses, and no units.
_MOST_UNITS = 5


class _Amount(NamedTuple):
    negative: bool
    digits: str
    #: Its currency or unit, or "".
    unit: str
    #: Whether it cannot be a code such as "12B".
    is_evident: bool

    @classmethod
    def of(cls, text: str) -> Self | None:
        match = _AMOUNT.fullmatch(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY))
        if match is None:
            return None
        negative = bool({"-", "("} & {match["before"], match["between"], match["after"]})
        ending = match["unit"] or ""
        unit = (match["currency"] or "") + ending
        is_code = ending.isalpha() and match["digits"].isdigit() and not match["space"]
        plural = len(unit) > 2 and unit.endswith("s")
        return cls(negative, match["digits"], unit[:-1] if plural else unit, not is_code)

    def value(self, decimal: str) -> float:
        if not _DIGITS[decimal].fullmatch(self.digits):
            return np.nan
        group = "," if decimal == "." else "."
        number = float(self.digits.translate(str.maketrans(decimal, ".", f"{group}' ")))
        return -number if self.negative else number


@dataclass
class Number(Reading):
    """An amount. A bound such as "<0.01" is read as its number."""

    kind = "number"

    #: The decimal mark; None if the numbers are written as programs write them.
    decimal: str | None = None
    #: The currency or unit that values may carry.
    unit: str = ""

    @classmethod
    def of(cls, values: Values, people: NDArray) -> Self:
        """Return the way of writing numbers that fits the most values. It may fit none."""
        texts, people = values.stripped[values.written], people[values.written]
        plain = np.array([bool(_PLAIN.fullmatch(text)) for text in texts], dtype=bool)
        if plain.all() and not _groups_thousands(list(texts), "."):
            return cls()
        amounts = [_Amount.of(text) for text in texts]
        units: Counter[str] = Counter()
        for amount, n in zip(amounts, people, strict=True):
            if amount is not None:
                units[amount.unit] += n
        unit = max(filter(None, units), key=units.__getitem__, default="")
        if units[unit] < 0.05 * units.total() and not _is_currency(unit):
            unit = ""
        fitting = [amount for amount in amounts if amount and amount.unit in ("", unit)]
        decimal = _decimal_mark(fitting)
        formatted = cls(decimal, unit)
        n_formatted = sum(not np.isnan(amount.value(decimal)) for amount in fitting)
        return formatted if n_formatted > plain.sum() or decimal == "," else cls()

    def read(self, values: Values) -> NDArray:
        if values.is_numeric:
            return values.distinct.to_numpy(float, na_value=np.nan)[:, None]
        cells = zip(values.distinct.tolist(), values.stripped, strict=True)
        numbers = [cell if type(cell) is float else self._parse(text) for cell, text in cells]
        return np.array(numbers, dtype=float)[:, None]

    def _parse(self, text: str) -> float:
        if self.decimal is None:
            match = _PLAIN.fullmatch(text)
            return float(match[1]) if match else _CONSTANTS.get(text.lower(), np.nan)
        amount = _Amount.of(text)
        if amount is None or amount.unit not in ("", self.unit):
            return np.nan
        return amount.value(self.decimal)

    def check_one_way(self, values: Values, among: NDArray) -> None:
        """Refuse amounts ``among`` a training column's values that this would read wrongly."""
        texts = values.stripped[among & values.written]
        amounts = [amount for amount in map(_Amount.of, texts) if amount is not None]
        units = Counter(amount.unit for amount in amounts)
        evident = sum(amount.is_evident for amount in amounts)
        if len(amounts) <= max(0.9 * len(texts), 1) or len(units) > _MOST_UNITS:
            return
        # A bare number among "1.2K" is in another unit; one among "$1.20" is not.
        has_measure = bool(self.unit) and not _is_currency(self.unit)
        bare_differ = has_measure and units[""] > 0.05 * len(amounts)
        several = len(units.keys() - {""}) > 1 and units.total() - max(units.values()) >= MANY
        if evident > len(amounts) / 2 and (bare_differ or several):
            by_unit = {a.unit: text for text in texts if (a := _Amount.of(text)) is not None}
            raise _written_differently(values.name, list(by_unit.values()))
        readable = np.array([[not np.isnan(a.value(mark)) for mark in ".,"] for a in amounts])
        only_one_way = readable & ~readable[:, ::-1]
        if readable.any(axis=1).mean() > 0.9 and only_one_way.any(axis=0).all():
            examples = [amounts[i].digits for i in only_one_way.argmax(axis=0)]
            raise _written_differently(values.name, examples)

    def check_strays(self, values: Values, strays: NDArray) -> None:
        """Refuse values that are numbers, but are not written as this column's are."""
        for text in values.stripped[strays]:
            amount = _Amount.of(text)
            if amount is None or (amount.unit.isalpha() and not self.unit):
                continue
            if not (np.isnan(amount.value(".")) and np.isnan(amount.value(","))):
                raise _written_differently(values.name, [text])

    def describe(self) -> str:
        notes = [f"in {self.unit}"] if self.unit else []
        if self.decimal is not None:
            notes.append("decimal comma" if self.decimal == "," else "decimal point")
        return ", ".join(notes)


def _is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def _decimal_mark(amounts: list[_Amount]) -> str:
    n_point, n_comma = (sum(not np.isnan(a.value(mark)) for a in amounts) for mark in ".,")
    if n_point != n_comma:
        return "." if n_point > n_comma else ","
    return "," if _groups_thousands([amount.digits for amount in amounts], ".") else "."


def _groups_thousands(texts: list[str], mark: str) -> bool:
    """Say whether a mark always has three digits after it, and only numbers under 1000 lack it."""
    marked = [text for text in texts if mark in text]
    grouped = re.compile(rf"-?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}")
    if not MANY <= len(marked) < 0.95 * len(texts):
        return False
    return all(map(grouped.fullmatch, marked))


def _written_differently(name: object, examples: list[str]) -> ValueError:
    return ValueError(
        f"Column {name!r} holds numbers written as text in more than one way, such as {examples}: "
        "their units or decimal marks differ. Convert them to numbers in one unit; or, if they "
        f"are codes, fit with column_types={{{name!r}: 'category'}}."
    )
