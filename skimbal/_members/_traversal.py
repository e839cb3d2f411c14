"""The compiled loop that takes rows down trees."""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled

_BLOCK = 256


@compiled()
def add_leaves(
    X: NDArray, roots: NDArray, nodes: NDArray, thresholds: NDArray, leaves: NDArray, out: NDArray
) -> None:
    """Add to each row of ``out`` the leaves that its row of ``X`` reaches.

    A block of rows goes down a level at a time, with no branch that depends on the data.
    """
    places, rows = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    ends = np.empty(_BLOCK, np.uint32)
    for top in range(0, len(X), _BLOCK):
        block = X[top : top + _BLOCK]
        for root in roots:
            n_active = len(block) * (nodes[root, 0] >= 0)
            for i in range(len(block)):
                places[i], rows[i], ends[i] = root, i, root
            while n_active:
                n_left = np.uint32(0)
                for i in range(n_active):
                    place, row = places[i], rows[i]
                    above = block[row, np.uint32(nodes[place, 0])] > thresholds[place]
                    place = np.uint32(nodes[place, 1] + above)
                    ends[row], places[n_left], rows[n_left] = place, place, row
                    n_left += np.uint32(nodes[place, 0] >= 0)
                n_active = n_left
            for i in range(len(block)):
                leaf = np.uint32(nodes[ends[i], 1])
                for k in range(out.shape[1]):
                    out[top + i, k] += leaves[leaf, k]
