"""Calibration: from a score to how rarely held-out rows exceed it."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_N_KNOTS = 48
# Scores that differ by less than this share of their spread are ties, since rounding moves them.
_TIE = 1e-3
_LEAST_SPREAD = 0.05


class Surprise(nn.Module):
    """Minus the log of the share of known rows that score as high or higher.

    It is linear between some held-out scores, and goes on rising beyond the highest.
    """

    knots: Tensor
    widths: Tensor
    slopes: Tensor

    def __init__(self, knots: NDArray, widths: NDArray, slopes: NDArray) -> None:
        super().__init__()
        self.arrays = {"knots": knots, "widths": widths, "slopes": slopes}
        for name, array in self.arrays.items():
            self.register_buffer(name, torch.tensor(array))

    @classmethod
    def fit(cls, scores: NDArray, weights: NDArray | None = None) -> Self:
        """Learn from held-out scores. With none, nothing is surprising."""
        if not len(scores):
            return cls(*np.zeros((3, 1)))
        order = np.argsort(scores)
        scores = scores[order].astype(float)
        weights = np.ones(len(scores)) if weights is None else weights[order] / weights.mean()
        # The new row counts among them, as in conformal prediction.
        shares = 1 - np.cumsum(weights) / (len(scores) + 1)
        even = np.linspace(0, 1, _N_KNOTS)
        wanted = np.r_[1 - even, shares[-1] ** even]
        kept = np.unique(np.searchsorted(-shares, -wanted).clip(max=len(scores) - 1))
        spread = max(scores.std(), _LEAST_SPREAD)
        knots = scores[kept] + _TIE * spread * (1 + np.arange(len(kept))) / len(kept)
        knots = np.r_[scores[0], knots]
        slopes = np.diff(-np.log(np.r_[1, shares[kept]])) / np.diff(knots)
        return cls(knots, np.r_[np.diff(knots), 1e30], np.r_[slopes, 2 / spread])

    def forward(self, scores: Tensor) -> Tensor:
        passed = (scores[..., None] - self.knots).maximum(self.knots.new_zeros(()))
        return (passed.minimum(self.widths) * self.slopes).sum(-1)
