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
    #: How far each row is from each class.
    distances: NDArray


def choose_lift(rehearsals: list[Rehearsal]) -> float:
    """Return the bonus for held-out classes' logits that gives the best harmonic mean.

    Of bonuses that are nearly as good as the best, the middle one is taken.
    """
    curves = [
        seen_unseen_curve(
            codes, logits, classes=np.arange(len(held)), unseen_classes=np.flatnonzero(held)
        )
        for logits, codes, held, _ in rehearsals
    ]
    turns = np.concatenate([bonus[1:] for _, _, bonus in curves])
    grid = np.unique(np.quantile(turns, np.linspace(0, 1, 400)))
    means = [
        harmonic_mean(*(side[np.searchsorted(bonus, grid, side="right") - 1] for side in sides))
        for *sides, bonus in curves
    ]
    quality = np.mean(means, axis=0)
    good = np.flatnonzero(quality >= 0.98 * quality.max())
    return float(grid[good[0]] + grid[min(good[-1] + 1, len(grid) - 1)]) / 2


def choose_scale(rehearsals: list[Rehearsal], bonus: float) -> float:
    """Return the factor on the logits under which probabilities fit the held-out rows."""

    def log_loss(log_scale: float) -> float:
        total = 0.0
        for logits, codes, held, _ in rehearsals:
            scaled = (logits + bonus * held) * np.exp(log_scale)
            losses = -log_softmax(scaled, axis=1)[np.arange(len(codes)), codes]
            total += np.average(losses, weights=1 / np.bincount(codes)[codes])
        return total

    return float(np.exp(minimize_scalar(log_loss, bounds=(-7, 2), options={"xatol": 0.01}).x))
