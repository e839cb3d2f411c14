"""Kernel rows that the SVM solver is likely to need again."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from skimbal._svm._kernels import Points, empty


class RowCache:
    """A ring of kernel rows in at most ``n_bytes``, over the points that are still active.

    New rows are computed straight into the ring, over the oldest, so nothing is copied.
    """

    def __init__(self, n_bytes: float) -> None:
        self.n_bytes = n_bytes
        self.memory = torch.empty(0)

    def reset(self, points: Points) -> None:
        """Forget every row, and serve ``points`` from now on."""
        self.points = points
        n = len(points)
        n_slots = min(n, int(self.n_bytes / points.dtype.itemsize / n)) if points.is_costly else 0
        self.rows = self._room(n_slots)
        self.slot_of = np.full(n, -1)
        self.owner = np.full(n_slots, -1)
        self.next = 0

    def _room(self, n_rows: int) -> torch.Tensor:
        size = n_rows * len(self.points)
        if len(self.memory) < size or self.memory.dtype != self.points.dtype:
            self.memory = empty(size, self.points.dtype, self.points.device)
        return self.memory[:size].view(n_rows, len(self.points))

    @property
    def largest_block(self) -> int:
        """The most rows whose kernel among themselves fits in the cache's size."""
        return int((self.n_bytes / self.points.dtype.itemsize) ** 0.5)

    def block(self, rows: NDArray) -> NDArray:
        """Return the kernel among some rows. For all of them, it takes the ring's place."""
        points = self.points
        if len(rows) == len(points):
            self.slot_of[:] = -1
            return points.gram(self._room(len(rows))).numpy(force=True)
        out = torch.empty(len(rows), len(rows), dtype=points.dtype, device=points.device)
        return points[rows].gram(out).numpy(force=True)

    def combine(self, rows: NDArray, coef: NDArray) -> NDArray:
        """Return ``coef @ K[rows]``."""
        points = self.points
        if len(self.rows) < len(rows):
            return points.expand(points[rows], coef[None])[0]
        weights = torch.tensor(coef, dtype=points.dtype, device=points.device)
        slots = self.slot_of[rows]
        hit = slots >= 0
        total = torch.zeros(len(points), dtype=points.dtype, device=points.device)
        if hit.any():
            bag = torch.from_numpy(slots[hit]).to(points.device)[None]
            total += F.embedding_bag(
                bag, self.rows, per_sample_weights=weights[hit][None], mode="sum"
            )[0]
        if not hit.all():
            total += weights[~hit] @ self._compute(rows[~hit])
        return total.numpy(force=True)

    def _compute(self, rows: NDArray) -> torch.Tensor:
        start = self.next if self.next + len(rows) <= len(self.rows) else 0
        self.next = start + len(rows)
        evicted = self.owner[start : self.next]
        self.slot_of[evicted[evicted >= 0]] = -1
        self.owner[start : self.next] = rows
        self.slot_of[rows] = np.arange(start, self.next)
        return self.points.values(self.points[rows].operand(), self.rows[start : self.next])
