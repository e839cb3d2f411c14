"""Shrunk linear discriminant analysis, solved apart for each block of features and each fold."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._members._weights import blend_weights
from skimbal._scatter import class_means, mean_variance, scatter, shrinkage, solve_directions
from skimbal._training import Rows

# The features of at most this many values are solved for.
_MOST_VALUES = 2**26


class Discriminant(nn.Module):
    """From features to balanced logits of shape (batch, attributes, classes)."""

    #: Its share of a blend before any held-out row is seen, and the doubt about the log of that.
    prior, doubt = 0.6, 1.5
    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.weight.to(x.dtype)).unflatten(1, self.bias.shape) + self.bias

    @classmethod
    def fit(
        cls, train: Rows, valid: Rows | None, sizes: list[int], blocks: list[int], seed: int
    ) -> tuple[Self, Tensor | None]:
        """Return the mean of the members' solutions, and each held-out row's logits."""
        if len(train) * train.shape[1] > _MOST_VALUES:
            train = train.subsample_per_class(_MOST_VALUES // train.shape[1] // max(4, max(sizes)))
        X, n_classes = train.features(), max(sizes)
        solved = [
            _solve(part, train, n_classes, len(blocks) > 1) for part in X.split(blocks, dim=1)
        ]
        factors, held_out = np.full(len(blocks), 2 / len(blocks)), None
        if valid is not None:
            votes = torch.from_numpy(
                valid.members / valid.members.sum(axis=1, keepdims=True)
            ).float()
            logits = [
                _held_out(part, *solution, votes)
                for part, solution in zip(
                    valid.features().split(blocks, dim=1), solved, strict=True
                )
            ]
            factors = blend_weights(logits, valid.codes, valid.weights, factors, cls.doubt)
            held_out = torch.tensordot(torch.from_numpy(factors).float(), torch.stack(logits), 1)
        pairs = list(zip(factors.tolist(), solved, strict=True))
        weight = torch.cat([factor * weights.mean(0) for factor, (weights, _) in pairs])
        bias = torch.stack([factor * biases.mean(0) for factor, (_, biases) in pairs]).sum(0)
        return cls(weight, bias), held_out


def _held_out(X: Tensor, weights: Tensor, biases: Tensor, votes: Tensor) -> Tensor:
    logits = X.new_zeros(len(X), *biases.shape[1:])
    for vote, weight, bias in zip(votes.T.expand(len(weights), -1), weights, biases, strict=True):
        own = vote > 0
        logits[own] += vote[own, None, None] * ((X[own] @ weight).view(-1, *bias.shape) + bias)
    return logits


def _solve(X: Tensor, rows: Rows, n_classes: int, cosine: bool) -> tuple[Tensor, Tensor]:
    """Return each member's weights and biases.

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
