"""What a warm start must know of earlier fits: which networks have trained on which rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass
class TrainingRecord:
    """Short hashes of rows, in sorted order, each with a bit for every network."""

    hashes: NDArray
    bits: NDArray

    @classmethod
    def of(cls, keys: NDArray, trained: NDArray, earlier: Self | None = None) -> Self:
        """Record which networks trained on these rows, on top of any earlier record."""
        hashes, bits = keys.astype(np.uint32), np.packbits(trained, axis=1)
        if earlier is not None and earlier.is_unknown:
            return earlier
        if earlier is not None:
            hashes, bits = np.r_[hashes, earlier.hashes], np.r_[bits, earlier.bits]
        order = np.argsort(hashes)
        distinct, firsts = np.unique(hashes[order], return_index=True)
        return cls(distinct, np.bitwise_or.reduceat(bits[order], firsts))

    @classmethod
    def unknown(cls) -> Self:
        """Return the record of networks that may have trained on any row."""
        return cls(np.zeros(0, dtype=np.uint32), np.zeros((0, 0), dtype=np.uint8))

    @property
    def is_unknown(self) -> bool:
        return not len(self.hashes)

    def trained(self, keys: NDArray, n_networks: int) -> NDArray:
        """Return whether each network has trained on each of these rows."""
        if self.is_unknown:
            return np.ones((len(keys), n_networks), dtype=bool)
        hashes = keys.astype(np.uint32)
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        bits = np.unpackbits(self.bits[places], axis=1, count=n_networks).astype(bool)
        return bits & (self.hashes[places] == hashes)[:, None]
