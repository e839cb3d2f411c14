"""Cross-entropy, and its variants for long-tailed classes."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from sklearn.base import BaseEstimator
from torch import Tensor

from skimbal._params import lookup


def per_row(by_class: Tensor, target: Tensor) -> Tensor:
    """Look each target up in a table of shape (classes,) or (targets, classes)."""
    table = by_class.expand(*target.shape, -1)
    return table.gather(-1, target.clamp_min(0).unsqueeze(-1)).squeeze(-1)


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    if logits.ndim == 2 or logits.shape[-1] > 16:
        scores, classes = logits.flatten(0, -2), target.flatten()
    else:  # with a few classes on axis 1, the softmax is vectorised over the attributes
        scores, classes = logits.transpose(1, 2), target
    return F.cross_entropy(scores, classes, ignore_index=-1, reduction="none").view(target.shape)


class CrossEntropy(BaseEstimator):
    """Plain cross-entropy, and the interface of every classification loss.

    Call it as ``loss(logits, target, counts, weight=None)``. ``counts`` has the shape of one
    row's logits and says how often training shows each class, after any resampling or
    reweighting, so a loss corrects only the imbalance that is left.

    Examples
    --------
    >>> loss = BalancedSoftmax()
    >>> loss(torch.zeros(2, 2), torch.tensor([0, 1]), torch.tensor([90.0, 10.0]))
    tensor(1.2040)
    """

    #: If not None, the logits are cosines times this number.
    cosine_scale: ClassVar[float | None] = None

    def adjust(self, logits: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        """Return the logits that go into the softmax in training."""
        return logits

    def reweigh(self, losses: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        """Return each row's loss, given its cross-entropy."""
        return losses

    def implied_prior(self, counts: Tensor) -> Tensor:
        """Return the class frequencies, up to a factor, that the trained logits assume."""
        return counts

    def __call__(
        self, logits: Tensor, target: Tensor, counts: Tensor, weight: Tensor | None = None
    ) -> Tensor:
        losses = _cross_entropy(self.adjust(logits, target, counts), target)
        losses = self.reweigh(losses, target, counts)
        return (losses if weight is None else losses * weight).sum() / len(target)


class BalancedSoftmax(CrossEntropy):
    """Cross-entropy of ``logits + log(counts)``, so that the logits assume balanced classes."""

    def adjust(self, logits: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        return logits + counts.clamp_min(1e-12).log()

    def implied_prior(self, counts: Tensor) -> Tensor:
        return torch.ones_like(counts)


@dataclass(repr=False, eq=False)
class Focal(CrossEntropy):
    """``-(1 - p) ** gamma * log(p)``: rows that are already right count less.

    Parameters
    ----------
    gamma : float, default=2.0
        0 is cross-entropy.
    """

    gamma: float = 2.0

    def reweigh(self, losses: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        return (-torch.expm1(-losses)).clamp_min(1e-12) ** self.gamma * losses

    def implied_prior(self, counts: Tensor) -> Tensor:
        return counts ** (1 / (1 + self.gamma))  # its logits come out flatter by about that much


@dataclass(repr=False, eq=False)
class LDAM(CrossEntropy):
    """Margins of ``max_margin * (n_min / n) ** (1/4)`` on cosine logits that are scaled by 30.

    Parameters
    ----------
    max_margin : float, default=0.5
        The rarest class's margin.
    """

    cosine_scale: ClassVar[float] = 30.0
    max_margin: float = 0.5

    def adjust(self, logits: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        present = counts.masked_fill(counts <= 0, torch.inf)
        margins = self.max_margin * (present.amin(-1, keepdim=True) / present).nan_to_num() ** 0.25
        own = target.unsqueeze(-1) == torch.arange(logits.shape[-1], device=logits.device)
        return logits - self.cosine_scale * margins * own

    def implied_prior(self, counts: Tensor) -> Tensor:
        return torch.ones_like(counts)  # the margins are its correction for rarity


@dataclass(repr=False, eq=False)
class ClassBalanced(CrossEntropy):
    """Class weights ``(1 - beta) / (1 - beta ** n)``, scaled to average 1 over the rows.

    Parameters
    ----------
    beta : float, default=0.9999
        0 gives equal weights, and 1 inverse frequencies.
    """

    beta: float = 0.9999

    def _weights(self, counts: Tensor) -> Tensor:
        effective = counts if self.beta == 1 else (1 - self.beta ** counts.double()).to(counts)
        weights = torch.where(counts > 0, 1 / effective, 0)
        total = (weights * counts).sum(-1, keepdim=True).clamp_min(1e-12)
        return weights * counts.sum(-1, keepdim=True) / total

    def reweigh(self, losses: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        return losses * per_row(self._weights(counts), target)

    def implied_prior(self, counts: Tensor) -> Tensor:
        return counts * self._weights(counts)


_NAMES = {
    "cross_entropy": CrossEntropy,
    "balanced_softmax": BalancedSoftmax,
    "focal": Focal,
    "ldam": LDAM,
    "class_balanced": ClassBalanced,
}


def get_loss(loss: str | CrossEntropy) -> CrossEntropy:
    """Turn a loss's name into the loss; an instance is returned as it is."""
    return lookup("loss", loss, _NAMES)() if isinstance(loss, str) else loss
