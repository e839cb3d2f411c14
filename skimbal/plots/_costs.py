"""Expected cost as the price of a miss changes."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skimbal._typing import Data
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class CostCurveDisplay(Display):
    """The mean cost of a row, against the cost of missing one class over that of a false alarm.

    Parameters
    ----------
    ratios : ndarray of shape (n_points,)
        The cost of a miss, when a false alarm costs 1.
    costs : dict
        For each way to decide, its mean cost at each ratio.
    label : object
        The class that can be missed.
    """

    ratios: NDArray
    costs: dict[str, NDArray]
    label: Hashable

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        y: ArrayLike,
        *,
        label: Hashable = None,
        ratios: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Compare ``predict``, the cheapest decision at each ratio, and using no model.

        ``label`` is by default the rarest class in ``y``. The cheapest decision is drawn for
        models with probabilities, and reads a DCLClassifier's as real frequencies.
        """
        y = np.asarray(y)
        if y.ndim != 1:
            raise ValueError(f"y needs one label for each row; got shape {y.shape}.")
        classes, counts = np.unique(y, return_counts=True)
        label = classes[counts.argmin()] if label is None else label
        if label not in classes:
            raise ValueError(f"y has no row of the class {label!r}.")
        ratios = np.geomspace(1, 1000, 61) if ratios is None else np.asarray(ratios, dtype=float)
        positive = y == label

        def cost(flagged: NDArray, ratio: NDArray | float) -> NDArray:
            return np.mean(flagged & ~positive) + np.asarray(ratio) * np.mean(~flagged & positive)

        costs = {"predict": cost(estimator.predict(X) == label, ratios)}
        if hasattr(estimator, "predict_proba"):
            model, rows = last_step(estimator, X)
            if hasattr(model, "prior"):
                model = copy.copy(model).set_params(prior="empirical", class_weight=None)
            p = model.predict_proba(rows)[:, list(model.classes_).index(label)]
            costs["cheapest decision"] = np.array([cost(p * r > 1 - p, r) for r in ratios])
        costs["no model"] = np.minimum(1 - positive.mean(), ratios * positive.mean())
        return cls(ratios, costs, label).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for name, costs in self.costs.items():
            colour, style = ("grey", ":") if name == "no model" else (None, "-")
            ax.plot(self.ratios, costs, label=name, color=colour, linestyle=style)
        ax.set(
            xscale="log", ylabel="mean cost of a row", ylim=(0, 1.2 * max(self.costs["no model"]))
        )
        ax.set_xlabel(f"cost of missing “{plain(self.label)}”, in false alarms")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.legend(frameon=False)
