"""Choosing a backbone for the data, and building it, now or when a saved model is opened."""

import copy
import os
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from skimbal._params import unpack
from skimbal.backbones._cnn import DeepID2, SmallCNN
from skimbal.backbones._mlp import PackedMLP
from skimbal.backbones._named import NamedBackbone, load_weights
from skimbal.backbones._rewrites import streamlined

#: What "auto" means for photographs: colour images whose shorter side is at least 48 pixels.
PHOTO_BACKBONE = "resnet18.a1_in1k"
_PHOTO_SIDE = 48
# Pretrained filters expect larger features than small images have, so those are enlarged.
_PRETRAINED_SIDE = 96
# Wider tables get no periodic features, which would multiply the first layer's work.
_MOST_PERIODIC = 128
_FROM_SCRATCH = {"cnn": SmallCNN, "deepid2": DeepID2}


@dataclass
class Blueprint:
    """All that is needed to build a backbone but its weights."""

    #: A built-in, timm or torchvision name, or "module" for the user's own.
    name: str
    shape: tuple[int, ...]
    n_members: int = 1
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, pretrained: Any = False, module: nn.Module | None = None) -> nn.Module:
        """Return a network from a batch to ``n_out`` features.

        Its output is (members, batch, features), or (batch, features) for a single member.
        """
        if self.name == "mlp":
            n_in = int(torch.Size(self.shape).numel())
            backbone: Any = PackedMLP(n_in, self.n_members, **self.options)
        else:
            backbone = Members([self._build_one(pretrained, module) for _ in range(self.n_members)])
        backbone.n_out = _probe(backbone, self.shape)
        return backbone

    def _build_one(self, pretrained: Any, module: nn.Module | None) -> nn.Module:
        if self.name in _FROM_SCRATCH:
            if len(self.shape) != 3:
                raise ValueError(
                    f"backbone={self.name!r} needs images, but X is a table. If its rows are flat "
                    "images, give their input_shape."
                )
            module = _FROM_SCRATCH[self.name](self.shape, **self.options)
        elif self.name == "linear":
            module = nn.Flatten()
        elif module is None:
            return NamedBackbone(self.name, self.shape, pretrained, **self.options)
        module = streamlined(copy.deepcopy(module))
        if not isinstance(pretrained, bool):
            load_weights(module, pretrained)
        return module


class Members(nn.ModuleList):
    """Separate networks that read the same batch, with their features stacked."""

    channels_last = True

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.channels_last else x.contiguous()
        features = [member(x).flatten(1) for member in self]
        return features[0] if len(features) == 1 else torch.stack(features)


def is_users_module(backbone: Any) -> bool:
    """Say whether the ``backbone`` parameter is a module or a module's class."""
    return not isinstance(unpack(backbone)[0], str)


def instantiate(backbone: Any) -> nn.Module:
    """Return the user's module. As in skorch, options build a new one from its class."""
    module, options = unpack(backbone)
    factory = module if isinstance(module, type) else type(module)
    return factory(**options) if options or module is factory else module


def choose_backbone(
    backbone: Any, pretrained: Any, reader: Any
) -> tuple[Blueprint, bool | str | os.PathLike, nn.Module | None]:
    """Resolve the ``backbone`` and ``pretrained`` parameters for the rows that ``reader`` prepares.

    Returns the blueprint and the two arguments of its ``build``.
    """
    name, options = unpack(backbone)
    shape = reader.shape
    continuous = reader.continuous.tolist() if len(shape) == 1 else []
    automatic = isinstance(pretrained, str) and pretrained == "auto"
    pretrained = pretrained or False
    module = None
    if is_users_module(backbone):
        name, options, module = "module", {}, instantiate(backbone)
    elif name == "auto" and len(shape) == 1:
        name = "mlp"
    elif name == "auto":
        photograph = shape[0] == 3 and min(shape[1:]) >= _PHOTO_SIDE
        name = PHOTO_BACKBONE if (photograph if automatic else pretrained) else "cnn"
        if name == PHOTO_BACKBONE:
            options = {**_photo_options(shape), **options}

    has_weights = name not in ("module", "mlp", "linear", *_FROM_SCRATCH)
    pretrained = has_weights if automatic else pretrained
    if (pretrained is True and not has_weights) or (pretrained and name in ("mlp", "linear")):
        raise ValueError(f"There are no pretrained weights for the backbone {name!r}.")
    if pretrained and has_weights and len(shape) == 3:
        options.setdefault("size", max(min(shape[1:]), _PRETRAINED_SIDE))
        options.setdefault("normalise", not reader.standardised)
    if name == "mlp" and len(continuous) <= _MOST_PERIODIC:
        options.setdefault("continuous", continuous)
    return Blueprint(name, shape, 1, options), pretrained, module


def _photo_options(shape: tuple[int, ...]) -> dict[str, int]:
    """Leave the early, general filters alone; and for small images, drop the last stage.

    It would see only 3 x 3 cells, and costs a third of the time. Keeping where features are, on a
    coarse grid, does better.
    """
    small = min(shape[1:]) <= _PRETRAINED_SIDE
    return {"frozen_levels": 2, **({"n_levels": 4, "grid": 3} if small else {})}


@torch.no_grad()
def _probe(backbone: Any, shape: tuple[int, ...]) -> int:
    """Run two blank rows through the backbone, settle its memory layout, and count features."""
    blank = torch.zeros(2, *shape)
    backbone.to("cpu", torch.float32).eval()
    if len(shape) == 3:
        try:
            backbone.to(memory_format=torch.channels_last)
            return backbone(blank.to(memory_format=torch.channels_last)).shape[-1]
        except (RuntimeError, AttributeError):  # a module that calls ``view`` needs NCHW
            backbone.to(memory_format=torch.contiguous_format).channels_last = False
    try:
        return backbone(blank).shape[-1]
    except (RuntimeError, AttributeError, IndexError) as error:
        raise ValueError(
            f"The backbone cannot turn a batch of shape (n, {', '.join(map(str, shape))}) into a "
            f"tensor of features: {error}"
        ) from error
