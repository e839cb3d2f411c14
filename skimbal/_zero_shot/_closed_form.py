"""Closed forms for zero-shot learning: from a class's description to its place among features."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._scatter import class_means, scatter, shrinkage, solve_directions

# The share of the mean variance that is added to every direction's.
SHRINKAGE = 0.15
# For wider features, only the covariance's diagonal is estimated.
_WIDEST_FULL = 4096


class Discriminant(NamedTuple):
    """``(x - mean) @ projection`` has unit noise, and keeps all that tells the classes apart."""

    mean: Tensor
    projection: Tensor
    #: The classes' means in those coordinates.
    centres: Tensor


def discriminant(
    chunks: Iterable[Tensor],
    codes: Tensor,
    weights: Tensor,
    metric: Tensor | None = None,
    whole: bool = False,
    amount: float = SHRINKAGE,
) -> Discriminant:
    """Run shrunk linear discriminant analysis in one pass, with every class counting the same.

    ``codes`` run from 0 with no gaps. Shrinkage by ``amount`` is towards ``metric``, or else the
    identity. With ``whole``, the directions in which these classes do not differ are kept too, for
    later ones.
    """
    n_classes = int(codes.max()) + 1
    shares = weights / weights.new_zeros(n_classes).index_add_(0, codes, weights)[codes]
    shift, means, total = _moments(chunks, codes, shares, n_classes)
    width, diagonal = len(shift), total.ndim == 1
    between = scatter(means, means.new_ones(n_classes), diagonal)
    within = (total - between) / n_classes
    # Noise is never taken to be far below the signal, as it would seem with one row a class.
    within = within + 1e-3 * between / n_classes
    within = within + shrinkage(within, amount, metric=None if diagonal else metric)
    mean, centred = means.mean(0) + shift, means - means.mean(0)
    if not diagonal:
        # The products were rounded to float32, which can leave a smooth kernel's below zero.
        lower, indefinite = torch.linalg.cholesky_ex(within)
        if indefinite:
            within.diagonal().add_(torch.finfo(torch.float32).eps * total.trace() / n_classes)
        if whole:
            root = (torch.linalg.cholesky(within) if indefinite else lower).T
            identity = torch.eye(width, dtype=root.dtype)
            projection = torch.linalg.solve_triangular(root, identity, upper=True)
            return Discriminant(mean, projection, centred @ projection)
    directions = solve_directions(within, centred).T
    values, vectors = torch.linalg.eigh(centred @ directions)
    rank = min(n_classes - 1, width)
    values, vectors = values[-rank:], vectors[:, -rank:]
    scale = torch.where(values > values[-1].abs() * 1e-9, values.rsqrt(), 0)
    projection = directions @ vectors * scale
    return Discriminant(mean, projection, centred @ projection)


def _moments(
    chunks: Iterable[Tensor], codes: Tensor, shares: Tensor, n_classes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a point near the rows, and about it the class means and the scatter, in float64."""
    start = 0
    for chunk in chunks:
        if not start:
            shift, width = chunk.mean(0), chunk.shape[1]
            diagonal = width > _WIDEST_FULL
            means = torch.zeros(n_classes, width, dtype=torch.float64)
            total = means.new_zeros(width if diagonal else (width, width))
        span = slice(start, start := start + len(chunk))
        chunk, weights = chunk - shift, shares[span].double()
        own, masses = class_means(chunk.cpu().double(), codes[span], weights, n_classes)
        means += own * masses[:, None]  # a class's shares add up to 1
        total += scatter(chunk, weights.to(chunk), diagonal).cpu()
    return shift.cpu(), means, total


def ridge_map(centres: Tensor, attributes: Tensor, penalty: float) -> Tensor:
    """Return ``W`` of shape (features, attributes) with ``W @ a`` near each class's centre."""
    if attributes.shape[1] < len(attributes):
        gram = attributes.T @ attributes + penalty * torch.eye(attributes.shape[1])
        return torch.linalg.solve(gram, attributes.T @ centres).T
    gram = attributes @ attributes.T + penalty * torch.eye(len(attributes))
    return torch.linalg.solve(gram, centres).T @ attributes


def left_out_residuals(centres: Tensor, attributes: Tensor, penalty: float) -> Tensor:
    """Return how far each centre lies from what :func:`ridge_map` of the others predicts."""
    inverse = torch.linalg.inv(attributes @ attributes.T + penalty * torch.eye(len(attributes)))
    return inverse @ centres / inverse.diagonal()[:, None]


def centre_mixtures(attributes: Tensor, held: NDArray, penalty: float) -> Tensor:
    """Return the matrix that turns all classes' centres into predictions of the held-out ones.

    It is :func:`ridge_map` of the other classes, about their mean, and serves any features.
    """
    others = torch.eye(len(held), dtype=attributes.dtype)[~held]
    origin = others.mean(0)
    return origin + attributes[held] @ ridge_map(others - origin, attributes[~held], penalty).T


def nearest_centre_accuracy(
    points: Tensor, codes: NDArray, held: NDArray, centres: Tensor
) -> float:
    """Return the mean, over trials and their classes, of the share of a class that is named right.

    A trial has a row of class numbers in ``held``, and a row of their centres in ``centres``.
    """
    counts = np.bincount(codes, minlength=held.max() + 1)
    real = np.arange(counts.max()) < counts[:, None]
    by_class = points.new_zeros(*real.shape, points.shape[1])
    by_class[torch.from_numpy(real)] = points[np.argsort(codes, kind="stable")]
    scores = by_class[held].flatten(1, 2) @ centres.mT - centres.square().sum(2)[:, None] / 2
    right = scores.argmax(2).view(*held.shape, -1).numpy() == np.arange(held.shape[1])[:, None]
    judged = counts[held] > 0
    hits = (right & real[held]).sum(2)
    return float(np.mean(hits[judged] / counts[held][judged])) if judged.any() else 0.0


def class_folds(
    n_classes: int, n_folds: int, rng: np.random.Generator, least: int
) -> list[NDArray]:
    """Return masks that each hold out about a fifth of the classes, and at least ``least``."""
    size = max(least, round(n_classes / 5))
    per_round = n_classes // size
    rounds = [rng.permutation(n_classes) for _ in range(-(-n_folds // per_round))]
    held = [order[i * size : (i + 1) * size] for order in rounds for i in range(per_round)]
    return [np.isin(np.arange(n_classes), classes) for classes in held[:n_folds]]
