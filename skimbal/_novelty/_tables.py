"""The views of a table's row: its numbers and categories, and each text or photograph."""

from typing import Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._inputs import PhotoEncoder, TableReader
from skimbal._inputs.columns import NGrams, Photographs, Values
from skimbal._novelty._centres import Metric, View
from skimbal._novelty._images import EXPOSURE, exposure
from skimbal._novelty._ranges import RangeScaling
from skimbal._novelty._vocabulary import Vocabulary
from skimbal._typing import State
from skimbal._validation import Split

_ONE_HOT_WEIGHT, _VOCABULARY_WEIGHT = 0.7, 0.3
_MANY_CLASSES = 20


class TableViews(nn.Module):
    """From raw rows, followed by what ``extras`` gives, to points.

    The first view has each amount, scaled by its range and never clipped; whether each category is
    unknown; and the reader's ranks and one-hot values. Absolute times are left out, since new rows
    are always later, and so are scores that were learned from the labels. Then come the vectors of
    texts and photographs, the texts' shares of new n-grams, and how far the best class falls short.
    """

    amounts: Tensor
    codes: Tensor
    #: The reader's features that are used, and their weights.
    features: Tensor
    weights: Tensor
    #: For each linear model of a text, the places of its score for each class.
    margins: Tensor

    def __init__(
        self,
        reader: TableReader,
        arrays: dict[str, NDArray],
        scaling: RangeScaling,
        encoded: list[int],
        vocabularies: dict[int, Vocabulary],
    ) -> None:
        """The columns that are ``encoded`` give vectors, and those with a vocabulary a share."""
        super().__init__()
        self.reader, self.arrays, self.preprocessing = reader, arrays, reader.features
        self.scaling, self.encoded, self.vocabularies = scaling, encoded, vocabularies
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))
        self.views = [View(len(scaling.low) + len(self.features), Metric.EUCLIDEAN.value, 1.0)]
        for j in encoded:
            self.views.append(View(reader.embeddings[j].width, Metric.ANGULAR.value, 1.0))
            self.views += [EXPOSURE] * (j in reader.readings(Photographs))
        for j in vocabularies:
            self.views.append(
                View(1, Metric.GIVEN.value, _VOCABULARY_WEIGHT if j in encoded else 1.0)
            )
        self.n_extras = sum(view.width for view in self.views[1:])
        if len(self.margins):  # among a few classes, a low margin is more often doubt than novelty
            self.views.append(
                View(1, Metric.GIVEN.value, min(1.0, self.margins.shape[1] / _MANY_CLASSES))
            )
        self.views = [view for view in self.views if view.width]

    @classmethod
    def fit(
        cls,
        reader: TableReader,
        raw: Tensor,
        series: dict[int, pd.Series],
        split: Split,
        n_classes: int,
    ) -> tuple[Self, Tensor, Tensor]:
        """Return the views; and some rows' points, as they are and as if they were new.

        ``series`` has the rows' texts and files.
        """
        encoded = [j for j, own in reader.embeddings.items() if not own.is_forgotten]
        vectors = [_vectors(reader, j, series[j]) for j in encoded]
        found = {
            j: Vocabulary.fit(reader.column(j).texts(series[j]), split)
            for j, ngrams in reader.readings(NGrams).items()
            if not ngrams.is_forgotten or j in encoded
        }
        vocabularies = {j: vocabulary for j, (vocabulary, _) in found.items()}
        raw = raw.to(reader.features.offset.device)  # rows that stream to a card come from the CPU
        arrays = _layout(reader, raw.shape[1]) | _margins(reader, n_classes)
        places = (torch.from_numpy(arrays[name]).to(raw.device) for name in ("amounts", "codes"))
        values = _values(reader, raw, *places).cpu()
        scaling = RangeScaling.fit(values.numpy())
        as_if_new = scaling.as_if_new(values, split).float()
        views = cls(reader, arrays, scaling, encoded, vocabularies).to(raw.device)
        shares = [share for _, share in found.values()]
        extras = torch.from_numpy(np.column_stack([np.empty((len(raw), 0)), *vectors, *shares]))
        points = views(torch.cat([raw, extras.to(raw)], dim=1)).cpu()
        return views, points, torch.cat([as_if_new, points[:, values.shape[1] :]], dim=1)

    def extras(self, series: list[pd.Series]) -> NDArray:
        """Return the values that follow a table's raw rows."""
        parts = [_vectors(self.reader, j, series[j]) for j in self.encoded]
        for j, vocabulary in self.vocabularies.items():
            parts.append(vocabulary.unfamiliar(self.reader.column(j).texts(series[j])))
        return np.column_stack(parts)

    def forward(self, raw: Tensor, features: Tensor | None = None) -> Tensor:
        raw, extras = raw.tensor_split([raw.shape[1] - self.n_extras], dim=1)
        scaled = self.scaling(_values(self.reader, raw, self.amounts, self.codes))
        prepared = self.reader.transform(raw).index_select(1, self.features) * self.weights
        parts = [scaled, prepared, extras]
        if len(self.margins):
            parts.append(F.softplus(1 - raw[:, self.margins].float().mean(1).amax(1, keepdim=True)))
        return torch.cat([part.float() for part in parts], dim=1)

    def get_state(self) -> State:
        vocabularies = {j: vars(vocabulary) for j, vocabulary in self.vocabularies.items()}
        return {
            "arrays": self.arrays,
            "scaling": self.scaling.arrays,
            "encoded": self.encoded,
            "vocabularies": vocabularies,
        }

    @classmethod
    def from_state(cls, state: State, reader: TableReader) -> Self:
        vocabularies = {j: Vocabulary(**own) for j, own in state["vocabularies"].items()}
        return cls(
            reader,
            state["arrays"],
            RangeScaling(**state["scaling"]),
            state["encoded"],
            vocabularies,
        )


