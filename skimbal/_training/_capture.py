"""The forward and backward pass of a step, captured once and replayed for each later batch."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from skimbal._training._recording import Recording

#: From a batch and its targets to the losses, leaving each parameter's gradient in ``grad``.
Differentiate = Callable[[Tensor, Tensor], Tensor]

# Code that is known to run the same kernels for every batch. Other code might count its calls, draw
# from Python's generator or give a parameter new memory, none of which a capture can see.
_STEADY = (
    *("skimbal.", "torch.nn.modules.", "torch.nn.functional", "torch.optim."),
    *("torchvision.models.resnet", "timm.models.resnet"),
    *("timm.models._features", "timm.layers.adaptive_avgmax_pool"),
)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Torch notes in a global variable whether anything is recording.
_ONE_AT_A_TIME = threading.Lock()


def suits_capture(shape: tuple[int, ...], device: torch.device) -> bool:
    """Say whether to capture steps on batches of this shape."""
    if device.type == "cuda":  # a process can capture only one graph at a time
        return threading.current_thread() is threading.main_thread()
    return len(shape) == 2  # a CPU's convolutions cannot write into given memory


def is_steady(network: nn.Module, *others: Any) -> bool:
    """Say whether a network, the functions that it holds, and other objects are all known code."""
    parts = list(network.modules())
    hooks = [getattr(part, name) for part in parts for name in _HOOKS]
    hooks += [getattr(nn.modules.module, f"_global{name}") for name in _HOOKS]
    hooks += [parameter._backward_hooks for parameter in network.parameters()]
    held = [value for part in parts for value in vars(part).values() if callable(value)]
    code = [*parts, *held, *(other for other in others if other is not None)]
    origins = (str(getattr(thing, "__module__", "")) for thing in code)
    return not any(hooks) and all(origin.startswith(_STEADY) for origin in origins)


class Capture:
    """Stands in for ``differentiate``, on batches of the shape that it is first called with.

    Python does not run in a replay, so numbers that change must be in tensors that are updated in
    place. The returned losses are overwritten by the next call.
    """

    def __init__(self, differentiate: Differentiate, parameters: list[nn.Parameter]) -> None:
        self.differentiate, self.parameters = differentiate, parameters
        self.replay: Callable[[], None] | None = None
        self.tried = False

    def __call__(self, x: Tensor, target: Tensor) -> Tensor:
        if not self.tried:
            self.tried, self.x, self.target = True, x.clone(), target.clone()
            return self._capture_graph() if x.is_cuda else self._record()
        if self.replay is None or x.shape != self.x.shape:
            return self.differentiate(x, target)
        self.x.copy_(x)
        self.target.copy_(target)
        self.replay()
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        return self.losses

    def _run(self) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        self.losses = self.differentiate(self.x, self.target)
        self.gradients = [parameter.grad for parameter in self.parameters]
        return self.losses

    def _record(self) -> Tensor:
        with _ONE_AT_A_TIME, Recording(_most_bytes(self.x.device)) as recording:
            losses = self._run()
        if recording.repeatable:
            self.replay = recording.replay
        return losses

    def _capture_graph(self) -> Tensor:
        """Take this step on a side stream, to warm it up; then capture, which computes nothing."""
        with torch.cuda.device(self.x.device):
            main, side = torch.cuda.current_stream(), _side_stream(self.x.device)
            side.wait_stream(main)
            with torch.cuda.stream(side):
                losses, gradients = self._record(), self.gradients
            main.wait_stream(side)
            if self.replay is not None:
                graph = torch.cuda.CUDAGraph()
                self.replay = graph.replay
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    self._run()
                for parameter, gradient in zip(self.parameters, gradients, strict=True):
                    parameter.grad = gradient
        return losses


def _most_bytes(device: torch.device) -> float:
    """Return the memory that a capture may hold. A step that needs more gains little from one."""
    return min(2**31, torch.cuda.mem_get_info(device)[0] / 4) if device.type == "cuda" else 2**26


@cache
def _side_stream(device: torch.device) -> Any:
    """Return one stream for all fits, since cuBLAS keeps a workspace for every stream it meets."""
    return torch.cuda.Stream(device)
