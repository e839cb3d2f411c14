"""Pictures of a zero-shot model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs import take_rows
from skimbal._params import or_auto
from skimbal.metrics._zero_shot import contest, harmonic_mean, last_step, seen_unseen_curve
from skimbal.plots._display import Display, plain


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
    def from_estimator(cls, estimator: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Draw the curve for test rows of both seen and unseen classes."""
        seen, unseen, bonus = seen_unseen_curve(y, **contest(estimator, X, y))
        model = last_step(estimator)[0]
        chosen = int(np.searchsorted(bonus, 0)) - 1
        return cls(seen, unseen, chosen, or_auto(model.gamma, model.gamma_)).plot(ax)

    def _draw(self, ax: Any) -> None:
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


@dataclass
class AttributeDisplay(Display):
    """The attributes that count most for, and against, one row's predicted class.

    Parameters
    ----------
    contributions : ndarray of shape (n_attributes,)
        What each adds to the class's logit.
    names : sequence of str
        The attributes, with whether the class has more or less of each than is usual.
    label : object
        The class.
    top : int
        How many attributes to show.
    """

    contributions: NDArray
    names: Any
    label: Any
    top: int = 12

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        row: int = 0,
        label: Any = None,
        top: int = 12,
        ax: Any = None,
    ) -> Self:
        """Explain the prediction for ``X[row]``, or the logit of the class ``label``."""
        model, one = last_step(estimator, take_rows(X, np.array([row])))
        label = model.predict(one).tolist()[0] if label is None else label
        contributions = model.explain(one, label)[0]
        description = model.descriptions_[model.classes_.tolist().index(label)]
        names = [
            f"{name} ({'high' if value > 0 else 'low'})"
            for name, value in zip(model.get_feature_names_out(), description, strict=True)
        ]
        return cls(contributions, names, label, top).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = np.argsort(-np.abs(self.contributions))[: self.top]
        shown = shown[np.argsort(self.contributions[shown])]
        values = self.contributions[shown]
        ax.barh(range(len(shown)), values, color=np.where(values < 0, "C3", "C0"))
        ax.set_yticks(range(len(shown)), [plain(self.names[i], 36) for i in shown])
        ax.axvline(0, color="grey", linewidth=0.8)
        ax.set(xlabel="contribution to the logit", title=f"Why “{plain(self.label)}”")
