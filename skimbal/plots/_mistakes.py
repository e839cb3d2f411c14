"""A gallery of the images that a model is surest and wrong about."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skimbal._inputs import ImageReader, open_data, take_rows
from skimbal._typing import Data
from skimbal.metrics._zero_shot import last_step
from skimbal.plots._display import Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class MistakesDisplay(Display):
    """The most confident mistakes, each with its true and its predicted label.

    Parameters
    ----------
    images : ndarray of shape (n_shown, height, width, channels)
        The images as the model reads them.
    rows : ndarray of shape (n_shown,)
        Their row numbers in ``X``.
    true, predicted : ndarray of shape (n_shown,)
        Their labels.
    """

    images: NDArray
    rows: NDArray
    true: NDArray
    predicted: NDArray

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        y: ArrayLike,
        *,
        top: int = 12,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the ``top`` mistakes in which the predicted class leads the true one most."""
        first = getattr(estimator, "best_estimator_", estimator)
        steps = [step for _, step in getattr(first, "steps", [("", first)])]
        reader = next((s._input_reader() for s in steps if hasattr(s, "_input_reader")), None)
        if not isinstance(reader, ImageReader):
            raise ValueError("MistakesDisplay needs a model that was fitted on images.")
        (model, features), y = last_step(estimator, X), np.asarray(y)
        predicted = model.predict(features)
        if y.ndim != 1 or y.shape != predicted.shape:
            raise ValueError(f"y needs one label for each of {len(predicted)} rows; got {y.shape}.")
        wrong, images = np.flatnonzero(predicted != y), np.empty((0, *reader.shape))
        if len(wrong):
            method = getattr(model, "decision_function", None) or model.predict_proba
            scores = np.asarray(method(take_rows(features, wrong)))
            scores = np.c_[0 * scores, scores] if scores.ndim == 1 else scores
            own = np.where(y[wrong, None] == model.classes_, scores, scores.min(1, keepdims=True))
            wrong = wrong[np.argsort(own.max(1) - scores.max(1), kind="stable")[:top]]
            source = open_data(reader, take_rows(X, wrong))
            images = reader.transform(source.take(np.arange(len(wrong)))).numpy()
        return cls(images.transpose(0, 2, 3, 1), wrong, y[wrong], predicted[wrong]).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.set(xticks=[], yticks=[], frame_on=False, ylabel="true → predicted")
        ax.set_xlabel("mistakes, the most confident first" if len(self.rows) else "no mistakes")
        across = int(np.ceil(len(self.rows) ** 0.5))
        for i, image in enumerate(self.images):
            down = -(-len(self.rows) // across)
            left, bottom = (i % across + 0.03) / across, 1 - (i // across + 1) / down
            cell = ax.inset_axes((left, bottom, 0.94 / across, 0.76 / down))
            if image.min() < 0 or image.max() > 1:
                image = (image - image.min()) / np.ptp(image).clip(1e-12)
            cell.imshow(
                image[..., :3] if image.shape[2] > 2 else image[..., 0], "gray", vmin=0, vmax=1
            )
            cell.set_title(
                f"{plain(self.true[i], 18)}\n→ {plain(self.predicted[i], 18)}", size=8, pad=2
            )
            cell.set_axis_off()
