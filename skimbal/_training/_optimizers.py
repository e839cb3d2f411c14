"""Optimizers by name or class."""

from typing import Any

import torch
from torch import nn

from skimbal._params import Configured, lookup, unpack
from skimbal._training._config import TrainConfig

_NAMES = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
_OPTIONS: dict[str, dict[str, Any]] = {"adamw": {"betas": (0.9, 0.95)}, "sgd": {"momentum": 0.9}}


def build_optimizer(
    optimizer: str | type | Configured, network: nn.Module, lr: float, config: TrainConfig
) -> torch.optim.Optimizer:
    """Build an optimizer in which only weight matrices and filters decay."""
    factory, options = unpack(optimizer)
    if isinstance(factory, str):
        options = {**_OPTIONS.get(factory, {}), **options}
        factory = lookup("optimizer", factory, _NAMES)
    if factory in (torch.optim.Adam, torch.optim.AdamW) and not next(network.parameters()).is_meta:
        options.setdefault("fused", not options.get("foreach"))
    weight_decay = options.pop("weight_decay", config.weight_decay)

    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = parameter.ndim > 1 and name.endswith("weight")
        groups.setdefault(weight_decay if decays else 0.0, []).append(parameter)
    built = factory(
        [{"params": members, "weight_decay": decay} for decay, members in groups.items()],
        **{"lr": lr, **options},
    )
    for group in built.param_groups:
        group["initial_lr"] = group["lr"]
    return built
