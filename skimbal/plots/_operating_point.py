"""What each threshold buys."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skimbal._decisions import HeldOutCurve
from skimbal._inputs import label_columns
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display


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
        cls, estimator: Any, X: Any = None, y: Any = None, *, attribute: int = 0, ax: Any = None
    ) -> Self:
        """Draw the curves of the fit's held-out rows, or of ``X`` and ``y`` if they are given."""
        model, X = last_step(estimator, X)
        model._check_fitted()
        curves = getattr(model, "_curves", None)
        if not curves or (curve := curves[attribute]) is None:
            raise ValueError("This needs a model of two classes that was fitted with calibration.")
        rule = model._rule()
        threshold = rule.threshold(attribute, curve.positive)
        if X is not None:
            labelled, values = label_columns(y, "y")[attribute]
            classes = getattr(model, "attribute_classes_", [model.classes_])[attribute]
            logits, codes = (
                model._forward(X)[labelled, attribute].numpy(),
                (values == classes[1]) * 1,
            )
            rows = np.ones(len(codes)), np.arange(len(codes)), np.bincount(codes, minlength=2)
            curve = HeldOutCurve.from_scores(
                logits[:, 1] - logits[:, 0], codes, *rows, curve.positive
            )
            if curve is None:
                raise ValueError("y needs rows of both classes.")
        chosen = np.abs(curve.thresholds[1:] - threshold).argmin()
        return cls(curve.alert_rate[1:], curve.recall[1:], curve.precision[1:], int(chosen)).plot(
            ax
        )

    def _draw(self, ax: Any) -> None:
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
