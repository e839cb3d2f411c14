"""Tell tables, images and a module's own input apart, and hand each to its reader."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from skimbal._inputs._as_given import ArrayReader
from skimbal._inputs._frames import check_column_names, columns_of, is_frame, without_arrow
from skimbal._inputs._images import ImageReader, is_pixel_array
from skimbal._inputs._items import (
    DatasetItem,
    as_array,
    is_path,
    is_picture,
    stack_inputs,
    to_numpy,
    unwrap,
)
from skimbal._inputs._own_module import reader_for_module
from skimbal._inputs._rows import read_weights
from skimbal._inputs._sources import Reader, Source, flattened
from skimbal._inputs._tables import TableReader, as_table
from skimbal._inputs.columns import is_vector
from skimbal._typing import Data
from skimbal.backbones import Backbone, is_users_module

_WRAPPED = (torch.Tensor, np.ma.MaskedArray)


def new_reader(
    estimator: BaseEstimator,
    X: Any,
    sample_weight: Any,
    input_shape: Sequence[int] | str | None,
    scaling: str,
    backbone: Backbone,
    column_types: Mapping[str | int, str] | None = None,
) -> tuple[Reader, Any]:
    """Return a reader for data like ``X``, and ``X`` in the form that it opens.

    A user's own ``backbone`` gets the columns, pixels or sequences that the user knows.
    The estimator gets its ``n_features_in_`` and ``feature_names_in_``.
    """
    X, as_it_is = without_arrow(X), is_users_module(backbone)
    if forced := isinstance(input_shape, str):
        if not as_it_is:
            raise ValueError('input_shape="as_given" needs your own module as the backbone.')
        scaling = "none"
    shape = None if input_shape is None or isinstance(input_shape, str) else tuple(input_shape)
    may_be_arrays = as_it_is and shape is None and not column_types
    if may_be_arrays and (arrays := reader_for_module(backbone, X, forced)):
        vars(estimator).pop("feature_names_in_", None)
        if is_frame(X):
            check_column_names(estimator, X, reset=True)
        estimator.n_features_in_ = arrays.n_features
        return arrays, X
    data, images = _classify(X, shape, paths_are_text=bool(column_types) or is_text(X))
    if images:
        if column_types:
            raise ValueError("column_types is for tables, but X holds images.")
        reader = ImageReader.for_data(data, shape, shrink=not as_it_is)
        vars(estimator).pop("feature_names_in_", None)
        if _is_flat(X, data):
            check_column_names(estimator, X, reset=True)
        estimator.n_features_in_ = reader.n_features
        return reader, data
    check_column_names(estimator, data, reset=True)
    weights = read_weights(sample_weight, data.shape[0])
    return TableReader.for_data(data, weights, scaling, not as_it_is, column_types), data


def open_data(
    reader: Reader,
    X: Any,
    estimator: BaseEstimator | None = None,
    cache_bytes: float = 0,
    scored: bool = True,
) -> Source:
    """Return the rows of new data, which must be like the data that ``reader`` was made for."""
    if isinstance(reader, ArrayReader):
        if estimator is not None and is_frame(X := without_arrow(X)):
            check_column_names(estimator, X, reset=False)
        return reader.open(without_arrow(X))
    wants_images = isinstance(reader, ImageReader)
    X, row_shape = without_arrow(X), reader.row_shape if isinstance(reader, ImageReader) else None
    has_one_column = not wants_images and reader.n_features == 1
    data, images = _classify(X, row_shape, paths_are_text=has_one_column)
    if images != wants_images:
        kinds = ("a table", "images")
        raise ValueError(f"X holds {kinds[images]}, but the fit had {kinds[wants_images]}.")
    if estimator is not None and (not images or _is_flat(X, data)):
        check_column_names(estimator, X if images else data, reset=False)
    if not isinstance(reader, TableReader):
        return reader.open(data, cache_bytes)
    source = reader.open(data, scored=scored)
    if scored:
        reader.warn_of_drift(data, source)
    return source


def table_of(X: Data) -> Data:
    """Return what is known to be a table in the form that ``new_reader`` returns."""
    return _classify(without_arrow(X), None, paths_are_text=True)[0]


def describe_columns(reader: Reader, names: NDArray | None) -> pd.DataFrame:
    """Return how each column of a table is read."""
    if not isinstance(reader, TableReader):
        raise AttributeError("A model of images or sequences has no columns_.")
    return reader.describe(names)


def reader_from_state(state: dict[str, Any]) -> Reader:
    """Undo ``Reader.get_state``."""
    settings = dict(state)
    builders: dict[str, Callable[..., Reader]] = {
        TableReader.kind: TableReader.from_state,
        ImageReader.kind: ImageReader,
        ArrayReader.kind: ArrayReader,
    }
    return builders[settings.pop("kind")](**settings)


def as_pixel_table(X: Any, reader: ImageReader | None, fitting: bool) -> tuple[Any, Any]:
    """Return images as one row of pixels each, with their reader; or else ``X`` and None."""
    if reader is None and (not fitting or (len(getattr(X, "shape", ())) == 2 and X.shape[1] > 1)):
        return (as_array(X) if isinstance(X, _WRAPPED) else X), None
    if reader is None:
        data, images = _classify(X, None)
        if not images:
            return data, None
        reader = ImageReader.for_data(data, None, shrink=True)
    source = flattened(reader, open_data(reader, X))
    return torch.cat(list(source.chunks(np.arange(len(source))))).numpy(), reader


def labels_of(X: Any, y: Any) -> Any:
    """Return ``y``; or, if there is none, the labels that a Dataset's items carry."""
    if y is not None or not isinstance(X, Dataset) or isinstance(X, IterableDataset):
        return y
    if type(X) is TensorDataset:
        return to_numpy(X.tensors[1]) if len(X.tensors) > 1 else None
    labels = [unwrap(X[i])[1] for i in range(len(X))]  # type: ignore[arg-type]
    return None if labels[0] is None else np.stack([as_array(label) for label in labels])


