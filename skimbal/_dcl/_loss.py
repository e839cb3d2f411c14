"""From the ``loss`` parameter to the loss that a fit trains with."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from skimbal._dcl._torch_loss import TorchLoss
from skimbal._device import seeded
from skimbal._inputs import as_array
from skimbal._params import Configured, unpack
from skimbal.losses import CrossEntropy, get_loss
from skimbal.losses._torch import is_torch_loss, torch_loss_options

LossLike = str | CrossEntropy | nn.Module | type | Configured | Callable[[Tensor, Tensor], Tensor]


class _Function(nn.Module):
    """A function of logits and targets, with its options."""

    def __init__(self, function: Callable[..., Tensor], options: dict[str, Any]) -> None:
        super().__init__()
        self.function, self.options = function, options

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return self.function(logits, target, **self.options)

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


def loss_with_options(loss: LossLike) -> CrossEntropy | Configured:
    """Return a loss in a form that takes ``loss__option``."""
    return get_loss(loss) if isinstance(loss, str) else Configured(loss)


def build_loss(loss: LossLike, sizes: list[int], seed: int) -> CrossEntropy:
    """Return the loss for attributes of these sizes. Training it leaves the user's as it was."""
    with seeded(seed):  # building a module draws its first weights
        built = _instance(*unpack(loss))
        if not isinstance(built, CrossEntropy):
            return TorchLoss(built.float(), sizes)
    return built


def _instance(part: Any, options: dict[str, Any]) -> Any:
    if isinstance(part, str):
        return get_loss(part).set_params(**options)
    if is_torch_loss(part):
        options = torch_loss_options(part) | options
        for name in {"weight", "pos_weight"} & set(options):
            if options[name] is not None:
                options[name] = torch.tensor(as_array(options[name]), dtype=torch.float32)
    if isinstance(part, type) or (options and isinstance(part, nn.Module)):
        factory = part if isinstance(part, type) else type(part)  # as in skorch
        part, options = factory(**options), {}
    if isinstance(part, CrossEntropy) and trainable_parts(part) is None:
        return part
    if isinstance(part, (CrossEntropy, nn.Module)):
        return copy.deepcopy(part)
    return _Function(part, options)


def trainable_parts(loss: CrossEntropy) -> nn.Module | None:
    """Return a module that holds the loss's parameters and modules, if it has any."""
    if isinstance(loss, TorchLoss):
        return loss.module
    if isinstance(loss, nn.Module):
        return loss
    parts = nn.Module()
    for name, value in vars(loss).items():
        items = list(value) if isinstance(value, (list, tuple)) else [value]
        for place, item in enumerate(value.values() if isinstance(value, dict) else items):
            if isinstance(item, (nn.Module, nn.Parameter)):
                setattr(parts, name if item is value else f"{name}_{place}", item)
    return parts if [*parts.parameters(), *parts.children()] else None
