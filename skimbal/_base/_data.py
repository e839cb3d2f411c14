"""From the arguments of ``fit`` to checked, merged rows."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skimbal._base._images import mirror_keeps_classes
from skimbal._defaults import Summary
from skimbal._inputs import (
    ArrayReader,
    ImageReader,
    Labels,
    Reader,
    ScoredText,
    Source,
    TableReader,
    class_counts,
    epoch_length,
    read_targets,
    read_weights,
    series_of,
)
from skimbal._inputs.columns import NGrams, Photographs
from skimbal._members import FoldTeacher
from skimbal._training import Rows
from skimbal._typing import Data
from skimbal._validation import Folds, Sample, TrainingRecord


class FitArguments(NamedTuple):
    """What the user passed to ``fit``."""

    X: Data
    y: ArrayLike | None = None
    sample_weight: ArrayLike | None = None
    groups: ArrayLike | None = None
    X_val: Data | None = None
    y_val: ArrayLike | None = None


@dataclass
class ReadData:
    """The rows as they were given, read by a reader that has learned nothing from their labels."""

    reader: Reader
    source: Source
    labels: Labels
    sample: Sample

    @classmethod
    def of(
        cls,
        reader: Reader,
        source: Source,
        given: FitArguments,
        multi: bool,
        verbose: bool | int | str,
    ) -> Self:
        """Check the labels and weights, and look once at every row."""
        weights = read_weights(given.sample_weight, len(source))
        targets = read_targets(given.y, weights, multi)
        return cls._scan(reader, source, given, weights, targets, verbose)

    @classmethod
    def unlabelled(
        cls, reader: Reader, source: Source, given: FitArguments, verbose: bool | int | str
    ) -> Self:
        """Look once at every row, as if all were of one class."""
        n = len(source)
        targets = np.arange(n), Labels([np.zeros(1)], multi=False), np.zeros((n, 1), dtype=int)
        return cls._scan(reader, source, given, np.ones(n), targets, verbose)

    @classmethod
    def _scan(
        cls,
        reader: Reader,
        source: Source,
        given: FitArguments,
        weights: NDArray,
        targets: tuple[NDArray, Labels, NDArray],
        verbose: bool | int | str,
    ) -> Self:
        used, labels, codes = targets
        keys, thumbnails = reader.scan(source.chunks(used, verbose))
        amounts, amount_rows, texts, files = source, used, [], []
        if isinstance(reader, TableReader):
            columns = reader.numeric_columns(min(reader.n_features, source.shape[0]))
            prose = [j for j, ngrams in reader.readings(NGrams).items() if ngrams.prose]
            texts = [_strings(given.X, j)[used] for j in prose]
            paths = [_strings(given.X, j)[used] for j in reader.readings(Photographs)]
            files = [np.where(own == "", -1, pd.factorize(own)[0]) for own in paths]
        else:
            assert thumbnails is not None
            amounts, amount_rows = thumbnails, np.arange(len(used))
            columns = np.arange(thumbnails.shape[0])
        sample = Sample(
            X=given.X,
            y=given.y,
            n_given=len(source),
            used=used,
            keys=keys,
            codes=codes,
            weights=weights[used],
            source=amounts,
            source_rows=amount_rows,
            amount_columns=columns,
            texts=texts,
            files=files,
        )
        return cls(reader, source, labels, sample)


def _strings(table: Data, column: int) -> NDArray:
    series = series_of(table)[column].astype(object)
    return series.where(series.notna(), "").map(str).to_numpy(dtype=object)


@dataclass
class TrainingData:
    """The distinct rows of a fit, in the order of their folds' rows."""

    reader: Reader
    rows: Rows
    labels: Labels
    folds: Folds
    #: Where each row that was given is among these; -1 if it has no label or no weight.
    places: NDArray
    #: What taught the columns about the labels, if anything did.
    teacher: FoldTeacher | None = None
    #: The user's ``X_val`` and ``y_val``.
    valid: Rows | None = None
    valid_keys: NDArray | None = None
    #: Which of those are no copies of rows that have trained.
    is_new: NDArray | None = None

    @classmethod
    def of(cls, data: ReadData, folds: Folds, teach: bool) -> Self:
        """Merge equal rows; with ``teach``, let categories and texts learn from the labels."""
        reader, sample = data.reader, data.sample
        rows = Rows.of(reader, data.source)[sample.used[folds.index]]
        rows = replace(rows, codes=folds.codes, weights=folds.weights, groups=folds.units)
        places = np.full(sample.n_given, -1)
        places[sample.used] = folds.places
        teacher = None
        if teach and isinstance(reader, TableReader) and reader.needs_teacher:
            teacher = FoldTeacher(folds, data.labels.sizes)
            source = reader.fit_rules(sample.X, rows.source, rows.index, teacher)
            rows = replace(rows, source=source, index=np.arange(len(rows)))
        return cls(reader, rows, data.labels, folds, places, teacher)

    @property
    def texts(self) -> list[ScoredText]:
        """The readings of texts and photographs that this fit has scored."""
        return self.reader.texts if self.teacher and isinstance(self.reader, TableReader) else []

    @property
    def text_as_features(self) -> bool:
        return not isinstance(self.reader, TableReader) or self.reader.text_as_features

    def set_validation_rows(self, valid: Rows, earlier: TrainingRecord | None) -> None:
        """Take the user's validation rows, and find any that this or an earlier fit trains on."""
        keys = copy.copy(self.reader).scan(valid.source.chunks(valid.index))[0]
        trains = np.isin(keys, self.folds.keys)
        if earlier is not None:
            trains |= np.isin(keys.astype(np.uint32), earlier.hashes)
        self.valid, self.valid_keys = valid, keys
        self.is_new = ~trains | np.isin(keys, self.folds.keys[self.folds.recurs])

    def class_counts(self, rows: Rows) -> NDArray:
        """Return the total weight of each class among some rows, as (attributes, classes)."""
        return class_counts(rows.codes, rows.weights, max(self.labels.sizes))

    def summary(self) -> Summary:
        """Return all that the defaults may depend on."""
        reader, folds = self.reader, self.folds
        summary = Summary(
            n_rows=len(folds),
            n_independent=folds.n_independent,
            epoch_length=epoch_length(folds.weights),
            shape=reader.shape,
            sizes=self.labels.sizes,
            class_rows=np.bincount(folds.codes[:, 0] + 1)[1:].tolist(),
            n_splits=folds.n_splits,
            n_splits_to_train_all=folds.n_splits_to_train_all,
            has_validation_rows=self.valid is not None,
        )
        if isinstance(reader, ArrayReader):
            return replace(summary, as_given=True)
        if isinstance(reader, ImageReader):
            return replace(
                summary,
                standardised=reader.standardised,
                alignment=reader.alignment,
                mirrors=mirror_keeps_classes(self.rows),
            )
        assert isinstance(reader, TableReader)
        return replace(
            summary,
            continuous=reader.features.continuous.tolist(),
            n_texts=len(self.texts),
            has_photographs=bool(reader.readings(Photographs)),
            has_only_text=reader.has_only_text,
            text_as_features=reader.text_as_features,
        )

    def identity(self) -> list[object]:
        """Return all that tells this data from other data."""
        parts: list[object] = [self.labels, self.folds, self.reader.get_state()]
        if self.valid is not None:
            parts += [self.valid_keys, self.valid.codes]
        return parts
