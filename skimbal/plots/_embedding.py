"""A flat view of learned features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA

from skimbal._typing import Data
from skimbal.plots._display import Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLOURED = 9


@dataclass
class EmbeddingDisplay(Display):
    """Rows in two dimensions. The nine rarest classes are coloured, and drawn on top.

    Parameters
    ----------
    points : ndarray of shape (n_rows, 2)
        Where each row lies.
    y : ndarray of shape (n_rows,)
        Their labels.
    """

    points: NDArray
    y: NDArray

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        y: ArrayLike,
        *,
        reducer: BaseEstimator | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw ``estimator.transform(X)``, flattened by PCA or a ``reducer`` such as ``TSNE()``."""
        y, features = np.asarray(y), np.asarray(estimator.transform(X))
        if y.shape != (len(features),):
            raise ValueError(f"y needs one label for each of {len(features)} rows; got {y.shape}.")
        reducer = PCA(2, random_state=0) if reducer is None else clone(reducer)
        return cls(np.asarray(reducer.fit_transform(features)), y).plot(ax)

    def _draw(self, ax: Axes) -> None:
        classes, counts = np.unique(self.y, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        common, rare = order[:-_MOST_COLOURED], order[-_MOST_COLOURED:]
        colours = ["C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9"]
        groups = [(classes[common], "0.8", f"{len(common)} other classes")] if len(common) else []
        groups += [
            (classes[i], colour, f"{plain(classes[i])} ({counts[i]})")
            for i, colour in zip(rare, colours, strict=False)
        ]
        x, y = self.points.T[:2]
        handles = [
            ax.scatter(
                x[np.isin(self.y, members)],
                y[np.isin(self.y, members)],
                s=14,
                c=colour,
                lw=0,
                alpha=0.8,
            )
            for members, colour, _ in groups
        ]
        labels = [label for *_, label in groups]
        ax.legend(
            handles,
            labels,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize="small",
            frameon=False,
        )
        ax.set(xticks=[], yticks=[], xlabel="first component", ylabel="second component")
