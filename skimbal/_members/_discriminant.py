"""Shrunk linear discriminant analysis, solved apart for each block of features and each fold."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._members._member import Candidate, Linear, Task
from skimbal._scatter import class_means, mean_variance, scatter, shrinkage, solve_directions
from skimbal._training import Rows


def fit_discriminants(task: Task) -> list[Candidate]:
    """Return a member for each block of features: the mean of the models' solutions."""
    starts = np.cumsum([0, *task.blocks[:-1]]).tolist()
    return [_fit_block(task, *block) for block in zip(starts, task.blocks, strict=True)]


def _fit_block(task: Task, start: int, width: int) -> Candidate:
    X, several = task.X[:, start : start + width], len(task.blocks) > 1
    weights, biases = (part.numpy() for part in _solve(X, task.train, max(task.sizes), several))

    def mean_of(models: slice) -> Linear:
        return Linear(weights[models].mean(axis=0), biases[models].mean(axis=0), np.array(start))

    held_out = task.held_out(lambda model, rows: mean_of(slice(model, model + 1))(rows))
    return Candidate(mean_of(slice(task.n_serving)), held_out, 2 / len(task.blocks))


def _solve(X: Tensor, rows: Rows, n_classes: int, cosine: bool) -> tuple[Tensor, Tensor]:
    """Return each model's weights and biases.

    With ``cosine``, a class counts only by its direction, since a mean of a few rows of many
    features is mostly noise in its length.
    """
    origin = X.mean(0)
    X, n_attributes = X - origin, rows.codes.shape[1]
    masses = np.bincount(rows.codes[:, 0] + 1, rows.weights)[rows.codes[:, 0] + 1]
    # Between a covariance that common classes decide, and one that a few rare rows do.
    shares = torch.from_numpy(rows.weights / (masses**0.5 if n_attributes == 1 else 1)).float()
    shares /= shares.sum()
    whole = scatter(X, shares)
    floor = 1e-4 * mean_variance(whole)
    weights, biases = [], []
    for own in torch.from_numpy(rows.members).T:
        means, mass = _class_means(X, rows.codes, shares * own, n_classes)
        within = whole - scatter(X[~own], shares[~own])
        if n_attributes == 1:  # otherwise no one attribute explains much of the scatter
            within -= scatter(means[0], mass[0])
        within = within / shares[own].sum()
        present = (mass > 0)[..., None]
        centre = (means * present).sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1)
        means = (means - centre) * present
        # Shrinkage fades as rows outnumber features.
        amount = min(2.0, 4 * X.shape[1] / float(own.sum()) + 0.3 * cosine)
        within = within + shrinkage(within, amount, floor)
        directions = solve_directions(within, means.flatten(0, 1)).reshape(means.shape)
        length = (directions * means).sum(2, keepdim=True).clamp_min(1e-12)
        directions = directions / length.sqrt() if cosine else directions / 2
        weights.append(directions.flatten(0, 1).T)
        biases.append(-(directions * (origin + centre + (0 if cosine else means / 2))).sum(2))
    return torch.stack(weights), torch.stack(biases)


def _class_means(
    X: Tensor, codes: NDArray, shares: Tensor, n_classes: int
) -> tuple[Tensor, Tensor]:
    """Return the classes' means and masses for each attribute. The code -1 is no class."""
    found = [class_means(X, own, shares, n_classes + 1) for own in torch.from_numpy(codes + 1).T]
    means, masses = (torch.stack(parts) for parts in zip(*found, strict=True))
    return means[:, 1:], masses[:, 1:]
