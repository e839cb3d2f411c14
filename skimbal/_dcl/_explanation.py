"""Shapley values of a table's columns, against its average row."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._base._inference import Inference
from skimbal._decisions import DecisionRule
from skimbal._inputs import TableReader
from skimbal._stack import Stack

#: Up to this many columns, every subset is tried.
MOST_EXACT = 8
# Beyond, a row costs about this many evaluations, and at least two for each column.
_N_EVALUATIONS = 220
_VALUES_AT_ONCE = 2**19
_MOST_COLUMNS = 4096


def explainer(
    inference: Inference, stack: Stack, rule: DecisionRule, label: Hashable | Sequence[Hashable]
) -> Callable[[Tensor], Tensor]:
    """Return the function from a batch to its columns' values, as (rows, columns, attributes)."""
    reader, labels = inference.reader, rule.decisions.labels
    if not isinstance(reader, TableReader) or reader.n_features > _MOST_COLUMNS:
        raise ValueError(f"explain needs a table of at most {_MOST_COLUMNS} columns.")
    sources = np.array([*reader.sources, *(t.column for t in inference.texts for _ in t.places)])
    average = torch.cat([reader.features.average.cpu(), torch.tensor(stack.text_average).float()])
    named = None if label is None else labels.encode(np.array([label], dtype=object), "label")[0]

    def scores(x: Tensor) -> Tensor:
        return torch.cat(rule.scores(inference.from_features(x).cpu()), dim=1).to(x.device)

    shapley = ShapleyValues(scores, sources, average, reader.n_features)

    def explain(x: Tensor) -> Tensor:
        predicted, explained = rule.decide(inference.from_features(x).cpu()), []
        for j, values in enumerate(shapley(x.float()).cpu().split(labels.sizes, dim=2)):
            if values.shape[2] == 2:  # each class's score is its lead over the other
                values, predicted[j] = values - values.flip(2), torch.ones_like(predicted[j])
            codes = predicted[j] if named is None else torch.full_like(predicted[j], named[j])
            explained.append(values.take_along_dim(codes[:, None, None], dim=2))
        return torch.cat(explained, dim=2)

    return explain


def coalitions(n_columns: int) -> tuple[NDArray, NDArray]:
    """Return which columns each evaluation keeps, and the map from its results to the values."""
    if n_columns <= MOST_EXACT:
        masks = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns) & 1).astype(bool)
        by_size = np.array(
            [1 / (n_columns * math.comb(n_columns - 1, k)) for k in range(n_columns)]
        )
        others = masks.sum(axis=1, keepdims=True) - masks
        return masks, np.where(masks, 1, -1) * by_size[others]
    # Each random order is also walked backwards, which makes it exact for pairs of columns.
    rng, n_pairs = np.random.default_rng(0), max(1, _N_EVALUATIONS // (2 * n_columns))
    places = np.array([rng.permutation(n_columns) for _ in range(n_pairs)])
    places, steps = (
        np.r_[places, n_columns - 1 - places][:, None],
        np.arange(n_columns + 1)[:, None],
    )
    signs = (places == steps - 1).astype(float) - (places == steps)
    masks, inverse = np.unique((places < steps).reshape(-1, n_columns), axis=0, return_inverse=True)
    weights = np.zeros(masks.shape)
    np.add.at(weights, inverse.ravel(), signs.reshape(-1, n_columns) / len(places))
    return masks, weights


class ShapleyValues:
    """From prepared rows to (rows, columns, outputs): what each column adds to ``function``.

    ``sources`` gives each feature's column. A column that is left out takes its ``average``.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        sources: NDArray,
        average: Tensor,
        n_columns: int,
    ) -> None:
        used, sources = np.unique(sources, return_inverse=True)
        masks, weights = coalitions(len(used))
        self.function, self.average = function, average
        self.masks = torch.from_numpy(masks[:, sources])
        self.weights = torch.zeros(n_columns, len(masks), dtype=torch.float64)
        self.weights[used] = torch.from_numpy(weights.T)

    def __call__(self, x: Tensor) -> Tensor:
        masks, average, weights = (t.to(x.device) for t in (self.masks, self.average, self.weights))
        parts = []
        for rows in x.split(max(1, _VALUES_AT_ONCE // masks.numel())):
            mixed = torch.where(masks, rows[:, None], average).flatten(0, 1)
            parts.append(weights @ self.function(mixed).view(len(rows), len(masks), -1))
        return torch.cat(parts)
