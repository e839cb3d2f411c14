"""Tables: arrays, frames and sparse matrices, scaled robustly for a network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

from skimbal._inputs._columns import encode_columns, is_frame, learn_categories
from skimbal._inputs._rows import row_keys
from skimbal._inputs._scaling import robust_statistics, soft_clip
from skimbal._inputs._sources import ArraySource, Reader, Source

#: The columns of a wider sparse matrix are added together into this many.
FOLDED_WIDTH = 2**14
_MOST_AMOUNTS = 128


def as_table(X: Any) -> Any:
    """Return ``X`` as a frame, a CSR matrix or a 2-D array, copying as little as possible."""
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf"
    if (plain or is_frame(X)) and 0 not in X.shape:
        return X
    table = check_array(X, dtype=None, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if table.dtype.kind in "US" and not isinstance(X, np.ndarray):
        return np.array(X, dtype=object)  # keep the numbers and gaps of mixed lists as they are
    return table


def _unset() -> NDArray:
    return np.zeros(0, dtype=np.int64)


@dataclass
class TableReader(Reader):
    """Reads tables.

    A prepared row holds the numeric columns, centred on their medians, divided by their
    interquartile ranges and smoothly clipped; then a flag for each that had gaps; then the
    categories and recurring amounts, one-hot. Gaps are read as the median.
    """

    kind = "table"

    n_features: int
    categories: dict[int, list[str]]
    #: For a very wide sparse matrix: the columns in use, most often used first.
    folded: NDArray | None
    scale: bool
    #: Whether a numeric column may become more than one feature.
    add_features: bool
    numeric: NDArray = field(default_factory=_unset)
    gappy: NDArray = field(default_factory=_unset)
    #: Positions among the numeric columns of those with more than two values.
    continuous: NDArray = field(default_factory=_unset)
    #: The columns and values that have a feature of their own: 1 where a row has that value.
    marked_columns: NDArray = field(default_factory=_unset)
    marked_values: NDArray = field(default_factory=_unset)
    centre: NDArray = field(default_factory=_unset)
    spread: NDArray = field(default_factory=_unset)
    offset: NDArray = field(default_factory=_unset)

    @classmethod
    def for_data(cls, X: Any, weights: NDArray, scale: bool, keep_columns: bool) -> Self:
        """Make a reader for a table; with ``keep_columns``, numeric columns stay one to one."""
        folded = None
        if sparse.issparse(X) and X.shape[1] > FOLDED_WIDTH and not keep_columns:
            use = (X != 0).T @ weights
            folded = np.argsort(-use, kind="stable")[: max(1, np.count_nonzero(use))]
        return cls(X.shape[1], learn_categories(X, weights), folded, scale, not keep_columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.numeric) + len(self.gappy) + len(self.marked_values),)

    def open(self, X: Any, cache_bytes: float = 0) -> Source:
        """Return the rows of what :func:`as_table` made."""
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the fit had {self.n_features}.")
        if is_frame(X) and not self.categories and all(map(_is_plain, set(X.dtypes))):
            X = np.ascontiguousarray(X.to_numpy())
        if self.categories or is_frame(X) or X.dtype.kind not in "biuf":
            X = encode_columns(X, self.categories)
        if self.folded is not None:
            n = len(self.folded)
            fold = (np.ones(n, np.float32), (self.folded, np.arange(n) % FOLDED_WIDTH))
            X = X @ sparse.csr_array(fold, shape=(self.n_features, min(n, FOLDED_WIDTH)))
        return ArraySource(X, X.shape[1:], _to_float32)

    def survey(self, chunks: Iterable[Tensor]) -> NDArray:
        keys, low, high = [], np.float32(np.nan), np.float32(np.nan)
        gaps: Any = False
        for chunk in chunks:
            values = chunk.numpy() + np.float32(0)  # makes -0.0 equal to 0.0
            keys.append(row_keys(values))
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            gaps = gaps | np.isnan(values).any(axis=0)
        self.numeric = np.setdiff1d(np.arange(len(gaps)), list(self.categories)).astype(np.int64)
        self.gappy = np.flatnonzero(gaps & self.add_features)
        self.spread = np.nan_to_num(np.asarray(high / 2 - low / 2))[self.numeric]
        if not len(self.numeric) and not any(self.categories.values()):
            raise ValueError("X has nothing to learn from: no text value occurs in two rows.")
        return np.concatenate(keys)

    def learn(self, source: Source, sample: NDArray) -> None:
        raw = source.take(sample)
        self.centre, self.spread, varied = robust_statistics(
            raw.numpy()[:, self.numeric], self.spread
        )
        self.continuous = np.flatnonzero(varied)
        marks = [(j, code) for j, names in self.categories.items() for code in range(len(names))]
        if self.add_features:
            marks += _repeated_amounts(raw.numpy(), self.numeric[self.continuous])
        self.marked_columns = np.array([j for j, _ in marks], dtype=np.int64)
        self.marked_values = np.array([value for _, value in marks], dtype=np.float32)
        self.offset = np.zeros(self.shape, dtype=np.float32)
        if self.scale:
            self.offset = self.prepare(raw).numpy().mean(axis=0)

    def prepare(self, raw: Tensor) -> Tensor:
        def on_device(array: NDArray) -> Tensor:
            return torch.tensor(array).to(raw.device, non_blocking=True)

        values = raw[:, on_device(self.numeric)] if self.categories else raw
        centre = on_device(self.centre)
        if self.scale:
            values = soft_clip(((values - centre) / on_device(self.spread)).nan_to_num_())
        else:
            values = torch.where(values.isnan(), centre, values)
        parts = [values]
        if len(self.gappy):
            parts.append(raw[:, on_device(self.gappy)].isnan())
        if len(self.marked_values):
            parts.append(raw[:, on_device(self.marked_columns)] == on_device(self.marked_values))
        return (torch.cat(parts, dim=1) if len(parts) > 1 else values).sub_(on_device(self.offset))


def _repeated_amounts(sample: NDArray, columns: NDArray) -> list[tuple[int, Any]]:
    """Return the values that recur in mostly constant columns, the commonest first.

    In a column such as fees or gains, an exact amount often stands for a kind of case.
    """
    found = []
    for j in columns.tolist() if len(columns) <= _MOST_AMOUNTS else ():
        values, counts = np.unique(sample[~np.isnan(sample[:, j]), j], return_counts=True)
        if counts.max() > 0.75 * counts.sum():
            recurring = (counts >= 4) & (counts < counts.max())
            found += [(-n, j, v) for v, n in zip(values[recurring], counts[recurring], strict=True)]
    return [(j, value) for _, j, value in sorted(found)[:_MOST_AMOUNTS]]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _to_float32(chunk: Any) -> Tensor:
    with np.errstate(over="ignore"):
        values = chunk.toarray() if sparse.issparse(chunk) else chunk
        values = np.ascontiguousarray(values, dtype=np.float32)
    if np.isinf(values).any():
        raise ValueError(
            "Input X contains infinity or a value too large for float32, in column "
            f"{np.isinf(values).any(axis=0).argmax()}."
        )
    return torch.from_numpy(values)
