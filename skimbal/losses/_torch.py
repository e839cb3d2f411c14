"""Torch's own losses, whose settings are known and are plain data."""

import inspect
from typing import Any

from torch import nn

#: Their classes, by name.
TORCH_LOSSES = {name: cls for name, cls in vars(nn).items() if name.endswith("Loss")}


def is_torch_loss(loss: object) -> bool:
    """Say whether this is one of Torch's losses or their classes, and no subclass."""
    cls = loss if isinstance(loss, type) else type(loss)
    return TORCH_LOSSES.get(cls.__name__) is cls


def torch_loss_options(loss: object) -> dict[str, Any]:
    """Return the arguments that build one of Torch's losses again; a class has none."""
    names = () if isinstance(loss, type) else inspect.signature(type(loss)).parameters
    return {name: getattr(loss, name) for name in names if hasattr(loss, name)}
