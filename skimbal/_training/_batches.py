"""Rows, and batches of them that are slices of a few large fetches."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from skorch.dataset import Dataset
from torch import Tensor

from skimbal._device import CPU
from skimbal._inputs import CHUNK_VALUES, Reader, Source


@dataclass
class Rows(Dataset):
    """Some rows of a source, with what training knows of each. This is skorch's dataset."""

    #: None if the source's rows are ready for the network.
    reader: Reader | None
    source: Source
    #: Row numbers in the source.
    index: NDArray
    #: Class numbers of shape (rows, attributes), with -1 for no label.
    codes: NDArray
    weights: NDArray
    #: Which members of an ensemble train on each row; or, of held-out rows, score it.
    members: NDArray
    #: A number that related rows share.
    groups: NDArray
    #: Whether the source holds a frozen backbone's features.
    encoded: bool = False

    @classmethod
    def of(cls, reader: Reader | None, source: Source, codes: NDArray | None = None) -> Self:
        """Return all of a source's rows, for every member."""
        n = len(source)
        codes = np.full((n, 1), -1) if codes is None else codes
        index, members = np.arange(n), np.ones((n, 1), dtype=bool)
        return cls(reader, source, index, codes, np.ones(n), members, index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of these rows as the network gets them."""
        return (len(self), *(self.reader or self.source).shape)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: NDArray) -> Self:
        fields = ("index", "codes", "weights", "members", "groups")
        return replace(self, **{name: getattr(self, name)[which] for name in fields})

    def features(self) -> Tensor:
        """Return all these rows as the network gets them, on the CPU."""
        return torch.cat([x.cpu() for (x,) in iterate(self, 4096, CPU)])

    def targets(self) -> NDArray:
        """Return class numbers for each member and attribute, with -1 where a member looks away."""
        return np.where(self.members[..., None], self.codes[:, None], -1).reshape(len(self), -1)

    def subsample_per_class(self, most: int) -> Self:
        """Keep ``most`` rows of each class, or of several attributes four times as many in all.

        Training rows are in the order of their hashes, so the first ones are a random sample.
        """
        if self.codes.shape[1] > 1:
            return self[np.arange(min(len(self), 4 * most))]
        order = np.argsort(self.codes[:, 0], kind="stable")
        labels = self.codes[order, 0]
        return self[np.sort(order[np.arange(len(self)) - np.searchsorted(labels, labels) < most])]

    # skorch's scoring callbacks read these two when they do not cache predictions.
    @property
    def X(self) -> Self:
        return self

    @property
    def y(self) -> NDArray:
        return self.codes[:, 0] if self.codes.shape[1] == 1 else self.codes


def batch_sizes(n_rows: int, batch_size: int) -> list[int]:
    """Cut rows into batches. A last single row, which batch norm refuses, joins the one before."""
    n_full, rest = divmod(n_rows, batch_size)
    if rest == 1 and n_full:
        return [batch_size] * (n_full - 1) + [batch_size + 1]
    return [batch_size] * n_full + [rest] * (rest > 0)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor. The host does not wait for a copy to a GPU, which queues its work.

    It must wait for a copy from one, or it would read the buffer before the values arrive.
    """
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def iterate(
    rows: Rows, batch_size: int, device: torch.device, *extras: NDArray
) -> Iterator[tuple[Tensor, ...]]:
    """Yield batches of prepared input, each with its slice of every array in ``extras``."""
    prepare = rows.reader.transform if rows.reader else lambda raw: raw
    sizes = batch_sizes(len(rows), batch_size)
    row_size = max(math.prod(rows.source.shape), math.prod(rows.shape[1:]))
    per_chunk = max(1, CHUNK_VALUES // (row_size * batch_size))
    groups = [sizes[start : start + per_chunk] for start in range(0, len(sizes), per_chunk)]
    spans = [slice(*ends) for ends in pairwise(accumulate(map(sum, groups), initial=0))]
    fetched = _fetch(rows.source, [rows.index[span] for span in spans], device)
    for group, span, raw in zip(groups, spans, fetched, strict=True):
        tensors = [prepare(to_device(raw, device))]
        tensors += [to_device(torch.from_numpy(extra[span]), device) for extra in extras]
        yield from zip(*(tensor.split_with_sizes(group) for tensor in tensors), strict=True)


def _fetch(source: Source, chunks: list[NDArray], device: torch.device) -> Iterator[Tensor]:
    """Yield each chunk; while a GPU trains on one, a slow source reads the next."""
    if not source.prefetch or len(chunks) < 2 or device.type == "cpu":
        yield from map(source.take, chunks)
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(source.take, chunks[0])
        for chunk in chunks[1:]:
            ready, coming = coming.result(), pool.submit(source.take, chunk)
            yield ready
        yield coming.result()
