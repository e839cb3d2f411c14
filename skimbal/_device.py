"""Where Torch computes, in which precision, and from which random state."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

CPU = torch.device("cpu")
_GENERATORS = threading.RLock()


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device to fit on: for "auto", CUDA when there is one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N"; got {device!r}.')
    found = torch.device(device)
    if found.type == "cpu":
        return CPU
    if not torch.cuda.is_available():
        raise ValueError(f'device={device!r}, but Torch sees no CUDA device. Use device="auto".')
    if found.index is None:  # torchrun gives each process its own card
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    return found


def prediction_device(device: str | torch.device) -> torch.device:
    """Return the device to predict on; a model from a CUDA host also runs on one without."""
    return resolve_device(device) if torch.cuda.is_available() else CPU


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
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Add to Torch's out-of-memory error what the user should lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise torch.OutOfMemoryError(
            f'The GPU ran out of memory. Lower {advice}, or use device="cpu".'
        ) from error
