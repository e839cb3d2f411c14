"""Choosing a backbone for the data, and building it, now or when a saved model is opened."""

import copy
import math
import os
from typing import Any

import torch
from torch import Tensor, nn

from skimbal._params import Configured, unpack
from skimbal.backbones._cnn import FROM_SCRATCH
from skimbal.backbones._hubs import explain_weights
from skimbal.backbones._mlp import PackedMLP
from skimbal.backbones._named import NamedBackbone
from skimbal.backbones._weights import load_weights, read_weights

#: The ``backbone`` parameter.
Backbone = str | nn.Module | type[nn.Module] | Configured
#: The frozen network that photographs get by default (Oquab et al. 2023; Apache-2.0).
FOUNDATION_MODEL = "vit_small_patch14_dinov2.lvd142m"


def build_backbone(
    name: str,
    shape: tuple[int, ...],
    n_members: int,
    options: dict[str, Any],
    module: nn.Module | type | Configured | None = None,
    pretrained: bool | str = False,
    dtype: str | None = None,
) -> nn.Module:
    """Return a network from a batch to ``n_out`` features, which ``settings`` builds again.

    Its output is (members, batch, features), or (batch, features) for a single member.
    ``dtype`` is that of rows which reach a user's module as they were given.
    """
    if name == "mlp":
        backbone: Any = PackedMLP(math.prod(shape), n_members, **options)
    else:
        backbone = Members(
            _build_one(name, shape, options, module, pretrained) for _ in range(n_members)
        )
    backbone.n_out = _probe(backbone, shape, dtype)
    #: The largest form that a row takes in the network, which sizes a batch.
    sizes = [(3, *part.size) for part in backbone.children() if isinstance(part, NamedBackbone)]
    backbone.working_shape = max([shape, *sizes], key=math.prod)
    backbone.blocks = [backbone.n_out]
    if name != "mlp" and isinstance(first := backbone[0], NamedBackbone):
        name, options = first.name, first.options | options
        if first.keeps_size:
            options["size"] = None
        backbone.blocks = first.pooling.all_blocks if first.pooling else backbone.blocks
    backbone.settings = {"name": name, "shape": shape, "n_members": n_members}
    backbone.settings.update(options=options, module=module, dtype=dtype)
    return backbone


def _build_one(
    name: str, shape: tuple[int, ...], options: dict[str, Any], module: Any, pretrained: bool | str
) -> nn.Module:
    if name == "linear":
        return nn.Flatten()
    if name in FROM_SCRATCH and len(shape) != 3:
        raise ValueError(
            f"backbone={name!r} needs images, but X is a table. If its rows are flat images, give "
            "their input_shape."
        )
    if name in FROM_SCRATCH:
        network = FROM_SCRATCH[name](shape, **options)
    elif module is None:
        return NamedBackbone(name, shape, pretrained, **options)
    else:
        network = build_module(module)
    if isinstance(pretrained, str):
        weights = read_weights(pretrained)
        with explain_weights(name, pretrained):
            load_weights(network, weights)
    return network


def build_module(part: Backbone) -> nn.Module:
    """Return a copy of a user's module. As in skorch, options build a new one from its class."""
    module, options = unpack(part)
    factory = module if isinstance(module, type) else type(module)
    return factory(**options) if options or module is factory else copy.deepcopy(module)


class Members(nn.ModuleList):
    """Separate networks that read the same batch, with their features stacked."""

    channels_last = True

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.channels_last else x.contiguous()
        features = [member(x).flatten(1) for member in self]
        return features[0] if len(features) == 1 else torch.stack(features)


def is_users_module(backbone: Backbone) -> bool:
    """Say whether the ``backbone`` parameter is a module or a module's class."""
    return not isinstance(unpack(backbone)[0], str)


def has_trainable_weights(backbone: Backbone) -> bool:
    """Say whether the ``backbone`` parameter stands for a network that can learn."""
    if not is_users_module(backbone):
        return unpack(backbone)[0] != "linear"
    return any(parameter.requires_grad for parameter in build_module(backbone).parameters())


def resolve_backbone(
    backbone: Backbone, pretrained: bool | str | os.PathLike | None
) -> tuple[str, dict[str, object], bool | str, bool]:
    """Return the name, options and weights that two parameters mean, and if a hub has the name."""
    name, options = unpack(backbone)
    automatic = isinstance(pretrained, str) and pretrained == "auto"
    pretrained = (
        os.fspath(pretrained) if isinstance(pretrained, os.PathLike) else pretrained or False
    )
    if is_users_module(backbone):
        name, options = "module", {}

    has_weights = name not in ("module", "mlp", "linear", *FROM_SCRATCH)
    pretrained = has_weights if automatic else pretrained
    if (pretrained is True and not has_weights) or (pretrained and name in ("mlp", "linear")):
        raise ValueError(f"There are no pretrained weights for the backbone {name!r}.")
    return name, options, pretrained, has_weights


def pretrained_size(shape: tuple[int, ...], device: torch.device) -> int:
    """Return the shorter side at which a frozen network sees images: a GPU affords more pixels."""
    side, area = min(shape[1:]), math.prod(shape[1:])
    least, most = (224, 256) if device.type == "cuda" else (154, 232)
    wanted = min(max(area**0.5, least), most) if max(shape[1:]) <= 256 else area**0.5
    return round(side * wanted / area**0.5)


@torch.no_grad()
def _probe(backbone: Any, shape: tuple[int, ...], dtype: str | None) -> int:
    """Run two blank rows through the backbone, settle its memory layout, and count features."""
    blank = torch.zeros(2, *shape, dtype=torch.float32)
    backbone.to("cpu", torch.float32).eval()
    if dtype is not None:  # zeros would often be padding, and so sequences of no length
        blank = torch.ones_like(blank, dtype=getattr(torch, dtype))
    elif len(shape) == 3:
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
