"""Rows whose texts are nearly the same, found by MinHash (Broder 1997)."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._validation._near_copies import MOST_COPIES
from skimbal._validation._neighbours import join

# Handles, links, punctuation and spacing, which forwarding a message changes.
_INCIDENTAL = re.compile(r"@\w+|\w+://\S+|\W")
_SHINGLE, _N_HASHES = 8, 32
_TEXTS_AT_ONCE = 2000
# The shares of their shingles that near-copies have in common. A template or a stock phrase links
# more texts than copying does, and among those the next share decides.
_SIMILARITIES = 0.5, 0.75, 1.0


def text_copies(texts: NDArray) -> NDArray:
    """Return a number for each row that the rows with near-copies of its text share."""
    numbers, distinct = pd.factorize(texts)
    bare = [_INCIDENTAL.sub("", text.casefold()) for text in distinct]
    parts = range(0, len(bare), _TEXTS_AT_ONCE)
    signatures = np.concatenate([minhash(bare[top : top + _TEXTS_AT_ONCE]) for top in parts])
    starts, ends, similarity = _candidate_pairs(signatures)
    groups = np.arange(len(texts))
    has_words = np.array([bool(text) for text in bare])[numbers]
    for level, least in enumerate(reversed(_SIMILARITIES), 1):
        linked = similarity >= least
        joined = join(starts[linked], ends[linked], len(bare))[numbers]
        few = np.bincount(joined)[joined] <= MOST_COPIES
        groups = np.where(few & has_words, joined + level * len(texts), groups)
    return groups


def minhash(texts: list[str]) -> NDArray:
    """Return signatures that agree in about the share of shingles that two texts have in common."""
    texts = [text.ljust(_SHINGLE) for text in texts]
    lengths = np.array([len(text) for text in texts])
    letters = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), dtype=np.uint32)
    shingles = np.zeros(len(letters) - _SHINGLE + 1, dtype=np.uint32)
    for place in range(_SHINGLE):
        shingles = (shingles + letters[place : place + len(shingles)]) * np.uint32(0x9E3779B1)
        shingles ^= shingles >> 15
    letters_left = np.cumsum(lengths).repeat(lengths) - np.arange(len(letters))
    shingles = shingles[letters_left[: len(shingles)] >= _SHINGLE]  # those within one text
    counts = lengths - _SHINGLE + 1
    firsts = np.cumsum(counts) - counts
    factors = np.random.default_rng(0).integers(2**32, size=_N_HASHES, dtype=np.uint32) | 1
    return np.stack([np.minimum.reduceat(shingles * factor, firsts) for factor in factors], axis=1)


def _candidate_pairs(signatures: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return pairs of texts that agree in some two hashes, and the share of all that agree."""
    starts, ends, similarities = [], [], []
    whole = pd.util.hash_pandas_object(pd.DataFrame(signatures), index=False).to_numpy()
    for band in signatures.view(np.uint64).T:
        order = np.lexsort((whole, band))  # so that equal signatures are next to each other
        same = band[order[1:]] == band[order[:-1]]
        starts.append(order[1:][same])
        ends.append(order[:-1][same])
        similarities.append((signatures[starts[-1]] == signatures[ends[-1]]).mean(axis=1))
    return np.concatenate(starts), np.concatenate(ends), np.concatenate(similarities)
