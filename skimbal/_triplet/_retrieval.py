"""Retrieval, where the classes are identities and new rows will have new ones."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import eigh
from torch import Tensor

from skimbal._members import ClassifierNetwork
from skimbal._scatter import class_means, mean_variance, scatter, shrinkage
from skimbal._training import Rows
from skimbal.backbones import PackedMLP

# The most rows of one identity that are scored.
_MOST_ROWS = 20
# Held-out rows that judge an epoch, and as many others to search among.
_MONITORED = 2000
# The start is solved for at most this many features, on at most this many values.
_WIDEST, _MOST_VALUES = 4096, 2**25


def some_identities(rows: Rows) -> Rows:
    """Return as many of these identities as it pays to score."""
    rows = rows.subsample_per_class(_MOST_ROWS)
    order = np.argsort(np.random.default_rng(0).permutation(rows.y.max() + 1)[rows.y])
    return rows[np.sort(order[:_MONITORED])]


def discriminant_directions(X: Tensor, labels: Tensor, width: int) -> Tensor:
    """Return a map of centred rows that whitens their noise, and keeps what is mostly signal."""
    classes, codes = labels.unique(return_inverse=True)
    weights, n_free = X.new_ones(len(X)), max(len(X) - len(classes), 1)
    means, _ = class_means(X, codes, weights, len(classes))
    within = scatter(X - means[codes], weights) / n_free
    total = scatter(X, weights) / len(X)
    ridge = shrinkage(within, 0.05 + X.shape[1] / n_free, floor=1e-4 * mean_variance(total))
    ratios, axes = (torch.from_numpy(a).flip(-1) for a in eigh(total + ridge, within + ridge))
    directions = (axes * (1 - 1 / ratios.clamp_min(1.01)) ** 2)[:, :width]
    directions /= (X @ directions).std().clamp_min(1e-12)
    return F.pad(directions, (0, width - directions.shape[1]))


def can_start_solved(network: ClassifierNetwork, rows: Rows) -> bool:
    """Say whether the embedding can be any linear map of a table, or of frozen features."""
    backbone, name = network.backbone, network.backbone.settings["name"]
    if network.n_members > 1 or len(rows.shape) > 2 or rows.shape[1] > _WIDEST:
        return False
    if name != "mlp":
        return rows.encoded or name == "linear"
    one_layer = len(backbone.layers) == 1 and not backbone.phase.numel()
    return one_layer and backbone.n_out >= 2 * network.embedding_shape[-1]


@torch.no_grad()
def start_solved(network: Any, rows: Rows) -> None:
    """Start the embedding at linear discriminant analysis.

    A few rows of each identity are enough to solve for that, and too few to learn it by steps.
    """
    embed, width = network.embed, network.embedding_shape[-1]
    rows = rows[np.argsort(rows.y, kind="stable")[: _MOST_VALUES // rows.shape[1]]]
    X = rows.features()
    centre = X.mean(0)
    directions = discriminant_directions(X - centre, torch.from_numpy(rows.y), width)
    bias = -centre @ directions
    if isinstance(network.backbone, PackedMLP):  # x is relu(x) - relu(-x)
        first: Any = network.backbone.layers[0]
        first.weight[:, : 2 * width] = torch.cat([directions, -directions], dim=1)
        first.bias[:, : 2 * width] = torch.cat([bias, -bias])
        directions, bias = torch.eye(len(embed.weight), width), torch.zeros(width)
        directions[width : 2 * width] = -torch.eye(width)
    embed.weight.copy_(directions)
    embed.bias.copy_(bias)
    network.heads[0].linear.weight.zero_()


def log_ranks(embedding: Tensor, labels: Tensor) -> Tensor:
    """Return the log of the place where each row's search first finds its own class, if it can.

    Rows beyond the ``labels`` are of other classes, and do not search.
    """
    unit, n_others = F.normalize(embedding, dim=1), len(embedding) - len(labels)
    same = F.pad(labels[:, None] == labels, (0, n_others))
    similarity = (unit[: len(labels)] @ unit.T).fill_diagonal_(-2)
    nearest = torch.where(same, similarity, -2).amax(1, keepdim=True)
    return ((similarity >= nearest) & ~same).sum(1)[same.sum(1) > 1].log1p()
