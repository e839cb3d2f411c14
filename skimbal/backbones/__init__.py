"""Networks that map a batch of prepared rows to features."""

from skimbal.backbones._choice import (
    FOUNDATION_MODEL,
    Backbone,
    build_backbone,
    build_module,
    has_trainable_weights,
    is_users_module,
    pretrained_size,
    resolve_backbone,
)
from skimbal.backbones._cnn import DeepID2, SmallCNN
from skimbal.backbones._mlp import PackedLinear, PackedMLP
from skimbal.backbones._named import NamedBackbone
from skimbal.backbones._patches import PatchDistance
from skimbal.backbones._pooling import grid_means
from skimbal.backbones._sentences import DEFAULT_TEXT_ENCODER, SentenceEncoder
from skimbal.backbones._weights import holds_resnet

__all__ = [
    "DEFAULT_TEXT_ENCODER",
    "FOUNDATION_MODEL",
    "Backbone",
    "DeepID2",
    "NamedBackbone",
    "PackedLinear",
    "PackedMLP",
    "PatchDistance",
    "SentenceEncoder",
    "SmallCNN",
    "build_backbone",
    "build_module",
    "grid_means",
    "has_trainable_weights",
    "holds_resnet",
    "is_users_module",
    "pretrained_size",
    "resolve_backbone",
]
