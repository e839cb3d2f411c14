"""Searches for near rows, and groups of linked ones."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

_LEAF_SIZE = 512


def nearest(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each query's distances to its ``k`` nearest points, and their numbers."""
    parts = queries.double().split(max(1, 2**22 // len(points)))
    points, k = points.double(), min(k, len(points))
    found = [torch.cdist(part, points).topk(k, largest=False) for part in parts]
    distances = torch.cat([part.values for part in found]).clamp_min(1e-5)
    return distances.to(queries.dtype), torch.cat([part.indices for part in found])


def neighbours(points: Tensor, k: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the distances to ``k`` near rows, and their numbers, in less than quadratic time.

    Random planes halve the rows until few are left, and those are compared with each other.
    """
    distances = points.new_empty(len(points), k)
    others = torch.empty(len(points), k, dtype=torch.int64)
    cells = [torch.arange(len(points))]
    while cells:
        own = points[rows := cells.pop()]
        if len(rows) > _LEAF_SIZE:
            a, b = rng.choice(len(rows), 2, replace=False)
            cells += rows[(own @ (own[a] - own[b])).argsort(stable=True)].tensor_split(2)
        else:
            own = own - own.mean(0)
            near, places = nearest(own, own, k + 1)
            distances[rows], others[rows] = near[:, 1:], rows[places[:, 1:]]
    return distances, others


def join(starts: NDArray, ends: NDArray, n_rows: int) -> NDArray:
    """Return a number for each row that all rows linked to it share."""
    links = sparse.coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), (n_rows, n_rows))
    return connected_components(links, directed=False)[1].astype(np.int64)


def unite(first: NDArray, *others: NDArray) -> NDArray:
    """Return the smallest groups that keep together every group of each of these groupings."""
    leaders = []
    for grouping in first, *others:
        _, leader, inverse = np.unique(grouping, return_index=True, return_inverse=True)
        leaders.append(leader[inverse])
    rows = np.tile(np.arange(len(first)), len(leaders))
    return join(rows, np.concatenate(leaders), len(first))
