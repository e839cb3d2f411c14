"""Columns of whole numbers that name rows or people, and measure nothing."""

import re

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs.columns._people import SEVERAL, Census
from skimbal._inputs.columns._values import MANY, Values

_ID_NAME = re.compile(r"(?i)(.*id|unnamed: 0|index|ssn)")
_WORD_IN_ID = re.compile(r"(?i:.*(a|b|ac|lip|flu|liqu|sol|o))id")
_DIGITS = re.compile(r"[0-9]+")
# Amounts are seldom written as text with this many digits in every row, or held as such numbers.
_LONG_AS_TEXT, _LONG_AS_NUMBER = 7, 9


def is_called_id(name: object) -> bool:
    """Say whether a column's name is like "customer_id" or "customerid", and unlike "paid"."""
    return bool(_ID_NAME.fullmatch(str(name))) and not _WORD_IN_ID.fullmatch(str(name))


def whole_numbers(values: Values) -> NDArray | None:
    """Return the values as floats, with NaN for gaps, if all are whole numbers."""
    if values.is_numeric:
        numbers = values.distinct.to_numpy(float, na_value=np.nan)
        known = numbers[~np.isnan(numbers)]
        return numbers if np.isfinite(known).all() and (known % 1 == 0).all() else None
    if values.distinct.dtype.kind != "O":
        return None
    if not all(map(_DIGITS.fullmatch, values.stripped[values.written])):
        return None
    return np.where(values.written, values.stripped, "nan").astype(float)


def why_identifier(values: Values, census: Census) -> str:
    """Return why a column's numbers are identifiers, or "" if they are not."""
    numbers = whole_numbers(values) if len(values) >= MANY else None
    if numbers is None or np.isnan(numbers).all():
        return ""
    known = ~np.isnan(numbers)
    people = census.count(values, is_prose=False)[known]
    if is_called_id(values.name) and people[people < SEVERAL].sum() > 0.75 * people.sum():
        return "it is called an ID, and its numbers belong to single people"
    if len(people) < 0.9 * people.sum():
        return ""
    if _avoids_repeats(numbers[known], people.sum()):
        return "it numbers the rows"
    if _are_long_codes(values, numbers, known):
        return "its long numbers identify single rows"
    return ""


def _avoids_repeats(numbers: NDArray, n_rows: float) -> bool:
    """Say whether numbers repeat far less often than any measurement in their range would."""
    n_possible = np.ptp(numbers) + 1
    expected_repeats = n_rows + n_possible * np.expm1(-n_rows / n_possible)
    return expected_repeats >= MANY and n_rows - len(numbers) < expected_repeats / 4


def _are_long_codes(values: Values, numbers: NDArray, known: NDArray) -> bool:
    lengths = np.array([len(text) for text in values.stripped[known]])
    if not values.is_numeric:
        return lengths.min() == lengths.max() >= _LONG_AS_TEXT
    # Timestamps are as long, but lie close together.
    spread_out = numbers[known].max() > 2 * numbers[known].min() > 0
    return spread_out and lengths.min() == lengths.max() >= _LONG_AS_NUMBER
