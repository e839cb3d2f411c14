"""Whether a user's own module wants a table, images, or ``X`` as it is. Trial batches tell."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._device import seeded
from skimbal._inputs._as_given import ArrayReader, array_reader, sample_rows
from skimbal._inputs._images import channels_first
from skimbal.backbones import Backbone, build_module

_LOOKUPS = (nn.Embedding, nn.EmbeddingBag)
_FOR_SEQUENCES = (nn.RNNBase, nn.RNNCellBase, nn.Conv1d, nn.MultiheadAttention, *_LOOKUPS)
# What a module makes of a batch, from worst to best.
_FAILS, _GIVES_MAPS, _GIVES_FEATURES = range(3)


def reader_for_module(backbone: Backbone, X: Any, forced: bool) -> ArrayReader | None:
    """Return a reader that leaves ``X`` as it is, or None if it is a table or images."""
    sample = sample_rows(X)
    if sample is None:
        if forced:
            raise ValueError('input_shape="as_given" needs rows that are arrays of numbers.')
        return None
    shape, are_integers = sample.shape[1:], sample.dtype.kind in "iu"
    if len(shape) == 1 and not are_integers:
        return None
    with seeded(0):  # building and running a module may draw random numbers
        module = build_module(backbone).to("cpu", torch.float32).eval()
        if are_integers and _looks_up(module, shape):
            return array_reader(shape, "int64")
        if len(shape) == 1:
            readings = ["int64", None] if forced else [None, "int64"]
        else:
            readings = ["float32", "int64"] if are_integers else ["float32"]
            if len(shape) <= 3 and not forced:
                readings.insert(len(readings) if _seem_sequences(module, sample) else 0, None)
        dtype = _best_reading(module, shape, readings)
    return None if dtype is None else array_reader(shape, dtype)


def _seem_sequences(module: nn.Module, sample: NDArray) -> bool:
    layers = list(module.modules())
    if sample.ndim != 3 or sample.dtype == np.uint8:
        return False
    if any(isinstance(layer, nn.Conv2d) for layer in layers):
        return False
    return any(isinstance(layer, _FOR_SEQUENCES) for layer in layers) or bool((sample < 0).any())


def _best_reading(module: nn.Module, shape: tuple[int, ...], readings: list[Any]) -> str | None:
    """Return the first reading that suits the module best: a dtype, or None for the usual one."""
    results = []
    for dtype in readings:
        as_images = dtype is None and len(shape) > 1
        batch = _ones(channels_first(shape) if as_images else shape, dtype or "float32")
        results.append(_try(copy.deepcopy(module), batch))
        if results[-1] == _GIVES_FEATURES:
            break
    return readings[int(np.argmax(results))]


def _looks_up(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Say whether the input's values reach an embedding, which may also be one of positions."""
    if not any(isinstance(layer, _LOOKUPS) for layer in module.modules()):
        return False
    module, indices = copy.deepcopy(module), []
    for layer in module.modules():
        if isinstance(layer, _LOOKUPS):
            layer.register_forward_pre_hook(lambda _, inputs: indices.extend(inputs[:1]))
    batch = _ones(shape, "int64")
    if _try(module, batch) == _FAILS:
        return False
    of_ones = [own.tolist() for own in indices]
    indices.clear()
    _try(module, batch * 0)
    return of_ones != [own.tolist() for own in indices]


def _ones(shape: tuple[int, ...], dtype: str) -> Tensor:
    """Return two rows. Zeros would often be padding, and so sequences of no length."""
    return torch.ones(2, *shape, dtype=getattr(torch, dtype))


@torch.no_grad()
def _try(module: nn.Module, batch: Tensor) -> int:
    try:
        output = module(batch)
    except Exception:  # a module refuses a batch in its own way, down to an ``assert``
        return _FAILS
    if not isinstance(output, Tensor) or output.shape[:1] != batch.shape[:1]:
        return _FAILS
    return _GIVES_FEATURES if output.ndim == 2 else _GIVES_MAPS
