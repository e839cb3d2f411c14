"""The compiled loops of gradient boosting.

Indices are unsigned in the inner loops, which spares the check for negative ones.
"""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled
from skimbal._members._boosting import N_BINS
from skimbal._members._traversal import partition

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
    features = np.zeros((n_trees, n_inner), dtype=np.uint32)
    split_bins = np.zeros((n_trees, n_inner), dtype=np.uint32)
    leaves = np.zeros((n_trees, n_inner + 1, n_classes), dtype=np.float32)
    logits = np.zeros((len(bins), n_classes), dtype=np.float32)
    rows, odds = np.empty(len(bins), dtype=np.uint32), np.empty(n_classes, dtype=np.float32)
    # A gradient and its Hessian are kept as one complex number, so that they add up in one step.
    slopes = np.empty((len(bins), n_classes - first), dtype=np.complex64)
    shape = (n_inner // 2 + 1, columns.shape[1], N_BINS, n_classes - first)
    histograms = np.empty(shape, dtype=np.complex64)
    for tree in range(n_trees):
        n_rows = 0
        for i in range(len(bins)):
            rows[n_rows] = i
            n_rows += rng.random() < chances[i]
        for i in rows[:n_rows]:
            total = np.float32(0)
            for k in range(n_classes):
                odds[k] = np.exp(logits[i, k] + start[k])
                total += odds[k]
            for k in range(first, n_classes):
                p = odds[k] / total
                slopes[i, k - first] = weights[i] * complex(p - (labels[i] == k), p * (1 - p))
        splits = features[tree], split_bins[tree]
        sums = _grow(bins, rows[:n_rows], columns[tree], slopes, penalty, histograms, *splits)
        for leaf in range(n_inner + 1):
            for k in range(first, n_classes):
                both = sums[leaf, k - first]
                leaves[tree, leaf, k] = -rate * both.real / (both.imag + penalty)
        _add_tree(bins, depth, features[tree], split_bins[tree], leaves[tree], logits)
    return features, split_bins, leaves


@compiled()
def _add_tree(
    bins: NDArray,
    depth: int,
    features: NDArray,
    split_bins: NDArray,
    leaves: NDArray,
    logits: NDArray,
) -> None:
    """Add to each row's logits the leaf that it reaches."""
    nodes = np.zeros(len(bins), dtype=np.uint32)
    for _ in range(depth):  # a level at a time, so that no step waits for the one before
        for i in range(len(bins)):
            node = nodes[i]
            nodes[i] = 2 * node + 1 + (bins[i, features[node]] > split_bins[node])
    for i in range(len(bins)):
        leaf = np.uint32(nodes[i] - len(features))
        for k in range(logits.shape[1]):
            logits[i, k] += leaves[leaf, k]


@compiled(fastmath=True)
def _grow(
    bins: NDArray,
    rows: NDArray,
    columns: NDArray,
    slopes: NDArray,
    penalty: float,
    histograms: NDArray,
    features: NDArray,
    split_bins: NDArray,
) -> NDArray:
    """Fill in a tree's splits, and return the sum of the slopes in each leaf.

    Only a node's smaller child is counted. The larger one's histogram is what is left of the
    parent's, whose slot in ``histograms`` it takes over.
    """
    n_inner, spare = len(features), np.empty_like(rows)
    starts, ends = np.zeros(2 * n_inner + 1, np.int64), np.full(2 * n_inner + 1, len(rows))
    slots = np.zeros(n_inner, np.int64)
    flat = histograms.reshape(len(histograms), -1).view(np.float32)
    _count(bins, rows, columns, slopes, histograms[0])
    for node in range(n_inner):
        j, split_bins[node] = _best_split(histograms[slots[node]], penalty)
        features[node], start, end = columns[j], starts[node], ends[node]
        middle = start + partition(rows[start:end], bins[:, columns[j]], split_bins[node], spare)
        left, right = 2 * node + 1, 2 * node + 2
        starts[left], ends[left], starts[right], ends[right] = start, middle, middle, end
        if left >= n_inner:
            continue
        small, large = (left, right) if middle - start < end - middle else (right, left)
        slots[small], slots[large] = node + 1, slots[node]
        _count(bins, rows[starts[small] : ends[small]], columns, slopes, histograms[node + 1])
        whole, part = flat[slots[large]], flat[slots[small]]
        for place in range(len(whole)):
            whole[place] -= part[place]
    sums = np.zeros((n_inner + 1, slopes.shape[1]), dtype=np.complex64)
    for leaf in range(n_inner + 1):
        for i in rows[starts[n_inner + leaf] : ends[n_inner + leaf]]:
            for k in range(slopes.shape[1]):
                sums[leaf, k] += slopes[i, k]
    return sums


@compiled(fastmath=True)
def _count(
    bins: NDArray, rows: NDArray, columns: NDArray, slopes: NDArray, histogram: NDArray
) -> None:
    """Fill a histogram with the sums of some rows' slopes in each bin of some columns."""
    histogram.reshape(-1).view(np.float32)[:] = 0
    for i in rows:
        if slopes.shape[1] == 1:  # which is three times as fast without the innermost loop
            slope = slopes[i, 0]
            for j in range(len(columns)):
                histogram[j, bins[i, columns[j]], 0] += slope
            continue
        for j in range(len(columns)):
            own = bins[i, columns[j]]
            for k in range(slopes.shape[1]):
                histogram[j, own, k] += slopes[i, k]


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
