"""PretrainedFeatures."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._estimator import Estimator, NumberedFeaturesMixin, State
from skimbal._base._images import fit_pooling, warn_if_shrunk
from skimbal._base._inference import Call
from skimbal._base._neural import NeuralEstimator
from skimbal._device import (
    has_fast_bfloat16,
    on_device,
    prediction_device,
    resolve_device,
    safe_threads,
    seeded,
)
from skimbal._inputs import ImageReader, Reader, new_reader, open_data, reader_from_state
from skimbal._params import AUTO, or_auto
from skimbal._training import Rows, collect
from skimbal._typing import Data
from skimbal.backbones import FOUNDATION_MODEL, build_backbone, pretrained_size

# Beside the network's own summary, each further block of features counts this much.
_DETAIL = 0.5


@dataclass(kw_only=True, repr=False, eq=False)
class PretrainedFeatures(NumberedFeaturesMixin, TransformerMixin, Estimator):
    """Unit-length features of images from a frozen, pretrained network, for any classifier.

    They are those that the neural estimators use by default: the network's summary of an image,
    its mean patch, its oddest patches and its coarse layout. ``fit`` needs no labels.

    Parameters
    ----------
    backbone : str, default="auto"
        A timm or torchvision name. "auto" is DINOv2's small ViT.
    pretrained : bool, str or path, default=True
        Whether to download the weights; or their timm tag; or a local file.
    size : int, default="auto"
        The shorter side that the network sees.
    input_shape : tuple of int, default=None
        Reads flat rows as images of this shape, and resizes image files to it.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes CUDA when there is one.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        "auto" uses bfloat16 on hardware that has it.
    verbose : bool or "auto", default="auto"
        "auto" shows a progress bar for a long pass on a terminal or in a notebook.

    Attributes
    ----------
    backbone_ : torch.nn.Module
        The network, with its pooling.
    n_features_in_ : int
        Values in an image.
    """

    backbone: str = "auto"
    pretrained: bool | str | os.PathLike = True
    size: int | str = "auto"
    input_shape: tuple[int, ...] | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    verbose: bool | int | str = "auto"

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **{
            name: NeuralEstimator._parameter_constraints[name]
            for name in ("input_shape", "device", "precision", "verbose")
        },
        "backbone": [str],
        "pretrained": [bool, str, os.PathLike],
        "size": [AUTO, _params.POSITIVE_COUNT],
    }

    def fit(self, X: Data, y: object = None) -> Self:
        """Load the network, and learn from about a hundred images what patches are ordinary."""
        with self._fitting(), safe_threads():
            shape, device = (
                self.input_shape and tuple(self.input_shape),
                resolve_device(self.device),
            )
            reader, X = new_reader(self, X, None, shape, "none", False)
            if not isinstance(reader, ImageReader):
                raise ValueError(
                    "X is a table. If its rows are flat images, give their input_shape."
                )
            size = or_auto(self.size, pretrained_size(reader.shape, device))
            options = {"size": size, "normalise": not reader.standardised, "pooling": "details"}
            weights = (
                self.pretrained if isinstance(self.pretrained, bool) else os.fspath(self.pretrained)
            )
            with seeded(0):
                name = or_auto(self.backbone, FOUNDATION_MODEL)
                self.backbone_: Any = build_backbone(name, reader.shape, 1, options, None, weights)
            self._reader: Reader = reader
            warn_if_shrunk(reader, self.backbone_)
            fit_pooling(
                self.backbone_, Rows.of(reader, reader.open(X)), device, self._precision(device)
            )
            self.backbone_.cpu()
        return self

    def transform(self, X: Data) -> NDArray:
        """Return the features, as float32 of shape (n_rows, n_features)."""
        self._check_fitted()
        rows, device = (
            Rows.of(self._reader, open_data(self._reader, X, self)),
            prediction_device(self.device),
        )
        with safe_threads():
            backbone, precision = on_device(self.backbone_, device), self._precision(device)
            embed = partial(self._embed, backbone)
            return collect(embed, rows, backbone, device, precision, self.verbose).numpy()

    def _embed(self, backbone: nn.Module, x: Tensor) -> Tensor:
        blocks = self.backbone_.blocks
        weights = np.repeat([(_DETAIL if i else 1) / n**0.5 for i, n in enumerate(blocks)], blocks)
        return nn.functional.normalize(backbone(x).float() * torch.from_numpy(weights).to(x))

    def _input_reader(self) -> Reader:
        return self._reader

    def _exported(self) -> nn.Module:
        return Call(
            lambda raw: self._embed(self.backbone_, self._reader.transform(raw)), self.backbone_
        )

    def _precision(self, device: torch.device) -> str:
        return or_auto(self.precision, "bfloat16" if has_fast_bfloat16(device) else "float32")

    @property
    def _n_features_out(self) -> int:
        return self.backbone_.n_out

    def _get_state(self) -> State:
        return super()._get_state() | {
            "reader": self._reader.get_state(),
            "backbone": self.backbone_.settings,
            "weights": {
                name: w.numpy(force=True) for name, w in self.backbone_.state_dict().items()
            },
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._reader, self.backbone_ = (
            reader_from_state(state["reader"]),
            build_backbone(**state["backbone"]),
        )
        self.backbone_.load_state_dict({k: torch.tensor(v) for k, v in state["weights"].items()})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
