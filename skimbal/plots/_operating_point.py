"""What each threshold buys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skimbal._decisions import HeldOut
from skimbal._inputs import class_counts
from skimbal._typing import Data
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class OperatingPointDisplay(Display):
    """Recall and precision against the share of rows flagged, with the model's own point.

    Parameters
    ----------
    alert_rate, recall, precision : ndarray of shape (n_points,)
        The curves.
    chosen : int
        The point at which ``predict`` is.
    """

    alert_rate: NDArray
    recall: NDArray
    precision: NDArray
    chosen: int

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
        """Draw the curves of the fit's held-out rows, or of ``X`` and ``y`` if they are given."""
        model, X = last_step(estimator, X)
        model._check_fitted()
        if not hasattr(model, "predict_proba") or not hasattr(model, "_rule"):
            raise ValueError("This needs a model of two classes that was fitted with calibration.")
        rule = model._rule()
        decisions = rule.decisions
        if X is not None:
            codes = decisions.labels.encode(y)
            rows = codes, np.ones(len(codes)), np.arange(len(codes)), np.arange(0)
            held_out = HeldOut.of(rule.calibrated(model._forward(X)), *rows)
            counts = class_counts(codes, rows[1], decisions.counts.shape[1])
            flagged = decisions.flagged(attribute, rule.point, rule.stated)
            curve = held_out.curve(attribute, flagged, counts[attribute, : len(flagged)])
            if curve is None:
                raise ValueError("y needs rows of both classes.")
        else:
            curve = decisions.curve(attribute, rule.point, rule.stated)
        threshold = rule.threshold(attribute)
        chosen = np.abs(curve.thresholds[1:] - threshold).argmin()
        return cls(curve.alert_rate[1:], curve.recall[1:], curve.precision[1:], int(chosen)).plot(
            ax
        )

    def _draw(self, ax: "Axes") -> None:
        at = self.alert_rate[self.chosen]
        for colour, name, values in (
            ("C0", "recall", self.recall),
            ("C1", "precision", self.precision),
        ):
            ax.plot(self.alert_rate, values, colour, label=f"{name}: {values[self.chosen]:.1%}")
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
