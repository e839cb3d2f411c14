"""Tables: arrays, frames and sparse matrices."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

from skimbal._inputs._categories import Category
from skimbal._inputs._columns import choose_rules, rule_from_state, rule_state
from skimbal._inputs._frames import is_frame, series_of
from skimbal._inputs._numbers import Column, Number
from skimbal._inputs._rows import count_copies, draw_rows, epoch_length, matrix_keys
from skimbal._inputs._scaling import TableFeatures
from skimbal._inputs._sources import ArraySource, Reader, Source
from skimbal._inputs._teacher import Teacher
from skimbal._inputs._text import Text
from skimbal._inputs._times import holds_times, read_seconds

#: The columns of a wider sparse matrix are added together into this many.
FOLDED_WIDTH = 2**14
# A column with more categories than the first has one-hot features for only the second.
_ALL_ONE_HOT, _SOME_ONE_HOT = 256, 32
_LARGEST = float(np.finfo(np.float32).max)


def as_table(X: Any) -> Any:
    """Return ``X`` as a frame, a CSR matrix or a 2-D array, copying as little as possible."""
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf"
    if (plain or is_frame(X)) and 0 not in X.shape:
        return X
    table = check_array(X, dtype=None, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if table.dtype.kind in "US" and not isinstance(X, np.ndarray):
        return np.array(X, dtype=object)  # keep the numbers and gaps of mixed lists as they are
    return table


class ScoredText(NamedTuple):
    """A column of ``X`` that is read as text, and where its scores stand in a raw row."""

    column: int
    rule: Text
    places: list[int]


@dataclass
class TableReader(Reader):
    """Reads tables.

    A raw row is float64: a number for each column, and then what the columns' rules derive.
    """

    kind = "table"

    n_features: int
    #: For each column that does not hold numbers, how it is read.
    rules: dict[int, Column]
    #: For a very wide sparse matrix: the columns in use, most often used first.
    folded: NDArray | None
    #: See :class:`TableFeatures`.
    method: str
    extras: bool
    #: Whether texts' scores are among the features. If not, they are members of the stack.
    text_as_features: bool = True
    features: TableFeatures = field(init=False, repr=False)

    @classmethod
    def for_data(cls, X: Any, weights: NDArray, method: str, extras: bool) -> Self:
        """Make a reader for a table; without ``extras``, numeric columns stay one to one."""
        folded, rules = None, {}
        if sparse.issparse(X) and X.shape[1] > FOLDED_WIDTH and extras:
            use = (X != 0).T @ weights
            folded = np.argsort(-use, kind="stable")[: max(1, np.count_nonzero(use))]
        if is_frame(X) or X.dtype.kind not in "biuf":
            rules = choose_rules(series_of(X), count_copies(weights), extras)
        return cls(X.shape[1], rules, folded, method, extras)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.features.offset.shape)

    @property
    def sources(self) -> NDArray:
        """The column of ``X`` that each feature comes from."""
        n_own = self.n_features if self.folded is None else min(len(self.folded), FOLDED_WIDTH)
        derived = [j for j, rule in self.rules.items() for _ in range(rule.width)]
        return np.array([*range(n_own), *derived])[self.features.sources.numpy(force=True)]

    @property
    def is_mostly_text(self) -> bool:
        """Whether free text gives at least half of the features that vary smoothly."""
        texts = [j for j, rule in self.rules.items() if rule.kind == "text"]
        smooth = self.sources[self.features.continuous.numpy(force=True)]
        return bool(texts) and 2 * np.isin(smooth, texts).sum().item() >= len(smooth)

    @property
    def texts(self) -> list[ScoredText]:
        """The columns that are read by their n-grams."""
        found, start = [], self.n_features
        for j, rule in self.rules.items():
            if isinstance(rule, Text):
                found.append(ScoredText(j, rule, list(range(start, start + rule.width))))
            start += rule.width
        return found

    @property
    def has_only_text(self) -> bool:
        """Whether there would be no features without the texts' scores."""
        kinds = [rule.kind for rule in self.rules.values()]
        return kinds.count("text") + kinds.count("ignored") == self.n_features

    def open(self, X: Any, cache_bytes: float = 0) -> Source:
        """Return the rows of what :func:`as_table` made."""
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the fit had {self.n_features}.")
        if is_frame(X) and not self.rules and all(map(_is_plain, set(X.dtypes))):
            X = np.ascontiguousarray(X.to_numpy())
        if self.rules or is_frame(X) or X.dtype.kind not in "biuf":
            X = self._parse(X)
        if self.folded is not None:
            n = len(self.folded)
            fold = (np.ones(n, np.float32), (self.folded, np.arange(n) % FOLDED_WIDTH))
            X = X @ sparse.csr_array(fold, shape=(self.n_features, min(n, FOLDED_WIDTH)))
        return ArraySource(X, X.shape[1:], _to_float64)

    def _parse(self, X: Any) -> NDArray:
        parsed, derived = np.empty(X.shape), []
        for j, column in enumerate(series_of(X)):
            rule = self.rules.get(j, Number())
            as_seconds = j not in self.rules and holds_times(column)
            parsed[:, j] = read_seconds(column, None)[0] if as_seconds else rule.parse(column)
            if rule.width:
                derived.append(rule.derive(column, parsed[:, j]))
            if (np.abs(parsed[:, j]) > _LARGEST).any():
                raise ValueError(
                    f"Column {column.name!r} contains infinity or a value too large for float32."
                )
        return np.concatenate([parsed, *derived], axis=1) if derived else parsed

    def scan(self, chunks: Iterable[Tensor]) -> tuple[NDArray, Source | None]:
        keys = [matrix_keys(chunk.numpy()[:, : self.n_features]) for chunk in chunks]
        return np.concatenate(keys), None

    def numeric_columns(self, width: int) -> NDArray:
        """Return which of a raw row's first ``width`` values are amounts, and not codes."""
        codes = [j for j, rule in self.rules.items() if rule.kind != "time"]
        if not self.text_as_features:
            codes += [place for text in self.texts for place in text.places]
        return np.setdiff1d(np.arange(width), codes).astype(np.int64)

    def fit_rules(self, X: Any, source: Source, rows: NDArray, teacher: Teacher) -> Source:
        """Learn from the labels of some rows, and return those rows as if they were new."""
        raw, columns, derived = source.take(rows).numpy()[:, : self.n_features], series_of(X), []
        for j, rule in self.rules.items():
            column = columns[j].iloc[rows]
            derived.append(
                rule.fit(column, teacher) if rule.supervised else rule.derive(column, raw[:, j])
            )
        raw = np.concatenate([raw, *derived], axis=1)
        return ArraySource(raw, raw.shape[1:], _to_float64)

    def fit(self, source: Source, rows: NDArray, weights: NDArray) -> None:
        low = high = np.full(source.shape, np.nan)
        gaps = np.zeros(source.shape, dtype=bool)
        for values in (chunk.numpy() for chunk in source.chunks(rows)):
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            gaps |= np.isnan(values).any(axis=0)
        size = min(8192, epoch_length(weights), max(256, 2**22 // source.shape[0]))
        sample = source.take(rows[draw_rows(weights, size, np.random.default_rng(0))]).numpy()
        marks: list[tuple[int, float]] = []
        for j, rule in self.rules.items():
            n = rule.n_codes if isinstance(rule, Category) else 0
            n = _SOME_ONE_HOT if n > _ALL_ONE_HOT and self.extras else min(n, _ALL_ONE_HOT)
            marks += [(j, code) for code in range(n)]
        numeric, half_range = (
            self.numeric_columns(source.shape[0]),
            np.nan_to_num(high / 2 - low / 2),
        )
        if not len(numeric) and not marks:
            raise ValueError("X has nothing to learn from: no text value occurs in two rows.")
        settings = marks, self.method, self.extras
        self.features = TableFeatures.fit(
            sample, numeric, half_range, np.flatnonzero(gaps), *settings
        )

    def transform(self, raw: Tensor) -> Tensor:
        if self.features.offset.device != raw.device:
            self.features.to(raw.device)
        return self.features(raw)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "rules": {j: rule_state(rule) for j, rule in self.rules.items()},
            "features": {n: a.numpy(force=True) for n, a in self.features.state_dict().items()},
        }

    @classmethod
    def from_state(
        cls, rules: dict[int, Any], features: dict[str, NDArray], **settings: Any
    ) -> Self:
        reader = cls(rules={j: rule_from_state(state) for j, state in rules.items()}, **settings)
        reader.features = TableFeatures(reader.method, **features)
        return reader


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _to_float64(chunk: Any) -> Tensor:
    values = np.ascontiguousarray(chunk.toarray() if sparse.issparse(chunk) else chunk, np.float64)
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST:
        raise ValueError(
            "Input X contains infinity or a value too large for float32, in column "
            f"{(np.abs(values) > _LARGEST).any(axis=0).argmax()}."
        )
    return torch.from_numpy(values)
