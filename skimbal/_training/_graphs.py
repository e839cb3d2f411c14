"""Training steps as replays of a CUDA graph, which saves starting every kernel from Python."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

# A shorter epoch does not repay its capture.
_FEWEST_STEPS = 16
_TORCH_LAYERS = (
    *("activation", "batchnorm", "container", "conv", "dropout", "flatten", "linear"),
    *("normalization", "padding", "pooling"),
)
# The classes of these packages start the same kernels in every step, and read nothing back.
_STATIC_CODE = (
    "skimbal.",
    *(f"torch.nn.modules.{kind}" for kind in _TORCH_LAYERS),
    *("timm.layers.adaptive_avgmax_pool", "timm.models._features", "timm.models.resnet"),
)


def should_replay(parts: Iterable[object], optimizer: Optimizer, n_steps: int) -> bool:
    """Say whether to replay an epoch on a card. ``parts`` are the step's layers and its loss."""
    choice = os.environ.get("SKIMBAL_CUDA_GRAPHS") or "0"
    if choice not in ("auto", "0", "1"):
        raise ValueError(f'SKIMBAL_CUDA_GRAPHS must be "auto", "0" or "1"; got {choice!r}.')
    if choice == "0" or n_steps < _FEWEST_STEPS or not _can_be_captured(optimizer):
        return False
    return choice == "1" or all(map(_is_static, parts))


def _can_be_captured(optimizer: Optimizer) -> bool:
    """Adam counts its steps on the card only if it is fused."""
    is_fused_adam = type(optimizer) in (Adam, AdamW) and optimizer.defaults["fused"]
    return is_fused_adam or type(optimizer) is SGD


def _is_static(part: object) -> bool:
    """Say whether a part is known to need no Python, which a replay does not run."""
    own = vars(part)
    has_hooks = any(value for name, value in own.items() if name.endswith("_hooks"))
    counts_batches = getattr(part, "momentum", 0) is None  # such a batch norm reads its count back
    is_altered = has_hooks or counts_batches or "forward" in own
    return type(part).__module__.startswith(_STATIC_CODE) and not is_altered


class ReplayedStep:
    """Stands in for ``step``, which trains on a batch and returns its losses.

    It serves one epoch, within which only the learning rates may change. The first call is a plain
    step, which creates the optimizer's state, and is then captured for batches of its size.
    """

    def __init__(self, step: Callable[..., Tensor], optimizer: Optimizer) -> None:
        self.step, self.optimizer = step, optimizer
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *batch: Tensor) -> Tensor:
        if self.graph is None:
            return self._step_and_capture(batch)
        if len(batch[0]) != len(self.batch[0]):
            self.graph.reset()  # this is the last batch, and it may need the graph's memory
            return self.step(*batch)
        for static, tensor in zip(self.batch, batch, strict=True):
            static.copy_(tensor)
        for rate, group in zip(self.rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        self.graph.replay()
        return self.losses.clone()

    def _step_and_capture(self, batch: tuple[Tensor, ...]) -> Tensor:
        device = batch[0].device
        self.batch = [tensor.clone() for tensor in batch]
        self.rates = [
            torch.zeros((), dtype=torch.float32, device=device) for _ in self.optimizer.param_groups
        ]
        self.graph, side = torch.cuda.CUDAGraph(), _side_stream(device)
        with torch.cuda.device(device):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                losses = self.step(*batch)
            torch.cuda.current_stream().wait_stream(side)
            capture = torch.cuda.graph(self.graph, stream=side, capture_error_mode="thread_local")
            with self._rates_on_the_card(), capture:
                self.losses = self.step(*self.batch)
        return losses

    @contextmanager
    def _rates_on_the_card(self) -> Iterator[None]:
        """Have the optimizer read its rates from tensors, since a graph fixes Python's numbers."""
        groups = self.optimizer.param_groups
        self.optimizer.param_groups = [
            group | {"lr": rate, "fused": True, "foreach": False, "capturable": True}
            for group, rate in zip(groups, self.rates, strict=True)
        ]
        try:
            yield
        finally:
            self.optimizer.param_groups = groups


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the one stream that captures use, since cuBLAS keeps memory for each that it meets."""
    return torch.cuda.Stream(device)
