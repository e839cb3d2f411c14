"""The network of ABNZeroShotClassifier: features, attribute scores, class logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._device import autocast
from skimbal._inputs import soft_clip
from skimbal._training import Network, Objective
from skimbal.losses import attribute_balance_penalty


class FeatureMap(nn.Module):
    """A fixed hidden layer: scaled features, their magnitudes, or their nearness to centres."""

    median: Tensor
    spread: Tensor
    centres: Tensor
    #: Takes the columns' correlations out, for a second set of magnitudes.
    whitening: Tensor | None

    def __init__(
        self, n_in: int, hidden: str, per_column: bool, n_centres: int = 0, whitens: bool = False
    ) -> None:
        super().__init__()
        self.hidden, self.per_column = hidden, per_column
        self.n_out = n_centres or n_in * (1 + whitens)
        self.settings = {"hidden": hidden, "per_column": per_column}
        self.settings.update(n_centres=n_centres, whitens=whitens)
        self.register_buffer("whitening", torch.eye(n_in) if whitens else None)
        self.register_buffer("median", torch.zeros(n_in))
        self.register_buffer("spread", torch.ones(n_in))
        self.register_buffer("centres", torch.zeros(n_centres, n_in))

    def scale(self, x: Tensor) -> Tensor:
        x = (x - self.median) / self.spread
        return soft_clip(x) if self.per_column else x

    def nearness(self, x: Tensor) -> Tensor:
        centres = self.centres.to(x.dtype)
        norms = x.square().sum(1, keepdim=True) + centres.square().sum(1)
        return torch.addmm(norms, x, centres.T, alpha=-2).mul(-0.5 / x.shape[1]).exp()

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        if self.hidden == "rbf":
            return self.nearness(x)
        if self.hidden == "linear":
            return x
        # Which features are unusual says more about the class than how unusual they all are.
        views = [x] if self.whitening is None else [x, x @ self.whitening.to(x.dtype)]
        return torch.cat([F.normalize(view.abs(), dim=1) for view in views], dim=1)


class AttributeNetwork(Network):
    """From a batch to logits of shape (batch, 1, 1, classes), and attribute scores.

    With closed-form layers, ``weight @ a`` is the centre of the class described by ``a``, and
    its logit is minus half the squared distance to it, up to a constant.
    """

    descriptions: Tensor
    mean: Tensor
    projection: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        n_attributes: int,
        n_classes: int,
        feature_map: dict[str, Any] | None = None,
        rank: int = 0,
        by_angle: bool = False,
    ) -> None:
        """``feature_map`` and ``rank`` shape the closed-form layers, if there are any.

        With ``by_angle``, predictions give all centres one length, so only directions count.
        """
        super().__init__(backbone, n_classes, n_attributes=n_attributes, rank=rank)
        self.settings.update(n_classes=n_classes, feature_map=feature_map, by_angle=by_angle)
        self.by_angle = by_angle
        width, self.feature_map = self.backbone.n_out, None
        if feature_map is not None:
            self.feature_map = FeatureMap(width, **feature_map)
            self.register_buffer("mean", torch.zeros(self.feature_map.n_out))
            self.register_buffer("projection", torch.zeros(self.feature_map.n_out, rank))
            width = rank
        self.weight = nn.Parameter(torch.randn(width, n_attributes) * 0.1 / width**0.5)
        self.register_buffer("descriptions", torch.zeros(n_classes, n_attributes))
        self.float()
        #: What the closed form found: the classes' means, and how far off it would be for others.
        self.centres, self.variance = torch.empty(0), 0.0

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        weight, descriptions = self.weight.to(features.dtype), self.descriptions.to(features.dtype)
        if self.feature_map is not None:
            features = self.hidden(features) @ self.projection.to(features.dtype)
        scores = features @ weight
        logits = scores @ descriptions.T - (self.offsets(descriptions) * descriptions).sum(1)
        return logits[:, None, None], scores

    def hidden(self, features: Tensor) -> Tensor:
        """Return the layer that every score is a linear function of."""
        return features if self.feature_map is None else self.feature_map(features) - self.mean

    def predict(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, ...]:
        features = x if encoded else self.backbone(x)
        with autocast(x.device, "float32"):
            return (self.hidden(features.to(torch.promote_types(x.dtype, torch.float32))),)

    def offsets(self, descriptions: Tensor) -> Tensor:
        """Return what each class takes off each attribute score, (classes, attributes)."""
        if self.feature_map is None:
            return torch.zeros_like(descriptions)
        weight = self.weight.to(descriptions)
        return descriptions @ weight.T @ weight / 2


class AttributeObjective(Objective):
    """Cross-entropy plus the attribute-balance penalty. Seen classes come first in the softmax."""

    loss_names = ("train_loss", "classification_loss", "balance_penalty")

    def __init__(self, n_seen: int, balance: float, class_balanced: bool) -> None:
        super().__init__()
        self.n_seen, self.balance, self.exponent = n_seen, balance, float(not class_balanced)

    def forward(
        self, network: AttributeNetwork, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        classification = F.cross_entropy(logits[:, 0, 0], target[:, 0])
        penalty = attribute_balance_penalty(network.weight, network.descriptions[: self.n_seen])
        return classification + self.balance * penalty, classification, penalty
