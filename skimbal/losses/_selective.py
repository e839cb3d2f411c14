"""The dynamic selective loss of Wang et al. (2019)."""

import torch
from torch import Tensor

from skimbal.losses._long_tail import CrossEntropy, per_row


def target_counts(counts: Tensor, exponent: float | Tensor) -> Tensor:
    """Return the curriculum's class sizes, ``n_min * (n / n_min) ** exponent``.

    Parameters
    ----------
    counts : Tensor of shape (..., classes)
        The natural class sizes. An empty class stays empty.
    exponent : float
        1 keeps the sizes, and 0 makes them all the smallest.

    Examples
    --------
    >>> target_counts(torch.tensor([900.0, 100.0, 0.0]), 0.5)
    tensor([300., 100.,   0.])
    """
    smallest = counts.masked_fill(counts <= 0, torch.inf).amin(-1, keepdim=True)
    return torch.where(counts > 0, smallest * (counts / smallest) ** exponent, 0)


def selective_weights(target: Tensor, wanted: Tensor) -> Tensor:
    """Weigh a batch's rows so that its classes have the wanted proportions.

    With ``r`` the wanted share of a class over its share of the batch, the class has weight
    ``r`` if ``r >= 1``. Otherwise each of its rows is kept with probability ``r``. Classes
    that the batch lacks take no share.

    Parameters
    ----------
    target : Tensor of shape (batch,) or (batch, targets)
        Class indices.
    wanted : Tensor of shape (classes,) or (targets, classes)
        The wanted class sizes, up to a factor.

    Returns
    -------
    Tensor of the shape of ``target``
    """
    classes = torch.arange(wanted.shape[-1], device=target.device)
    found = (target.unsqueeze(-1) == classes).sum(0)
    wanted = wanted * (found > 0)
    share = wanted / wanted.sum(-1, keepdim=True).clamp_min(1e-12)
    ratio = per_row(share * found.sum(-1, keepdim=True) / found.clamp_min(1), target)
    kept = torch.rand(ratio.shape, device=ratio.device) < ratio
    return ratio.clamp_min(1) * (kept & (target >= 0))


def selective_loss(logits: Tensor, target: Tensor, counts: Tensor, exponent: float) -> Tensor:
    """Cross-entropy, weighted towards the curriculum's class distribution.

    Parameters
    ----------
    logits : Tensor of shape (batch, classes) or (batch, targets, classes)
        The network's output.
    target : Tensor of shape (batch,) or (batch, targets)
        Class indices.
    counts : Tensor of shape (classes,) or (targets, classes)
        Class sizes in the whole training set.
    exponent : float
        The sampling scheduler's value: 1 is natural and 0 is balanced.
    """
    wanted = target_counts(counts, exponent)
    return CrossEntropy()(logits, target, wanted, selective_weights(target, wanted))
