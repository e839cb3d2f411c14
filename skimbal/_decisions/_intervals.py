"""Recall, precision and average precision of held-out rows, with 95% intervals.

Each figure is close to a sum of the rows' influences on it, so its variance needs no resampling:
add up each group's influences, and square them. That variance says how many independent trials
the figure is worth, and the interval is that of Agresti and Coull for so many.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from skimbal._decisions._operating_point import effective_size
from skimbal._decisions._periods import next_period_margin

_ONE_SIDED = 0.975
# The model that predicts averages those that scored the held-out rows, and is often better than
# each. So an interval reaches this many times as many standard errors upwards.
_HEADROOM = 1.4
# A figure of 0 or 1 shows no variance, so each gets what this many contrary rows would add.
_UNSEEN_ROWS = 0.1


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


@dataclass
class Evidence:
    """One attribute's held-out rows, weighted so that each class is as common as in new data."""

    labels: NDArray
    weights: NDArray
    #: A number that rows share if they count as a single piece of evidence.
    units: NDArray
    periods: NDArray
    #: Whether the classes' frequencies were stated, so that they add no error.
    known_frequencies: bool

    def recall(self, positive: NDArray, flagged: NDArray) -> Estimate:
        """Return the share of the positive rows that are flagged."""
        return self._share(among=positive, hit=flagged)

    def precision(self, positive: NDArray, flagged: NDArray) -> Estimate:
        """Return the share of the flagged rows that are positive."""
        return self._share(among=flagged, hit=positive)

    def average_precision(self, positive: NDArray, scores: NDArray) -> Estimate:
        """Return the mean, over positive rows, of the precision among rows that score as high."""
        mass = self.weights * positive
        mass /= (total := mass.sum())
        # Rows between the scores of two positive ones all count alike, so they share a level.
        cuts = np.unique(scores[positive])
        levels = len(cuts) - np.searchsorted(cuts, scores, side="right")
        found = np.bincount(levels, mass, len(cuts) + 1)
        flagged = np.bincount(levels, self.weights, len(found)).cumsum() / total
        precision = found.cumsum() / flagged
        value = float(found @ precision)

        # A row counts in the precision of every positive row that scores no higher.
        as_hit, as_flagged = (
            (found * part / flagged)[::-1].cumsum()[::-1] for part in (1, precision)
        )
        influence = mass * (precision - value + as_hit)[levels]
        influence -= self.weights / total * as_flagged[levels]
        return self._estimate(value, influence, mass)

    def _share(self, among: NDArray, hit: NDArray) -> Estimate:
        if not among.any():
            return UNKNOWN
        mass = self.weights * among
        mass /= mass.sum()
        value = float(mass @ hit)
        return self._estimate(value, mass * (hit - value), mass)

    def _estimate(self, value: float, influence: NDArray, mass: NDArray) -> Estimate:
        """Return the interval of a mean in which the rows have this ``mass``."""
        value = min(value, 1.0)
        if self.known_frequencies:
            sums, totals = (np.bincount(self.labels, own) for own in (influence, self.weights))
            influence = influence - self.weights * sums[self.labels] / totals[self.labels]
        n_rows, n_units = effective_size(mass), effective_size(mass, self.units)
        variance = np.square(np.bincount(self.units, influence)).sum()
        unseen = _UNSEEN_ROWS / n_units
        n_trials = (value * (1 - value) + unseen) / (variance + unseen / n_units)
        # A few groups show their variance only roughly (Korn and Graubard 1998).
        of_rows, of_units = stdtrit(np.maximum([n_rows - 1, n_units - 1], 1), _ONE_SIDED)
        n_trials *= (of_rows / of_units) ** 2
        z = ndtri(_ONE_SIDED)
        low, high = _bound(value, n_trials, -z), _bound(value, n_trials, _HEADROOM * z)
        if self.periods.any():
            sizes = np.bincount(self.periods, mass)
            departures = np.bincount(self.periods, influence) / np.where(sizes > 0, sizes, 1)
            margin = float(next_period_margin(departures, sizes, _ONE_SIDED, noise=variance))
            low, high = (
                value - np.hypot(value - low, margin),
                value + np.hypot(high - value, margin),
            )
        return Estimate(value, min(max(low, 0.0), value), max(min(high, 1.0), value))


def _bound(share: float, n_trials: float, z: float) -> float:
    """Return the share that is ``z`` standard errors away, after ``z**2`` more even trials."""
    centre = (share * n_trials + z**2 / 2) / (n_trials + z**2)
    return float(centre + z * np.sqrt(centre * (1 - centre) / (n_trials + z**2)))
