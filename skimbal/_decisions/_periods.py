"""How far a figure moves from one period of time to the next."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


def next_period_margin(
    figures: NDArray, sizes: NDArray, confidence: float, noise: float = 0.0
) -> NDArray:
    """Return how far below the periods' mean the next one's figure may be, or how far above.

    This is Student's prediction bound. Periods are on the first axis, and each counts by the
    size of its figure's denominator. A single period shows no variation, so its margin is 0.
    With the ``noise`` that chance gives the mean, as a variance, only variation beyond it counts.
    """
    n_periods = np.count_nonzero(sizes, axis=0)
    shares = sizes / np.maximum(sizes.sum(axis=0), 1e-300)
    squares = np.square(figures - (shares * figures).sum(axis=0))
    concentration = np.square(shares).sum(axis=0)
    excess = np.maximum((shares * squares).sum(axis=0) - (n_periods - 1) * noise, 0)
    variance = excess / np.maximum(1 - concentration, 1e-12)
    quantile = stdtrit(np.maximum(n_periods - 1, 1), confidence)
    return np.where(n_periods > 1, quantile * np.sqrt(variance * (1 + concentration)), 0)
