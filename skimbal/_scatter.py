"""Shrunk linear discriminant analysis: class means, scatter, shrinkage and solving.

A scatter is a matrix; or only its diagonal, where there are too many features for that.
"""

import torch
from torch import Tensor

# Columns of a symmetric product that are computed at once.
_BAND = 256


def class_means(X: Tensor, codes: Tensor, weights: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
    """Return each class's weighted mean, which is 0 if it has no rows, and its total weight."""
    sums = X.new_zeros(n_classes, X.shape[1]).index_add_(0, codes, X * weights[:, None])
    masses = X.new_zeros(n_classes).index_add_(0, codes, weights)
    return sums / masses[:, None].clamp_min(1e-30), masses


def scatter(X: Tensor, weights: Tensor, diagonal: bool = False) -> Tensor:
    """Return the weighted sum of the rows' outer products.

    That of all rows, less that of the class means with their masses, is the within-class scatter.
    """
    weighted = X * weights[:, None]
    if diagonal:
        return (weighted * X).sum(0)
    product = X.new_empty(X.shape[1], X.shape[1])
    for top in range(0, len(product), _BAND):  # symmetry saves nearly half of the work
        band = weighted[:, top : top + _BAND].T @ X[:, top:]
        product[top:, top : top + _BAND] = band.T
        product[top : top + _BAND, top:] = band
    return product


def mean_variance(covariance: Tensor) -> Tensor:
    """Return the mean of the features' variances."""
    return (covariance if covariance.ndim == 1 else covariance.diagonal()).mean()


def shrinkage(
    within: Tensor, amount: float, floor: Tensor | float = 0.0, metric: Tensor | None = None
) -> Tensor:
    """Return what to add to a covariance: ``amount`` of its mean variance, and ``floor``.

    The variance is measured in ``metric`` and added in its shape; by default, in every direction.
    """
    if metric is None:
        level = mean_variance(within)
        metric = torch.ones_like(within) if within.ndim == 1 else torch.eye(len(within)).to(within)
    else:
        level = (torch.cholesky_inverse(torch.linalg.cholesky(metric)) * within).sum() / len(within)
    return (amount * level + floor).clamp_min(1e-12) * metric


def solve_directions(within: Tensor, means: Tensor) -> Tensor:
    """Return the direction that tells each centred class mean from the centre, one to a row."""
    return means / within if within.ndim == 1 else torch.linalg.solve(within, means.T).T
