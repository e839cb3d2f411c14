"""Columns of free text: hashed n-grams, and logistic regression from those to the labels."""

import warnings
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from skimbal._inputs._categories import Targets, at_most, spelling
from skimbal._inputs._numbers import Column, Distinct

_BUCKETS = 2**20
_C, _MOST_SCORES = 16.0, 96
# Many rows would take dozens more passes, to lower the loss by half a per cent.
_MOST_PASSES = 15
# A word; or one character of a script that is written without spaces.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]"
_WORD = rf"{_UNSPACED}|(?:^|\s)[^\W\d_]+"


@dataclass
class Text(Column):
    """Scores for the labels, from words, pairs of words and runs of two to five characters."""

    kind = "text"
    supervised = True

    #: The hashes that several texts have, and each one's weight in each score.
    buckets: NDArray = field(default_factory=lambda: np.zeros(0, dtype=np.int32))
    idf: NDArray = field(default_factory=lambda: np.zeros(0, dtype=np.float32))
    coef: NDArray = field(default_factory=lambda: np.zeros((0, 0), dtype=np.float32))
    intercept: NDArray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def accept(cls, distinct: Distinct, copies: NDArray) -> Self | None:
        """Accept values of several words, if many rows have one of their own."""
        written = distinct.written()
        sizes = np.bincount(distinct.inverse, copies, len(distinct.values))[written.index]
        varied = sizes[sizes < 1.5].sum() > 0.1 * sizes.sum() or len(written) > 256
        return cls() if varied and written[:2000].str.count(_WORD).mean() >= 2.5 else None

    @property
    def width(self) -> int:
        return self.coef.shape[1]

    def parse(self, column: pd.Series) -> NDArray:
        """Return a hash, which tells rows apart and is no feature."""
        texts = np.array([spelling(value) for value in column], dtype=object)
        return (pd.util.hash_array(texts) >> 12).astype(float)

    def derive(self, column: pd.Series, parsed: NDArray) -> NDArray:
        scores = np.zeros((len(column), self.width))
        for top in range(0, len(column) if self.width else 0, 10_000):
            part = slice(top, top + 10_000)
            scores[part] = self._weigh(_ngrams(column.iloc[part])) @ self.coef + self.intercept
        return scores

    def fit(self, column: pd.Series, targets: Targets) -> NDArray:
        counts = _ngrams(column)
        n_texts = np.bincount(counts.indices, minlength=2 * _BUCKETS)
        self.buckets = np.flatnonzero(n_texts > 1).astype(np.int32)
        self.idf = (1 + np.log((len(column) + 1) / (n_texts[self.buckets] + 1))).astype(np.float32)
        X, values = self._weigh(counts).astype(float), at_most(targets.values, _MOST_SCORES)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        held_out, folds = np.zeros(values.shape), np.unique(targets.folds)
        self.coef = np.zeros((X.shape[1], values.shape[1]), dtype=np.float32)
        self.intercept = np.zeros(values.shape[1])
        weights = targets.weights / targets.weights.mean()
        for fold in folds:  # the mean of the folds' models scores new rows as each did its own
            held = targets.folds == fold
            for j, own in enumerate(values.T):
                coef, intercept = _logistic(X, own, weights * ~held)
                held_out[held, j] = X[held] @ coef + intercept
                self.coef[:, j] += coef / len(folds)
                self.intercept[j] += intercept / len(folds)
        return held_out

    def _weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return TF-IDF, in which words and characters each have length 1."""
        X = counts[:, self.buckets]
        X.data = (1 + np.log(X.data)) * self.idf[X.indices]
        part = 2 * np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)) + (
            self.buckets[X.indices] >= _BUCKETS
        )
        X.data /= np.sqrt(np.bincount(part, X.data**2))[part]
        return X


def _ngrams(column: pd.Series) -> sparse.csr_array:
    from sklearn.feature_extraction.text import HashingVectorizer

    texts = [spelling(value).lower() for value in column]
    options = {"n_features": _BUCKETS, "alternate_sign": False, "norm": None, "dtype": np.float32}
    words = HashingVectorizer(ngram_range=(1, 2), **options).transform(texts)
    # Runs of characters stay within a word, so each distinct word is cut up only once.
    tokens = [text.split() for text in texts]
    numbers, vocabulary = pd.factorize(np.array([t for row in tokens for t in row] + [""], object))
    ends = np.cumsum([0, *map(len, tokens)])
    uses = sparse.csr_array(
        (np.ones(ends[-1], "f4"), numbers[:-1], ends), (len(texts), len(vocabulary))
    )
    runs = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options).transform(
        vocabulary
    )
    return sparse.csr_array(sparse.hstack([words, uses @ runs], format="csr"))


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
