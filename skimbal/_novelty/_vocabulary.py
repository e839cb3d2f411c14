"""How much of a text is made of n-grams that the training texts lack."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skimbal._inputs.columns import count_ngrams, in_parts
from skimbal._validation import Split


@dataclass
class Vocabulary:
    """The hashes of the n-grams that several texts have."""

    buckets: NDArray
    #: The unfamiliar share of a text with no n-grams: 0 if training had several such, or else 1.
    of_empty: float

    @classmethod
    def fit(cls, texts: NDArray, split: Split) -> tuple[Self, NDArray]:
        """Return the vocabulary, and each text's unfamiliar share when it was held out."""
        counts = sparse.vstack([count_ngrams(part) for part in in_parts(texts)], format="csr")
        buckets, columns = np.unique(counts.indices, return_inverse=True)
        counts = sparse.csr_array((counts.data, columns, counts.indptr), (len(texts), len(buckets)))
        trains = np.c_[split.trains, np.ones(len(texts))].astype(np.float32)
        is_known = counts.sign().T @ trains > 1
        n_known = counts @ is_known[:, :-1].astype(np.float32)
        n_known = (n_known * split.tests).sum(axis=1) / np.maximum(split.tests.sum(axis=1), 1)
        n_all = counts.sum(axis=1)
        vocabulary = cls(buckets[is_known[:, -1]], float(np.count_nonzero(n_all == 0) < 2))
        return vocabulary, vocabulary._share(n_known, n_all)

    def unfamiliar(self, texts: NDArray) -> NDArray:
        """Return the share of each text's n-grams that are new."""
        by_part = map(count_ngrams, in_parts(texts))
        return np.concatenate(
            [self._share(own[:, self.buckets].sum(axis=1), own.sum(axis=1)) for own in by_part]
        )

    def _share(self, n_known: NDArray, n_all: NDArray) -> NDArray:
        shares = (n_all - n_known).astype(float) / np.maximum(n_all, 1)
        return np.where(n_all > 0, shares, self.of_empty)
