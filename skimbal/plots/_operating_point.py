"""What each threshold buys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skimbal._decisions import Evidence, HeldOut
from skimbal._inputs import class_counts
from skimbal._typing import Data
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_EXACT = 25


@dataclass
class OperatingPointDisplay(Display):
    """Recall and precision against the share of rows flagged, with the model's own point.

    Parameters
    ----------
    alert_rate, recall, precision : ndarray of shape (n_points,)
        The curves.
    chosen : int
        The point at which ``predict`` is.
    recall_interval, precision_interval : ndarray of shape (2, n_points), default=None
        The low and high ends of each point's 95% interval, as in the model's ``report``.
    """

    alert_rate: NDArray
    recall: NDArray
    precision: NDArray
    chosen: int
    recall_interval: NDArray | None = None
    precision_interval: NDArray | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data | None = None,
        y: ArrayLike | None = None,
        *,
        attribute: int = 0,
        ax: "Axes | None" = None,
    ) -> Self:
        """Draw the curves of the fit's held-out rows, or of ``X`` and ``y`` if they are given.

        With several targets, ``attribute`` is the number of the target to draw.
        """
        model, X = last_step(estimator, X)
        model._check_fitted()
        if not hasattr(model, "predict_proba") or not hasattr(model, "_rule"):
            raise ValueError("This needs a model of two classes that was fitted with calibration.")
        rule = model._rule()
        flagged = rule.decisions.flagged(attribute, rule.point, rule.stated)
        if X is None:
            curve = rule.decisions.curve(attribute, rule.point, rule.stated)
            held_out, shares = rule.decisions.held_out, rule.shares(attribute)
        else:
            codes = rule.decisions.labels.encode(y)
            rows = codes, np.ones(len(codes)), np.arange(len(codes)), np.arange(0)
            held_out = HeldOut.of(rule.calibrated(model._forward(X)), *rows)
            shares = class_counts(codes[:, [attribute]], rows[1], len(flagged))[0]
            curve = held_out.curve(attribute, flagged, shares)
            if curve is None:
                raise ValueError("y needs rows of both classes.")

        threshold, thresholds = rule.threshold(attribute, flagged), curve.thresholds[1:]
        chosen = int(np.abs(thresholds - threshold).argmin())
        display = cls(curve.alert_rate[1:], curve.recall[1:], curve.precision[1:], chosen)
        if held_out is not None:  # an old file has only the curve
            stated = X is None and rule.stated is not None
            labelled, evidence = held_out.evidence(attribute, shares, stated)
            odds = held_out.odds(attribute, flagged, shares)[labelled]
            # Neighbouring thresholds are equally near, so the rows decide which is in force.
            alerts = evidence.weights @ (odds > threshold) / evidence.weights.sum()
            display.chosen = int(np.abs(display.alert_rate - alerts).argmin())
            display._add_intervals(evidence, flagged[evidence.labels], odds, thresholds)
        return display.plot(ax)

    def _add_intervals(
        self, evidence: Evidence, positive: NDArray, odds: NDArray, thresholds: NDArray
    ) -> None:
        """Find the intervals at the chosen point and some others, and interpolate the rest."""
        last = len(thresholds) - 1
        spaced = np.r_[np.linspace(0, last, _N_EXACT), np.geomspace(1, last + 1, _N_EXACT) - 1]
        points = np.unique(np.r_[spaced.round().astype(int), self.chosen])
        intervals = []
        for measure, curve in (evidence.recall, self.recall), (evidence.precision, self.precision):
            value, *ends = np.transpose([measure(positive, odds > t) for t in thresholds[points]])
            reach = [np.interp(np.arange(last + 1), points, end - value) for end in ends]
            intervals.append(np.clip(curve + reach, 0, 1))
        self.recall_interval, self.precision_interval = intervals

    def _draw(self, ax: "Axes") -> None:
        at = self.alert_rate[self.chosen]
        for colour, name, values, interval in (
            ("C0", "recall", self.recall, self.recall_interval),
            ("C1", "precision", self.precision, self.precision_interval),
        ):
            label = f"{name}: {values[self.chosen]:.1%}"
            if interval is not None:
                ax.fill_between(self.alert_rate, *interval, color=colour, alpha=0.2, linewidth=0)
                low, high = interval[:, self.chosen]
                label += f"\n({low:.0%} to {high:.0%})"
            ax.plot(self.alert_rate, values, colour, label=label)
            ax.plot(at, values[self.chosen], f"{colour}o")
        ax.axvline(at, color="grey", linestyle=":", label=f"flagged: {at:.1%}")
        ax.set(
            xscale="log",
            xlabel="share of rows flagged",
            ylabel="recall and precision",
            ylim=(0, 1.02),
        )
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
