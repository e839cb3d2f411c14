"""What a classifier's mistakes cost."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import make_scorer

from skimbal._typing import Costs, Scorer
from skimbal.costs import cost_labels, incurred_costs


def expected_cost(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    cost: Costs,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean cost of a row.

    Parameters
    ----------
    y_true, y_pred, cost, classes
        As for :func:`skimbal.costs.incurred_costs`.
    sample_weight : array-like of shape (n_rows,), default=None
        The rows' weights.

    Examples
    --------
    >>> expected_cost([0, 0, 0, 1], [0, 0, 1, 0], cost=[[0, 1], [9, 0]])
    2.5
    """
    weights = None if sample_weight is None else np.asarray(sample_weight)
    return float(np.average(incurred_costs(y_true, y_pred, cost, classes), weights=weights))


def savings(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    cost: Costs,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of cost saved, against always predicting the one cheapest class.

    It is 0 for no gain, and negative for a loss. The parameters are those of
    :func:`expected_cost`.

    Examples
    --------
    >>> savings([0, 0, 1, 1], [0, 1, 1, 1], cost=[[0, 1], [9, 0]])
    0.5
    """
    labels = cost_labels(cost, classes, y_true, y_pred)
    ours, *constant = (
        expected_cost(y_true, y, cost=cost, classes=labels, sample_weight=sample_weight)
        for y in [y_pred, *(np.full(np.shape(y_true), label) for label in labels)]
    )
    if min(constant) == 0:
        raise ValueError("Savings are undefined: one constant prediction costs nothing.")
    return (min(constant) - ours) / abs(min(constant))


def cost_scorer(cost: Costs | None = None, classes: ArrayLike | None = None) -> Scorer:
    """Return a scorer of minus :func:`expected_cost`.

    Without ``cost``, the scorer asks scikit-learn's metadata routing for it, which is how costs
    for each row reach each fold: ``search.fit(X, y, cost=per_row)``.
    """
    return _scorer(expected_cost, cost, classes, greater_is_better=False)


def savings_scorer(cost: Costs | None = None, classes: ArrayLike | None = None) -> Scorer:
    """Return a scorer of :func:`savings`; see :func:`cost_scorer` for costs by row."""
    return _scorer(savings, cost, classes, greater_is_better=True)


def _scorer(
    metric: Callable[..., float],
    cost: Costs | None,
    classes: ArrayLike | None,
    greater_is_better: bool,
) -> Scorer:
    given = {} if cost is None else {"cost": cost}
    scorer = make_scorer(metric, greater_is_better=greater_is_better, classes=classes, **given)
    return scorer if given else scorer.set_score_request(cost=True)
