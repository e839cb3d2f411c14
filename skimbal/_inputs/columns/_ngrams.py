"""Free text and composite codes: hashed n-grams, and a linear model from those to the labels."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from skimbal._inputs._teacher import Teacher
from skimbal._inputs.columns._people import SEVERAL
from skimbal._inputs.columns._reading import LearnedReading
from skimbal._inputs.columns._values import Values

#: Words have this many hashes, and runs of characters as many again.
N_BUCKETS = 2**20
#: The shortest and the longest run of characters.
RUN_LENGTHS = 2, 5
_CHARACTERS_AT_ONCE, _HASHES_AT_ONCE = 2**19, 2**22
_N_PROBED = 2000
# A word; or one character of a script that is written without spaces.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]"
_SPACED_WORD = re.compile(rf"{_UNSPACED}|(?:^|\s)[^\W\d_]+")
_LETTERS = re.compile(rf"{_UNSPACED}|(?<![^\W_])[^\W\d_]+")
_DIGITS = re.compile(r"\d+")
_HEXADECIMAL = re.compile(r"\{?[0-9a-f-]{16,}\}?")
# Values with this many words on average are sentences.
_PROSE_WORDS = 3.5
# A text has far fewer words than runs of characters, so each counts for more.
_WORD_WEIGHT = 2


@dataclass
class NGrams(LearnedReading):
    """Scores for the labels, from words, pairs of words and runs of two to five characters."""

    kind = "text"

    #: Whether the values are sentences, as opposed to codes and short labels.
    prose: bool = True
    #: Whether the column's categories are passed over.
    only_rest: bool = False
    #: In codes with a serial number, the only runs of digits that are read; None for all.
    shared_numbers: list[str] | None = None
    #: Whether the words and the runs of characters each have length 1, and not both together.
    scaled_apart: bool = False
    #: The hashes that several texts have, and each one's weight in each score.
    buckets: NDArray = field(default_factory=lambda: np.zeros(0, dtype=np.int32))
    idf: NDArray = field(default_factory=lambda: np.zeros(0, dtype=np.float32))
    coef: NDArray = field(default_factory=lambda: np.zeros((0, 0), dtype=np.float32))
    intercept: NDArray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, values: Values, people: NDArray, is_rest: NDArray) -> Self | None:
        """Return the n-grams of a column, if enough values are no category and share parts."""
        texts = _probe(values.stripped[values.written])
        if not texts:
            return None
        is_rest = is_rest & values.written
        rest_share = people[is_rest].sum() / people[values.written].sum()
        if is_prose(values):
            return cls() if rest_share > 0.1 or len(values) > 256 else None
        has_parts = np.mean([len(_LETTERS.findall(text)) for text in texts]) >= 1.5
        if rest_share <= (0.1 if has_parts else 0.2):
            return None
        if is_rest.sum() < 0.9 * people[is_rest].sum():  # whole values recur
            return cls(prose=False, only_rest=not has_parts)
        # Each value is one row's own. Its serial number would only tell where that row stood.
        texts = _probe(values.stripped[is_rest])
        texts = [text for text in texts if not _HEXADECIMAL.fullmatch(text)]
        numbers = _shared_parts(texts, _DIGITS, max(SEVERAL, 0.02 * len(texts)))
        words = _shared_parts(texts, _LETTERS, SEVERAL)
        if numbers.total() + words.total() <= 0.1 * len(texts):
            return None
        return cls(prose=False, only_rest=not has_parts, shared_numbers=sorted(numbers))

    def read(self, values: Values) -> NDArray:
        """Return a hash, which tells rows apart and is no feature."""
        return values.hashes[:, None]

    def describe(self) -> str:
        what = "sentences" if self.prose else "codes or labels"
        return f"n-grams of {what}" + (", which earned no weight" if self.is_forgotten else "")

    @property
    def needs_teacher(self) -> bool:
        return True

    @property
    def n_scores(self) -> int:
        return self.coef.shape[1]

    @property
    def is_live(self) -> bool:
        """Whether the scores depend on the text."""
        return bool(self.coef.any())

    @property
    def is_forgotten(self) -> bool:
        """Whether the column has been dropped, having earned no weight."""
        return self.n_scores > 0 and not self.is_live

    def learn(self, values: Values, is_rest: NDArray, teacher: Teacher) -> NDArray:
        texts = self.texts(values, is_rest)[values.inverse]
        data, indices, ends = _count_into_one_buffer(texts)
        n_texts = np.zeros(2 * N_BUCKETS, dtype=np.int32)
        for start in range(0, len(indices), _HASHES_AT_ONCE):
            n_texts += np.bincount(
                indices[start : start + _HASHES_AT_ONCE], minlength=2 * N_BUCKETS
            )
        self.buckets = np.flatnonzero(n_texts > 1).astype(np.int32)
        self.idf = (1 + np.log((len(texts) + 1) / (n_texts[self.buckets] + 1))).astype(np.float32)
        self.idf[self.buckets < N_BUCKETS] *= _WORD_WEIGHT
        ngrams = self._weigh_in_place(data, indices, ends)
        self.coef, self.intercept, held_out = teacher.scores(ngrams)
        return held_out

    def score(self, values: Values, is_rest: NDArray) -> NDArray:
        if not len(self.buckets):
            return np.zeros((len(values), self.n_scores)) + self.intercept
        parts = in_parts(self.texts(values, is_rest))
        scores = [self._weigh(count_ngrams(part)) @ self.coef for part in parts]
        return np.concatenate(scores).astype(float) + self.intercept

    def forget(self) -> None:
        """Drop the n-grams of a column that has earned no weight, so that it costs nothing."""
        self.buckets, self.idf, self.coef = self.buckets[:0], self.idf[:0], self.coef[:0]

    def texts(self, values: Values, is_rest: NDArray) -> NDArray:
        """Return what is read of each distinct value."""
        texts = np.where(is_rest, values.spellings, "") if self.only_rest else values.spellings
        if self.shared_numbers is None:
            return texts
        shared = set(self.shared_numbers)

        def blank(digits: re.Match[str]) -> str:
            return digits[0] if digits[0] in shared else "#"

        return np.array([_DIGITS.sub(blank, text) for text in texts], dtype=object)

    def _weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return TF-IDF of length 1."""
        X = counts[:, self.buckets]
        X.data = (1 + np.log(X.data)) * self.idf[X.indices]
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        part = 2 * rows + (self.buckets[X.indices] >= N_BUCKETS) if self.scaled_apart else rows
        X.data /= np.sqrt(np.bincount(part, X.data**2))[part]
        return X

    def _weigh_in_place(
        self, data: NDArray, indices: NDArray, ends: list[NDArray]
    ) -> sparse.csr_array:
        """Overwrite counts with their weights, part by part, so that they are held only once."""
        n_read = n_written = 0
        all_ends = [np.zeros(1, dtype=np.int64)]
        for own in ends:
            part = slice(n_read, n_read + int(own[-1]))
            shape = len(own) - 1, 2 * N_BUCKETS
            X = self._weigh(sparse.csr_array((data[part], indices[part], own), shape))
            data[n_written : n_written + X.nnz] = X.data
            indices[n_written : n_written + X.nnz] = X.indices
            all_ends.append(X.indptr[1:].astype(np.int64) + n_written)
            n_read, n_written = part.stop, n_written + X.nnz
        indptr = np.concatenate(all_ends).astype(np.int32 if n_written < 2**31 else np.int64)
        shape = len(indptr) - 1, len(self.buckets)
        return sparse.csr_array((data[:n_written], indices[:n_written], indptr), shape)


