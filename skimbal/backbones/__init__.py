"""Networks that map a batch of prepared rows to features."""

from skimbal.backbones._blueprint import (
    PHOTO_BACKBONE,
    Blueprint,
    choose_backbone,
    instantiate,
    is_users_module,
)
from skimbal.backbones._cnn import DeepID2, SmallCNN
from skimbal.backbones._mlp import PackedLinear, PackedMLP
from skimbal.backbones._named import NamedBackbone

__all__ = [
    "PHOTO_BACKBONE",
    "Blueprint",
    "DeepID2",
    "NamedBackbone",
    "PackedLinear",
    "PackedMLP",
    "SmallCNN",
    "choose_backbone",
    "instantiate",
    "is_users_module",
]
