"""The user's ``groups`` and ``cv``."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator, StratifiedGroupKFold, check_cv

from skimbal._inputs import as_array, take_rows
from skimbal._validation._sample import Sample

type CrossValidation = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None
#: A row's role in a split. With 0, it has none.
TRAINS, TESTS = 1, -1
# Only the last of a splitter's splits are used.
_MOST_SPLITS = 16


def read_groups(groups: ArrayLike | None, n_given: int, n_real: int) -> NDArray | None:
    """Return a number for each row's group. A row with no group is a group of its own.

    A pipeline passes ``groups`` around a sampler, so they may end where the real rows do.
    """
    if groups is None:
        return None
    names = as_array(groups)
    n_named = len(names) if names.ndim else 0
    before_sampler = n_real < n_given and abs(n_named - n_real) <= 0.05 * n_real
    if names.size != n_named or not (n_named == n_given or (before_sampler and n_named < n_given)):
        raise ValueError(
            f"groups has shape {names.shape}, but X has {n_given} rows. Groups cannot pass a "
            "sampler that drops rows."
        )
    numbers = np.full(n_given, -1)
    numbers[:n_named] = pd.factorize(names.ravel(), sort=True)[0]
    return np.where(numbers < 0, n_given + np.arange(n_given), numbers)


def read_roles(
    cv: CrossValidation, sample: Sample, groups: NDArray | None, n_real: int
) -> NDArray | None:
    """Return each given row's role in each split. The splitter sees only the real rows."""
    if cv is None:
        return None
    X, y = sample.X, as_array(sample.y)[:n_real]
    if not hasattr(X, "shape"):
        X = np.empty((n_real, 0))
    elif n_real < sample.n_given:
        X = take_rows(X, np.arange(n_real))
    if y.ndim == 1 and pd.isna(y).any():  # a splitter takes rows with no label for a class
        y = pd.factorize(y, sort=True)[0]
    if isinstance(cv, int) and groups is not None and y.ndim == 1:
        cv = StratifiedGroupKFold(cv)
    splitter = check_cv(cv, y if y.ndim == 1 else None, classifier=True)
    # scikit-learn's other splitters would warn that groups are ignored, which here they are not.
    warns = type(splitter).__module__.startswith("sklearn.")
    warns = warns and not splitter.get_metadata_routing().consumes("split", ["groups"])
    groups = None if groups is None or warns else groups[:n_real]
    splits = list(splitter.split(X, y, groups))[-_MOST_SPLITS:]
    if not splits:
        raise ValueError("cv gave no splits. A generator serves only one fit: make it a list.")
    roles = np.zeros((sample.n_given, len(splits)), dtype=np.int8)
    for column, (train, test) in zip(roles.T, splits, strict=True):
        column[train], column[test] = TRAINS, TESTS
    return roles


def keep_together(roles: NDArray, groups: NDArray) -> NDArray:
    """Return roles in which no group is on both sides of a split.

    One row of each group decides, and its relatives on the other side sit the split out. So no
    row gets a role that the splitter did not give it, and time order is kept.
    """
    order = np.random.default_rng(0).permutation(len(groups))
    result = roles.copy()
    for column in result.T:
        active = order[column[order] != 0]
        _, first, inverse = np.unique(groups[active], return_index=True, return_inverse=True)
        column[active] *= column[active] == column[active[first]][inverse]
    return result
