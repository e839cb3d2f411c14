"""Accuracy on classes with and without training examples. All of it is averaged by class."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skimbal._typing import Data
from skimbal.metrics._balanced import tallies


class GeneralizedAccuracy(NamedTuple):
    """Accuracy on seen and on unseen classes when all compete, and the harmonic mean."""

    seen: float
    unseen: float
    harmonic_mean: float


def harmonic_mean[Accuracy: (float, NDArray)](seen: Accuracy, unseen: Accuracy) -> Accuracy:
    """Return the harmonic mean, which is 0 if either is."""
    return 2 * seen * unseen / np.maximum(seen + unseen, 1e-300)


def generalized_accuracy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    unseen_classes: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> GeneralizedAccuracy:
    """Return seen and unseen accuracy, and their harmonic mean.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        True labels, of both kinds, and predictions among all classes.
    unseen_classes : array-like
        The classes that had no training examples.
    sample_weight : array-like of shape (n_rows,), default=None
        The rows' weights.

    Examples
    --------
    >>> generalized_accuracy(list("aazz"), list("aaza"), unseen_classes=["z"]).unseen
    0.5
    """
    classes, true, _, hit = next(tallies(y_true, y_pred, sample_weight))
    is_unseen = _both_kinds(np.isin(classes, unseen_classes))
    seen, unseen = (float((hit / true)[kind].mean()) for kind in (~is_unseen, is_unseen))
    return GeneralizedAccuracy(seen, unseen, float(harmonic_mean(seen, unseen)))


def unseen_accuracy(
    y_true: ArrayLike, scores: ArrayLike, *, classes: ArrayLike, unseen_classes: ArrayLike
) -> float:
    """Return accuracy on the rows of unseen classes, when only unseen classes compete.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        True labels. Rows of seen classes are left out.
    scores : array-like of shape (n_rows, n_classes)
        Logits or log probabilities.
    classes : array-like of shape (n_classes,)
        The labels of the columns.
    unseen_classes : array-like
        The classes that had no training examples.
    """
    y_true, scores, classes, columns = _check(y_true, scores, classes, unseen_classes)
    rows = np.isin(y_true, unseen_classes)
    if not rows.any():
        raise ValueError("y_true has no row of an unseen class.")
    predicted = classes[columns][scores[np.ix_(rows, columns)].argmax(axis=1)]
    _, true, _, hit = next(tallies(y_true[rows], predicted))
    return float((hit / true).mean())


def seen_unseen_curve(
    y_true: ArrayLike, scores: ArrayLike, *, classes: ArrayLike, unseen_classes: ArrayLike
) -> tuple[NDArray, NDArray, NDArray]:
    """Return seen and unseen accuracy for every bonus that could be added to unseen scores.

    The parameters are those of :func:`unseen_accuracy`, with rows of both kinds.

    Returns
    -------
    seen, unseen : ndarray of shape (n_points,)
        The accuracies for a bonus just above ``bonus``.
    bonus : ndarray of shape (n_points,)
        It rises from minus infinity. For logits it is ``log(gamma)``.
    """
    y_true, scores, classes, columns = _check(y_true, scores, classes, unseen_classes)
    present, inverse, counts = np.unique(y_true, return_inverse=True, return_counts=True)
    is_unseen = _both_kinds(np.isin(present, unseen_classes))
    weights = (1 / counts / np.where(is_unseen, is_unseen.sum(), (~is_unseen).sum()))[inverse]
    parts = [(scores[:, kind], classes[kind]) for kind in (~columns, columns)]
    flips_at = parts[0][0].max(axis=1) - parts[1][0].max(axis=1)
    bonus, place = np.unique(flips_at, return_inverse=True)
    lost, won = (
        np.r_[0, np.bincount(place, weights * (labels[part.argmax(axis=1)] == y_true)).cumsum()]
        for part, labels in parts
    )
    return lost[-1] - lost, won, np.r_[-np.inf, bonus]


def seen_unseen_area(
    y_true: ArrayLike, scores: ArrayLike, *, classes: ArrayLike, unseen_classes: ArrayLike
) -> float:
    """Return the exact area under the :func:`seen_unseen_curve`, which has the same parameters."""
    seen, unseen, _ = seen_unseen_curve(
        y_true, scores, classes=classes, unseen_classes=unseen_classes
    )
    return float(np.trapezoid(seen, unseen))


def _check(
    y_true: ArrayLike, scores: ArrayLike, classes: ArrayLike, unseen_classes: ArrayLike
) -> tuple[NDArray, ...]:
    y_true, scores, classes = np.asarray(y_true), np.asarray(scores, float), np.asarray(classes)
    if scores.shape != (len(y_true), len(classes)):
        raise ValueError(
            f"scores must have shape {(len(y_true), len(classes))}; got {scores.shape}."
        )
    if np.isnan(scores).any():
        raise ValueError("scores contains NaN.")
    unknown = np.setdiff1d(y_true, classes)
    if len(unknown):
        raise ValueError(f"y_true has the labels {unknown.tolist()}, which are not among classes.")
    return y_true, scores, classes, np.isin(classes, unseen_classes)


def _both_kinds(is_unseen: NDArray) -> NDArray:
    if is_unseen.all() or not is_unseen.any():
        raise ValueError(
            "y_true needs rows of both seen and unseen classes, as ZeroShotSplit(generalized=True) "
            "gives."
        )
    return is_unseen


def last_step(estimator: BaseEstimator, X: Data | None = None) -> tuple[BaseEstimator, Any]:
    """Return the model at the end of any pipelines and searches, and ``X`` as it gets it."""
    while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
        if not isinstance(estimator, Pipeline):
            estimator = estimator.best_estimator_
            continue
        for _, step in estimator.steps[:-1]:  # samplers have no transform, and only act in fit
            X = step.transform(X) if X is not None and hasattr(step, "transform") else X
        estimator = estimator.steps[-1][1]
    return estimator, X


def contest(estimator: BaseEstimator, X: Data, y: ArrayLike) -> dict[str, NDArray]:
    """Return a model's scores for its seen classes, and for those unseen ones that ``y`` has.

    The table may describe further classes, such as those kept for a final test. They stay out.
    """
    model, X = last_step(estimator, X)
    kept = np.isin(model.classes_, model.seen_classes_) | np.isin(model.classes_, y)
    return {
        "scores": model.class_scores(X)[:, kept],
        "classes": model.classes_[kept],
        "unseen_classes": model.unseen_classes_,
    }


def _generalized(estimator: BaseEstimator, X: Data, y: ArrayLike) -> GeneralizedAccuracy:
    found = contest(estimator, X, y)
    predicted = found["classes"][found["scores"].argmax(axis=1)]
    return generalized_accuracy(y, predicted, unseen_classes=found["unseen_classes"])


def unseen_accuracy_scorer(estimator: BaseEstimator, X: Data, y: ArrayLike) -> float:
    """Score a zero-shot model, or a pipeline that ends in one, by :func:`unseen_accuracy`."""
    return unseen_accuracy(y, **contest(estimator, X, y))


def seen_accuracy_scorer(estimator: BaseEstimator, X: Data, y: ArrayLike) -> float:
    """Score a zero-shot model by the seen part of :func:`generalized_accuracy`."""
    return _generalized(estimator, X, y).seen


def harmonic_mean_scorer(estimator: BaseEstimator, X: Data, y: ArrayLike) -> float:
    """Score a zero-shot model by the harmonic mean of :func:`generalized_accuracy`."""
    return _generalized(estimator, X, y).harmonic_mean


def seen_unseen_area_scorer(estimator: BaseEstimator, X: Data, y: ArrayLike) -> float:
    """Score a zero-shot model by :func:`seen_unseen_area`."""
    return seen_unseen_area(y, **contest(estimator, X, y))
