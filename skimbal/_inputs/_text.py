"""Columns of free text: hashed n-grams, and logistic regression from those to the labels."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from skimbal._inputs._categories import spelling
from skimbal._inputs._numbers import Column, Distinct
from skimbal._inputs._teacher import Teacher

_BUCKETS = 2**20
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
        scores = np.zeros((len(column), self.width)) + self.intercept
        for top in range(0, len(column) if len(self.buckets) else 0, 10_000):
            part = slice(top, top + 10_000)
            scores[part] += self._weigh(_ngrams(column.iloc[part])) @ self.coef
        return scores

    def fit(self, column: pd.Series, teacher: Teacher) -> NDArray:
        counts = _ngrams(column)
        n_texts = np.bincount(counts.indices, minlength=2 * _BUCKETS)
        self.buckets = np.flatnonzero(n_texts > 1).astype(np.int32)
        self.idf = (1 + np.log((len(column) + 1) / (n_texts[self.buckets] + 1))).astype(np.float32)
        self.coef, self.intercept, held_out = teacher.scores(self._weigh(counts))
        return held_out

    def forget(self) -> None:
        """Drop the n-grams of a column that has earned no weight, so that it costs nothing."""
        self.buckets, self.idf, self.coef = self.buckets[:0], self.idf[:0], self.coef[:0]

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
