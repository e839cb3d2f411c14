"""Pictures of a zero-shot model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skimbal._params import or_auto
from skimbal._typing import Data
from skimbal.metrics._zero_shot import contest, harmonic_mean, last_step, seen_unseen_curve
from skimbal.plots._display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class SeenUnseenDisplay(Display):
    """Seen against unseen accuracy for every ``gamma``, with the model's own marked.

    Parameters
    ----------
    seen, unseen : ndarray of shape (n_points,)
        The curve.
    chosen : int
        The point at the model's ``gamma``.
    gamma : float
        That value.
    """

    seen: NDArray
    unseen: NDArray
    chosen: int
    gamma: float

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: Data, y: ArrayLike, *, ax: Axes | None = None
    ) -> Self:
        """Draw the curve for test rows of both seen and unseen classes."""
        seen, unseen, bonus = seen_unseen_curve(y, **contest(estimator, X, y))
        model = last_step(estimator)[0]
        chosen = int(np.searchsorted(bonus, 0)) - 1
        return cls(seen, unseen, chosen, or_auto(model.gamma, model.gamma_)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        means = harmonic_mean(self.seen, self.unseen)
        ax.plot(self.unseen, self.seen, label=f"area {np.trapezoid(self.seen, self.unseen):.3f}")
        for i, style, name in (
            (means.argmax(), "kx", "best"),
            (self.chosen, "C1o", f"gamma = {self.gamma:.3g}"),
        ):
            ax.plot(
                self.unseen[i], self.seen[i], style, label=f"{name}: harmonic mean {means[i]:.3f}"
            )
        ax.set(xlabel="accuracy on unseen classes", ylabel="accuracy on seen classes")
        ax.set(xlim=(0, None), ylim=(0, None))
        ax.legend(loc="lower left", frameon=False)