def take_rows(X: Any, rows: NDArray) -> Any:
    """Return some rows of any kind of ``X``, as the same kind; a Dataset's stay unloaded."""
    if isinstance(X, torch.Tensor):
        return X[torch.from_numpy(rows)]
    if isinstance(X, Dataset):
        return np.array([DatasetItem(X, row) for row in rows.tolist()], dtype=object)
    if sparse.issparse(X) and X.format not in ("csr", "csc"):
        X = X.tocsr()
    return _safe_indexing(X, rows)


def _is_flat(X: Any, images: Any) -> bool:
    return is_frame(X) and is_pixel_array(images)


def is_text(X: Any) -> bool:
    """Say whether ``X`` is one column of strings, most of which are no image's path, and gaps."""
    X = without_arrow(X)
    if is_frame(X) and X.shape[1] == 1:
        X = columns_of(X)[0]
    is_flat_array = getattr(X, "shape", (0, 0))[1:] in ((), (1,)) and hasattr(X, "__array__")
    if isinstance(X, torch.Tensor) or not (isinstance(X, (list, tuple)) or is_flat_array):
        return False
    items = X if isinstance(X, (list, tuple)) else np.asarray(X).ravel()
    probed = [item for item in items[:: 1 + len(items) // 1000] if pd.isna(item) is not True]
    return sum(isinstance(item, str) and not is_path(item) for item in probed) > len(probed) / 2


def _classify(
    X: Any, input_shape: tuple[int, ...] | None, paths_are_text: bool = False
) -> tuple[Any, bool]:
    """Return ``X`` in a form that a reader takes, and whether it holds images."""
    if isinstance(X, IterableDataset):
        raise TypeError("X is an IterableDataset. Training needs rows by number: use a Dataset.")
    if is_picture(X):
        raise ValueError(
            f"X is a single text, path or image, {X!r}. Put it in a list; list a folder with "
            "skimbal.datasets.load_image_folder; read a table's file with pandas."
        )
    if type(X) is TensorDataset and X.tensors[0].ndim == 2:
        X = X.tensors[0]
    if isinstance(X, _WRAPPED):
        X = as_array(X)
    if not sparse.issparse(X) and len(getattr(X, "shape", ())) == 2 and X.shape[1] == 1:
        column = np.asarray(columns_of(X)[0])
        X = column if len(column) and _is_image(column[0], paths_are_text) else X
    if len(getattr(X, "shape", ())) == 1 and not sparse.issparse(X):
        X = np.asarray(X)
    if is_pixel_array(X):
        if not len(X):
            raise ValueError(f"Found array with 0 images (shape={X.shape}).")
        return X, True
    items = isinstance(X, (Dataset, list, tuple)) or (isinstance(X, np.ndarray) and X.ndim == 1)
    if items and len(X):
        if _is_image(X[0], paths_are_text):
            return X, True
        first = next((item for item in X if pd.notna(item) is not False), None)
        are_texts = isinstance(first, str) or (first is None and paths_are_text)
        if are_texts or (isinstance(X, np.ndarray) and is_vector(first)):
            X = np.array(X, dtype=object)[:, None]  # texts or vectors, as one column
        elif isinstance(X, Dataset) or unwrap(X[0])[0] is not X[0]:
            X = stack_inputs([X[i] for i in range(len(X))])
    X = as_table(X)
    if input_shape is None:
        return X, False
    if math.prod(input_shape) != X.shape[1]:
        raise ValueError(
            f"input_shape={input_shape} needs {math.prod(input_shape)} columns, but X has "
            f"{X.shape[1]}."
        )
    return (X.toarray() if sparse.issparse(X) else np.asarray(X)).reshape(-1, *input_shape), True


def _is_image(item: Any, paths_are_text: bool) -> bool:
    item = unwrap(item)[0]
    if isinstance(item, str):
        return is_path(item) and not paths_are_text
    nested = isinstance(item, list) and bool(item) and isinstance(item[0], list)
    return nested or is_picture(item) or getattr(item, "ndim", 0) > 1
