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

    options = {"lr": lr, **options}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decay = weight_decay if parameter.ndim > 1 and name.endswith("weight") else 0.0
        own_lr = None if name.startswith("backbone.") else config.head_lr
        groups.setdefault((own_lr or options["lr"], decay), []).append(parameter)
    built = factory(
        [
            {"params": own, "lr": rate, "weight_decay": decay}
            for (rate, decay), own in groups.items()
        ],
        **options,
    )
    for group in built.param_groups:
        group["initial_lr"] = group["lr"]
    return built
