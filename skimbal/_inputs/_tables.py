"""Tables: arrays, frames and sparse matrices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

from skimbal._device import Placement
from skimbal._inputs._drift import Ranges
from skimbal._inputs._frames import is_frame, series_of, split_numbers
from skimbal._inputs._rows import count_copies, draw_rows, epoch_length, matrix_keys
from skimbal._inputs._scaling import TableFeatures
from skimbal._inputs._sources import ArraySource, Reader, Source
from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns import (
    MANY,
    MOST_ONE_HOT,
    Category,
    Column,
    Embedding,
    NGrams,
    Number,
    Photographs,
    Reading,
    Sentences,
    Time,
    choose_columns,
    spelling,
    warn,
)

#: The columns of a wider sparse matrix are added together into this many.
FOLDED_WIDTH = 2**14
# A column with effects has one-hot features for only this many of its categories.
_SOME_ONE_HOT = 32
# So many rows of a batch are compared with training, in tables of up to so many columns.
_N_WATCHED_ROWS, _MOST_WATCHED_COLUMNS = 128, 256
_PLAIN = Column([Number()], numeric=True)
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
    """A reading of texts or photographs that gives scores, and where those stand in a raw row."""

    column: int
    rule: NGrams | Embedding
    places: list[int]


class _Slot(NamedTuple):
    """What one place in a raw row holds."""

    column: int
    #: None for an ignored column.
    reading: Reading | None
    is_score: bool = False


@dataclass
class TableReader(Reader):
    """Reads tables.

    A raw row is float64. It has each column's first value; then the columns' further values, such
    as a time's cycles; and last the scores that were learned from the labels.
    """

    kind = "table"

    n_features: int
    #: For each column that does not hold plain numbers, how it is read.
    rules: dict[int, Column]
    #: For a very wide sparse matrix: the columns in use, most often used first.
    folded: NDArray | None
    #: See :class:`TableFeatures`.
    method: str
    extras: bool
    #: Whether texts' scores are among the features. If not, they are members of the stack.
    text_as_features: bool = True
    #: What new batches are compared with.
    ranges: Ranges | None = field(default=None, repr=False)
    features: TableFeatures = field(init=False, repr=False)

    @classmethod
    def for_data(
        cls,
        X: Any,
        weights: NDArray,
        method: str,
        extras: bool,
        column_types: Mapping[str | int, str] | None = None,
    ) -> Self:
        """Make a reader for a table; without ``extras``, numeric columns stay one to one."""
        folded, rules = None, {}
        if sparse.issparse(X) and X.shape[1] > FOLDED_WIDTH and extras:
            if column_types:
                raise ValueError(
                    f"column_types needs a sparse matrix of at most {FOLDED_WIDTH} columns."
                )
            use = (X != 0).T @ weights
            folded = np.argsort(-use, kind="stable")[: max(1, np.count_nonzero(use))]
        if is_frame(X) or X.dtype.kind not in "biuf" or column_types:
            rules = choose_columns(series_of(X), count_copies(weights), extras, column_types or {})
        return cls(X.shape[1], rules, folded, method, extras)

    def column(self, j: int) -> Column:
        """Return how a column is read."""
        return self.rules.get(j, _PLAIN)

    @property
    def _slots(self) -> dict[int, _Slot]:
        """The places of a raw row that hold anything but a plain column's number."""
        first, further, scores = {}, [], []
        for j, column in self.rules.items():
            values = [_Slot(j, r) for r in column.readings for _ in range(r.n_values)]
            first[j] = values[0] if values else _Slot(j, None)
            further += values[1:]
            scores += [_Slot(j, r, True) for r in column.learned for _ in range(r.n_scores)]
        return first | dict(enumerate(further + scores, start=self.n_features))

    @property
    def _n_values(self) -> int:
        """How many places of a raw row come before the scores."""
        return self.n_features + sum(column.n_values - 1 for column in self.rules.values())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.features.offset.shape)

    @property
    def sources(self) -> NDArray:
        """The column of ``X`` that each feature comes from."""
        columns = {place: slot.column for place, slot in self._slots.items()}
        places = self.features.sources.tolist()
        return np.array([columns.get(place, place) for place in places], dtype=np.int64)

    @property
    def needs_teacher(self) -> bool:
        """Whether some column learns from the labels, so that ``fit_rules`` must be called."""
        return any(column.learned for column in self.rules.values())

    def readings[R: Reading](self, kind: type[R]) -> dict[int, R]:
        """Return each column's reading of one kind, if it has one."""
        return {j: own for j, column in self.rules.items() if (own := column.find(kind))}

    @property
    def embeddings(self) -> dict[int, Embedding]:
        """The reading of each column that a frozen network encodes."""
        return {**self.readings(Sentences), **self.readings(Photographs)}

    def score_places(self, reading: Reading) -> list[int]:
        """Return where a reading's scores stand in a raw row."""
        slots = self._slots.items()
        return [place for place, slot in slots if slot.is_score and slot.reading is reading]

    @property
    def texts(self) -> list[ScoredText]:
        """The readings whose scores can be members of a stack."""
        return [
            ScoredText(j, reading, self.score_places(reading))
            for j, column in self.rules.items()
            for reading in column.readings
            if isinstance(reading, NGrams)
            or (isinstance(reading, Embedding) and not reading.as_features)
        ]

    @property
    def has_only_text(self) -> bool:
        """Whether there would be no features without the scores of texts and photographs."""
        readings = (reading for column in self.rules.values() for reading in column.readings)
        only = all(isinstance(reading, (NGrams, Embedding)) for reading in readings)
        return only and len(self.rules) == self.n_features

    def use_encoders(self, text_encoder: str | None, pretrained: bool | str, stacks: bool) -> None:
        """Give prose and photographs encoders. Unless the model ``stacks``, those give features."""
        for j, ngrams in self.readings(NGrams).items():
            if ngrams.prose and text_encoder is not None:
                self.rules[j].readings.append(Sentences(as_features=not stacks, name=text_encoder))
        for photographs in self.readings(Photographs).values():
            photographs.as_features, photographs.pretrained = not stacks, pretrained
        self.text_as_features = self.has_only_text or not stacks

    def place(self, placement: Placement) -> None:
        """Say where the encoders run from now on."""
        for embedding in self.embeddings.values():
            embedding.placement = placement

    def open(self, X: Any, cache_bytes: float = 0, scored: bool = True) -> Source:
        """Return the rows of what :func:`as_table` made, and if ``scored`` their scores."""
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} columns, but the fit had {self.n_features}.")
        if is_frame(X) and not self.rules and all(map(_is_plain, set(X.dtypes))):
            X = np.ascontiguousarray(X.to_numpy())
        if self.rules or is_frame(X) or X.dtype.kind not in "biuf":
            X = self._parse(X, scored)
        if self.folded is not None:
            n = len(self.folded)
            fold = (np.ones(n, np.float32), (self.folded, np.arange(n) % FOLDED_WIDTH))
            X = X @ sparse.csr_array(fold, shape=(self.n_features, min(n, FOLDED_WIDTH)))
        return ArraySource(X, X.shape[1:], _to_float64)

    def _parse(self, X: Any, scored: bool) -> NDArray:
        first, others = split_numbers(X, self.rules)
        further, scores = [], []
        for j, series in others.items():
            values, own_scores = self.column(j).read(series, scored)
            _check_size(values, series.name)
            first[:, j] = values[:, 0]
            further.append(values[:, 1:])
            scores += own_scores
        for j in np.flatnonzero((np.abs(first) > _LARGEST).any(axis=0)).tolist():
            _check_size(first[:, j], X.columns[j])
        return np.concatenate([first, *further, *scores], axis=1) if self.rules else first

    def rewrite(self, raw: NDArray, j: int, series: pd.Series) -> None:
        """Give raw rows other values in one column, which must be no plain one."""
        values, scores = self.rules[j].read(series)
        places = [place for place, slot in self._slots.items() if slot.column == j]
        raw[:, places] = np.concatenate([values, *scores], axis=1)

    def warn_of_drift(self, X: Any, source: Source) -> None:
        """Name the columns of a new batch that are all missing, or far from the training range."""
        if self.ranges is None or len(source) < MANY:
            return
        rows = np.arange(0, len(source), 1 + len(source) // _N_WATCHED_ROWS)
        raw, names = source.take(rows), X.columns if is_frame(X) else range(self.n_features)
        missing = self.ranges.all_missing(raw.numpy()).tolist()
        if others := [j for j, rule in self.rules.items() if rule.filled]:
            series = series_of(X)
            missing += [j for j in others if _is_blank(series[j], rows)]
        for j in sorted(set(missing)):
            warn(f"Column {names[j]!r} is all missing, though most training rows had a value.")
        if self.ranges.looks_usual(raw.numpy()):
            return
        known = self.features.without_sentinels(raw.to(self.features.offset.device))
        for j in self.ranges.far_outside(known.numpy(force=True)).tolist():
            warn(f"Column {names[j]!r} is far outside its training range. Is it in other units?")

    def scan(self, chunks: Iterable[Tensor]) -> tuple[NDArray, Source | None]:
        keys = [matrix_keys(chunk.numpy()[:, : self._n_values]) for chunk in chunks]
        return np.concatenate(keys), None

    def numeric_columns(self, width: int) -> NDArray:
        """Return which of a raw row's first ``width`` values are amounts, and not codes."""
        codes = [place for place, slot in self._slots.items() if not self._is_amount(slot)]
        return np.setdiff1d(np.arange(width), codes).astype(np.int64)

    def steady_places(self, width: int) -> tuple[NDArray, NDArray]:
        """Return the places of amounts, but for scores and instants; and those of categories."""
        slots = self._slots.items()
        scores = [place for place, slot in slots if slot.is_score]
        codes = [p for p, slot in slots if isinstance(slot.reading, Category) and not slot.is_score]
        instants = list(self.readings(Time))
        amounts = np.setdiff1d(self.numeric_columns(width), [*instants, *scores, *codes])
        return amounts.astype(np.int64), np.array(codes, dtype=np.int64)

    def _is_amount(self, slot: _Slot) -> bool:
        if slot.is_score:
            return self.text_as_features or isinstance(slot.reading, Category)
        return slot.reading is not None and slot.reading.gives_amounts

    def fit_rules(self, X: Any, source: Source, rows: NDArray, teacher: Teacher) -> Source:
        """Learn from the labels of some rows, and return those rows as if they were new."""
        parts, series = [source.take(rows).numpy()[:, : self._n_values]], series_of(X)
        for j, column in self.rules.items():
            parts += column.learn(series[j].iloc[rows], teacher)
        raw = np.concatenate(parts, axis=1)
        return ArraySource(raw, raw.shape[1:], _to_float64)

    def fit(self, source: Source, rows: NDArray, weights: NDArray) -> None:
        low = high = np.full(source.shape, np.nan)
        gaps = np.zeros(source.shape, dtype=bool)
        for values in (chunk.numpy() for chunk in source.chunks(rows)):
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            gaps |= np.isnan(values).any(axis=0)
        size = min(8192, epoch_length(weights), max(256, 2**22 // source.shape[0]))
        sample = source.take(rows[draw_rows(weights, size, np.random.default_rng(0))])
        numeric, marks = self.numeric_columns(source.shape[0]), self._one_hots()
        half_range = np.nan_to_num(high / 2 - low / 2)
        settings = marks, self.method, self.extras
        self.features = TableFeatures.fit(
            sample.numpy(), numeric, half_range, np.flatnonzero(gaps), *settings
        )
        if self.n_features <= _MOST_WATCHED_COLUMNS:
            self.ranges = Ranges.of(
                self.features.without_sentinels(sample).numpy(), self._watched()
            )

    def _watched(self) -> NDArray:
        """Return the columns of numbers. Times are expected to leave their range."""
        columns = map(self.column, range(self.n_features))
        return np.flatnonzero([column.find(Number) is not None for column in columns])

    def _one_hots(self) -> list[tuple[int, float]]:
        """Return the places and codes of the categories that get a feature of their own."""
        marks: list[tuple[int, float]] = []
        for place, (j, reading, is_score) in self._slots.items():
            if not isinstance(reading, Category) or is_score:
                continue
            n = min(reading.n_codes, _SOME_ONE_HOT if reading.n_scores else MOST_ONE_HOT)
            if reading.n_scores and self.rules[j].numeric and self.rules[j].find(Number):
                n = 0  # these may well be amounts, for which the effect is enough
            marks += [(place, code) for code in range(n)]
        return marks

    def describe(self, names: NDArray | None) -> pd.DataFrame:
        """Return how each column is read."""
        rows = [self.column(j).describe() for j in range(self.n_features)]
        if self.folded is None:
            for row, sentinel in zip(rows, self.features.sentinels.tolist(), strict=False):
                if row["type"] != "category" and not np.isnan(sentinel):
                    row["note"] = f"{row['note']}; {sentinel:g} is a gap".removeprefix("; ")
        return pd.DataFrame(rows, index=names)

    def transform(self, raw: Tensor) -> Tensor:
        if self.features.offset.device != raw.device:
            self.features.to(raw.device)
        return self.features(raw)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "rules": {j: column.get_state() for j, column in self.rules.items()},
            "ranges": None if self.ranges is None else vars(self.ranges),
            "features": {n: a.numpy(force=True) for n, a in self.features.state_dict().items()},
        }

    @classmethod
    def from_state(
        cls,
        rules: dict[int, dict[str, Any]],
        ranges: dict[str, NDArray] | None,
        features: dict[str, NDArray],
        **settings: Any,
    ) -> Self:
        columns = {j: Column.from_state(state) for j, state in rules.items()}
        reader = cls(rules=columns, ranges=None if ranges is None else Ranges(**ranges), **settings)
        reader.features = TableFeatures(reader.method, **features)
        return reader


def _check_size(values: NDArray, name: object) -> None:
    if (np.abs(values) > _LARGEST).any():
        raise ValueError(f"Column {name!r} contains infinity or a value too large for float32.")


def _is_blank(series: pd.Series, rows: NDArray) -> bool:
    return not any(spelling(series.iat[row]).strip() for row in rows)


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _to_float64(chunk: Any) -> Tensor:
    values = np.ascontiguousarray(chunk.toarray() if sparse.issparse(chunk) else chunk, np.float64)
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST:
        raise ValueError(
            "Input X contains infinity or a value too large for float32, in column "
            f"{(np.abs(values) > _LARGEST).any(axis=0).argmax()}."
        )
    return torch.from_numpy(values)
