"""Where in an image or a text the evidence for a class lies."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from skimbal._inputs import ImageReader, open_data, take_rows
from skimbal._typing import Data
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._attributes import AttributeDisplay, predicted_class
from skimbal.plots._display import Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class EvidenceDisplay(Display):
    """An image under the map of its evidence for a class; or the words of a text that count most.

    Parameters
    ----------
    evidence : ndarray of shape (height, width), or Series
        One row's result of ``explain`` or of ``explain_words``.
    label : object
        The class.
    image : ndarray of shape (height, width) or (height, width, channels), default=None
        The picture to draw under a map.
    top : int, default=12
        How many words to show.
    """

    evidence: NDArray | pd.Series
    label: Hashable
    image: NDArray | None = None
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
        """Explain the prediction for ``X[row]``, or the log odds of the class ``label``."""
        model, one = last_step(estimator, take_rows(X, np.array([row])))
        label = predicted_class(model, one) if label is None else label
        reader = model._input_reader()
        if not isinstance(reader, ImageReader):
            return cls(model.explain_words(one, label)[0], label, top=top).plot(ax)
        if hasattr(model, "descriptions_"):
            raise ValueError(
                "A zero-shot model explains images by attributes: see AttributeDisplay."
            )
        image = reader.transform(open_data(reader, one).take(np.array([0])))[0]
        return cls(model.explain(one, label)[0], label, image.permute(1, 2, 0).numpy()).plot(ax)

    def _draw(self, ax: Axes) -> None:
        if self.evidence.ndim > (1 if isinstance(self.evidence, (pd.Series, pd.DataFrame)) else 2):
            raise ValueError("EvidenceDisplay draws one target; this model has several.")
        if isinstance(self.evidence, pd.Series):
            words = list(self.evidence.index)
            AttributeDisplay(self.evidence.to_numpy(), words, self.label, self.top).plot(ax)
            ax.set_ylabel("word")
            return
        height, width = self.evidence.shape
        extent, limit = (0, width, height, 0), np.abs(self.evidence).max() or 1.0
        if self.image is not None:
            grey = np.atleast_3d(self.image).mean(axis=2)
            ax.imshow(grey, cmap="gray", extent=extent)
        colours = ax.imshow(
            self.evidence,
            cmap="bwr",
            vmin=-limit,
            vmax=limit,
            alpha=0.6 * np.abs(self.evidence) / limit,
            extent=extent,
        )
        ax.figure.colorbar(colours, ax=ax, label="log odds per pixel")
        ax.set(title=f"Why “{plain(self.label)}”", xticks=[], yticks=[])
