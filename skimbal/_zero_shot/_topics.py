"""A text's n-grams as topics that no label has shaped, so that they serve unseen classes too."""

from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns import NGrams
from skimbal._inputs.columns._values import Values

_N_TOPICS = 384
# The topics are found in this many texts, from this many of the commonest n-grams.
_MOST_TEXTS, _MOST_NGRAMS = 8192, 2**15
# How much the topics count beside a sentence encoder's unit vector.
_WEIGHT = 0.55


class Topics(NGrams):
    """Latent semantic analysis: the scores are the n-grams' leading singular directions.

    Only the learning differs from that of ``NGrams``, as which it is saved and exported.
    """

    def learn(self, values: Values, is_rest: NDArray, teacher: Teacher) -> NDArray:
        if not self.n_scores:  # a warm start keeps the topics that its map was learned on
            super().learn(values, is_rest, cast(Teacher, _TopicFinder()))
            used = self.coef.any(axis=1)
            self.buckets, self.idf, self.coef = self.buckets[used], self.idf[used], self.coef[used]
        return self.score(values, is_rest)[values.inverse]


class _TopicFinder:
    """The part of a teacher that n-grams use, with no labels."""

    def scores(self, ngrams: sparse.csr_array) -> tuple[NDArray, NDArray, NDArray]:
        sample = ngrams[:: 1 + ngrams.shape[0] // _MOST_TEXTS]
        n_texts = np.bincount(sample.indices, minlength=sample.shape[1])
        commonest = np.argsort(-n_texts, kind="stable")[:_MOST_NGRAMS]
        n_topics = min(_N_TOPICS, sample.shape[0], len(commonest))
        coef = np.zeros((sample.shape[1], n_topics), dtype=np.float32)
        if n_topics:
            *_, topics = randomized_svd(sample[:, commonest], n_topics, n_iter=1, random_state=0)
            coef[commonest] = _WEIGHT * topics.T
        return coef, np.zeros(n_topics), np.empty((ngrams.shape[0], 0))
