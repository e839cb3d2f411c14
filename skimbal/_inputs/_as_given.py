"""Token IDs, sequences and other arrays, which a user's own module gets as they are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from skimbal._inputs._frames import is_frame
from skimbal._inputs._items import as_array, is_picture, unwrap
from skimbal._inputs._rows import byte_keys
from skimbal._inputs._sources import ArraySource, Reader, Source, TensorSource

# So many of a row's values are compared with other rows', to find near-copies.
_N_COMPARED = 256
_N_SAMPLED = 64


@dataclass
class ArrayReader(Reader):
    """Hands rows on with their own axes and values."""

    kind = "arrays"

    n_features: int
    row_shape: tuple[int, ...]
    #: "int64" or "float32".
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.row_shape

    def open(self, X: Any, cache_bytes: float = 0) -> Source:
        """Return the rows, whose length may differ from the fit's if the module allows that."""
        X = _by_position(X)
        sample = sample_rows(X)
        if sample is None or sample.ndim != 1 + len(self.shape):
            found = "no such rows" if sample is None else f"rows of shape {sample.shape[1:]}"
            raise ValueError(f"The fit had rows of numbers of shape {self.shape}; X holds {found}.")
        shape = sample.shape[1:]
        if _is_one_array(X):
            return ArraySource(as_array(X), shape, self._convert)
        return ArraySource(np.arange(len(X)), shape, partial(self._load, X, shape))

    def _load(self, X: Any, shape: tuple[int, ...], rows: NDArray) -> Tensor:
        items = [as_array(unwrap(X[row])[0]) for row in rows.tolist()]
        for row, item in zip(rows, items, strict=True):
            if item.shape != shape:
                raise ValueError(
                    f"Row {row} of X has shape {item.shape}, and the first has {shape}. Pad the "
                    "rows to one length."
                )
        return self._convert(np.stack(items))

    def _convert(self, rows: NDArray) -> Tensor:
        if self.dtype == "int64" and rows.dtype.kind == "f" and (rows != np.trunc(rows)).any():
            raise ValueError("X has fractions or missing values, but the fit had integer IDs.")
        return torch.from_numpy(np.array(rows, dtype=self.dtype, order="C"))

    def scan(self, chunks: Iterable[Tensor]) -> tuple[NDArray, Source | None]:
        keys, amounts = [], []
        for chunk in chunks:
            flat = chunk.flatten(1)
            keys.append(byte_keys(flat.numpy()))
            some = np.random.default_rng(0).permutation(flat.shape[1])[:_N_COMPARED]
            amounts.append(flat[:, np.sort(some)].float())
        return np.concatenate(keys), TensorSource(torch.cat(amounts))

    def fit(self, source: Source, rows: NDArray, weights: NDArray) -> None:
        """Nothing is learned."""

    def transform(self, raw: Tensor) -> Tensor:
        return raw


def array_reader(shape: tuple[int, ...], dtype: str) -> ArrayReader:
    """Return the reader for rows of this shape."""
    return ArrayReader(math.prod(shape), shape, dtype)


def sample_rows(X: Any) -> NDArray | None:
    """Return some rows of ``X`` as an array, or None unless they are arrays of numbers."""
    X = _by_position(X)
    if _is_one_array(X):
        is_torch_or_numpy = isinstance(X, (Tensor, np.ndarray))
        step = 1 + len(X) // _N_SAMPLED
        sample = as_array(X[::step] if is_torch_or_numpy else X.head(_N_SAMPLED))
    elif isinstance(X, (Dataset, list, tuple, np.ndarray)) and not isinstance(X, IterableDataset):
        sample = _sample_items(X)
    else:
        return None
    return sample if sample.size and sample.ndim > 1 and sample.dtype.kind in "biuf" else None


def _sample_items(X: Any) -> NDArray:
    """Return some items that have the first one's shape."""
    if not np.ndim(X) if isinstance(X, np.ndarray) else not len(X):
        return np.empty(0)
    arrays: list[NDArray] = []
    for row in range(0, len(X), 1 + len(X) // _N_SAMPLED):
        item = unwrap(X[row])[0]
        if is_picture(item):
            return np.empty(0)
        try:
            arrays.append(as_array(item))
        except ValueError:  # a row of a table may hold a vector beside numbers
            return np.empty(0)
    alike = [array for array in arrays if array.shape == arrays[0].shape]
    is_numeric = alike and all(array.dtype.kind in "biuf" for array in alike)
    return np.stack(alike) if is_numeric else np.empty(0)


def _by_position(X: Any) -> Any:
    """Return a Series, whose cells may be sequences, as a list."""
    return X.to_list() if len(getattr(X, "shape", ())) == 1 and hasattr(X, "to_list") else X


def _is_one_array(X: Any) -> bool:
    return is_frame(X) or (isinstance(X, (Tensor, np.ndarray)) and X.ndim > 1)
