"""Finding rows that would give each other away: near-copies, and SMOTE's interpolations."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from skimbal._inputs._rows import curriculum_weights, draw_rows
from skimbal._inputs._sources import Source

_SKETCH_WIDTH, _LEAF_SIZE, _N_PROBES = 32, 512, 128
#: The most near-copies of one row that are recognised.
MOST_COPIES = 48
# Near-copies are this many times nearer to each other than to any other row. In many dimensions,
# where distances differ little, a smaller gap is as telling.
_GAP, _GAP_IF_WIDE = 2.0, 1.5
# One plus the cosine of an angle that is straight but for rounding.
_STRAIGHT = 1e-8


def sketch(source: Source, rows: NDArray, columns: NDArray) -> tuple[Tensor, Tensor]:
    """Return standardised rows in few dimensions: of all ``columns``, and of those not whole."""
    sample = source.take(rows[: max(64, min(2048, 2**20 // source.shape[0]))])[:, columns].double()
    mean = sample.nanmean(0).nan_to_num()
    spread = (sample - mean).square().nanmean(0).sqrt()
    scale = torch.where(spread > 0, 1 / spread, 0)
    fractional = (sample.nan_to_num().frac() != 0).any(0).nonzero()[:_SKETCH_WIDTH, 0]
    mixing = torch.from_numpy(np.random.default_rng(0).normal(size=(len(columns), _SKETCH_WIDTH)))
    mixed, exact = [], []
    for chunk in source.chunks(rows):
        chunk = chunk if len(columns) == chunk.shape[1] else chunk[:, columns]
        z = ((chunk - mean) * scale).nan_to_num_().clamp_(-1e6, 1e6)
        mixed.append((z @ mixing if len(columns) > _SKETCH_WIDTH else z).float())
        exact.append(z[:, fractional])
    return torch.cat(mixed), torch.cat(exact)


def near_copies(points: Tensor, codes: NDArray) -> NDArray:
    """Return a number for each row that its near-copies share."""
    alone = np.arange(len(points))
    if len(points) < 8 or not points.shape[1]:
        return alone
    k, rng = min(MOST_COPIES + 1, len(points) // 2), np.random.default_rng(0)
    gap = _GAP_IF_WIDE if points.shape[1] == _SKETCH_WIDTH else _GAP
    probes = draw_rows(curriculum_weights(codes, np.ones(len(codes)), 0), _N_PROBES, rng)
    if (_n_copies(_nearest(points[probes], points, k + 1)[0][:, 1:], gap) > 0).float().mean() < 0.1:
        return alone
    starts, ends = [], []
    for _ in range(2):  # copies that one tree parts, the other keeps together
        distances, others = neighbours(points, k, rng)
        start, place = (torch.arange(k) < _n_copies(distances, gap)[:, None]).nonzero().T
        starts.append(start)
        ends.append(others[start, place])
    groups = join(torch.cat(starts).numpy(), torch.cat(ends).numpy(), len(points))
    # What holds most of a class is that class, however tight it is.
    for column in codes.T + 1:
        _, first, sizes = np.unique(groups * (column.max() + 1) + column, True, return_counts=True)
        whole = groups[first[sizes > np.bincount(column)[column[first]] / 2]]
        groups = np.where(np.isin(groups, whole), groups.max() + 1 + alone, groups)
    return groups


def _n_copies(distances: Tensor, gap: float) -> Tensor:
    """Count each row's neighbours before the last wide gap among their sorted distances."""
    wide = distances[:, 1:] > gap * distances[:, :-1]
    return (wide * torch.arange(1, distances.shape[1])).amax(1)


def join(starts: NDArray, ends: NDArray, n_rows: int) -> NDArray:
    """Return a number for each row that all rows linked to it share."""
    links = sparse.coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), (n_rows, n_rows))
    return connected_components(links, directed=False)[1].astype(np.int64)


def interpolations(points: Tensor, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Return which rows are synthetic, and the two real rows that each lies between, or -1."""
    synthetic, parents = np.zeros(len(points), dtype=bool), np.full((len(points), 2), -1)
    counts, rng = np.bincount(labels), np.random.default_rng(0)
    large = np.flatnonzero(counts >= max(40, counts.max() / 20))[:100]
    if points.shape[1] < 2 or len(large) < 2:
        return synthetic, parents
    classes = [np.flatnonzero(labels == label) for label in large]
    shares = [
        (
            _between(points[own[:32]], points[own], _nearest(points[own[:32]], points[own], 17)[1])[
                :, 0
            ]
            >= 0
        ).mean()
        for own in classes
    ]
    for own, share in zip(classes, shares, strict=True):
        if share < 0.1 or min(shares) > 0.02:  # on a grid, real rows lie between others too
            continue
        real = own
        for _ in range(4):
            found = _between(
                points[real], points[real], neighbours(points[real], min(16, len(real) - 1), rng)[1]
            )
            real = real[found[:, 0] < 0]
        rest = np.setdiff1d(own, real)
        found = _between(points[rest], points[real], _nearest(points[rest], points[real], 32)[1])
        synthetic[rest], parents[rest] = True, np.where(found < 0, -1, real[found])
    return synthetic, parents


def _between(queries: Tensor, points: Tensor, candidates: Tensor) -> NDArray:
    """Return two of each query's candidates that lie in opposite directions from it, or -1."""
    found, k = [], candidates.shape[1]
    for query, near in zip(queries.split(2048), candidates.split(2048), strict=True):
        directions = F.normalize(points[near] - query[:, None], dim=2)
        cosine, pair = (directions @ directions.mT).flatten(1).min(1)
        ends = near.gather(1, torch.stack([pair // k, pair % k], dim=1))
        found.append(torch.where(cosine[:, None] < _STRAIGHT - 1, ends, -1))
    return torch.cat(found).numpy()


def neighbours(points: Tensor, k: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the distances to ``k`` near rows, and their numbers, in less than quadratic time.

    Random planes halve the rows until few are left, and those are compared with each other.
    """
    distances, others = (
        points.new_empty(len(points), k),
        torch.empty(len(points), k, dtype=torch.int64),
    )
    cells = [torch.arange(len(points))]
    while cells:
        own = points[rows := cells.pop()]
        if len(rows) > _LEAF_SIZE:
            a, b = rng.choice(len(rows), 2, replace=False)
            cells += rows[(own @ (own[a] - own[b])).argsort(stable=True)].tensor_split(2)
        else:
            own = own - own.mean(0)
            near, places = _nearest(own, own, k + 1)
            distances[rows], others[rows] = near[:, 1:], rows[places[:, 1:]]
    return distances, others


def _nearest(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    parts, points = queries.double().split(max(1, 2**22 // len(points))), points.double()
    found = [torch.cdist(part, points).topk(min(k, len(points)), largest=False) for part in parts]
    distances = torch.cat([f.values for f in found]).clamp_min(1e-5).to(queries.dtype)
    return distances, torch.cat([f.indices for f in found])
