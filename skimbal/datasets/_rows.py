"""Other views of rows that you already have."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_consistent_length, check_random_state

from skimbal._inputs import read_targets, take_rows
from skimbal._typing import Data, Seed


def make_long_tail(
    X: Data,
    y: ArrayLike,
    *,
    ratio: float = 100,
    n_largest: int | None = None,
    random_state: Seed = None,
) -> tuple[Data, ArrayLike]:
    """Subsample so that class sizes fall geometrically, in the sorted order of the labels.

    Parameters
    ----------
    X : table or images
        Rows of any kind that the estimators take.
    y : array-like of shape (n_rows,)
        Labels.
    ratio : float, default=100
        The size of the first class over that of the last. Every class keeps at least one row.
    n_largest : int, default=None
        The size of the first class; by default the largest for which there are enough rows.
    random_state : int or RandomState, default=None
        None keeps the first rows of each class, and a seed random ones.

    Examples
    --------
    >>> y = np.repeat([0, 1, 2], 100)
    >>> np.bincount(make_long_tail(y[:, None], y, ratio=25)[1])
    array([100,  20,   4])
    """
    if not ratio >= 1:
        raise ValueError(f"ratio must be at least 1; got {ratio}.")
    check_consistent_length(X, y)
    labelled, labels, codes = read_targets(y, np.ones(np.shape(y)[0]))
    available = np.bincount(codes[:, 0])
    shares = (1 / ratio) ** np.linspace(0, 1, len(available))
    most = int((available / shares).min() + 1e-9)
    sizes = np.maximum(((n_largest or most) * shares + 1e-9).astype(int), 1)
    if (sizes > available).any():
        label = labels.classes[0].tolist()[(sizes > available).argmax()]
        raise ValueError(f"Class {label!r} has too few rows; n_largest can be at most {most}.")
    order = np.arange(len(labelled))
    if random_state is not None:
        order = check_random_state(random_state).permutation(order)
    rows = np.sort(np.concatenate([order[codes[order, 0] == c][:n] for c, n in enumerate(sizes)]))
    return take_rows(X, labelled[rows]), take_rows(y, labelled[rows])


def lazy_rows(dataset: Any) -> NDArray:
    """Return an array that stands for a Torch Dataset's items, without loading them.

    scikit-learn splits a Dataset by loading every item of a fold into a list. Give
    ``GridSearchCV`` this array, and items are loaded only as batches need them.
    """
    return take_rows(dataset, np.arange(len(dataset)))
