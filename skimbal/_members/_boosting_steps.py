"""The compiled loops of gradient boosting."""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled
from skimbal._members._boosting import N_BINS

# The least curvature of the loss that the rows on each side of a split must add up to.
_LEAST_HESSIAN = 0.5


@compiled()
def find_bins(X: NDArray, edges: NDArray) -> NDArray:
    """Return how many of its feature's edges each value is above."""
    bins = np.empty(X.shape, dtype=np.uint8)
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            count = 0
            for k in range(N_BINS - 1):
                count += X[i, j] > edges[j, k]
            bins[i, j] = count
    return bins


@compiled(fastmath=True)
def boost(
    bins: NDArray,
    labels: NDArray,
    weights: NDArray,
    chances: NDArray,
    start: NDArray,
    columns: NDArray,
    depth: int,
    rate: float,
    penalty: float,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray, NDArray]:
    """Lower the softmax loss from the logits ``start``, by a tree for each row of ``columns``.

    Return the trees' features, the last bin that goes left at each, and their leaves.
    """
    n_trees, n_classes, n_inner = len(columns), len(start), 2**depth - 1
    first = 1 if n_classes == 2 else 0  # of two logits, one can stay fixed
    features = np.zeros((n_trees, n_inner), dtype=np.int64)
    split_bins = np.zeros((n_trees, n_inner), dtype=np.int64)
    leaves = np.zeros((n_trees, n_inner + 1, n_classes), dtype=np.float32)
    logits = np.zeros((len(bins), n_classes), dtype=np.float32)
    rows, odds = np.empty(len(bins), dtype=np.int64), np.empty(n_classes, dtype=np.float32)
    # A gradient and its Hessian are kept as one complex number, so that they add up in one step.
    slopes = np.empty((len(bins), n_classes - first), dtype=np.complex64)
    for tree in range(n_trees):
        n_rows = 0
        for i in range(len(bins)):
            rows[n_rows] = i
            n_rows += rng.random() < chances[i]
        for place, i in enumerate(rows[:n_rows]):
            total = np.float32(0)
            for k in range(n_classes):
                odds[k] = np.exp(logits[i, k] + start[k])
                total += odds[k]
            for k in range(first, n_classes):
                p = odds[k] / total
                slopes[place, k - first] = weights[i] * complex(p - (labels[i] == k), p * (1 - p))
        sums = grow(
            bins, rows[:n_rows], columns[tree], slopes, penalty, features[tree], split_bins[tree]
        )
        for leaf in range(n_inner + 1):
            for k in range(first, n_classes):
                both = sums[leaf, k - first]
                leaves[tree, leaf, k] = -rate * both.real / (both.imag + penalty)
        for i in range(len(bins)):
            node = 0
            for _ in range(depth):
                node = 2 * node + 1 + (bins[i, features[tree, node]] > split_bins[tree, node])
            for k in range(first, n_classes):
                logits[i, k] += leaves[tree, node - n_inner, k]
    return features, split_bins, leaves


@compiled(fastmath=True)
def grow(
    bins: NDArray,
    rows: NDArray,
    columns: NDArray,
    slopes: NDArray,
    penalty: float,
    features: NDArray,
    split_bins: NDArray,
) -> NDArray:
    """Fill in a tree's splits, a level at a time, and return the sum of the slopes in each leaf."""
    n_outputs, n_nodes = slopes.shape[1], 1
    nodes = np.zeros(len(rows), dtype=np.int64)  # each row's place within the level
    while n_nodes <= len(features):
        histograms = np.zeros((n_nodes, len(columns), N_BINS, n_outputs), dtype=np.complex64)
        for place, i in enumerate(rows):
            own = histograms[nodes[place]]
            if n_outputs == 1:  # which is three times as fast without the innermost loop
                for j, column in enumerate(columns):
                    own[j, bins[i, column], 0] += slopes[place, 0]
                continue
            for j, column in enumerate(columns):
                for k in range(n_outputs):
                    own[j, bins[i, column], k] += slopes[place, k]
        for node in range(n_nodes):
            j, split_bins[n_nodes - 1 + node] = _best_split(histograms[node], penalty)
            features[n_nodes - 1 + node] = columns[j]
        for place, i in enumerate(rows):
            node = n_nodes - 1 + nodes[place]
            nodes[place] = 2 * nodes[place] + (bins[i, features[node]] > split_bins[node])
        n_nodes *= 2
    sums = np.zeros((n_nodes, n_outputs), dtype=np.complex64)
    for place in range(len(rows)):
        for k in range(n_outputs):
            sums[nodes[place], k] += slopes[place, k]
    return sums


@compiled(fastmath=True)
def _best_split(histograms: NDArray, penalty: float) -> tuple[int, int]:
    """Return the column and bin that lower the loss most; the last bin if none does."""
    n_outputs, ridge = histograms.shape[2], np.float32(penalty)
    total, left = np.zeros(n_outputs, dtype=np.complex64), np.zeros(n_outputs, dtype=np.complex64)
    best, choice, hessian = np.float32(0), (0, N_BINS - 1), np.float32(0)
    for k in range(n_outputs):
        for last in range(N_BINS):
            total[k] += histograms[0, last, k]
        best += total[k].real ** 2 / (total[k].imag + ridge)
        hessian += total[k].imag
    for j in range(len(histograms) if hessian >= 2 * _LEAST_HESSIAN else 0):
        left[:] = 0
        for last in range(N_BINS - 1):
            if histograms[j, last, 0] == 0:
                continue
            gain, left_hessian = np.float32(0), np.float32(0)
            for k in range(n_outputs):
                left[k] += histograms[j, last, k]
                right = total[k] - left[k]
                gain += left[k].real ** 2 / (left[k].imag + ridge)
                gain += right.real**2 / (right.imag + ridge)
                left_hessian += left[k].imag
            if gain > best and _LEAST_HESSIAN <= left_hessian <= hessian - _LEAST_HESSIAN:
                best, choice = gain, (j, last)
    return choice
