"""Which readings fit a training column. Only its values decide: no label, weight or copy does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs._items import is_path
from skimbal._inputs.columns._categories import FEW_CATEGORIES, Category
from skimbal._inputs.columns._embeddings import Photographs
from skimbal._inputs.columns._identifiers import is_called_id, whole_numbers
from skimbal._inputs.columns._ngrams import NGrams, is_prose
from skimbal._inputs.columns._numbers import Number
from skimbal._inputs.columns._people import Census, fewest_to_store
from skimbal._inputs.columns._reading import Reading
from skimbal._inputs.columns._times import Time, holds_times, looks_like_times
from skimbal._inputs.columns._values import MANY, Values

# Whole numbers of so many digits may be codes.
_CODE_DIGITS = 5
_EXACT_IN_FLOATS = 2**53


@dataclass
class Candidate:
    """A training column, and the questions that decide its readings."""

    values: Values
    census: Census
    extras: bool

    @cached_property
    def people(self) -> NDArray:
        return self.census.count(self.values, is_prose(self.values))

    @cached_property
    def frequent(self) -> NDArray:
        return self.people >= fewest_to_store(self.people)

    def share(self, which: NDArray) -> float:
        """Return the share of people who have some values, among those who have any."""
        written = self.values.written
        return self.people[which & written].sum() / max(self.people[written].sum(), 1)

    def categories(self, among: NDArray | None = None) -> list[Reading]:
        category = Category.of(self.values, self.people, self.extras, among)
        if category is None:
            return []
        only_gaps = among is None and list(category.codes) == [""] and self.values.written.any()
        return [] if only_gaps else [category]

    def readings(self) -> list[Reading]:
        """Return every reading that fits."""
        values = self.values
        if holds_times(values.distinct):
            return [Time.of(values, self.extras)]
        if values.is_numeric:
            return self._as_numbers(Number())
        if sum(map(is_path, values.stripped[values.written])) > values.written.sum() / 2:
            return [Photographs()]
        has_digits = np.array([any(map(str.isdigit, text)) for text in values.stripped])
        if self.share(has_digits) < 0.05:
            return self._for_text()
        if looks_like_times(values, has_digits):
            time = Time.of(values, self.extras)
            return [time, *self._for_words(time.read(values)[:, 0])]
        if not is_prose(values) and (readings := self._as_written_numbers()):
            return readings
        return self._for_text()

    def declared_as(self, kind: str) -> list[Reading]:
        """Return the one reading that the user has asked for."""
        values = self.values
        if kind == "category":
            return self.categories()
        if kind == "text":
            return [NGrams()]
        if kind == "image":
            return [Photographs()]
        if kind == "time" or (kind == "number" and holds_times(values.distinct)):
            reading: Reading = Time.of(values, self.extras and kind == "time")
        else:
            reading = Number() if values.is_numeric else Number.of(values, self.people)
        if kind == "vector" or (np.isnan(reading.read(values)).all() and values.written.any()):
            raise ValueError(
                f"column_types says that column {values.name!r} is a {kind}, but it has values "
                f"such as {values.examples(values.written)}. Convert it, or choose another type."
            )
        return [reading]

    def _for_text(self) -> list[Reading]:
        categories = self.categories()
        is_rest = np.ones(len(self.values), dtype=bool)
        for category in categories:
            is_rest = category.read(self.values)[:, 0] < 0
        ngrams = NGrams.of(self.values, self.people, is_rest) if self.extras else None
        if ngrams is None:
            return categories
        # A few stock sentences among many others are not worth storing.
        return [ngrams] if ngrams.prose and self.share(is_rest) > 0.5 else [*categories, ngrams]

    def _as_written_numbers(self) -> list[Reading]:
        """Return the readings of a column of text that holds numbers, or none if it does not."""
        values = self.values
        number = Number.of(values, self.people)
        numbers = number.read(values)[:, 0]
        is_number = ~np.isnan(numbers)
        is_word = values.written & ~is_number
        all_frequent = self.share(self.frequent) > 0.95
        if not all_frequent:
            number.check_one_way(values, ~self.frequent)
        is_plain = number == Number() and not self._telling_words(numbers).any()
        if all_frequent and self.frequent.sum() <= FEW_CATEGORIES and not is_plain:
            return []  # a few levels, such as "<30" and ">30"
        few_strays = self.share(is_word & ~self.frequent) <= 0.05
        mostly_numbers = is_number.sum() >= 4 * is_word.sum()
        many_numbers = is_number.sum() > MANY and self.share(is_number) > 0.25
        if not (is_number.any() and ((few_strays and mostly_numbers) or many_numbers)):
            return []
        if number != Number() and not few_strays:
            return []  # codes such as "12B", or lists such as "3,14"
        return self._as_numbers(number)

    def _as_numbers(self, number: Number) -> list[Reading]:
        values = self.values
        numbers = number.read(values)[:, 0]
        if not self.extras or (values.is_numeric and not isinstance(values.name, str)):
            return [number]
        if number != Number():
            return [number, *self._for_words(numbers)]
        if self._are_written_as_codes(numbers):
            as_codes = self._for_text()
        elif self._may_name_things(numbers):
            as_codes = self.categories()
        else:
            return [number] if values.is_numeric else [number, *self._for_words(numbers)]
        too_long = np.nanmax(np.abs(numbers)) >= _EXACT_IN_FLOATS
        return as_codes if as_codes and too_long else [number, *as_codes]

    def _are_written_as_codes(self, numbers: NDArray) -> bool:
        """Say whether the spelling tells more than the number, as in "02134" or "3.10"."""
        if self.values.is_numeric:
            return False
        is_number = ~np.isnan(numbers)
        recurring = self.frequent & is_number
        if len(set(numbers[recurring])) < len(set(self.values.stripped[recurring])):
            return True
        texts = self.values.stripped[is_number]
        if not all(map(str.isdigit, texts)):
            return False
        lengths = set(map(len, texts))
        is_padded = any(len(text) > 1 and text[0] == "0" for text in texts)
        return is_padded or (len(lengths) == 1 and min(lengths) >= _CODE_DIGITS)

    def _may_name_things(self, numbers: NDArray) -> bool:
        """Say whether many numbers recur, and are no round sums: ZIP codes or shops, perhaps."""
        values, is_number = self.values, ~np.isnan(numbers)
        recurring = self.frequent & is_number
        if self.people[recurring].sum() <= self.people[is_number].sum() / 2:
            return False
        if np.abs(numbers[recurring]).max() >= _EXACT_IN_FLOATS:
            return True
        if recurring.sum() <= FEW_CATEGORIES:
            return False
        # Clean numbers are seldom kept as text, unless they are codes.
        if not values.is_numeric and (is_number | (values.stripped == "")).all():
            return True
        is_long = np.median(numbers[recurring]) >= 10 ** (_CODE_DIGITS - 1)
        is_round = (numbers[recurring] % 100 == 0).mean() > 0.5
        # An ID with a handful of rows is more likely a person's than a shop's.
        is_named = is_called_id(values.name) and self.share(self.people >= MANY / 2) > 0.5
        return (is_named or (is_long and not is_round)) and whole_numbers(values) is not None

    def _telling_words(self, parsed: NDArray) -> NDArray:
        """Return the frequent values that say more than a number or a gap does."""
        values = self.values
        is_bound = np.array([text.startswith(("<", ">")) for text in values.stripped])
        words = self.frequent & (np.isnan(parsed) | is_bound)
        one_gap_mark = len(set(values.stripped[words])) == 1 and not values.written[words].any()
        return np.zeros_like(words) if one_gap_mark else words

    def _for_words(self, parsed: NDArray) -> list[Reading]:
        """Return the readings for what stands among numbers or times."""
        if not self.extras:
            return []
        words = self._telling_words(parsed)
        readings = self.categories(words) if words.any() else []
        is_rest = np.isnan(parsed) & ~words
        ngrams = NGrams.of(self.values, self.people, is_rest) if self.share(is_rest) > 0.1 else None
        return readings if ngrams is None else [*readings, ngrams]
