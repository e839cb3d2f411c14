"""Checkpoint files, each named after the data and settings that it belongs to."""

import functools
import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from skimbal._files import replacing


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the state after the last whole epoch, if there is one."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # Torch writes checksums, and never reads them
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} does not match its checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ValueError(
            f"The checkpoint {str(path)!r} is damaged. Delete it to start afresh."
        ) from error


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace the state, or raise and leave the last one whole."""
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            torch.save(state, file)
    except (OSError, RuntimeError) as error:  # Torch reports a full disk as a RuntimeError
        cause = error.__context__ or error
        raise OSError(f"Cannot write the checkpoint {str(path)!r}: {cause}") from error


def remember_seed(path: Path, seed: int) -> int:
    """Return the seed of the fit that is being resumed, or store this one for later."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(str(seed))
    return int(path.read_text())


def fingerprint(*things: Any) -> str:
    """Return a name for data and settings that is equal across processes. Code counts by name."""
    return hashlib.blake2b(b";".join(_contents(things, depth=8)), digest_size=12).hexdigest()


def _settings(module: nn.Module) -> dict[str, object]:
    """Return a module's options, such as ``label_smoothing``, which its ``repr`` may not show."""
    public = {n: v for n, v in vars(module).items() if n[0] != "_" and n != "training"}
    return {n: v for n, v in public.items() if isinstance(v, (str, int, float, torch.Tensor))}


def _contents(thing: Any, depth: int) -> Iterator[bytes]:
    yield getattr(thing, "__qualname__", type(thing).__qualname__).encode()
    parts: Any = ()
    if isinstance(thing, torch.Tensor):
        thing = thing.double().numpy(force=True)
    if isinstance(thing, np.ndarray) and thing.dtype != object:
        yield repr(thing.shape).encode() + hashlib.blake2b(thing.tobytes()).digest()
    elif isinstance(thing, (str, int, float, np.generic, Path)):
        yield repr(thing).encode()
    elif isinstance(thing, nn.Module):
        parts = [
            repr(thing),
            *(_settings(part) for part in thing.modules()),
            *(v for v in thing.state_dict().values() if not nn.parameter.is_lazy(v)),
        ]
    elif isinstance(thing, (list, tuple, np.ndarray, Mapping)):
        parts = thing.items() if isinstance(thing, Mapping) else thing
    elif isinstance(thing, functools.partial):
        parts = [thing.func, thing.args, thing.keywords]
    elif isinstance(thing, np.random.RandomState):
        parts = thing.get_state()
    elif hasattr(thing, "columns"):
        parts = [list(thing.columns), list(getattr(thing, "index", ())), thing.to_numpy()]
    elif not isinstance(thing, type):
        parts = getattr(thing, "__dict__", {}).items()
    for part in parts if depth else ():
        yield from _contents(part, depth - 1)
