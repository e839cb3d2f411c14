"""Thresholds that meet a target, from held-out scores."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pandas.api.types import is_list_like
from scipy.special import betaincinv
from scipy.stats import hypergeom

from skimbal._decisions._periods import next_period_margin

_MEASURES = ("recall", "precision", "false_positive_rate", "alert_rate")
_MOST_POINTS = 1000


class OperatingPoint(NamedTuple):
    """The ``operating_point`` parameter, checked."""

    measure: str
    target: float
    confidence: float | None
    #: The classes to flag; none for the rare one.
    labels: tuple[Hashable, ...]

    @classmethod
    def read(cls, point: object) -> Self:
        given = dict(point) if isinstance(point, Mapping) else {}
        confidence, label = given.pop("confidence", None), given.pop("label", None)
        if len(given) != 1 or not given.keys() <= set(_MEASURES):
            raise ValueError(
                f'operating_point needs one of {_MEASURES}, and may have "confidence" and "label"; '
                f"got {point!r}."
            )
        ((measure, target),) = given.items()
        if not isinstance(target, Real) or not 0 <= float(target) <= 1:
            raise ValueError(f"The {measure} of operating_point must be in [0, 1]; got {target!r}.")
        if confidence is not None and not (
            isinstance(confidence, Real) and 0 < float(confidence) < 1
        ):
            raise ValueError(f"The confidence must be between 0 and 1; got {confidence!r}.")
        labels = () if label is None else tuple(label) if is_list_like(label) else (label,)
        if label is not None and not labels:
            raise ValueError('The "label" of operating_point is an empty list.')
        return cls(
            measure, float(target), None if confidence is None else float(confidence), labels
        )

    @property
    def needs_prevalence(self) -> bool:
        return self.measure in ("precision", "alert_rate")


def effective_size(weights: NDArray, units: NDArray | None = None) -> float:
    """Return how many independent rows of equal weight would be as good evidence (Kish 1965)."""
    weights = weights / weights.max()
    by_unit = weights if units is None else np.bincount(units, weights)
    return float(by_unit.sum() ** 2 / np.square(by_unit).sum())


@dataclass
class HeldOutCurve:
    """What flagging the rows above each threshold did to held-out rows."""

    #: The share of all rows that should be flagged: the positive ones.
    prevalence: float
    #: Falling log odds, each between two held-out scores.
    thresholds: NDArray
    recall: NDArray
    false_positive_rate: NDArray
    #: How many independent rows the positive ones are worth, and the others, and both.
    n_positive: int
    n_negative: int
    n_rows: int
    #: For rows in time order, the shares of all rows that are flagged in each period: those of
    #: the positive ones and those of the others, as (2, periods, points).
    by_period: NDArray | None = None
    #: And each period's mean log odds of the rows that are not positive.
    levels: NDArray | None = None

    @classmethod
    def from_scores(
        cls,
        odds: NDArray,
        positive: NDArray,
        weights: NDArray,
        units: NDArray,
        prevalence: float,
        periods: NDArray | None = None,
    ) -> Self | None:
        """Return the curve of these log odds, if there are both positive and other rows."""
        sides = weights * positive, weights * ~positive
        if not all(side.any() for side in sides):
            return None
        scores, place = np.unique(-odds.astype(float), return_inverse=True)
        rates = [np.r_[0, np.bincount(place, side).cumsum()] for side in sides]
        recall, false_rate = (rate / rate[-1] for rate in rates)
        thresholds = -np.r_[scores[0] - 1, (scores[1:] + scores[:-1]) / 2, scores[-1] + 1]
        # Points are kept evenly along the curve, and densely where few rows are flagged.
        way = recall + false_rate + np.log(np.arange(1, len(recall) + 1)) / 10
        kept = np.unique(np.searchsorted(way, np.linspace(0, way[-1], _MOST_POINTS)))
        kept = kept if len(way) > _MOST_POINTS else np.arange(len(way))
        as_served = (
            prevalence * sides[0] / rates[0][-1] + (1 - prevalence) * sides[1] / rates[1][-1]
        )
        n_positive, n_negative, n_rows = (
            int(effective_size(own, units) + 1e-6) for own in (*sides, as_served)
        )
        sizes = n_positive, n_negative, n_rows
        curve = cls(prevalence, thresholds[kept], recall[kept], false_rate[kept], *sizes)
        if periods is not None and periods.any():
            newly_flagged = np.zeros((2, periods.max() + 1, len(way)))
            np.add.at(newly_flagged, (np.where(positive, 0, 1), periods, place + 1), as_served)
            curve.by_period = newly_flagged.cumsum(axis=2)[..., kept]
            sums, masses = (np.bincount(periods, sides[1] * part) for part in (odds, 1))
            curve.levels = sums / np.maximum(masses, 1e-300)
        return curve

    @property
    def alert_rate(self) -> NDArray:
        return self.prevalence * self.recall + (1 - self.prevalence) * self.false_positive_rate

    @property
    def precision(self) -> NDArray:
        return self.prevalence * self.recall / np.maximum(self.alert_rate, 1e-300)

    def choose(self, measure: str, target: float, confidence: float | None) -> int:
        """Return the point that meets a target, and is otherwise best."""
        # Each is a share of some number of trials that must be high enough.
        trials: dict[str, tuple[NDArray, float, int | NDArray, str]] = {
            "recall": (self.recall, target, self.n_positive, "rare rows"),
            "precision": (self.precision, target, self._n_flagged(), "flagged rows"),
            "false_positive_rate": (
                1 - self.false_positive_rate,
                1 - target,
                self.n_negative,
                "common rows",
            ),
            "alert_rate": (1 - self.alert_rate, 1 - target, self.n_rows, "rows"),
        }
        share, goal, n, kind = trials[measure]
        request = f"The {measure} of {target:g}" + (
            f" with confidence {confidence:g}" if confidence else ""
        )
        # With fewer rows than this, even a threshold beyond them all would not be known to do.
        with np.errstate(divide="ignore"):
            needed = (
                np.log1p(-confidence) / np.log(goal) if confidence else goal / np.float64(1 - goal)
            )
        needed = np.ceil(abs(needed) - 1e-9)
        if np.max(n) < needed and (confidence or goal < 1):
            raise ValueError(
                f"{request} needs at least {needed:.0f} held-out {kind}, or groups of them; the "
                f"fit had {np.max(n):.0f}."
            )
        if confidence is not None:  # the exact bound of Clopper and Pearson
            right = np.floor(share * n + 1e-9)
            share = np.where(
                right > 0, betaincinv(np.maximum(right, 1), n - right + 1, 1 - confidence), 0
            )
            if self.by_period is not None:
                share = np.minimum(share, self._if_scores_moved(share, measure, confidence))
                share = np.minimum(share, _next_period(self.by_period, measure, confidence))
        met = np.flatnonzero(share >= goal - 1e-12)
        if not len(met):
            raise ValueError(
                f"{request} is out of reach: the best on held-out rows is {share.max():.3g}."
            )
        if measure == "recall" and confidence is not None:
            # Recall is checked on few new rows, so it should also hold on n of those. It does if
            # they take enough of the highest ranks among both; else the surest point is taken.
            found, wanted = right[met], np.ceil(goal * n - 1e-9)
            chance = hypergeom.cdf(found - 1, 2 * n, n, found + wanted - 1)
            return int(met[np.minimum(chance, confidence).argmax()])
        if measure == "precision":
            return int(met[self.recall[met].argmax()])
        return int(met[0] if measure == "recall" else met[-1])

    def _if_scores_moved(self, share: NDArray, measure: str, confidence: float) -> NDArray:
        """Return each point's share if all scores moved the wrong way, as far as a period's may.

        A few rare rows can look alike in every period by chance. The others show a drift clearly.
        """
        assert self.by_period is not None and self.levels is not None
        margin = next_period_margin(self.levels, self.by_period[1, :, -1], confidence)
        as_if = self.thresholds + (margin if measure == "recall" else -margin)
        return np.interp(-as_if, -self.thresholds, share)

    def _n_flagged(self) -> NDArray:
        """Return the flagged rows in the largest sample that held-out rows of both kinds cover."""
        shares = np.maximum([self.prevalence, 1 - self.prevalence], 1e-300)
        return self.alert_rate * np.min([self.n_positive, self.n_negative] / shares)


def _next_period(by_period: NDArray, measure: str, confidence: float) -> NDArray:
    """Return, at each point, the share that a further period would reach with this confidence."""
    found, false = by_period
    positive, negative = by_period[..., -1:]  # the last point flags every row
    right, trials = {
        "recall": (found, positive),
        "precision": (found, found + false),
        "false_positive_rate": (negative - false, negative),
        "alert_rate": (positive + negative - found - false, positive + negative),
    }[measure]
    overall = right.sum(axis=0) / np.maximum(trials.sum(axis=0), 1e-300)
    bound = overall - next_period_margin(right / np.maximum(trials, 1e-300), trials, confidence)
    if measure == "precision":
        return bound
    # Where the periods' curves cross, they agree by chance. So every safer point must hold too.
    safest_first = slice(None, None, -1 if measure == "recall" else 1)
    return np.minimum.accumulate(bound[safest_first])[safest_first]
