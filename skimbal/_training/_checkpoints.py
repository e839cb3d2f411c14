"""Checkpoint files, each named after the data and settings that it belongs to."""

import functools
import hashlib
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from skimbal._files import replacing

# The kinds of global variable that count as part of a function that reads them.
_SETTINGS = (int, float, str, tuple, np.ndarray, torch.nn.Module)


class Checkpoints:
    """The one file from which a run of training resumes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> dict[str, Any] | None:
        """Return the state after the last whole epoch, if there is one."""
        if not self.path.exists():
            return None
        try:
            return torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise ValueError(
                f"The checkpoint {str(self.path)!r} is damaged. Delete it to start afresh."
            ) from error

    def write(self, state: dict[str, Any]) -> None:
        """Replace the state, or raise and leave the last one whole."""
        try:
            with replacing(self.path) as partial, partial.open("wb") as file:
                torch.save(state, file)
        except (OSError, RuntimeError) as error:  # Torch reports a full disk as a RuntimeError
            cause = error.__context__ or error
            raise OSError(f"Cannot write the checkpoint {str(self.path)!r}: {cause}") from error


def fingerprint(*things: Any) -> str:
    """Return a name that depends on the contents of ``things``, and is equal across processes.

    Pickle will not do: it refuses lambdas, and writes the addresses of tensors.
    """
    digest = hashlib.blake2b(digest_size=12)
    visited: dict[int, Any] = {}

    def visit(thing: Any) -> None:
        digest.update(type(thing).__qualname__.encode())
        if isinstance(thing, torch.Tensor):
            thing = thing.detach().cpu().double().numpy()
        if isinstance(thing, np.ndarray) and thing.dtype != object:
            digest.update(repr(thing.shape).encode() + thing.tobytes())
        elif (parts := _parts(thing)) is None:
            digest.update(repr(thing).encode() + b";")
        elif id(thing) not in visited:
            visited[id(thing)] = thing
            for part in parts:
                visit(part)
            del visited[id(thing)]
            digest.update(b";")

    visit(things)
    return digest.hexdigest()


def _parts(thing: Any) -> Any:
    """Return what a compound object consists of, or None if its repr says all."""
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, (list, tuple, np.ndarray)):
        return thing
    if isinstance(thing, (set, frozenset)):
        return sorted(thing, key=repr)
    if isinstance(thing, FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        read = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        settings = [value for value in read if isinstance(value, _SETTINGS)]
        return [thing.__code__, thing.__defaults__, *cells, *settings]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, np.random.RandomState):
        return thing.get_state()
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if hasattr(thing, "columns"):
        return [list(thing.columns), list(getattr(thing, "index", ())), thing.to_numpy()]
    is_instance = hasattr(thing, "__dict__") and not isinstance(thing, (type, ModuleType))
    return [vars(thing)] if is_instance else None
