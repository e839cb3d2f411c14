"""The triplet loss with one mined triplet for each anchor, in quadratic memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

MINING = ("random", "semi-hard", "hard")
_RULED_OUT = 1e30


@torch.no_grad()
def mine_triplets(
    embedding: Tensor, target: Tensor, mining: str = "semi-hard"
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose a positive and a negative for every row.

    Parameters
    ----------
    embedding : Tensor of shape (..., batch, width)
        Unit vectors.
    target : Tensor of shape (..., batch)
        Class indices.
    mining : {"random", "semi-hard", "hard"}, default="semi-hard"
        "hard" takes the furthest positive and the nearest negative. "semi-hard" takes a
        random positive and the nearest negative beyond it, or else the furthest one.

    Returns
    -------
    positive, negative : Tensor of shape (..., batch)
        Row numbers.
    found : Tensor of shape (..., batch)
        Whether the row has both.
    """
    if mining not in MINING:
        raise ValueError(f"mining must be one of {MINING}; got {mining!r}.")
    # Rows are ruled out by subtracting from their scores: on a CPU, that is far faster than masks.
    labels = target.float()
    apart = (labels[..., None] - labels[..., None, :]).sign_().abs_()
    if mining == "random":
        for_positive = for_negative = _random_preferences(target)
    else:
        for_negative = embedding @ embedding.mT
        for_positive = -for_negative if mining == "hard" else _random_preferences(target)
    for_positive = torch.sub(for_positive, apart, alpha=_RULED_OUT)
    for_positive.diagonal(dim1=-2, dim2=-1).fill_(-_RULED_OUT)
    best_positive, positive = for_positive.max(-1)
    if mining == "semi-hard":  # those beyond the positive come first, and then the least nearer
        gap = for_negative.gather(-1, positive[..., None]) - for_negative
        for_negative = torch.sub(gap.sign(), gap.abs_(), alpha=0.5)
    allowed = apart.mul_((target >= 0).float()[..., None, :]).sub_(1)
    best_negative, negative = torch.add(for_negative, allowed, alpha=_RULED_OUT).max(-1)
    found = torch.minimum(best_positive, best_negative) > -_RULED_OUT / 2
    return positive, negative, found & (target >= 0)


def _random_preferences(target: Tensor) -> Tensor:
    return torch.rand(target.shape[-1], target.shape[-1], device=target.device)


def triplet_loss(
    embedding: Tensor, target: Tensor, *, margin: float = 0.2, mining: str = "semi-hard"
) -> Tensor:
    """Return the mean of ``max(0, |a - p|^2 - |a - n|^2 + margin)`` over mined triplets.

    Parameters
    ----------
    embedding : Tensor of shape (batch, width) or (batch, targets, width)
        Scaled to unit length here.
    target : Tensor of shape (batch,) or (batch, targets)
        Class indices.
    margin : float, default=0.2
        How much further than the positive the negative should be.
    mining : {"random", "semi-hard", "hard"}, default="semi-hard"
        See :func:`mine_triplets`.

    Examples
    --------
    >>> apart = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    >>> triplet_loss(apart, torch.tensor([0, 0, 1, 1]))
    tensor(0.)
    """
    unit = F.normalize(embedding.movedim(0, -2).float(), dim=-1)
    positive, negative, found = mine_triplets(unit, target.movedim(0, -1), mining)
    near, far = (unit.gather(-2, row[..., None].expand_as(unit)) for row in (positive, negative))
    hinge = (2 * (unit * (far - near)).sum(-1) + margin).relu()
    return ((hinge * found).sum(-1) / found.sum(-1).clamp_min(1)).sum()
