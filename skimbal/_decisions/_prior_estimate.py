"""The classes' frequencies among unlabelled rows.

New rows' mean probabilities are a mixture of those that held-out rows of each class got, and the
frequencies are the mixture's weights. Unlike the EM algorithm's, this solution does not rest on the
probabilities being calibrated, which a few rare rows cannot ensure.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import softmax

from skimbal._decisions._intervals import Evidence

# The probabilities say most when they assume nearly the true frequencies, so they are redone.
_N_ROUNDS = 3
# A frequency is believed to be the fit's, give or take this many times itself. That settles what
# the rows cannot.
_DOUBT = 1.5


def estimate_prior(new: NDArray, held_out: NDArray, evidence: Evidence, start: NDArray) -> NDArray:
    """Return frequencies from the balanced logits of new and held-out rows, and a first guess."""
    seen = start > 0
    start = np.maximum(start / start.sum(), 1e-12)
    assumed = estimate = start
    for _ in range(_N_ROUNDS):
        observed = softmax(new + np.log(assumed), axis=1).mean(axis=0)
        proba = softmax(held_out + np.log(assumed), axis=1)
        means, variances, sizes = _by_class(proba, evidence)
        error = np.sqrt((assumed**2 / sizes + assumed / len(new)) @ variances + 1e-12)
        # The unknowns are the factors by which the frequencies have changed.
        system = np.r_[means.T * start / error[:, None], np.eye(len(start)) / _DOUBT]
        factors = nnls(system, np.r_[observed / error, np.full(len(start), 1 / _DOUBT)])[0]
        # As a prior, a frequency of 0 would rule a class out for good.
        estimate = np.maximum(factors * start, np.minimum(start, 0.5 / len(new)))
        estimate /= estimate.sum()
        assumed = np.sqrt(assumed * estimate)
    return estimate * seen / estimate[seen].sum()


def _by_class(proba: NDArray, evidence: Evidence) -> tuple[NDArray, NDArray, NDArray]:
    """Return the mean and variance of each class's rows' probabilities, and how many there are.

    Each class gets one further row, made of all rows as far as the model takes them for that
    class. For a class that was never held out, it is the only one.
    """
    labels, weights = evidence.labels, evidence.weights
    n_rows, n_classes = proba.shape
    sizes = np.bincount(labels, minlength=n_classes)
    scaled = weights * sizes[labels] / np.bincount(labels, weights)[labels]
    own = sparse.csr_array((scaled, (labels, np.arange(n_rows))), shape=(n_classes, n_rows))
    alike = proba.T * weights + 1e-300
    alike /= alike.sum(axis=1, keepdims=True)
    means, squares = ((own @ x + alike @ x) / (sizes + 1)[:, None] for x in (proba, proba**2))
    return means, np.maximum(squares - means**2, 0), sizes + 1
