"""Centres of each class's rows, and distances from those in several views of a row."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimbal._scatter import class_means

_GROUPS_PER_CENTRE, _FEWEST_GROUPS, _N_STEPS = 5, 3, 2
# Keeps rounding from telling apart rows that lie on a centre.
_FLOOR = 1e-4


class Metric(StrEnum):
    """How a view's values give a distance."""

    EUCLIDEAN = "euclidean"
    #: They are unit vectors, and so are the centres.
    ANGULAR = "angular"
    #: There is one value, and it is a distance already.
    GIVEN = "given"


class View(NamedTuple):
    """One way to look at a row: some adjacent values, and how much their distance counts."""

    width: int
    metric: str
    weight: float
    #: Whether the distance is from the commonest classes, and so says nothing against a rare one.
    common_only: bool = False


def split(points: Tensor, views: list[View]) -> tuple[Tensor, ...]:
    """Return each view's values."""
    return points.split([view.width for view in views], dim=1)


def find_centres(
    points: Tensor,
    labels: NDArray,
    groups: NDArray,
    views: list[View],
    most: int,
    rng: np.random.Generator,
) -> tuple[Tensor, NDArray]:
    """Return about ``most`` centres of k-means within the classes, and each centre's class.

    So that no centre gives a row or a person away, each stands for at least three groups. A class
    with fewer borrows the rows that are nearest to it.
    """
    scaled, sizes = _on_one_scale(points, views), np.bincount(labels)
    shares = np.sqrt(sizes) / np.sqrt(sizes).sum()
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    members, clusters = [], []
    owners: list[int] = []
    for label in np.flatnonzero(sizes):
        rows = _with_enough_groups(by_class[label], scaled, groups)
        n_centres = int(
            min(len(np.unique(groups[rows])) // _GROUPS_PER_CENTRE, most * shares[label])
        )
        own = _k_means(scaled[rows], groups[rows], n_centres, rng)
        members.append(rows)
        clusters.append(len(owners) + own)
        owners += [int(label)] * (int(own.max()) + 1)
    chosen = points[np.concatenate(members)]
    centres, _ = class_means(chosen, torch.cat(clusters), chosen.new_ones(len(chosen)), len(owners))
    pairs = zip(split(centres, views), views, strict=True)
    parts = [F.normalize(own) if view.metric == Metric.ANGULAR else own for own, view in pairs]
    return torch.cat(parts, dim=1), np.array(owners)


def _with_enough_groups(rows: NDArray, points: Tensor, groups: NDArray) -> NDArray:
    n_missing = _FEWEST_GROUPS - len(np.unique(groups[rows]))
    if n_missing <= 0:
        return rows
    order = (points - points[rows].mean(0)).square().sum(1).argsort(stable=True).numpy()
    order = order[~np.isin(groups[order], groups[rows])]
    firsts = np.sort(np.unique(groups[order], return_index=True)[1])
    return np.r_[rows, order[firsts[:n_missing]]]


def _on_one_scale(points: Tensor, views: list[View]) -> Tensor:
    parts = []
    for own, view in zip(split(points - points.mean(0), views), views, strict=True):
        spread = own.square().sum(1).mean().sqrt().clamp_min(1e-6)
        parts.append(own * (view.weight * (view.metric != Metric.GIVEN) / spread))
    return torch.cat(parts, dim=1)


def _k_means(points: Tensor, groups: NDArray, n_centres: int, rng: np.random.Generator) -> Tensor:
    """Return each row's cluster. The clusters are numbered with no gaps."""
    together = torch.zeros(len(points), dtype=torch.long)
    if n_centres < 2:
        return together
    centres, ones = points[rng.permutation(len(points))[:n_centres]], points.new_ones(len(points))
    for _ in range(_N_STEPS):
        centres, sizes = class_means(points, _nearest(points, centres), ones, len(centres))
        centres = centres[sizes >= _FEWEST_GROUPS]
    clusters = _nearest(points, centres)
    pairs = np.unique(groups.astype(np.int64) * len(centres) + clusters.numpy())
    n_groups = np.bincount(pairs % len(centres), minlength=len(centres))
    is_large = torch.from_numpy(n_groups >= _FEWEST_GROUPS)
    if not is_large.any():
        return together
    strays = ~is_large[clusters]
    clusters = (is_large.cumsum(0) - 1)[clusters]
    clusters[strays] = _nearest(points[strays], centres[is_large])
    return clusters


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    partial = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    return torch.from_numpy(partial.numpy().argmin(axis=1))


def distances(points: Tensor, centres: Tensor, views: list[View]) -> list[Tensor]:
    """Return for each view the rows' distances from the centres; a given one is a single column."""
    found = []
    for own, theirs, view in zip(split(points, views), split(centres, views), views, strict=True):
        if view.metric != Metric.GIVEN:
            lengths = own.square().sum(1, keepdim=True) + theirs.square().sum(1)
            own = (torch.addmm(lengths, own, theirs.T, alpha=-2).abs() + _FLOOR).sqrt()
        found.append(own)
    return found
