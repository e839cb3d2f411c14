"""Balanced accuracy and results by class, for one target or many."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import make_scorer

from skimbal._inputs import label_columns, read_weights


class ClassReport(dict[str, list[Any]]):
    """A dict of columns that prints as a table; ``pandas.DataFrame(report)`` converts it."""

    def __str__(self) -> str:
        columns = []
        for name, values in self.items():
            scores = name in ("recall", "precision", "f1")
            cells = [name, *(f"{value:.3f}" if scores else str(value) for value in values)]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) for cell in cells])
        return "\n".join("  ".join(row) for row in zip(*columns, strict=True))


def tallies(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
) -> Iterator[tuple[NDArray, ...]]:
    """Yield each target's true classes, and their weight: in truth, predicted, and both."""
    truths, predictions = label_columns(y_true, "y_true"), label_columns(y_pred, "y_pred")
    shapes = [(len(columns[0][0]), len(columns)) for columns in (truths, predictions)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"y_true has shape {shapes[0]}, but y_pred has {shapes[1]}.")
    weights = read_weights(sample_weight, shapes[0][0])
    for (labelled, truth), (given, predicted) in zip(truths, predictions, strict=True):
        if not given.all():
            raise ValueError("y_pred contains NaN.")
        predicted, weight = predicted[labelled], weights[labelled]
        classes = np.unique(truth[weight > 0])
        if not len(classes):
            yield (classes,) * 4
            continue
        if isinstance(truth[0], str) != isinstance(predicted[0], str):
            raise ValueError("One of y_true and y_pred holds text, and the other numbers.")
        true, guess = (_places(classes, y) for y in (truth, predicted))
        yield (
            classes,
            np.bincount(true, weight, len(classes)),
            np.bincount(guess, weight * (classes[guess] == predicted), len(classes)),
            np.bincount(true, weight * (truth == predicted), len(classes)),
        )


def _places(classes: NDArray, labels: NDArray) -> NDArray:
    """Return each label's place among the sorted classes, or any place if it is not one."""
    whole = classes.dtype.kind == labels.dtype.kind == "i"
    if whole and classes[0] >= 0 and classes[-1] < len(labels):  # a table is faster than a search
        return np.searchsorted(classes, np.arange(int(classes[-1]) + 1)).take(labels, mode="clip")
    return np.searchsorted(classes[:-1], labels)


def mean_balanced_accuracy(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the mean recall of the classes in ``y_true``, averaged over its targets.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or (n_rows, n_targets)
        True labels. NaN and None are left out.
    y_pred : array-like of the same shape
        Predicted labels.
    sample_weight : array-like of shape (n_rows,), default=None
        The rows' weights.

    Examples
    --------
    >>> mean_balanced_accuracy([0, 0, 0, 1], [0, 0, 0, 0])
    0.5
    """
    counted = tallies(y_true, y_pred, sample_weight)
    return float(np.mean([(hit / true).mean() for _, true, _, hit in counted if len(true)]))


def class_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    attribute_names: Sequence[Hashable] | None = None,
) -> ClassReport:
    """Return the support, recall, precision and F1 of each class of each target.

    Parameters
    ----------
    y_true, y_pred, sample_weight
        As for :func:`mean_balanced_accuracy`.
    attribute_names : sequence, default=None
        The names of the targets of a 2-D ``y_true``. By default they are its column names or
        numbers. The report lists them under the heading "attribute".

    Examples
    --------
    >>> print(class_report(["ok", "ok", "ok", "fault"], ["ok", "ok", "fault", "fault"]))
    class  support  recall  precision     f1
    fault        1   1.000      0.500  0.667
       ok        3   0.667      1.000  0.800
    """
    counted = list(tallies(y_true, y_pred, sample_weight))
    classes, true, predicted, hit = (
        [value for part in parts for value in part.tolist()] for parts in zip(*counted, strict=True)
    )
    report = ClassReport()
    if len(counted) > 1:
        if attribute_names is None:
            attribute_names = getattr(y_true, "columns", range(len(counted)))
        pairs = zip(attribute_names, counted, strict=True)
        report["attribute"] = [name for name, (found, *_) in pairs for _ in found]
    report["class"] = classes
    report["support"] = [int(total) if total.is_integer() else total for total in true]
    report["recall"] = np.divide(hit, true).tolist()
    report["precision"] = np.divide(hit, np.maximum(predicted, 1e-300)).tolist()
    report["f1"] = (2 * np.array(hit) / np.add(true, predicted)).tolist()
    return report


def _worst_recall(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    return min(class_report(y_true, y_pred, sample_weight=sample_weight)["recall"])


#: Scores an estimator by :func:`mean_balanced_accuracy`.
mean_balanced_accuracy_scorer = make_scorer(mean_balanced_accuracy)
#: Scores an estimator by the lowest recall in its :func:`class_report`.
worst_recall_scorer = make_scorer(_worst_recall)
