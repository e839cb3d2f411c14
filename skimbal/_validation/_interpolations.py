"""Rows that lie on the line between two others, as SMOTE's do."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimbal._validation._neighbours import nearest, neighbours

#: A row's parents are looked for among this many near rows.
N_CANDIDATES = 32
# One plus the cosine of an angle that is straight but for rounding.
_STRAIGHT = 1e-8


def nearest_segment(queries: Tensor, points: Tensor, candidates: Tensor) -> tuple[NDArray, NDArray]:
    """Return the two candidates that each query lies most nearly between, and how far off it is.

    The two may be the same point.
    """
    pairs, distances, k = [], [], candidates.shape[1]
    for query, near in zip(queries.split(512), candidates.split(512), strict=True):
        offsets = points[near] - query[:, None]
        products = offsets @ offsets.mT
        squares = products.diagonal(dim1=1, dim2=2)[..., None]
        along = squares - products
        step = (along / (along + along.mT).clamp_min(1e-30)).clamp_(0, 1)
        left = squares - step * (2 * along - step * (along + along.mT))
        least, pair = left.flatten(1).min(1)
        pairs.append(near.gather(1, torch.stack([pair // k, pair % k], dim=1)))
        distances.append(least.clamp_min(0).sqrt())
    return torch.cat(pairs).numpy(), torch.cat(distances).numpy()


def interpolations(points: Tensor, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Return which rows are synthetic, in any order, and the two parents of each."""
    synthetic, parents = np.zeros(len(points), dtype=bool), np.full((len(points), 2), -1)
    counts, rng = np.bincount(labels), np.random.default_rng(0)
    large = np.flatnonzero(counts >= max(40, counts.max() / 20))[:100]
    if points.shape[1] < 2 or len(large) < 2:
        return synthetic, parents
    classes = [np.flatnonzero(labels == label) for label in large]
    shares = [_share_between(points[rows]) for rows in classes]
    if min(shares) > 0.02:  # on a grid, real rows lie between others too
        return synthetic, parents
    for rows in (rows for rows, share in zip(classes, shares, strict=True) if share >= 0.1):
        real = rows
        for _ in range(4):
            near = neighbours(points[real], min(16, len(real) - 1), rng)[1]
            real = real[~_lie_between(points[real], points[real], near)]
        rest = np.setdiff1d(rows, real)
        near = nearest(points[rest], points[real], N_CANDIDATES)[1]
        synthetic[rest] = True
        parents[rest] = real[nearest_segment(points[rest], points[real], near)[0]]
    return synthetic, parents


def _share_between(points: Tensor) -> float:
    probes = points[:32]
    return float(_lie_between(probes, points, nearest(probes, points, 17)[1]).mean())


def _lie_between(queries: Tensor, points: Tensor, candidates: Tensor) -> NDArray:
    """Say whether two of each query's candidates lie in opposite directions from it."""
    cosines = []
    for query, near in zip(queries.split(2048), candidates.split(2048), strict=True):
        directions = F.normalize(points[near] - query[:, None], dim=2)
        cosines.append((directions @ directions.mT).amin((1, 2)))
    return (torch.cat(cosines) < _STRAIGHT - 1).numpy()
