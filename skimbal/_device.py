"""Where Torch computes, in which precision, and from which random state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

CPU = torch.device("cpu")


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


def has_fast_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware multiplies bfloat16 numbers natively."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse a step's large blocks, which it would map and zero anew for each step.

    It does so for blocks up to the largest that it has seen freed, to a limit of 32 MB.
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8, device=CPU)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators that work on ``device`` draws from, and no others."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def private_random_scope(seed: int, device: torch.device) -> Iterator[None]:
    """Run a block from ``seed``, and give the caller's random state back afterwards."""
    cards = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=cards, device_type="cuda"):
        seed_torch(seed, device)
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
