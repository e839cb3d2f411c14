"""Shapley values: what each column or word adds to a score, on average over their orders."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

#: Up to this many columns, every subset is tried.
MOST_EXACT = 8
# Beyond, a row costs about this many evaluations, and at least two for each column.
_N_EVALUATIONS = 220
_VALUES_AT_ONCE = 2**19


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


def explained_classes(predicted: Tensor, sizes: list[int], named: NDArray | None) -> Tensor:
    """Return the class to explain for each row and target column, from the predicted ones."""
    if named is not None:
        return torch.tensor(named).expand_as(predicted)
    return torch.where(torch.tensor(sizes) == 2, 1, predicted)


def log_odds(scores: list[Tensor], classes: Tensor) -> Tensor:
    """Return the log odds of a class against all others, as (rows, target columns)."""
    odds = []
    for own, chosen in zip(scores, classes.T, strict=True):
        is_chosen = torch.arange(own.shape[1]) == chosen[:, None]
        others = own.masked_fill(is_chosen, -torch.inf).logsumexp(1)
        odds.append((own * is_chosen).sum(1) - others)
    return torch.stack(odds, dim=1)
