"""Which rows a fit uses: their weights, copies, folds and order."""

from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from skimbal._inputs._targets import class_counts

# A class with fewer rows than this is never held out.
_SMALLEST_HELD_OUT = 3
# Rows with up to this many columns are hashed faster by NumPy than one by one.
_NARROW = 64


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    """Return a finite, non-negative weight for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmin(weights)}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be non-zero.")
    return weights


def row_keys(rows: Any) -> NDArray[np.uint64]:
    """Return a 64-bit hash of the bytes of each row."""
    if isinstance(rows, np.ndarray) and rows.shape[1] <= _NARROW and rows.itemsize >= 4:
        return _mixed_columns(rows.view(f"u{rows.itemsize}"))
    digests = b"".join([sha256(row).digest() for row in rows])
    return np.frombuffer(digests, dtype="<u8")[::4].copy()


def _mixed_columns(words: NDArray) -> NDArray[np.uint64]:
    """Hash all rows at once, by SplitMix64's mixing of one column after another."""
    keys = np.full(len(words), 0x9E3779B97F4A7C15, dtype=np.uint64)
    for column in words.T:
        keys += column
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            keys ^= keys >> shift
            keys *= factor
    return keys


def matrix_keys(X: Any) -> NDArray[np.uint64]:
    """Return a hash of each row of a dense or CSR matrix."""
    if not sparse.issparse(X):
        return row_keys(np.ascontiguousarray(X))
    X = X.sorted_indices()
    entries = np.c_[X.indices, X.data]
    return row_keys(entries[start:end] for start, end in pairwise(X.indptr))


def merge_rows(keys: NDArray, codes: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Merge rows with equal keys and labels, and return one of each with their total weight.

    The result is sorted by key. So a fit does not depend on the order of its rows, a whole
    weight equals that many copies, and no copy can fall on the other side of a split.
    """
    order = np.lexsort((*codes.T, keys))
    keys, codes = keys[order], codes[order]
    new = np.r_[True, (keys[1:] != keys[:-1]) | (codes[1:] != codes[:-1]).any(axis=1)]
    return order[new], np.add.reduceat(weights[order], np.flatnonzero(new))


def epoch_length(weights: NDArray) -> int:
    """Return how many rows these stand for: whole weights count as copies, within reason."""
    if (weights % 1).any() or weights.max() > 2**53:
        return len(weights)
    copies = weights.sum() / np.gcd.reduce(weights.astype(np.int64))
    return int(min(copies, max(4 * len(weights), 4096)))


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


def _stratified_order(codes: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    """Shuffle rows within their rarest label; return the order, places in it and its sizes."""
    labels = codes + 1 + np.arange(codes.shape[1]) * (codes.max() + 2)
    sizes = np.where(codes < 0, len(codes) + 1, np.bincount(labels.ravel())[labels])
    rarest = labels[np.arange(len(codes)), sizes.argmin(axis=1)]
    order = np.lexsort((rng.random(len(codes)), rarest))
    place = np.arange(len(codes)) - np.searchsorted(rarest[order], rarest[order])
    return order, place, sizes.min(axis=1)[order]


def assign_folds(codes: NDArray, n_folds: int, rng: np.random.Generator) -> NDArray:
    """Give each row a stratified fold, or -1 if it is too rare to be left out of training."""
    order, _, size = _stratified_order(codes, rng)
    folds = np.empty(len(codes), dtype=np.int64)
    folds[order] = np.where(size < _SMALLEST_HELD_OUT, -1, np.arange(len(codes)) % n_folds)
    return folds


def hold_out(codes: NDArray, fraction: float, rng: np.random.Generator) -> NDArray:
    """Mark a stratified share of the rows, leaving every class at least one."""
    order, place, size = _stratified_order(codes, rng)
    crosses = np.floor((place + 1) * fraction + 0.5) > np.floor(place * fraction + 0.5)
    held = np.empty(len(codes), dtype=bool)
    held[order] = crosses & (place > 0) & (size >= _SMALLEST_HELD_OUT)
    return held
