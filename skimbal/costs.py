"""Decisions that minimise cost, from one cost matrix or from one for each row.

``cost[..., i, j]`` is always the cost of predicting class ``j`` for a row of class ``i``.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skimbal._typing import Costs

__all__ = ["align_costs", "binary_costs", "cheapest_decision", "incurred_costs"]


def align_costs(cost: Costs, classes: ArrayLike, n_rows: int | None = None) -> NDArray[np.float64]:
    """Check costs, and put them in the order of ``classes``.

    Parameters
    ----------
    cost : array-like of shape (n_classes, n_classes), or DataFrame
        A DataFrame is aligned by its labels: true classes down, predictions across.
    classes : array-like of shape (n_classes,)
        The labels, in order.
    n_rows : int, default=None
        When given, ``cost`` may also have the shape (n_rows, n_classes, n_classes).

    Returns
    -------
    ndarray
        Finite costs, in the shape that was given.
    """
    labels = np.asarray(classes).tolist()
    if isinstance(cost, pd.DataFrame):
        missing = [c for c in labels if c not in cost.index or c not in cost.columns]
        if missing:
            check_not_renumbered("cost_matrix", labels, cost.index)
            raise ValueError(f"cost_matrix needs a row and a column for each of {missing}.")
        cost = cost.reindex(index=labels, columns=labels)
    try:
        cost = np.asarray(cost, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"cost_matrix must be a table of numbers; got {cost!r}.") from None
    square = (len(labels), len(labels))
    shapes = [square] if n_rows is None else [square, (n_rows, *square)]
    if cost.shape not in shapes:
        raise ValueError(
            f"cost_matrix must have shape {' or '.join(map(str, shapes))} for the classes "
            f"{labels}; got {cost.shape}."
        )
    if not np.isfinite(cost).all():
        raise ValueError("cost_matrix contains NaN or infinity.")
    return cost


def check_not_renumbered(name: str, labels: ArrayLike, listed: ArrayLike) -> None:
    """Raise if ``y`` is 0, 1, ... where the table ``name`` lists other labels."""
    found, known = np.asarray(labels).tolist(), set(np.asarray(listed).tolist())
    if found == list(range(len(found))) and not known.issuperset(found):
        raise ValueError(
            f"{name} lacks the labels {[label for label in found if label not in known][:5]}. If a "
            "wrapper such as VotingClassifier, OneVsRestClassifier or cross_val_predict has "
            f"renumbered y to 0, 1, ..., give {name} in those numbers, or fit the model directly."
        )


def binary_costs(
    *, fp: ArrayLike, fn: ArrayLike, tp: ArrayLike = 0.0, tn: ArrayLike = 0.0
) -> NDArray[np.float64]:
    """Build costs for two classes, of which the second is the positive one.

    Parameters
    ----------
    fp, fn, tp, tn : float or array-like of shape (n_rows,)
        The cost of a false positive, false negative, true positive and true negative.

    Returns
    -------
    ndarray of shape (2, 2) or (n_rows, 2, 2)

    Examples
    --------
    >>> binary_costs(fp=1, fn=[5, 200]).shape
    (2, 2, 2)
    """
    cells = np.stack(np.broadcast_arrays(tn, fp, fn, tp), axis=-1).astype(np.float64)
    return cells.reshape(*cells.shape[:-1], 2, 2)


def cheapest_decision(proba: ArrayLike, cost: Costs, classes: ArrayLike | None = None) -> NDArray:
    """Choose for each row the class with the lowest expected cost.

    Parameters
    ----------
    proba : array-like of shape (n_rows, n_classes)
        Probabilities under the real class frequencies.
    cost : array-like of shape (n_classes, n_classes) or (n_rows, n_classes, n_classes)
        One matrix, or one for each row.
    classes : array-like of shape (n_classes,), default=None
        The labels of ``proba``'s columns; by default 0, 1, ...

    Returns
    -------
    ndarray of shape (n_rows,)

    Examples
    --------
    >>> cheapest_decision([[0.9, 0.1], [0.9, 0.1]], binary_costs(fp=1, fn=[5, 200]))
    array([0, 1])
    """
    proba = np.asarray(proba, dtype=np.float64)
    if proba.ndim != 2 or not np.isfinite(proba).all():
        raise ValueError(f"proba must be finite, with a column per class; got shape {proba.shape}.")
    labels = np.arange(proba.shape[1]) if classes is None else np.asarray(classes)
    expected = np.einsum("...i,...ij->...j", proba, align_costs(cost, labels, len(proba)))
    return labels[expected.argmin(axis=1)]


def incurred_costs(
    y_true: ArrayLike, y_pred: ArrayLike, cost: Costs, classes: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Return what each row's prediction cost.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True and predicted labels.
    cost : array-like of shape (n_classes, n_classes) or (n_rows, n_classes, n_classes)
        One matrix, or one for each row.
    classes : array-like of shape (n_classes,), default=None
        The labels along the axes of ``cost``; by default a DataFrame's own, or else the
        sorted labels that occur.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    if y_true.ndim != 1 or y_true.shape != y_pred.shape:
        raise ValueError(f"Need two 1-D arrays of one length; got {y_true.shape}, {y_pred.shape}.")
    labels = cost_labels(cost, classes, y_true, y_pred)
    cost = align_costs(cost, labels, len(y_true))
    unknown = np.setdiff1d(np.union1d(y_true, y_pred), labels)
    if len(unknown):
        raise ValueError(f"There are no costs for the labels {unknown.tolist()}.")
    order = np.argsort(labels)
    true, predicted = (order[np.searchsorted(labels, y, sorter=order)] for y in (y_true, y_pred))
    return cost[true, predicted] if cost.ndim == 2 else cost[np.arange(len(true)), true, predicted]


def cost_labels(
    cost: Costs, classes: ArrayLike | None, y_true: ArrayLike, y_pred: ArrayLike
) -> NDArray:
    """Return ``classes``; or else a DataFrame's own labels, or the sorted ones that occur."""
    if classes is None:
        classes = cost.index if isinstance(cost, pd.DataFrame) else np.union1d(y_true, y_pred)
    return np.asarray(classes)
