"""Remembering what a frozen network made of each image or text."""

import os
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: From the numbers of some items to a row of values for each.
Encode = Callable[[list[int]], NDArray]

_FOLDER: ContextVar[Path | None] = ContextVar("folder", default=None)
_MEMORY: ContextVar[dict[Hashable, NDArray] | None] = ContextVar("memory", default=None)
# Seconds to wait while another process writes.
_PATIENCE = 600
_N_SAMPLED = 256


@contextmanager
def caching_in(folder: str | os.PathLike | None) -> Iterator[None]:
    """Have ``from_disk`` use this folder within a block."""
    token = _FOLDER.set(None if folder is None else Path(folder).expanduser())
    try:
        yield
    finally:
        _FOLDER.reset(token)


@contextmanager
def remembering() -> Iterator[None]:
    """Have ``from_memory`` keep what it has encoded, until the end of a block."""
    token = _MEMORY.set({})
    try:
        yield
    finally:
        _MEMORY.reset(token)


def has_cache() -> bool:
    """Say whether there is a folder for ``from_disk``."""
    return _FOLDER.get() is not None


def network_name(weights: Iterable[Any], *settings: object) -> str:
    """Return a name that differs between networks, from a sample of each array of weights."""
    digest = sha256(repr(settings).encode())
    for array in weights:
        values = array.reshape(-1)
        digest.update(np.array(values[:: 1 + len(values) // _N_SAMPLED].tolist()).tobytes())
    return digest.hexdigest()[:32]


def from_disk(network: str, items: Sequence[bytes], encode: Encode, dtype: type) -> NDArray:
    """Return each item's values as ``dtype``. Only those that the folder lacks are encoded."""
    folder = _FOLDER.get()
    assert folder is not None
    folder.mkdir(parents=True, exist_ok=True)
    keys = [sha256(item).digest() for item in items]
    with _opened(folder / f"{network}.sqlite") as database:
        database.execute("CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, value BLOB)")
        known: dict[Hashable, NDArray] = {}
        for key in keys:
            for (value,) in database.execute("SELECT value FROM items WHERE key = ?", (key,)):
                known[key] = np.frombuffer(value, dtype)
        new = _complete(known, keys, lambda rows: encode(rows).astype(dtype))
        with database:
            records = ((key, known[key].tobytes()) for key in new)
            database.executemany("INSERT OR IGNORE INTO items VALUES (?, ?)", records)
    return np.stack([known[key] for key in keys])


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE)) as database:
            yield database
    except sqlite3.Error as error:
        raise OSError(
            f"Cannot use {str(path)!r} in cache_dir: {error}. The file may safely be deleted."
        ) from error


def from_memory(keys: Sequence[Hashable], encode: Encode) -> NDArray:
    """Return the values for each key. Within ``remembering``, none is encoded twice."""
    known = _MEMORY.get()
    if known is None:
        return encode(list(range(len(keys))))
    _complete(known, keys, encode)
    return np.stack([known[key] for key in keys])


def _complete(
    known: dict[Hashable, NDArray], keys: Sequence[Hashable], encode: Encode
) -> list[Hashable]:
    """Add the keys that are missing, and return those."""
    rows = [row for row, key in enumerate(keys) if key not in known]
    new = [keys[row] for row in rows]
    if rows:
        known.update(zip(new, encode(rows), strict=True))
    return new
