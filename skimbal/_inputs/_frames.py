"""The columns of pandas, polars and Arrow frames, and their names."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data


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
