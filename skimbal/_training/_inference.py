"""Making prediction fast: the batch size, batch norm folded into convolutions, leaner pooling."""

import copy
import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from skimbal.backbones._rewrites import plain_sequences

# With fewer rows than this, copying the network would take longer than folding saves.
_WORTH_FOLDING = 512


def prediction_batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    """Return how many rows to predict at once: on a CPU, few enough to stay in its cache."""
    if len(shape) == 1:
        return max(1, min(2**21 // max(shape[0], 1), 2**14 if device.type == "cuda" else 1024))
    pixels = 2**22 if device.type == "cuda" else 2**17
    return max(4, min(pixels // math.prod(shape[1:]), 1024))


def for_inference(network: nn.Module, n_rows: int) -> Any:
    """Return the network in evaluation mode, or a faster copy that computes the same."""
    if network.training:
        network.eval()
    if n_rows < _WORTH_FOLDING or not (_foldable(network) or _halvings(network)):
        return network
    network = copy.deepcopy(network)
    for sequence, i in _foldable(network):
        pooled = isinstance(sequence[i + 1], nn.MaxPool2d)
        norm = i + 1 + pooled
        sequence[i] = fuse_conv_bn_eval(sequence[i], sequence[norm])
        sequence[norm] = nn.Identity()
    for sequence, i in _halvings(network):
        sequence[i] = _Halve(sequence[i])
    return network


class _Halve(nn.Module):
    """Max pooling of 2 x 2 cells. Torch's takes twice as long, since it notes where each was."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or x.shape[-2] % 2 or x.shape[-1] % 2:
            return self.pool(x)
        rows = torch.maximum(x[..., ::2, :], x[..., 1::2, :])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])


def _halvings(network: nn.Module) -> list[tuple[Any, int]]:
    return [
        (sequence, i)
        for sequence in plain_sequences(network)
        for i, layer in enumerate(sequence)
        if type(layer) is nn.MaxPool2d
        and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1)
        and not layer.return_indices
    ]


def _foldable(network: nn.Module) -> list[tuple[Any, int]]:
    """Find convolutions that are followed by batch norm, perhaps after max pooling."""
    found = []
    for sequence in plain_sequences(network):
        for i, (first, norm) in enumerate(pairwise(sequence)):
            pooled = type(norm) is nn.MaxPool2d and i + 2 < len(sequence)
            norm = sequence[i + 2] if pooled else norm
            if type(first) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d:
                continue
            # A maximum commutes only with a rising function.
            rising = not pooled or not norm.affine or bool((norm.weight > 0).all())
            if norm.track_running_stats and rising:
                found.append((sequence, i))
    return found
