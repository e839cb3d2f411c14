"""Local files of pretrained weights."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn


class WrongWeightsError(ValueError):
    """A file's weights do not fit the network."""


def read_weights(file: str | os.PathLike) -> dict[str, Tensor]:
    """Return the tensors of a safetensors or Torch file, without running code from it."""
    if Path(file).suffix.lower() == ".safetensors":
        return load_file(file)
    return torch.load(file, "cpu", weights_only=True)


def holds_resnet(pretrained: object) -> bool:
    """Say whether the ``pretrained`` parameter is a file with a ResNet's weights."""
    if not isinstance(pretrained, (str, os.PathLike)) or not Path(pretrained).is_file():
        return False
    return "layer1.0.conv1.weight" in read_weights(pretrained)


def load_weights(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """Fill every parameter from weights, which may also hold a classifier."""
    try:
        missing = network.load_state_dict(weights, strict=False).missing_keys
    except RuntimeError as error:
        raise WrongWeightsError(str(error)) from None
    check_none_missing(missing)


def check_none_missing(missing: Sequence[str]) -> None:
    """Raise if a file left any parameters unfilled."""
    if missing:
        raise WrongWeightsError(f"It lacks {missing[:3]}.")
