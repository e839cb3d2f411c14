"""How the columns of a table are read.

A :class:`Column` has every :class:`Reading` that fits its values: a number, a time or a vector
where that parses, categories for its frequent values, and n-grams for the rest.
"""

from skimbal._inputs.columns._categories import MOST_ONE_HOT, Category, fold
from skimbal._inputs.columns._choice import choose_columns
from skimbal._inputs.columns._column import Column
from skimbal._inputs.columns._embeddings import Embedding, Photographs, Sentences
from skimbal._inputs.columns._ngrams import NGrams, count_ngrams, in_parts
from skimbal._inputs.columns._numbers import PLAIN_NUMBER, Number
from skimbal._inputs.columns._reading import Reading
from skimbal._inputs.columns._times import CALENDAR_DAYS, DAY, PERIODS, Time, calendar, utc_offsets
from skimbal._inputs.columns._values import GAP_MARKS, MANY, Values, spelling, warn
from skimbal._inputs.columns._vectors import Vector, is_vector

__all__ = [
    "CALENDAR_DAYS",
    "DAY",
    "GAP_MARKS",
    "MANY",
    "MOST_ONE_HOT",
    "PERIODS",
    "PLAIN_NUMBER",
    "Category",
    "Column",
    "Embedding",
    "NGrams",
    "Number",
    "Photographs",
    "Reading",
    "Sentences",
    "Time",
    "Values",
    "Vector",
    "calendar",
    "choose_columns",
    "count_ngrams",
    "fold",
    "in_parts",
    "is_vector",
    "spelling",
    "utc_offsets",
    "warn",
]
