"""Running a network over many rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skimbal._device import autocast
from skimbal._inputs import TensorSource
from skimbal._progress import progress_bar
from skimbal._training._batches import Rows, iterate


def prediction_batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    """Return how many rows to predict at once: on a CPU, few enough to stay in its cache."""
    if len(shape) == 1:
        return max(1, min(2**21 // max(shape[0], 1), 2**14 if device.type == "cuda" else 2048))
    pixels = 2**22 if device.type == "cuda" else 2**17
    return max(16 if math.prod(shape) < 2**18 else 4, min(pixels // math.prod(shape[1:]), 1024))


def collect(
    function: Callable[[Tensor], Tensor],
    rows: Rows,
    backbone: Any,
    device: torch.device,
    precision: str,
    verbose: bool | int | str = False,
) -> Tensor:
    """Return ``function`` of every prepared row, on the CPU, in batches that suit ``backbone``."""
    result, start = torch.empty(0), 0
    size = prediction_batch_size(rows.shape[1:] if rows.encoded else backbone.working_shape, device)
    with progress_bar(verbose, total=len(rows), desc="features", leave=False) as bar:
        for (x,) in iterate(rows, size, device):
            with torch.no_grad(), autocast(device, precision):
                part = _in_halves_if_need_be(function, x)
            if not start:
                dtype = torch.promote_types(part.dtype, torch.float32)
                result = torch.empty(len(rows), *part.shape[1:], dtype=dtype)
            result[start : (start := start + len(part))] = part
            bar.update(len(part))
    if not np.isfinite(result.numpy()).all():
        raise ValueError(
            "The network's output is not finite: training diverged, or X is far outside the "
            "training data. Lower lr, or check the backbone."
        )
    return result


def _in_halves_if_need_be(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    try:
        return function(x)
    except torch.OutOfMemoryError:
        if len(x) == 1:
            raise
    return torch.cat([_in_halves_if_need_be(function, half) for half in x.tensor_split(2)])


def encode(
    backbone: nn.Module, rows: Rows, device: torch.device, precision: str, verbose: bool | int | str
) -> Rows:
    """Return the same rows as a backbone's features, so that a frozen one sees each only once."""
    features = collect(backbone.to(device).eval(), rows, backbone, device, precision, verbose)
    source = TensorSource(features).to(device)
    return replace(rows, reader=None, source=source, index=np.arange(len(rows)), encoded=True)
