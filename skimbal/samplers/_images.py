"""An adapter that runs any imbalanced-learn sampler on arrays of images."""

from typing import Self, cast

import numpy as np
import torch
from imblearn.base import BaseSampler
from imblearn.over_sampling import SMOTE
from numpy.typing import ArrayLike
from sklearn.base import clone

from skimbal._typing import Data, Seed


class ImageSampler(BaseSampler):
    """Flatten images for a sampler, and give back its result in their own shape and dtype.

    The sampler sees floats, since SMOTE's differences of 8-bit pixels would wrap around.

    Parameters
    ----------
    sampler : imbalanced-learn sampler, default=None
        By default, ``SMOTE()``.
    random_state : int, RandomState or None, default=None
        If not None, it replaces the sampler's own.

    Attributes
    ----------
    sampler_ : sampler
        The fitted copy.
    sample_indices_ : ndarray
        The numbers of the chosen rows, if the sampler only chooses.

    Examples
    --------
    >>> images = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), dtype=np.uint8)
    >>> more, _ = ImageSampler().fit_resample(images, [0] * 20 + [1] * 10)
    >>> more.shape, more.dtype
    ((40, 8, 8, 3), dtype('uint8'))
    """

    _sampling_type = "bypass"  # so that ensembles set no strategy on it

    def __init__(self, sampler: BaseSampler | None = None, *, random_state: Seed = None) -> None:
        self.sampler = sampler
        self.random_state = random_state

    def fit(self, X: Data, y: ArrayLike) -> Self:
        """Run the sampler, and keep only what it learned."""
        self.fit_resample(X, y)
        return self

    def fit_resample(self, X: Data, y: ArrayLike) -> tuple[Data, ArrayLike]:
        """Return resampled images and labels. A table goes to the sampler as it is."""
        self.sampler_ = SMOTE() if self.sampler is None else clone(self.sampler)
        if self.random_state is not None and hasattr(self.sampler_, "random_state"):
            self.sampler_.set_params(random_state=self.random_state)
        result = self._fit_resample(X, y)
        for name in (
            "sample_indices_",
            "sampling_strategy_",
            "n_features_in_",
            "feature_names_in_",
        ):
            if hasattr(self.sampler_, name):
                setattr(self, name, getattr(self.sampler_, name))
        return result

    def _fit_resample(self, X: Data, y: ArrayLike) -> tuple[Data, ArrayLike]:
        if isinstance(X, torch.Tensor):
            images, y = self._fit_resample(X.numpy(force=True), y)
            return torch.from_numpy(images).to(X.device), y
        if not isinstance(X, np.ndarray) and np.ndim(cast(ArrayLike, X)) < 3:
            return self.sampler_.fit_resample(X, y)
        images = np.asarray(X)
        if images.dtype.kind not in "iuf":
            raise ValueError(
                f"ImageSampler needs pixels, not dtype {images.dtype}. For files, use "
                "skimbal.samplers.RandomOverSampler."
            )
        flat = images.reshape(len(images), -1).astype(np.result_type(images, np.float32))
        flat, y = self.sampler_.fit_resample(flat, y)
        if images.dtype.kind != "f":
            flat = flat.round().clip(np.iinfo(images.dtype).min, np.iinfo(images.dtype).max)
        return flat.astype(images.dtype).reshape(-1, *images.shape[1:]), y
