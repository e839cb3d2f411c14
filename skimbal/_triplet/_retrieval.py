"""Retrieval, where the classes are identities and new rows will have new ones."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skimbal._training import Rows

# At least this many classes have a pair of rows, and the usual class has at most this many rows.
_FEWEST_IDENTITIES, _MOST_ROWS = 64, 20
# Held-out rows that judge an epoch.
_MONITORED = 2000
#: Depth and periodic features learn the known identities by heart, and do not carry over.
RETRIEVAL_MLP = {"hidden": [256], "n_frequencies": 0}


def are_identities(rows: Rows) -> bool:
    """Say whether the classes are many and small."""
    sizes = np.bincount(rows.y)
    return bool((sizes > 1).sum() >= _FEWEST_IDENTITIES and np.median(sizes) <= _MOST_ROWS)


def some_identities(valid: Rows) -> Rows:
    """Return as many of the held-out identities as it pays to score."""
    valid = valid.subsample_per_class(_MOST_ROWS)
    order = np.argsort(np.random.default_rng(0).permutation(valid.y.max() + 1)[valid.y])
    return valid[np.sort(order[:_MONITORED])]


def log_ranks(embedding: Tensor, labels: Tensor) -> Tensor:
    """Return the log of the place where each row's search first finds its own class, if it can."""
    unit, same = F.normalize(embedding, dim=1), labels[:, None] == labels
    similarity = (unit @ unit.T).fill_diagonal_(-2)
    nearest = torch.where(same, similarity, -2).amax(1, keepdim=True)
    return ((similarity >= nearest) & ~same).sum(1)[same.sum(1) > 1].log1p()
