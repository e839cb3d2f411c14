"""Torch's modules as ONNX graphs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import torch
from torch import Tensor, nn

_OPSET = 20


def trace(module: nn.Module, *examples: Tensor, n_free_axes: int = 1) -> onnx.ModelProto:
    """Return a module's graph, in which the inputs' leading axes may have any length."""
    axes = dict.fromkeys(range(n_free_axes), torch.export.Dim.DYNAMIC)
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=["raw"],
            dynamic_shapes=(axes,) * len(examples),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    traced = program.model_proto
    for node in traced.graph.node:
        del node.metadata_props[:]  # which name this machine's source files
    return traced


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide what the exporter says about its own insides."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
