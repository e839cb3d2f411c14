"""The classes' frequencies among unlabelled rows.

New rows' mean probabilities are a mixture of those that held-out rows of each class got, and the
frequencies are the mixture's weights. Unlike the EM algorithm's, this solution does not rest on the
probabilities being calibrated, which a few rare rows cannot ensure.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from torch import Tensor

from skimbal._decisions._evidence import Decisions
from skimbal._decisions._intervals import Evidence

# The probabilities say most when they assume nearly the true frequencies, so they are redone.
_N_ROUNDS = 3
# The log of a frequency is believed to be the fit's, give or take this. That settles what the rows
# cannot, and never rules a class out.
_DOUBT = 1.5
_MOST_STEPS = 30


def estimate_priors(decisions: Decisions, logits: list[Tensor]) -> list[NDArray]:
    """Return each attribute's frequencies, from new rows' balanced logits."""
    held_out, estimates = decisions.require_held_out(), []
    for attribute, new in enumerate(logits):
        # A stated prior plays no part, since it may be the last estimate.
        real, trained = decisions.shares(attribute, None), decisions.counts[attribute]
        trained = trained[: len(real)] / trained.sum()
        start = np.where(real > 0, real / real.sum(), trained)  # X_val may lack a class
        labelled, evidence = held_out.evidence(attribute, start)
        estimates.append(_unmix(new.numpy(), held_out.logits[attribute][labelled], evidence, start))
    return estimates


def _unmix(new: NDArray, held_out: NDArray, evidence: Evidence, start: NDArray) -> NDArray:
    seen = start > 0
    start = np.maximum(start / start.sum(), 1e-12)
    assumed = estimate = start
    for _ in range(_N_ROUNDS):
        of_new, of_held_out = (softmax(z + np.log(assumed), axis=1) for z in (new, held_out))
        means, variances, sizes = _by_class(of_held_out, evidence, of_new)
        chance = (assumed**2 / sizes + assumed / len(new)) @ variances
        drift = _between_periods(of_held_out - means[evidence.labels], evidence)
        error = np.sqrt(chance + drift + 1e-12)
        estimate = _mixture(means / error, of_new.mean(axis=0) / error, start, guess=estimate)
        assumed = np.sqrt(assumed * estimate)
    return estimate * seen / estimate[seen].sum()


def _mixture(means: NDArray, goal: NDArray, start: NDArray, guess: NDArray) -> NDArray:
    """Return the likeliest weights that mix the rows of ``means`` to ``goal``, give or take 1.

    This is Newton's method, on the logs of the weights' changes from ``start``.
    """
    products, weights = means @ means.T, guess
    for _ in range(_MOST_STEPS):
        slopes = weights * (means @ (weights @ means - goal))
        gradient = slopes + np.log(weights / start) / _DOUBT**2
        hessian = products * np.outer(weights, weights) + np.diag(slopes.clip(0) + 1 / _DOUBT**2)
        step = np.linalg.solve(hessian, -gradient)
        weights = weights * np.clip(1 + step, 1 / 2, 4)
        if np.abs(step).max() < 1e-3:
            break
    return weights / weights.sum()


def _between_periods(departures: NDArray, evidence: Evidence) -> NDArray:
    """Return the variance that time adds to each column's mean; 0 with a single period."""
    periods, weights = evidence.periods, evidence.weights
    each = [periods == period for period in np.unique(periods)]
    means = [np.average(departures[own], axis=0, weights=weights[own]) for own in each]
    return np.var(means, axis=0, ddof=len(means) > 1)


def _by_class(proba: NDArray, evidence: Evidence, new: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the mean and variance of each class's rows' probabilities, and how many there are.

    Each class gets one further row, made of the ``new`` ones as far as the model takes them for
    that class. For a class that was never held out, it is the only one.
    """
    labels, weights = evidence.labels, evidence.weights
    n_rows, n_classes = proba.shape
    sizes = np.bincount(labels, minlength=n_classes)
    scaled = weights * sizes[labels] / np.bincount(labels, weights)[labels]
    own = sparse.csr_array((scaled, (labels, np.arange(n_rows))), shape=(n_classes, n_rows))
    alike = new.T + 1e-300
    alike /= alike.sum(axis=1, keepdims=True)
    means, squares = ((own @ proba**k + alike @ new**k) / (sizes + 1)[:, None] for k in (1, 2))
    return means, np.maximum(squares - means**2, 0), sizes + 1
