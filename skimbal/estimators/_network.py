"""The classification network of DCLClassifier and TripletFeatureExtractor."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal.backbones import Blueprint, PackedLinear


class Network(nn.Module):
    """A backbone with a head, which can be built again from its plan."""

    def __init__(self, plan: Any, backbone: nn.Module) -> None:
        super().__init__()
        self.plan = plan
        self.backbone: Any = backbone
        self.n_classes: int = plan.n_classes
        #: Tables go through our own layers in float64, so that a row's result does not depend
        #: on the size of the batch that it came in.
        self.exact = plan.backbone.name in ("mlp", "linear") and len(plan.backbone.shape) == 1


@dataclass
class ClassifierPlan:
    """The shape of a :class:`ClassifierNetwork`."""

    backbone: Blueprint
    #: Classes of each attribute.
    sizes: list[int]
    #: The width of each attribute's own layer; None for no such layer.
    embedding_size: int | None = None
    #: Whether the logits come from that layer, or from the backbone beside it.
    head_on_embedding: bool = True
    cosine_scale: float | None = None

    @property
    def n_classes(self) -> int:
        return max(self.sizes)

    def build(self, backbone: nn.Module) -> "ClassifierNetwork":
        return ClassifierNetwork(self, backbone)


class ClassifierNetwork(Network):
    """From a batch to logits and embeddings, each (batch, members, attributes, width)."""

    padding: Tensor
    assumed_prior: Tensor

    def __init__(self, plan: ClassifierPlan, backbone: nn.Module) -> None:
        super().__init__(plan, backbone)
        n_members, n_attributes, n_in = (
            plan.backbone.n_members,
            len(plan.sizes),
            self.backbone.n_out,
        )
        self.embed = None
        if plan.embedding_size:
            self.embed = PackedLinear(n_members, n_in, n_attributes * plan.embedding_size)
        self.separate_heads = bool(plan.embedding_size and plan.head_on_embedding)
        if plan.embedding_size and self.separate_heads:
            self.head = PackedLinear(n_members * n_attributes, plan.embedding_size, self.n_classes)
        else:
            self.head = PackedLinear(n_members, n_in, n_attributes * self.n_classes)
        self.shape = (n_members, n_attributes, self.n_classes)
        own = (n_attributes, plan.embedding_size) if plan.embedding_size else (1, n_in)
        self.embedding_shape = (n_members, *own)
        spare = torch.arange(self.n_classes) >= torch.tensor(plan.sizes)[:, None]
        self.padded = bool(spare.any())
        self.register_buffer("padding", spare * -1e4)
        #: The class frequencies that the logits have been trained to assume, up to a factor.
        self.register_buffer("assumed_prior", torch.ones(spare.shape))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(x)
        embedding = features.detach() if self.embed is None else self.embed(features)
        embedding = _batch_first(embedding, self.embedding_shape)
        if self.separate_heads:
            features = embedding.flatten(1, 2).transpose(0, 1).squeeze(0)
        if self.plan.cosine_scale is None:
            logits = self.head(features)
        else:
            directions = F.normalize(self.head.weight.to(features.dtype), dim=-2)
            logits = self.plan.cosine_scale * F.normalize(features, dim=-1) @ directions
        logits = _batch_first(logits, self.shape)
        return (logits + self.padding if self.padded else logits), embedding


def _batch_first(packed: Tensor, shape: tuple[int, ...]) -> Tensor:
    return (packed if packed.ndim == 2 else packed.transpose(0, 1)).reshape(
        packed.shape[-2], *shape
    )
