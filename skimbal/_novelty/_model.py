"""Fitting novelty to a sample of a fit's rows, and opening new rows for it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from skimbal._cache import remembering
from skimbal._inputs import (
    ImageReader,
    Reader,
    Source,
    TableReader,
    TensorSource,
    open_data,
    series_of,
    table_of,
)
from skimbal._inputs.columns import NGrams
from skimbal._novelty._images import ImageViews
from skimbal._novelty._score import Known, NoveltyScore
from skimbal._novelty._tables import TableViews
from skimbal._training import Rows
from skimbal._typing import Data, State
from skimbal._validation import Folds, Sample, Split, rarest_labels

_N_FOLDS = 4
# The sample has up to so many values in all, unless that leaves a class fewer rows than these.
_VALUES_PER_ROW, _FEWEST_ROWS, _FEWEST_IN_CLASS = 256, 256, 16
# In a table, rare classes' few centres would otherwise shelter all that lies between the classes.
_FAVOUR_IN_TABLES = 0.6


class Novelty(NamedTuple):
    """Surprises of some rows: minus the log of the share of known rows that look less ordinary."""

    surprise: Tensor
    #: The same, if a row may also be of any class that is as far from the known as they are apart.
    of_new_class: Tensor


class NoveltyModel(nn.Module):
    """From raw rows, as ``open`` gives them, to their novelty."""

    def __init__(
        self, views: TableViews | ImageViews, score: NoveltyScore, classes: list[int] | None
    ) -> None:
        """If the score reads a classifier's logits, ``classes`` are those that have rows."""
        super().__init__()
        self.views, self.score, self.classes = views, score, classes

    @classmethod
    def fit(
        cls,
        rows: Rows,
        folds: Folds,
        sample: Sample,
        frozen: tuple[nn.Module, Callable[[NDArray], Tensor]] | None,
        n_rows: int,
        seed: int,
        logits: NDArray | None = None,
    ) -> Self | None:
        """Learn from about ``n_rows`` of the folds' rows, if those can be compared and held out.

        ``frozen`` is a backbone that never trains, and the way from rows' numbers to its features.
        ``logits`` are a classifier's, for equally frequent classes, and NaN unless held out.
        """
        reader = rows.reader
        chosen, labels, weights = _draw(folds, n_rows, rows.shape[1] if len(rows.shape) == 2 else 1)
        split = Split(*(own[chosen] for own in folds.cross_fit(_N_FOLDS)))
        chunks = rows.source.chunks(rows.index[chosen])
        views: TableViews | ImageViews
        if isinstance(reader, TableReader):
            series = _texts_and_files(reader, sample.X, sample.used[folds.index[chosen]])
            views, points, as_if_new = TableViews.fit(
                reader, torch.cat(list(chunks)), series, split, labels.max() + 1
            )
        elif isinstance(reader, ImageReader):
            views = ImageViews.of(reader, frozen and frozen[0])
            features = frozen[1](chosen).cpu() if frozen else None
            points = as_if_new = views.in_chunks(chunks, features)
        else:
            return None
        if not views.views:
            return None
        favour = _FAVOUR_IN_TABLES * (isinstance(views, TableViews) and not views.n_extras)
        known, classes = (
            Known(points, as_if_new, labels, weights, folds.groups[chosen], split),
            None,
        )
        if logits is not None and (is_held := ~np.isnan(logits[chosen, :1])).mean() > 0.5:
            classes = np.unique(folds.codes[chosen]).tolist()
            held_out = torch.from_numpy(logits[np.ix_(chosen, classes)])
            known = known._replace(
                split=Split(split.trains, split.tests & is_held), logits=held_out
            )
        score = NoveltyScore.fit(known, views.views, n_rows // 8, favour, seed)
        return None if score is None else cls(views, score, classes)

    @property
    def needs_features(self) -> bool:
        """Whether ``forward`` needs the frozen backbone's features."""
        return isinstance(self.views, ImageViews) and self.views.n_features > 0

    def open(self, X: Data, estimator: BaseEstimator) -> Source:
        """Return the reader's raw rows, followed by the views' extras."""
        with remembering():  # so that a text is encoded once, for its scores and for its vector
            source = open_data(self.views.reader, X, estimator)
            if not isinstance(self.views, TableViews) or not self.views.n_extras:
                return source
            extras = torch.from_numpy(self.views.extras(series_of(table_of(X))))
        return TensorSource(torch.cat([source.take(np.arange(len(source))), extras], dim=1))

    def without_extras(self, raw: Tensor) -> Tensor:
        """Return the reader's own part of raw rows."""
        return raw[:, : -self.views.n_extras] if self.views.n_extras else raw

    def forward(
        self, raw: Tensor, features: Tensor | None = None, logits: Tensor | None = None
    ) -> Novelty:
        logits = None if logits is None or self.classes is None else logits[:, self.classes]
        return Novelty(*self.score(self.views(raw, features), logits))

    def get_state(self) -> State:
        return {
            "views": self.views.get_state(),
            "score": self.score.get_state(),
            "classes": self.classes,
        }

    @classmethod
    def from_state(cls, state: State, reader: Reader) -> Self:
        views: TableViews | ImageViews
        if isinstance(reader, TableReader):
            views = TableViews.from_state(state["views"], reader)
        else:
            assert isinstance(reader, ImageReader)
            views = ImageViews.from_state(state["views"], reader)
        return cls(views, NoveltyScore.from_state(state["score"]), state["classes"])


def _draw(folds: Folds, n_rows: int, width: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return real rows, all of small classes and some of large ones; their classes; and weights."""
    real = np.flatnonzero(~folds.synthetic)
    labels = np.unique(rarest_labels(folds.codes[real])[0], return_inverse=True)[1]
    sizes = np.bincount(labels)
    n_rows = max(_FEWEST_ROWS, n_rows * _VALUES_PER_ROW // max(width, _VALUES_PER_ROW))
    # Every class may have as many rows as fill the sample when the smaller ones are whole.
    ordered = np.sort(sizes)
    shares = (n_rows - np.cumsum(ordered) + ordered) / np.arange(len(sizes), 0, -1)
    # The rows are in the order of their hashes, so the first ones are a random sample.
    kept = pd.Series(labels).groupby(labels).cumcount() < max(shares.max(), _FEWEST_IN_CLASS)
    chosen, own = real[kept], labels[kept]
    masses = np.bincount(labels, folds.weights[real]) / np.bincount(own, folds.weights[chosen])
    return chosen, own, folds.weights[chosen] * masses[own]


def _texts_and_files(reader: TableReader, X: Data, rows: NDArray) -> dict[int, pd.Series]:
    columns = {*reader.readings(NGrams), *reader.embeddings}
    series = series_of(X) if columns else []
    return {j: series[j].iloc[rows] for j in columns}
