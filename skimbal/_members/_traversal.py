"""The compiled loops that take rows down trees."""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled


@compiled()
def add_leaves(
    by_column: NDArray,
    roots: NDArray,
    nodes: NDArray,
    thresholds: NDArray,
    leaves: NDArray,
    out: NDArray,
) -> None:
    """Add to each row of ``out`` the leaves that it reaches; ``by_column`` is the table transposed.

    A node deals its span of rows out to its children, with no branch that depends on a value.
    It reads them from one half of ``rows`` and writes them to the other.
    """
    rows = np.empty((2, len(out)), np.uint32)
    waiting = np.empty((len(out) + 1, 4), np.int64)  # a stack of nodes, their spans and halves
    for root in roots:
        for i in range(len(out)):
            rows[0, i] = i
        waiting[0], n_waiting = (np.int64(root), 0, len(out), 0), 1
        while n_waiting:
            n_waiting -= 1
            node, start = waiting[n_waiting, 0], waiting[n_waiting, 1]
            end, half = waiting[n_waiting, 2], waiting[n_waiting, 3]
            column, child = nodes[node, 0], np.int64(nodes[node, 1])
            span = range(np.uint64(start), np.uint64(end))
            if column < 0:
                for i in span:
                    for k in range(out.shape[1]):
                        out[rows[half, i], k] += leaves[child, k]
                continue
            middle, last, threshold = start, end - 1, thresholds[node]
            for i in span:
                row = rows[half, i]
                above = by_column[column, row] > threshold
                rows[1 - half, np.uint64(middle)] = rows[1 - half, np.uint64(last)] = row
                middle, last = middle + 1 - above, last - above
            waiting[n_waiting] = child, start, middle, 1 - half
            n_waiting += start < middle
            waiting[n_waiting] = child + 1, middle, end, 1 - half
            n_waiting += middle < end


@compiled()
def partition(rows: NDArray, column: NDArray, cut: float, spare: NDArray) -> int:
    """Move the rows up to ``cut`` to the front, keeping each side's order, and count them."""
    n_left = 0
    for i, row in enumerate(rows):
        rows[n_left], spare[i - n_left] = row, row
        n_left += column[row] <= cut
    for i in range(n_left, len(rows)):
        rows[i] = spare[i - n_left]
    return n_left
