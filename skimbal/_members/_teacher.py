"""What categories and texts say about the labels."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_C, _MOST_PASSES = 16.0, 15


@dataclass
class FoldTeacher:
    """Teaches columns the labels, and gives each row its value from the other folds."""

    values: NDArray
    weights: NDArray
    folds: NDArray

    def effects(self, codes: NDArray, n_codes: int) -> tuple[NDArray, NDArray]:
        values = at_most(self.values, 16)
        held_out = np.zeros(values.shape)
        for fold in np.unique(self.folds):
            held = self.folds == fold
            held_out[held] = _effects(n_codes, codes, values, self.weights * ~held)[codes[held]]
        return _effects(n_codes, codes, values, self.weights), held_out

    def scores(self, ngrams: sparse.csr_array) -> tuple[NDArray, NDArray, NDArray]:
        X, values = ngrams.astype(float), at_most(self.values, 96)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        held_out, folds = np.zeros(values.shape), np.unique(self.folds)
        coefs = np.zeros((X.shape[1], values.shape[1]), dtype=np.float32)
        intercepts = np.zeros(values.shape[1])
        for fold in folds:
            held = self.folds == fold
            for j, own in enumerate(values.T):
                coef, intercept = _logistic(X, own, self.weights / self.weights.mean() * ~held)
                held_out[held, j] = X[held] @ coef + intercept
                coefs[:, j] += coef / len(folds)
                intercepts[j] += intercept / len(folds)
        return coefs, intercepts, held_out


def _effects(n_codes: int, codes: NDArray, values: NDArray, weights: NDArray) -> NDArray:
    """Return posterior means, with the spread between categories estimated from the data."""
    weights, n = weights * (codes >= 0), n_codes + 1
    by_code = sparse.csr_array((weights, (codes % n, np.arange(len(codes)))), (n, len(codes)))
    mass = np.maximum(by_code.sum(axis=1), 1e-100)[:, None]
    values = values - weights @ values / mass.sum()
    means, noise = by_code @ values / mass, weights @ values**2 / mass.sum()
    doubt = noise * (by_code @ weights)[:, None] / mass**2
    signal = np.maximum((mass * (means**2 - doubt)).sum(axis=0) / mass.sum(), 0)
    return means * signal / np.maximum(signal + doubt, 1e-300)


def at_most(values: NDArray, width: int) -> NDArray:
    """Return the columns; or, of more than ``width``, that many random mixtures."""
    if values.shape[1] <= width:
        return values
    return values @ np.random.default_rng(0).normal(size=(values.shape[1], width))


def _logistic(X: sparse.csr_array, values: NDArray, weights: NDArray) -> tuple[NDArray, float]:
    """Return a logistic regression for the sign of ``values``; 0 has no label."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rows = np.flatnonzero((values != 0) & (weights > 0))
    if len(np.unique(values[rows] > 0)) < 2 or not X.shape[1]:
        return np.zeros(X.shape[1]), 0.0
    model = LogisticRegression(
        C=_C, solver="liblinear", dual=True, tol=0.1, max_iter=_MOST_PASSES, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X[rows], values[rows] > 0, weights[rows])
    return model.coef_[0], model.intercept_[0]
