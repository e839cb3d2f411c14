"""What a model gains over a baseline, against how rare each class is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skimbal._typing import Data
from skimbal.metrics._balanced import tallies
from skimbal.plots._display import Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 10


@dataclass
class GainDisplay(Display):
    """The gain in each class's recall, or each target's balanced accuracy, by imbalance.

    Parameters
    ----------
    imbalance, gain : ndarray of shape (n_points,)
        How many times larger the largest class is; and the gain, in points.
    names : sequence
        The classes or targets. Those that gain or lose most are labelled.
    measure : str
        What was gained.
    """

    imbalance: NDArray
    gain: NDArray
    names: Sequence[Hashable] | NDArray
    measure: str = "recall"

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        y: ArrayLike,
        *,
        baseline: BaseEstimator,
        y_train: ArrayLike | None = None,
        attribute_names: Sequence[Hashable] | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Compare two fitted classifiers on ``X``. Imbalance is by ``y_train``, or else ``y``."""
        ours, theirs = (list(tallies(y, model.predict(X))) for model in (estimator, baseline))
        sizes = ours if y_train is None else list(tallies(y_train, y_train))
        gains = [100 * (a[3] - b[3]) / a[1] for a, b in zip(ours, theirs, strict=True)]
        if len(ours) == 1:
            size = dict(zip(*sizes[0][:2], strict=True))
            imbalance = [max(size.values()) / size.get(label, 1) for label in ours[0][0]]
            return cls(np.array(imbalance), gains[0], ours[0][0]).plot(ax)
        if attribute_names is None:
            attribute_names = getattr(y, "columns", range(len(ours)))
        kept = [j for j, gain in enumerate(gains) if len(gain)]
        return cls(
            np.array([sizes[j][1].max() / sizes[j][1].min() for j in kept]),
            np.array([gains[j].mean() for j in kept]),
            np.asarray(attribute_names)[kept],
            "balanced accuracy",
        ).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.axhline(0, color="grey", linewidth=0.8)
        ax.scatter(self.imbalance, self.gain, c=np.where(self.gain < 0, "C3", "C0"), s=20)
        ax.set(xscale="log", xlabel="imbalance", ylabel=f"gain in {self.measure} (points)")
        ax.xaxis.set_major_formatter("{x:g}:1")
        ax.xaxis.set_minor_formatter("{x:g}:1" if self.imbalance.max() < 10 else "")
        ax.margins(0.08)
        across, up = ((v - v.min()) / (np.ptp(v) or 1) for v in (np.log(self.imbalance), self.gain))
        taken: list[tuple[float, float, float]] = []  # each label's left, right and height
        for i in np.argsort(-np.abs(self.gain))[:_MOST_NAMED]:
            text, side = plain(self.names[i]), -1 if across[i] > 0.5 else 1
            left, right = sorted((across[i], across[i] + side * 0.022 * (len(text) + 1)))
            if all(right < a or left > b or abs(up[i] - c) > 0.07 for a, b, c in taken):
                taken.append((left, right, up[i]))
                ax.annotate(
                    text,
                    (self.imbalance[i], self.gain[i]),
                    xytext=(5 * side, 3),
                    textcoords="offset points",
                    ha="left" if side > 0 else "right",
                    fontsize="small",
                )
