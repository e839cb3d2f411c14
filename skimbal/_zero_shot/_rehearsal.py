"""Choosing gamma by treating some seen classes as unseen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from skimbal.metrics import seen_unseen_curve
from skimbal.metrics._zero_shot import harmonic_mean


class Rehearsal(NamedTuple):
    """Logits for rows that a network never saw, some of them of classes that it never saw."""

    logits: NDArray
    codes: NDArray
    #: For each class, whether it was held out.
    held: NDArray


def choose_gamma(rehearsals: list[Rehearsal]) -> tuple[float, float]:
    """Return the bonus for unseen logits that gives the best harmonic mean, and a logit scale.

    The scale makes the probabilities fit the held-out rows, and the bonus is ``log(gamma)``
    after it. Of bonuses that are nearly as good as the best, the middle one is taken.
    """
    curves = [
        seen_unseen_curve(
            codes, logits, classes=np.arange(len(held)), unseen_classes=np.flatnonzero(held)
        )
        for logits, codes, held in rehearsals
    ]
    turns = np.concatenate([bonus[1:] for _, _, bonus in curves])
    grid = np.unique(np.quantile(turns, np.linspace(0, 1, 400)))
    means = [
        harmonic_mean(*(side[np.searchsorted(bonus, grid, side="right") - 1] for side in sides))
        for *sides, bonus in curves
    ]
    quality = np.mean(means, axis=0)
    good = np.flatnonzero(quality >= 0.98 * quality.max())
    bonus = (grid[good[0]] + grid[min(good[-1] + 1, len(grid) - 1)]) / 2

    def log_loss(log_scale: float) -> float:
        total = 0.0
        for logits, codes, held in rehearsals:
            scaled = (logits + bonus * held) * np.exp(log_scale)
            losses = -log_softmax(scaled, axis=1)[np.arange(len(codes)), codes]
            total += np.average(losses, weights=1 / np.bincount(codes)[codes])
        return total

    scale = np.exp(minimize_scalar(log_loss, bounds=(-7, 2), options={"xatol": 0.01}).x)
    return float(np.clip(bonus * scale, -700, 700)), float(scale)
