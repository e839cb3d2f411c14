"""Out-of-fold scores of an SVM."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from skimbal._inputs import ArraySource, Splitter, matrix_keys, read_groups

_N_FOLDS = 5


def held_out_margins(
    fit: Callable[[Any, NDArray, NDArray], Callable[[Any], Tensor]],
    X: Any,
    rows: NDArray,
    codes: NDArray,
    weights: NDArray,
    groups: Any,
    pairwise: bool,
    seed: int,
) -> tuple[Tensor, NDArray, NDArray, NDArray]:
    """Return the margins, classes, weights and independent units of rows that ``fit`` never saw."""
    source = ArraySource(
        X, X.shape[1:], lambda part: torch.tensor(part.toarray() if sparse.issparse(part) else part)
    )
    groups = read_groups(groups, X.shape[0])
    looks = source, rows, np.arange(X.shape[1])
    told = None if groups is None else groups[rows]
    splitter = Splitter.for_data(matrix_keys(X)[rows], codes, weights, *looks, told, None)
    trains, tests = splitter.split(_N_FOLDS, 0.0, np.random.default_rng(seed))
    rows, labels = rows[splitter.index], splitter.codes[:, 0]
    judged, parts = [np.zeros(0, dtype=int)], []
    for train, test in zip(trains.T, tests.T, strict=True):
        if test.any() and len(np.unique(labels[train])) > 1:
            # Rows that are left out have no weight, so that every class keeps its place.
            own = X[np.ix_(rows, rows)] if pairwise else X[rows]
            parts.append(fit(own, labels, splitter.weights * train)(own[test]))
            judged.append(np.flatnonzero(test))
    held = np.concatenate(judged)
    units = splitter.groups[held] if splitter.grouped else held
    return torch.cat(parts or [torch.zeros(0)]), splitter.codes[held], splitter.weights[held], units
