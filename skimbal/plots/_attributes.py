"""The reasons behind one prediction."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from skimbal._inputs import as_table, series_of, take_rows
from skimbal._typing import Data
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class AttributeDisplay(Display):
    """The attributes or columns that count most for, and against, one row's predicted class.

    Parameters
    ----------
    contributions : ndarray of shape (n_attributes,)
        What each adds to the class's logit.
    names : sequence of str
        The attributes, with whether the class has more or less of each than is usual; or the
        columns, with their values.
    label : object
        The class.
    top : int
        How many attributes or columns to show.
    """

    contributions: NDArray
    names: Sequence[str]
    label: Hashable
    top: int = 12

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        *,
        row: int = 0,
        label: Hashable = None,
        top: int = 12,
        ax: Axes | None = None,
    ) -> Self:
        """Explain the prediction for ``X[row]``, or the logit of the class ``label``."""
        model, one = last_step(estimator, take_rows(X, np.array([row])))
        label = predicted_class(model, one) if label is None else label
        contributions = model.explain(one, label)[0]
        if hasattr(model, "descriptions_"):
            description = model.descriptions_[model.classes_.tolist().index(label)]
            pairs = zip(model.get_feature_names_out(), description, strict=True)
            names = [f"{name} ({'high' if value > 0 else 'low'})" for name, value in pairs]
        else:
            if contributions.ndim > 1:
                raise ValueError("AttributeDisplay draws one target; this model has several.")
            columns = series_of(
                as_table(one) if np.ndim(one) == 2 else np.array([list(one)], object)
            )
            names = [f"{c.name} = {_shown(c.iloc[0])}" for c in columns]
        return cls(contributions, names, label, top).plot(ax)

    def _draw(self, ax: Axes) -> None:
        shown = np.argsort(-np.abs(self.contributions))[: self.top]
        shown = shown[np.argsort(self.contributions[shown])]
        values = self.contributions[shown]
        ax.barh(range(len(shown)), values, color=np.where(values < 0, "C3", "C0"))
        ax.set_yticks(range(len(shown)), [plain(self.names[i], 36) for i in shown])
        ax.axvline(0, color="grey", linewidth=0.8)
        ax.set(
            xlabel="contribution, in log odds",
            ylabel="evidence",
            title=f"Why “{plain(self.label)}”",
        )


def predicted_class(model: BaseEstimator, one: Data) -> Hashable:
    """Return the class that a model gives one row, even if it would reject the row."""
    if not hasattr(model, "explain"):
        raise ValueError(f"A {type(model).__name__} does not explain its predictions.")
    return copy.copy(model).set_params(reject=None).predict(one).tolist()[0]


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, (float, np.floating)) else str(value).strip()
