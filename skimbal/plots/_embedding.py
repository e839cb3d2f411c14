"""A flat view of learned features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.decomposition import PCA

from skimbal.plots._display import Display, plain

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
        cls, estimator: Any, X: Any, y: Any, *, reducer: Any = None, ax: Any = None
    ) -> Self:
        """Draw ``estimator.transform(X)``, flattened by PCA or a ``reducer`` such as ``TSNE()``."""
        y, features = np.asarray(y), np.asarray(estimator.transform(X))
        if y.shape != (len(features),):
            raise ValueError(f"y needs one label for each of {len(features)} rows; got {y.shape}.")
        reducer = PCA(2, random_state=0) if reducer is None else clone(reducer)
        return cls(np.asarray(reducer.fit_transform(features)), y).plot(ax)

    def _draw(self, ax: Any) -> None:
        classes, counts = np.unique(self.y, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        common, rare = order[:-_MOST_COLOURED], order[-_MOST_COLOURED:]
        colours = ["C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9"]
        groups = [(classes[common], "0.8", f"{len(common)} other classes")] if len(common) else []
        groups += [
            (classes[i], colour, f"{plain(classes[i])} ({counts[i]})")
            for i, colour in zip(rare, colours, strict=False)
        ]
        handles = [
            ax.scatter(
                *self.points[np.isin(self.y, members)].T[:2], s=14, c=colour, lw=0, alpha=0.8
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
