"""The training history, with the curricula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from sklearn.base import BaseEstimator

from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_LOSSES = {
    "train_loss": "training loss",
    "valid_loss": "validation loss",
    "triplet_loss": "triplet loss",
}
_CURRICULA = {"sampling_curriculum": "class-size exponent", "loss_curriculum": "triplet weight"}


@dataclass
class CurriculumDisplay(Display):
    """Losses by epoch, with the curricula on a second axis.

    Parameters
    ----------
    history : list of dict
        An estimator's ``history_``.
    """

    history: Sequence[Mapping[str, float]]

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw the history of a fitted neural estimator."""
        return cls(last_step(estimator)[0].history_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        def lines(axes: Axes, names: dict[str, str], first_colour: int, style: str) -> list[Line2D]:
            drawn = []
            for colour, (key, label) in enumerate(names.items(), start=first_colour):
                points = [(row["epoch"], row[key]) for row in self.history if key in row]
                if any(value for _, value in points):
                    drawn += axes.plot(*zip(*points, strict=True), f"C{colour}{style}", label=label)
            return drawn

        drawn = lines(ax, _LOSSES, 0, ".-")
        ax.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
        ax.locator_params("x", integer=True)
        if any(key in self.history[-1] for key in _CURRICULA):
            self.curriculum_ax_ = ax.twinx()
            drawn += lines(self.curriculum_ax_, _CURRICULA, 3, "--")
            self.curriculum_ax_.set(ylabel="curriculum (dashed)", ylim=(0, None))
        ax.legend(
            handles=drawn, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False
        )
