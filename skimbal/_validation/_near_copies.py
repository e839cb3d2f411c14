"""Rows whose amounts are nearly the same."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._inputs import curriculum_weights, draw_rows
from skimbal._validation._neighbours import join, nearest, neighbours
from skimbal._validation._sample import Sample

#: The most near-copies of one row that are recognised.
MOST_COPIES = 48
_SKETCH_WIDTH, _N_PROBES = 32, 128
# Near-copies are this many times nearer to each other than to any other row. In many dimensions,
# where distances differ little, a smaller gap is as telling.
_GAP, _GAP_IF_WIDE = 2.0, 1.5


def sketch(sample: Sample, rows: NDArray) -> tuple[Tensor, Tensor]:
    """Return standardised rows in few dimensions: of all amounts, and of those not whole."""
    probe = sample.probe(rows)
    mean = probe.nanmean(0).nan_to_num()
    spread = (probe - mean).square().nanmean(0).sqrt()
    scale = torch.where(spread > 0, 1 / spread, 0)
    fractional = (probe.nan_to_num().frac() != 0).any(0).nonzero()[:_SKETCH_WIDTH, 0]
    mixing = torch.from_numpy(np.random.default_rng(0).normal(size=(len(mean), _SKETCH_WIDTH)))
    mixed, exact = [], []
    for chunk in sample.amounts_in_chunks(rows):
        z = ((chunk - mean) * scale).nan_to_num_().clamp_(-1e6, 1e6)
        mixed.append((z @ mixing if len(mean) > _SKETCH_WIDTH else z).float())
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
    distances = nearest(points[probes], points, k + 1)[0][:, 1:]
    if (_n_copies(distances, gap) > 0).float().mean() < 0.1:
        return alone
    starts, ends = [], []
    for _ in range(2):  # copies that one tree parts, the other keeps together
        distances, others = neighbours(points, k, rng)
        start, place = (torch.arange(k) < _n_copies(distances, gap)[:, None]).nonzero().T
        starts.append(start)
        ends.append(others[start, place])
    groups = join(torch.cat(starts).numpy(), torch.cat(ends).numpy(), len(points))
    return without_whole_classes(groups, codes)


def without_whole_classes(groups: NDArray, codes: NDArray) -> NDArray:
    """Dissolve any group that holds most of a class: it is that class, however tight it is."""
    alone = np.arange(len(groups))
    for column in codes.T + 1:
        _, first, sizes = np.unique(groups * (column.max() + 1) + column, True, return_counts=True)
        whole = groups[first[sizes > np.bincount(column)[column[first]] / 2]]
        groups = np.where(np.isin(groups, whole), groups.max() + 1 + alone, groups)
    return groups


def _n_copies(distances: Tensor, gap: float) -> Tensor:
    """Count each row's neighbours before the last wide gap among their sorted distances."""
    wide = distances[:, 1:] > gap * distances[:, :-1]
    return (wide * torch.arange(1, distances.shape[1])).amax(1)
