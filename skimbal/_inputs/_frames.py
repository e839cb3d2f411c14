"""The columns of pandas and polars frames, and their names."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data


def is_frame(X: Any) -> bool:
    """Say whether ``X`` is a pandas or polars frame."""
    return hasattr(X, "columns") and hasattr(X, "shape")


def columns_of(X: Any) -> list[Any]:
    """Return the columns of a frame or a 2-D array."""
    if not is_frame(X):
        return list(X.T)
    return X.get_columns() if hasattr(X, "get_columns") else [column for _, column in X.items()]


def series_of(X: Any) -> list[pd.Series]:
    """Return the columns of any table as pandas Series."""
    if isinstance(X, pd.DataFrame):
        return columns_of(X)
    if not is_frame(X):
        X = X.toarray() if sparse.issparse(X) else X
        return [pd.Series(column, name=j) for j, column in enumerate(X.T)]
    columns = []
    for column in X.get_columns():
        series = pd.Series(column.to_numpy(), name=column.name)
        if getattr(column.dtype, "time_zone", None):
            series = series.dt.tz_localize("UTC")
        declared = str(column.dtype).startswith(("Categorical", "Enum"))
        columns.append(series.astype("category") if declared else series)
    return columns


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
