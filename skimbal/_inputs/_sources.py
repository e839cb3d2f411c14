"""Sources hand out raw rows by number; readers open them and prepare their rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._progress import progress_bar
from skimbal._typing import Matrix

#: How many values to handle at once: enough to hide Python, few enough for a processor's cache.
CHUNK_VALUES = 2**21


def concatenate(chunks: list[Tensor]) -> Tensor:
    """Join raw rows. Among floats, which run to 1, 8-bit pixels are scaled to do the same."""
    if len({chunk.dtype for chunk in chunks}) > 1:
        chunks = [chunk.float() / 255 if chunk.dtype == torch.uint8 else chunk for chunk in chunks]
    return torch.cat(chunks)


class Source(ABC):
    """Rows of one shape that can be fetched by number."""

    #: Whether fetching is slow, and safe to do from another thread ahead of its use.
    prefetch = False

    def __init__(self, n_rows: int, shape: tuple[int, ...]) -> None:
        self.n_rows = n_rows
        self.shape = shape
        self.chunk_rows = max(1, CHUNK_VALUES // math.prod(shape))

    def __len__(self) -> int:
        return self.n_rows

    @abstractmethod
    def take(self, rows: NDArray) -> Tensor:
        """Return the given rows: float64 for a table, and uint8 or float32 for pixels."""

    def chunks(self, rows: NDArray, verbose: bool | int | str = False) -> Iterator[Tensor]:
        """Yield the given rows, a chunk at a time."""
        starts = range(0, len(rows), self.chunk_rows)
        for start in progress_bar(verbose, starts, desc="reading", leave=False):
            yield self.take(rows[start : start + self.chunk_rows])

    def to(self, device: torch.device) -> "Source":
        """Return these rows held on a GPU if they fill under a third of its free memory."""
        if device.type != "cuda":
            return self
        rows = np.arange(len(self))
        first = self.take(rows[:1])
        if first.nbytes * len(self) > torch.cuda.mem_get_info(device)[0] / 3:
            return self
        try:
            return TensorSource(concatenate([chunk.to(device) for chunk in self.chunks(rows)]))
        except torch.OutOfMemoryError:  # another process took the room, so the rows stream
            return self


class ArraySource(Source):
    """Rows of an array, memory map or sparse matrix, converted only when they are fetched."""

    def __init__(
        self, array: Matrix, shape: tuple[int, ...], convert: Callable[..., Tensor]
    ) -> None:
        super().__init__(array.shape[0], shape)
        self.array = array
        self.convert = convert

    def take(self, rows: NDArray) -> Tensor:
        return self.convert(self.array[rows])


class TensorSource(Source):
    """Rows that are already converted, on any device."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(len(tensor), tuple(tensor.shape[1:]))
        self.tensor = tensor

    def take(self, rows: NDArray) -> Tensor:
        return self.tensor[torch.from_numpy(rows).to(self.tensor.device, non_blocking=True)]


class LazySource(Source):
    """Images that are loaded one by one.

    Files (``shareable``) may be loaded by several threads, and as many as fit in ``cache_bytes``
    are kept. Epochs visit rows in random order, so keeping the first ones is as good as any
    eviction rule. A user's Dataset may be random and need not be thread-safe, so it gets neither.
    """

    def __init__(
        self,
        n_rows: int,
        shape: tuple[int, ...],
        load: Callable[[NDArray], Tensor],
        shareable: bool,
        cache_bytes: float,
        threaded: bool,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(n_rows, shape)
        self.load, self.threaded = load, threaded
        self.prefetch = shareable
        n_cached = (
            min(n_rows, int(cache_bytes // (math.prod(shape) * dtype.itemsize))) if shareable else 0
        )
        channels, height, width = shape
        cache = torch.empty(n_cached, height, width, channels, dtype=dtype)
        self.cache = cache.permute(0, 3, 1, 2)
        self.cached = np.zeros(n_rows, dtype=bool)

    def to(self, device: torch.device) -> Source:
        return super().to(device) if self.prefetch else self

    def take(self, rows: NDArray) -> Tensor:
        if not self.prefetch:
            return self.load(rows)
        hit = self.cached[rows]
        if hit.all():
            return self.cache[rows]
        missing = rows[~hit]
        loaded = self._load_in_threads(missing) if self.threaded else self.load(missing)
        if loaded.dtype != self.cache.dtype:  # a deep file among 8-bit ones, or the reverse
            return self.load(rows)
        kept = missing < len(self.cache)
        self.cache[missing[kept]] = loaded[kept]
        self.cached[missing[kept]] = True
        if not hit.any():
            return loaded
        chunk = self.cache[np.where(hit, rows, 0)]
        chunk[~hit] = loaded
        return chunk

    def _load_in_threads(self, rows: NDArray) -> Tensor:
        n_threads = min(torch.get_num_threads(), len(rows))
        with ThreadPoolExecutor(n_threads) as pool:
            return concatenate(list(pool.map(self.load, np.array_split(rows, n_threads))))


class Reader(ABC):
    """What a fit learned about its input. It holds no training rows."""

    kind: ClassVar[str]
    n_features: int

    def get_state(self) -> dict[str, Any]:
        """Return arrays and settings from which ``reader_from_state`` builds this again."""
        return {"kind": self.kind, **vars(self)}

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one prepared row."""

    @abstractmethod
    def open(self, X: Any, cache_bytes: float = 0) -> Source:
        """Check that ``X`` is like the training data, and return its rows."""

    @abstractmethod
    def scan(self, chunks: Iterable[Tensor]) -> tuple[NDArray, Source | None]:
        """Read training rows once; return a key that equal ones share, and any thumbnails."""

    @abstractmethod
    def fit(self, source: Source, rows: NDArray, weights: NDArray) -> None:
        """Learn what ``transform`` needs."""

    @abstractmethod
    def transform(self, raw: Tensor) -> Tensor:
        """Turn raw rows into a network's float32 input, on their own device."""


def flattened(reader: Reader, source: Source) -> Source:
    """Return a source of the same rows, prepared and flattened as they are fetched."""

    def convert(rows: NDArray) -> Tensor:
        return reader.transform(source.take(rows)).flatten(1)

    return ArraySource(np.arange(len(source)), (math.prod(reader.shape),), convert)
