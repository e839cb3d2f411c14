"""The network of ABNZeroShotClassifier: features, attribute scores, class logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._inputs import curriculum_weights, soft_clip
from skimbal._training import Objective, Rows
from skimbal.backbones import Blueprint
from skimbal.estimators._network import Network
from skimbal.losses import attribute_balance_penalty


@dataclass(frozen=True)
class ViewPlan:
    """The shape of a :class:`View`."""

    hidden: str = "linear"
    per_column: bool = False
    n_centres: int = 0


class View(nn.Module):
    """A fixed hidden layer: scaled features, their magnitudes, or their nearness to centres."""

    median: Tensor
    spread: Tensor
    centres: Tensor

    def __init__(self, plan: ViewPlan, n_in: int) -> None:
        super().__init__()
        self.plan = plan
        self.n_out = plan.n_centres or n_in
        self.register_buffer("median", torch.zeros(n_in))
        self.register_buffer("spread", torch.ones(n_in))
        self.register_buffer("centres", torch.zeros(plan.n_centres, n_in))

    def scale(self, x: Tensor) -> Tensor:
        x = (x - self.median) / self.spread
        return soft_clip(x) if self.plan.per_column else x

    def nearness(self, x: Tensor) -> Tensor:
        centres = self.centres.to(x.dtype)
        norms = x.square().sum(1, keepdim=True) + centres.square().sum(1)
        return torch.addmm(norms, x, centres.T, alpha=-2).mul(-0.5 / x.shape[1]).exp()

    def forward(self, x: Tensor) -> Tensor:
        x = self.scale(x)
        if self.plan.hidden == "rbf":
            return self.nearness(x)
        # Which features are unusual says more about the class than how unusual they all are.
        return F.normalize(x.abs(), dim=1) if self.plan.hidden == "magnitude" else x


@dataclass
class AttributePlan:
    """The shape of an :class:`AttributeNetwork`."""

    backbone: Blueprint
    n_attributes: int
    #: Classes in the training softmax.
    n_classes: int
    #: The closed-form layers, and their output's width; None for the paper's bare linear map.
    view: ViewPlan | None = None
    rank: int = 0

    def build(self, backbone: nn.Module) -> "AttributeNetwork":
        return AttributeNetwork(self, backbone)


class AttributeNetwork(Network):
    """From a batch to logits of shape (batch, 1, 1, classes), and attribute scores.

    With closed-form layers, ``weight @ a`` is the centre of the class described by ``a``, and
    its logit is minus half the squared distance to it, up to a constant.
    """

    descriptions: Tensor
    mean: Tensor
    projection: Tensor

    def __init__(self, plan: AttributePlan, backbone: nn.Module) -> None:
        super().__init__(plan, backbone)
        #: Whether batches are features already, computed once by the frozen backbone.
        self.reads_features = False
        width = self.backbone.n_out
        if plan.view is not None:
            self.view = View(plan.view, width)
            self.register_buffer("mean", torch.zeros(self.view.n_out))
            self.register_buffer("projection", torch.zeros(self.view.n_out, plan.rank))
            width = plan.rank
        self.weight = nn.Parameter(torch.randn(width, plan.n_attributes) * 0.1 / width**0.5)
        self.register_buffer("descriptions", torch.zeros(plan.n_classes, plan.n_attributes))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = x if self.reads_features else self.backbone(x)
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            features = features.to(x.dtype)
            weight, descriptions = self.weight.to(x.dtype), self.descriptions.to(x.dtype)
            if self.plan.view is not None:
                features = (self.view(features) - self.mean) @ self.projection.to(x.dtype)
            scores = features @ weight
            logits = scores @ descriptions.T - (self.offsets(descriptions) * descriptions).sum(1)
        return logits[:, None, None], scores

    def offsets(self, descriptions: Tensor) -> Tensor:
        """Return what each class takes off each attribute score, (classes, attributes)."""
        if self.plan.view is None:
            return torch.zeros_like(descriptions)
        weight = self.weight.to(descriptions)
        return descriptions @ weight.T @ weight / 2


class AttributeObjective(Objective):
    """Cross-entropy plus the attribute-balance penalty. Seen classes come first in the softmax."""

    loss_names = ("train_loss", "classification_loss", "balance_penalty")

    def __init__(self, n_seen: int, balance: float, exponent: float) -> None:
        super().__init__()
        self.n_seen, self.balance, self.exponent = n_seen, balance, exponent

    def forward(
        self, network: Any, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        classification = F.cross_entropy(logits[:, 0, 0], target[:, 0])
        penalty = attribute_balance_penalty(network.weight, network.descriptions[: self.n_seen])
        return classification + self.balance * penalty, classification, penalty

    def validate(self, network: Any, logits: Tensor, rows: Rows) -> float:
        losses = F.cross_entropy(logits[:, 0], torch.from_numpy(rows.codes[:, 0]), reduction="none")
        return float(np.average(losses, weights=curriculum_weights(rows.codes, rows.weights, 0)))
