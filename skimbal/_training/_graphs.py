"""A step's forward and backward pass as a CUDA graph. It is off unless it is asked for."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn


def wants_graphs(device: torch.device) -> bool:
    """Say whether the user has switched CUDA graphs on."""
    return device.type == "cuda" and os.environ.get("SKIMBAL_CUDA_GRAPHS") == "1"


class CudaGraph:
    """Stands in for ``backward``, which returns a batch's losses and leaves their gradients.

    A replay runs no Python, so a graph serves one epoch, within which no schedule of a loss moves.
    """

    def __init__(
        self, backward: Callable[[Tensor, Tensor], Tensor], network: nn.Module, *batch: Tensor
    ) -> None:
        self.inputs, self.graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
        with torch.cuda.device(batch[0].device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # a capture needs one step to warm up
                backward(*self.inputs)
            torch.cuda.current_stream().wait_stream(side)
            network.zero_grad()
            with torch.cuda.graph(self.graph, stream=side, capture_error_mode="thread_local"):
                self.losses = backward(*self.inputs)
        self.gradients = [(parameter, parameter.grad) for parameter in network.parameters()]

    def __call__(self, *batch: Tensor) -> Tensor:
        for static, tensor in zip(self.inputs, batch, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        for parameter, gradient in self.gradients:
            parameter.grad = gradient
        return self.losses.clone()
