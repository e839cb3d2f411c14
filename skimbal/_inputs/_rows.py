"""Which rows a fit uses: their weights, copies and order."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from skimbal._inputs._items import as_array
from skimbal._inputs._targets import class_counts


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    """Return a finite, non-negative weight for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        as_array(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmin(weights)}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be non-zero.")
    return weights


def byte_keys(rows: Iterable[NDArray]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of the bytes of each array."""
    digests = b"".join([sha256(row.data).digest() for row in rows])
    return np.frombuffer(digests, dtype="<u8")[::4].copy()


def matrix_keys(X: Any) -> NDArray[np.uint64]:
    """Return a hash of the values in each row of a dense or CSR matrix."""
    if sparse.issparse(X):
        X = X.sorted_indices()
        entries = np.c_[X.indices, X.data]
        return byte_keys(entries[start:end] for start, end in pairwise(X.indptr))
    # The NH hash: a sum of products of 32-bit halves, each shifted by its own random number.
    shifts = _shifts(2 * X.shape[1])
    step, keys = max(1, 2**15 // X.shape[1]), np.empty(len(X), dtype=np.uint64)
    for top in range(0, len(X), step):
        values = np.add(X[top : top + step], 0.0, dtype=np.float64, order="C")  # so -0.0 is 0.0
        halves = values.view(np.uint32) + shifts
        keys[top : top + step] = np.einsum(
            "ij,ij->i", halves[:, ::2], halves[:, 1::2], dtype=np.uint64
        )
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        keys ^= keys >> shift  # SplitMix64's mixing, so that sorted keys are in random order
        keys *= factor
    return keys


@lru_cache(maxsize=4)
def _shifts(n: int) -> NDArray[np.uint32]:
    return np.random.default_rng(0).integers(2**32, size=n, dtype=np.uint32)


def distinct_rows(keys: NDArray, codes: NDArray) -> tuple[NDArray, NDArray]:
    """Return the first of all rows with equal keys and codes, and each row's place among those.

    They are sorted by key, so the order of the rows that were given plays no part.
    """
    order = np.lexsort((*codes.T, keys))
    keys, codes = keys[order], codes[order]
    new = np.r_[True, (keys[1:] != keys[:-1]) | (codes[1:] != codes[:-1]).any(axis=1)]
    places = np.empty_like(order)
    places[order] = np.cumsum(new) - 1
    return order[new], places


def merge_rows(keys: NDArray, codes: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Return the distinct rows, each with the total weight of its copies."""
    index, places = distinct_rows(keys, codes)
    return index, np.bincount(places, weights)


def count_copies(weights: NDArray) -> NDArray:
    """Return for how many rows each stands: whole weights count as copies, and others as one."""
    if (weights % 1).any() or weights.max() > 2**53:
        return (weights > 0).astype(float)
    return weights / np.gcd.reduce(weights.astype(np.int64))


def epoch_length(weights: NDArray) -> int:
    """Return how many rows these stand for, within reason."""
    return int(min(count_copies(weights).sum(), max(4 * len(weights), 4096)))


def curriculum_weights(codes: NDArray, weights: NDArray, exponent: float) -> NDArray:
    """Return how often to draw each row so that class sizes become ``size ** exponent``.

    With several attributes, a row gets the mean of what each of its labels asks for.
    """
    if exponent == 1:
        return weights
    counts = class_counts(codes, weights, codes.max() + 1)
    wanted = np.where(counts > 0, counts**exponent, 0)
    wanted *= counts.sum(axis=1, keepdims=True) / np.maximum(
        wanted.sum(axis=1, keepdims=True), 1e-300
    )
    factors = (wanted / np.where(counts > 0, counts, 1))[np.arange(len(counts)), codes]
    return weights * factors.mean(axis=1, where=codes >= 0)


def draw_rows(weights: NDArray, n_draws: int, rng: np.random.Generator) -> NDArray:
    """Draw rows in proportion to their weights, as evenly as possible, in sorted order.

    With equal weights, drawing as many rows as there are gives each exactly once.
    """
    ends = np.cumsum(weights / weights.max())
    points = (np.arange(n_draws) + rng.uniform(0.01, 0.99)) * (ends[-1] / n_draws)
    return np.searchsorted(ends, points, side="right")
