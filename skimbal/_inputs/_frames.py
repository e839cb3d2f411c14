"""The columns of pandas, polars and Arrow frames, and their names."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

# pandas turns fewer rows than these into objects sooner than it selects their columns.
_FEW_ROWS = 64
_MANY_COLUMNS = 64
_POLARS_NUMBERS = frozenset(["Float32", "Float64", "Int8", "Int16", "Int32", "Int64"])


def is_frame(X: object) -> bool:
    """Say whether ``X`` is a pandas or polars frame."""
    return hasattr(X, "columns") and hasattr(X, "shape")


def columns_of(X: Any) -> list[Any]:
    """Return the columns of a frame or a 2-D array."""
    if not is_frame(X):
        return list(X.T)
    return X.get_columns() if hasattr(X, "get_columns") else [column for _, column in X.items()]


def without_arrow(X: Any) -> Any:
    """Return an Arrow table or array as a pandas one, and anything else as it is."""
    if type(X).__module__.startswith("pyarrow"):
        return X.to_pandas(integer_object_nulls=True)
    return X


def series_of(X: Any) -> list[pd.Series]:
    """Return the columns of any table as pandas Series, none of which has an Arrow dtype."""
    X = without_arrow(X)
    if isinstance(X, pd.DataFrame):
        return [_from_pandas(column) for column in columns_of(X)]
    if is_frame(X):
        return [_from_polars(column) for column in X.get_columns()]
    X = X.toarray() if sparse.issparse(X) else X
    return [pd.Series(column, name=j) for j, column in enumerate(X.T)]


def split_numbers(X: Any, kept_apart: Container[int]) -> tuple[NDArray, dict[int, pd.Series]]:
    """Return a table as floats, and by position the columns that those leave out.

    A wide frame's columns of a plain numeric dtype, unless they are ``kept_apart``, are converted
    in one step, since making a Series of each takes longer than predicting a few rows.
    """
    numbers = np.zeros(X.shape)
    if not is_frame(X) or X.shape[1] < _MANY_COLUMNS:
        return numbers, dict(enumerate(series_of(X)))
    is_plain = [j not in kept_apart and _holds_numbers(dtype) for j, dtype in enumerate(X.dtypes)]
    plain, others = np.flatnonzero(is_plain), np.flatnonzero(np.logical_not(is_plain)).tolist()
    is_pandas = isinstance(X, pd.DataFrame)
    select = X.iloc if is_pandas else X
    if is_pandas and len(X) < _FEW_ROWS:
        numbers[:, plain] = X.to_numpy(object)[:, plain]
    elif len(plain):
        numbers[:, plain] = select[:, plain].to_numpy()
    return numbers, dict(zip(others, series_of(select[:, others]), strict=True))


def _holds_numbers(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return type(dtype).__name__ in _POLARS_NUMBERS


def _from_pandas(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return without_arrow(column.array.__arrow_array__()).rename(column.name)


def _from_polars(column: Any) -> pd.Series:
    values = column.to_numpy()
    if values.ndim > 1:
        values = list(values)
    elif column.dtype.is_integer() and column.null_count() and (column.max() or 0) >= 2**53:
        values = np.array(column.to_list(), dtype=object)  # floats would merge long codes
    series = pd.Series(values, name=column.name)
    if zone := getattr(column.dtype, "time_zone", None):
        series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
    declared = str(column.dtype).startswith(("Categorical", "Enum"))
    return series.astype("category") if declared else series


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
