"""Where Torch computes, in which precision, and from which random state."""

import copy
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

CPU = torch.device("cpu")
_GENERATORS = threading.RLock()
_FIRST_PROCESS = os.getpid()
# The process that has used a card. CUDA does not survive a fork, so its children cannot.
_CUDA_PROCESS: set[int] = set()
_COPIES: WeakKeyDictionary[nn.Module, dict[torch.device, nn.Module]] = WeakKeyDictionary()
# For each layer of a fitted model that is on a card, its tensors' values on the CPU, by name.
_SPARES: WeakKeyDictionary[nn.Module, dict[str, Tensor]] = WeakKeyDictionary()
_MOVING = threading.Lock()


class Placement(NamedTuple):
    """Where a frozen network runs, in which precision, and how loudly."""

    device: torch.device
    precision: str
    verbose: bool | int | str = False

    @classmethod
    def on(cls, device: torch.device, precision: str, verbose: bool | int | str) -> "Placement":
        """Return the placement in which the precision "auto" is bfloat16 where that is faster."""
        if precision == "auto":
            precision = "bfloat16" if has_fast_bfloat16(device) else "float32"
        return cls(device, precision, verbose)


@cache
def _cuda_works() -> bool:
    """Say whether there is a card that this build of Torch has kernels for."""
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add_(1))
    except RuntimeError:
        return False


def _forked_from_cuda() -> bool:
    return bool(_CUDA_PROCESS - {os.getpid()})


def _can_use_cuda() -> bool:
    return not _forked_from_cuda() and _cuda_works()


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device to fit on: for "auto", CUDA when there is one."""
    if device == "auto":
        device = "cuda" if _can_use_cuda() else "cpu"
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N"; got {device!r}.')
    found = torch.device(device)
    if found.type == "cpu":
        return CPU
    if not torch.cuda.is_available():
        raise ValueError(f'device={device!r}, but Torch sees no CUDA device. Use device="auto".')
    if _forked_from_cuda():
        raise ValueError(
            f"device={device!r}, but this process was forked from one that had used CUDA. Start "
            'processes with "spawn", or use device="auto".'
        )
    _CUDA_PROCESS.add(os.getpid())
    if found.index is not None:
        return found
    # torchrun gives each process its own card; a scheduler may have hidden all the others.
    rank = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    return torch.device("cuda", rank % torch.cuda.device_count())


def prediction_device(device: str | torch.device) -> torch.device:
    """Return the device to predict on; a model also runs on a host that lacks its card."""
    kind, _, number = str(device).partition(":")
    if kind != "cuda":
        return resolve_device(device)
    present = _can_use_cuda() and int(number or 0) < torch.cuda.device_count()
    return resolve_device(device if present else "auto")


def on_device[Module: nn.Module](module: Module, device: torch.device) -> Module:
    """Return a fitted module that is on the CPU, or its copy on a card, which is made once.

    The original stays where a forked process can read it. It must not change afterwards.
    """
    if device.type == "cpu":
        return module
    copies = _COPIES.setdefault(module, {})
    if device not in copies:
        copies[device] = copy.deepcopy(module).to(device)
    return cast(Module, copies[device])


def settle(module: nn.Module, device: torch.device) -> None:
    """Move a fitted module in place. On a card, it keeps spare values for forked processes."""
    with _MOVING, torch.inference_mode(False):
        for layer in module.modules():
            if device.type == "cuda":
                _SPARES[layer] = {name: own.detach().cpu() for name, own in _own_tensors(layer)}
            else:
                _SPARES.pop(layer, None)
        module.to(device)


def _own_tensors(layer: nn.Module) -> list[tuple[str, Tensor]]:
    return [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]


def _leave_the_card() -> None:
    """In a forked process, which cannot even read the card, put the spare values in place."""
    global _MOVING
    _MOVING = threading.Lock()  # a thread that held it was left behind
    for layer, spares in _SPARES.items():
        for name, tensor in _own_tensors(layer):
            if tensor.is_cuda and name in spares:
                tensor.data = spares[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_card)


def multiplies_in_full(device: torch.device) -> bool:
    """Say whether float32 products keep all their bits, which the user may have given up."""
    square = torch.full((64, 64), 1 + 2**-16, dtype=torch.float32, device=device)
    return bool((square @ torch.eye(64, dtype=torch.float32, device=device))[0, 0] > 1)


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware multiplies bfloat16 numbers natively."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    from llvmlite.binding import get_host_cpu_features

    return get_host_cpu_features().get("avx512bf16", False)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the context in which a network runs in "float32" or "bfloat16"."""
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=precision == "bfloat16")


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Run a block from ``seed``, and give the caller's random state back afterwards.

    Users' layers draw from Torch's global generators, so threads take turns at such blocks.
    """
    cards = [device.index] if device.type == "cuda" else []
    with _GENERATORS, torch.random.fork_rng(devices=cards, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for card in cards:
            torch.cuda.default_generators[card].manual_seed(seed)
        yield


@contextmanager
def thread_limit(n_threads: int | None) -> Iterator[None]:
    """Run a block on ``n_threads`` threads, if given, and restore Torch's setting afterwards."""
    if n_threads is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def safe_threads() -> AbstractContextManager[None]:
    """Use one thread in a forked process, which would wait forever for its parent's."""
    return thread_limit(None if os.getpid() == _FIRST_PROCESS else 1)


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Add to Torch's out-of-memory error what the user should lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise torch.OutOfMemoryError(
            f'The GPU ran out of memory. Lower {advice}, or use device="cpu".'
        ) from error