def _vectors(reader: TableReader, column: int, series: pd.Series) -> NDArray:
    """Return each row's vector, and after it a photograph's exposure. A gap has zeros."""
    values, embedding = Values.to_read(series), reader.embeddings[column]
    parts = [embedding.vectors(values)]
    if isinstance(encoder := embedding.encoder, PhotoEncoder):
        parts.append(np.zeros((len(values), EXPOSURE.width)))
        if paths := values.stripped[values.written].tolist():
            chunks = encoder.reader.open(paths).chunks(np.arange(len(paths)))
            found = torch.cat([exposure(encoder.reader.transform(raw)) for raw in chunks])
            parts[1][values.written] = found.numpy()
    return np.hstack(parts)[values.inverse]


def _values(reader: TableReader, raw: Tensor, amounts: Tensor, codes: Tensor) -> Tensor:
    known = reader.features.without_sentinels(raw).index_select(1, amounts)
    return torch.cat([known, (raw.index_select(1, codes) < 0).to(raw)], dim=1)


def _margins(reader: TableReader, n_classes: int) -> dict[str, NDArray]:
    places = [t.places for t in reader.texts if t.rule.is_live and len(t.places) == n_classes > 2]
    return {"margins": np.array(places, dtype=np.int64).reshape(len(places), n_classes)}


def _layout(reader: TableReader, width: int) -> dict[str, NDArray]:
    """Choose the values and the features of the first view."""
    amounts, codes = reader.steady_places(width)
    table = reader.features
    sources, first = table.sources.numpy(force=True), len(table.numeric)
    features = first + np.flatnonzero(np.isin(sources[first:], np.r_[amounts, codes]))
    is_rank = features < first + len(table.ranked)
    return {
        "amounts": amounts,
        "codes": codes,
        "features": features,
        "weights": np.where(is_rank, 1, _ONE_HOT_WEIGHT).astype(np.float32),
    }
