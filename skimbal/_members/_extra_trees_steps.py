"""The compiled loops that grow an extremely randomised tree.

A node's rows stay in the order of their classes, so that a class is one span of them. Indices are
unsigned, which spares the check for negative ones and lets the loops be vectorised.
"""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled
from skimbal._members._traversal import partition


@compiled()
def grow_tree(
    by_column: NDArray,
    labels: NDArray,
    weights: NDArray,
    rows: NDArray,
    columns: NDArray,
    n_classes: int,
    n_tried: int,
    smallest_leaf: int,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray, NDArray]:
    """Split ``rows`` until each leaf has one class or cannot be split; return a ``Tree``'s arrays.

    ``by_column`` is the table transposed. ``rows`` are sorted by class; they and ``columns`` are
    rearranged.
    """
    most = 2 * len(rows)
    nodes, thresholds = np.empty((most, 2), np.int32), np.zeros(most, np.float32)
    leaves, n_leaves = np.empty((len(rows), n_classes), np.float32), 0
    spans, spare = np.empty((most, 2), np.int64), np.empty_like(rows)
    spans[0, 0], spans[0, 1], node, n_nodes = 0, len(rows), 0, 1
    while node < n_nodes:
        start, end = spans[node, 0], spans[node, 1]
        own, masses = rows[start:end], np.zeros(n_classes)
        own_weights, ends, n_present = np.empty(len(own)), np.zeros(n_classes, np.uint64), 0
        for i, row in enumerate(own):
            n_present += ends[labels[row]] == 0
            own_weights[i], ends[labels[row]] = weights[row], i + 1
            masses[labels[row]] += weights[row]
        column, cut = -1, np.float32(0)
        if n_present > 1 and len(own) >= 2 * smallest_leaf:
            column, cut = _best_cut(
                by_column, own, own_weights, ends, masses, columns, n_tried, smallest_leaf, rng
            )
        if column < 0:
            total = masses.sum()
            for k in range(n_classes):
                leaves[n_leaves, k] = masses[k] / total
            nodes[node, 0], nodes[node, 1] = -1, n_leaves
            n_leaves += 1
        else:
            middle = start + partition(own, by_column[column], cut, spare)
            nodes[node, 0], nodes[node, 1], thresholds[node] = column, n_nodes, cut
            spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
            spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, end
            n_nodes += 2
        node += 1
    return nodes[:n_nodes], thresholds[:n_nodes], leaves[:n_leaves]


@compiled(fastmath=True)
def _best_cut(
    by_column: NDArray,
    rows: NDArray,
    weights: NDArray,
    ends: NDArray,
    masses: NDArray,
    columns: NDArray,
    n_tried: int,
    smallest_leaf: int,
    rng: np.random.Generator,
) -> tuple[int, np.float32]:
    """Cut some random columns once each; return the column and cut that leave the least entropy.

    More than ``n_tried`` are drawn only while all are constant. The column is -1 if no cut will do.
    """
    values, total = np.empty(len(rows), np.float32), masses.sum()
    best, least, any_varies = (-1, np.float32(0)), 0.0, False
    for j in range(len(columns)):
        if j >= n_tried and any_varies:
            break
        other = j + int(rng.random() * (len(columns) - j))
        columns[j], columns[other] = columns[other], columns[j]
        column = columns[j]
        low = high = by_column[column, rows[0]]
        for i in range(len(rows)):
            value = values[i] = by_column[column, rows[i]]
            low, high = min(low, value), max(high, value)
        if low == high:
            continue
        any_varies = True
        cut = np.float32(low + rng.random() * (np.float64(high) - low))
        cut = cut if cut < high else low
        entropy, left_mass, n_left, start = 0.0, 0.0, 0, np.uint64(0)
        for k, end in enumerate(ends):
            if not end:
                continue
            left = 0.0
            for i in range(start, end):
                left += weights[i] * (values[i] <= cut)
                n_left += values[i] <= cut
            entropy -= _x_log_x(left) + _x_log_x(masses[k] - left)
            left_mass, start = left_mass + left, end
        entropy += _x_log_x(left_mass) + _x_log_x(total - left_mass)
        is_allowed = smallest_leaf <= n_left <= len(rows) - smallest_leaf
        if is_allowed and (best[0] < 0 or entropy < least):
            best, least = (column, cut), entropy
    return best


@compiled(inline="always")
def _x_log_x(x: float) -> float:
    return x * np.log(x) if x > 0 else 0.0
