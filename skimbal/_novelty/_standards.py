"""What distances are usual, so that those of several views can be added up."""

import numpy as np
from numpy.typing import NDArray

from skimbal._novelty._centres import View
from skimbal._validation import is_common

# A class's spread of distances is drawn towards that of all as if by this many rows.
_PRIOR_ROWS = 10
# These keep a view in which all rows are equal from dividing by zero.
_LEAST_DISTANCE, _LEAST_VARIATION = 0.01, 0.02


def standards(
    found: NDArray, held: NDArray, labels: NDArray, views: list[View]
) -> tuple[NDArray, NDArray]:
    """Return the scales and shifts that standardise distances: among all rows, and by class.

    ``found`` has each view's distances for some held-out rows, whose classes are ``held``.
    ``labels`` are those of the whole sample.
    """
    n_classes = labels.max() + 1
    means, spreads = np.ones((2, 2, len(views), n_classes))
    for view, own in enumerate(found):
        means[0, view], spreads[0, view] = (
            own.mean(),
            own.std() + _LEAST_VARIATION * own.mean() + _LEAST_DISTANCE,
        )
        means[1, view], spreads[1, view] = _by_class(own + _LEAST_DISTANCE, held, n_classes)
    weights = np.ones(means.shape) * np.array([view.weight for view in views])[:, None]
    is_rare = np.bincount(labels, is_common(labels[:, None])) == 0
    weights[1, np.array([[view.common_only] for view in views]) & is_rare] = 0
    scales = weights / np.linalg.norm(weights, axis=1, keepdims=True) / spreads
    return scales, -(scales * means).sum(axis=1)


def _by_class(found: NDArray, labels: NDArray, n_classes: int) -> tuple[NDArray, NDArray]:
    """Return each class's mean distance, and the spread that a new row of it would show."""
    sizes = np.bincount(labels, minlength=n_classes)
    means = np.bincount(labels, found, n_classes) / sizes
    squares = np.bincount(labels, np.square(found / means[labels] - 1), n_classes)
    freedom = sizes - 1
    pooled = squares.sum() / max(freedom.sum(), 1)
    variation = (
        np.sqrt((squares + _PRIOR_ROWS * pooled) / (freedom + _PRIOR_ROWS)) + _LEAST_VARIATION
    )
    return means, means * variation * (1 + 1 / sizes**0.5)