def is_prose(values: Values) -> bool:
    """Say whether a column's values are sentences."""
    texts = [] if values.is_numeric else _probe(values.stripped[values.written])
    n_words = sum(len(_SPACED_WORD.findall(text)) for text in texts)
    return n_words >= _PROSE_WORDS * len(texts) > 0


def count_ngrams(texts: NDArray) -> sparse.csr_array:
    """Return how often each text has each hash: first those of words, then those of characters."""
    from sklearn.feature_extraction.text import HashingVectorizer

    lowered = [text.lower() for text in texts]
    options = {"n_features": N_BUCKETS, "alternate_sign": False, "norm": None, "dtype": np.float32}
    words = HashingVectorizer(ngram_range=(1, 2), **options).transform(lowered)
    # Runs of characters stay within a word, so each distinct word is cut up only once.
    tokens = [text.split() for text in lowered]
    in_order = np.array([t for row in tokens for t in row] + [""], dtype=object)
    numbers, vocabulary = pd.factorize(in_order)
    ends = np.cumsum([0, *map(len, tokens)], dtype=np.int32)
    uses = sparse.csr_array(
        (np.ones(ends[-1], "f4"), numbers[:-1].astype(np.int32), ends),
        (len(texts), len(vocabulary)),
    )
    runs = HashingVectorizer(analyzer="char_wb", ngram_range=RUN_LENGTHS, **options)
    return sparse.csr_array(sparse.hstack([words, uses @ runs.transform(vocabulary)], format="csr"))


def _count_into_one_buffer(texts: NDArray) -> tuple[NDArray, NDArray, list[NDArray]]:
    """Return the counts and hashes of all texts, and for each part where its texts' end."""
    # A character starts at most five n-grams. Memory that is never written costs nothing.
    most = 5 * sum(len(text.lower()) + 1 for text in texts)
    data, indices = np.empty(most, dtype=np.float32), np.empty(most, dtype=np.int32)
    ends, size = [], 0
    for counts in map(count_ngrams, in_parts(texts)):
        data[size : size + counts.nnz] = counts.data
        indices[size : size + counts.nnz] = counts.indices
        ends.append(counts.indptr)
        size += counts.nnz
    data.resize(size, refcheck=False)
    indices.resize(size, refcheck=False)
    return data, indices, ends


def in_parts(texts: NDArray) -> Iterator[NDArray]:
    """Yield as many texts at a time as ``count_ngrams`` should get."""
    part = np.cumsum([len(text) + 1 for text in texts]) // _CHARACTERS_AT_ONCE
    return iter(np.split(texts, np.flatnonzero(np.diff(part)) + 1))


def _probe(texts: NDArray) -> list[str]:
    """Return a sample of texts in lower case, which does not depend on their order."""
    if len(texts) > _N_PROBED:
        texts = texts[np.argsort(pd.util.hash_array(texts, categorize=False))[:_N_PROBED]]
    return [text.lower() for text in texts]


def _shared_parts(texts: list[str], part: re.Pattern[str], fewest: float) -> Counter[str]:
    """Count the parts that several texts have, but not nearly all."""
    counts = Counter(found for text in texts for found in set(part.findall(text)))
    return Counter({found: n for found, n in counts.items() if fewest <= n < 0.99 * len(texts)})
