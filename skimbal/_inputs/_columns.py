"""Columns of frames and object arrays as numbers: text and categories become codes."""

import math
import re
from collections import defaultdict
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from skimbal._inputs._items import is_path

MAX_CATEGORIES = 256
_FORMATTED_NUMBER = re.compile(r"(?=.*[,%$€£])[-+]?[$€£]? ?\d[\d., ]*[%€]?")
# What people write in a column of numbers where one is missing.
_GAP_MARKS = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "none", "null", "unknown"})


def is_frame(X: Any) -> bool:
    """Say whether ``X`` is a pandas or polars frame."""
    return hasattr(X, "columns") and hasattr(X, "shape")


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN, or pandas' NA or NaT."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def columns_of(X: Any) -> list[Any]:
    """Return the columns of a frame or a 2-D array."""
    if not is_frame(X):
        return list(X.T)
    return X.get_columns() if hasattr(X, "get_columns") else [column for _, column in X.items()]


def check_column_names(estimator: BaseEstimator, X: Any, reset: bool) -> None:
    """Record or check a table's width and column names, and name a column that has moved."""
    nameless = type(X) is np.ndarray and "feature_names_in_" not in vars(estimator)
    if nameless and not reset and X.shape[1] == vars(estimator).get("n_features_in_"):
        return  # the general check takes longer than predicting a row
    try:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    except ValueError as error:
        pairs = zip(
            getattr(estimator, "feature_names_in_", ()), getattr(X, "columns", ()), strict=False
        )
        for expected, found in pairs:
            if expected != found:
                raise ValueError(
                    f"{error}Column {found!r} stands where {expected!r} was."
                ) from None
        raise


def learn_categories(X: Any, weights: NDArray) -> dict[int, list[str]]:
    """Return the categories of each column that is not numeric.

    A value that only one row has would teach nothing, and is not kept.
    """
    if not is_frame(X) and X.dtype.kind not in "OUT":
        return {}
    categories = {}
    one_row = min(1.0, weights[weights > 0].min())
    for j, column in enumerate(columns_of(X)):
        declared = str(column.dtype).lower().startswith(("categor", "enum"))
        values = np.asarray(column)
        if declared or values.dtype.kind in "OUT":
            distinct, inverse = _factorize(values, _name(column, j))
            if declared or _holds_words(distinct, _name(column, j)):
                totals: dict[str, float] = defaultdict(float)
                for value, total in zip(distinct, np.bincount(inverse, weights), strict=True):
                    totals[_category(value)] += total
                ranked = sorted((-total, name) for name, total in totals.items() if total > one_row)
                categories[j] = sorted(name for _, name in ranked[:MAX_CATEGORIES])
    return categories


def encode_columns(X: Any, categories: dict[int, list[str]]) -> NDArray:
    """Return ``X`` as floats, with NaN for a missing number and -1 for an unknown category."""
    table = np.empty(X.shape, dtype=np.float32)
    for j, column in enumerate(columns_of(X)):
        values = np.asarray(column)
        if j in categories:
            distinct, inverse = _factorize(values, _name(column, j))
            code = {name: i for i, name in enumerate(categories[j])}
            values = np.array([code.get(_category(value), -1) for value in distinct])[inverse]
        elif values.dtype.kind in "OUT":
            distinct, inverse = _factorize(values, _name(column, j))
            words = [value for value in distinct if _number(value) is None]
            if words:
                raise ValueError(
                    f"Column {_name(column, j)} held numbers in training; now it has {words[:3]}."
                )
            values = np.array([_number(value) for value in distinct], dtype=float)[inverse]
        elif values.dtype.kind in "mM":
            values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
        elif values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: column {_name(column, j)}.")
        with np.errstate(over="ignore"):
            table[:, j] = values
        if np.isinf(table[:, j]).any():
            raise ValueError(
                f"Column {_name(column, j)} contains infinity or a value too large for float32."
            )
    return table


def _holds_words(distinct: list[Any], name: str) -> bool:
    """Tell categories from numbers, and refuse text that would be misread as categories."""
    numbers = [_number(value) for value in distinct]
    words = [str(v).strip() for v, number in zip(distinct, numbers, strict=True) if number is None]
    if words and all(map(is_path, words)):
        raise ValueError(f"Column {name} names image files. Pass it alone as X, or drop it.")
    if len(words) > 10 and all(map(_FORMATTED_NUMBER.fullmatch, words)):
        raise ValueError(
            f"Column {name} holds numbers written as text, such as {words[0]!r}. Convert it, for "
            'example with read_csv(decimal=","); or, if they are codes, make it categorical.'
        )
    return bool(words) or all(math.isnan(number or 0) for number in numbers)


def _name(column: Any, j: int) -> str:
    return repr(getattr(column, "name", j))


def _factorize(values: NDArray, name: str) -> tuple[list[Any], NDArray]:
    seen: dict[Any, int] = {}
    try:
        inverse = np.array([seen.setdefault(value, len(seen)) for value in values.tolist()])
    except TypeError as error:
        raise TypeError(
            f"In column {name}, each argument must be a string or a number; found an {error}."
        ) from None
    return list(seen), inverse


def _category(value: Any) -> str:
    if is_missing(value):
        return ""
    whole = isinstance(value, Real) and float(value).is_integer()
    return str(int(value) if whole else value).strip()


def _number(value: Any) -> float | None:
    """Return a value as a number, NaN if it is missing, and None if it is a word."""
    if _category(value).lower() in _GAP_MARKS:
        return math.nan
    try:
        return value.timestamp() if hasattr(value, "timestamp") else float(value)
    except (TypeError, ValueError):
        return None
