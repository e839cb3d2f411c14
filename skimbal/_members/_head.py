"""The last layer of a classifier."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._inputs import ABSENT
from skimbal.backbones import PackedLinear


class Head(nn.Module):
    """The logits of one band of attributes, as (batch, members, attributes, classes).

    If ``separate``, it reads an embedding of (batch, members, attributes, n_in), and otherwise the
    backbone's features.
    """

    padding: Tensor
    assumed_prior: Tensor

    def __init__(
        self,
        sizes: list[int],
        n_members: int,
        n_in: int,
        separate: bool,
        cosine_scale: float | None,
    ) -> None:
        super().__init__()
        self.sizes, self.separate, self.cosine_scale = sizes, separate, cosine_scale
        self.shape = (n_members, len(sizes), max(sizes))
        if separate:
            self.linear = PackedLinear(n_members * len(sizes), n_in, max(sizes))
        else:
            self.linear = PackedLinear(n_members, n_in, len(sizes) * max(sizes))
        spare = torch.arange(max(sizes)) >= torch.tensor(sizes)[:, None]
        self.padded = bool(spare.any())
        self.register_buffer("padding", spare * ABSENT)
        #: The class frequencies that the logits have been trained to assume, up to a factor.
        self.register_buffer("assumed_prior", torch.ones(spare.shape))

    def forward(self, features: Tensor) -> Tensor:
        if self.separate:
            features = features.flatten(1, 2).transpose(0, 1)
            features = features[0] if self.linear.weight.ndim == 2 else features
        if self.cosine_scale is None:
            logits = self.linear(features)
        else:
            directions = F.normalize(self.linear.weight.to(features.dtype), dim=-2)
            logits = self.cosine_scale * F.normalize(features, dim=-1) @ directions
        logits = batch_first(logits, self.shape)
        return logits + self.padding if self.padded else logits

    def prior_offset(self) -> Tensor:
        """Return what must be added to the logits to make them assume balanced classes."""
        prior = self.assumed_prior.cpu().double()
        return torch.where(prior > 0, -prior.log(), 0)


def batch_first(packed: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Turn a packed layer's output into (batch, *shape)."""
    return (packed if packed.ndim == 2 else packed.transpose(0, 1)).reshape(-1, *shape)
