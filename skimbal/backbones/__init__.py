"""Networks that map a batch of prepared rows to features."""

from skimbal.backbones._choice import (
    PHOTO_BACKBONE,
    build_backbone,
    choose_backbone,
    is_users_module,
)
from skimbal.backbones._cnn import DeepID2, SmallCNN
from skimbal.backbones._mlp import PackedLinear, PackedMLP
from skimbal.backbones._named import NamedBackbone

__all__ = [
    "PHOTO_BACKBONE",
    "DeepID2",
    "NamedBackbone",
    "PackedLinear",
    "PackedMLP",
    "SmallCNN",
    "build_backbone",
    "choose_backbone",
    "is_users_module",
]
