"""Losses for rare and unseen classes, in plain Torch, for use in any training loop.

Every loss has static shapes and reads nothing back from the device. With several targets, the
logits have the shape (batch, targets, classes), and the targets' losses are added up; without that
axis there is one target. As in Torch, the argument ``target`` holds the labels as class numbers. It
has the shape (batch, targets), with -1 for no label. A target with fewer classes fills its spare
logits with a very low number.
"""

from skimbal.losses._attribute_balance import attribute_balance_penalty
from skimbal.losses._easy_anchors import easy_anchor_triplet_loss
from skimbal.losses._long_tail import (
    LDAM,
    BalancedSoftmax,
    ClassBalanced,
    CrossEntropy,
    Focal,
    get_loss,
)
from skimbal.losses._selective import selective_loss, selective_weights, target_counts
from skimbal.losses._triplets import mine_triplets, triplet_loss

__all__ = [
    "LDAM",
    "BalancedSoftmax",
    "ClassBalanced",
    "CrossEntropy",
    "Focal",
    "attribute_balance_penalty",
    "easy_anchor_triplet_loss",
    "get_loss",
    "mine_triplets",
    "selective_loss",
    "selective_weights",
    "target_counts",
    "triplet_loss",
]
