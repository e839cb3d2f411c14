"""From the arguments of ``fit`` to checked, merged rows, and their split."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs import (
    Labels,
    Reader,
    Source,
    Splitter,
    TableReader,
    read_groups,
    read_roles,
    read_targets,
    read_weights,
)
from skimbal._members._teacher import FoldTeacher
from skimbal._training import Rows

# Columns that learn from the labels do so in this many folds, and from at most this many classes.
_N_FOLDS, _MOST_TARGETS = 5, 256


@dataclass
class TrainingData:
    """The distinct rows of a fit, in the order of their hashes."""

    reader: Reader
    rows: Rows
    labels: Labels
    splitter: Splitter
    keys: NDArray
    #: Where each row that was given is among these; None if some were left out.
    places: NDArray | None
    #: The user's ``X_val`` and ``y_val``.
    valid: Rows | None = None

    @classmethod
    def read(
        cls,
        reader: Reader,
        source: Source,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        cv: Any,
        multi: bool,
        verbose: bool | int | str,
    ) -> Self:
        """Check the labels, merge equal rows and find related ones."""
        weights, groups = read_weights(sample_weight, len(source)), read_groups(groups, len(source))
        used, labels, codes = read_targets(y, weights, multi)
        roles = read_roles(cv, X, y, groups, len(source))
        keys, thumbnails = reader.scan(source.chunks(used, verbose))
        if isinstance(reader, TableReader):
            looks = source, used, reader.numeric_columns(min(reader.n_features, source.shape[0]))
        else:
            assert thumbnails is not None
            looks = thumbnails, np.arange(len(used)), np.arange(thumbnails.shape[0])
        told = (None if part is None else part[used] for part in (groups, roles))
        splitter = Splitter.for_data(keys, codes, weights[used], *looks, *told)
        rows = Rows.of(reader, source)[used[splitter.index]]
        rows.codes, rows.weights, rows.groups = splitter.codes, splitter.weights, splitter.groups
        distinct = keys[splitter.index]
        places = np.searchsorted(distinct, keys) if len(used) == len(source) else None
        return cls(reader, rows, labels, splitter, distinct, places)

    def fit_reader(self, X: Any) -> None:
        """Let the reader learn its scaling, and what categories and texts say about the labels."""
        reader, rows = self.reader, self.rows
        if isinstance(reader, TableReader) and reader.needs_teacher:
            folds = self.splitter.folds(_N_FOLDS, np.random.default_rng(0))
            targets = FoldTeacher(self._indicators(), rows.weights, folds)
            rows.source = reader.fit_rules(X, rows.source, rows.index, targets)
            rows.index = np.arange(len(rows))
        reader.fit(rows.source, rows.index, rows.weights)

    def _indicators(self) -> NDArray:
        parts = []
        for column, size in zip(self.rows.codes.T, self.labels.sizes, strict=True):
            table = (
                np.eye(size)[:, size == 2 :]
                if size <= _MOST_TARGETS
                else np.random.default_rng(0).normal(size=(size, 64))
            )
            mean = self.rows.weights @ (table[column] * (column[:, None] >= 0))
            mean /= max(self.rows.weights[column >= 0].sum(), 1e-100)
            parts.append((table[column] - mean) * (column[:, None] >= 0))
        return np.concatenate(parts, axis=1)

    def identity(self) -> list[Any]:
        """Return all that tells this data from other data."""
        parts = [self.keys, self.labels, self.splitter, self.reader.get_state()]
        if (valid := self.valid) is not None:
            parts += [copy.copy(self.reader).scan(valid.source.chunks(valid.index))[0], valid.codes]
        return parts

    def whole(self, n_members: int) -> Rows:
        """Return all rows, for every member."""
        return replace(self.rows, members=np.ones((len(self.rows), n_members), dtype=bool))

    def split(self, n_members: int, fraction: float, seed: int) -> tuple[Rows, Rows | None]:
        """Return training rows, and held-out rows if ``fraction`` is not 0 or some were given."""
        if self.valid is not None or not fraction:
            return self.whole(n_members), self.valid
        masks = self.splitter.split(n_members, fraction, np.random.default_rng(seed))
        train, valid = (
            replace(self.rows, members=mask)[np.flatnonzero(mask.any(axis=1))] for mask in masks
        )
        return train, (valid if len(valid) else None)
