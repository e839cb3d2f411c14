"""PretrainedFeatures."""

import os
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from torch import nn

from skimbal import _params
from skimbal._base._estimator import Estimator, NumberedFeaturesMixin, State
from skimbal._base._images import warn_if_shrunk
from skimbal._base._inference import Call
from skimbal._base._neural import NeuralEstimator
from skimbal._device import (
    Placement,
    prediction_device,
    resolve_device,
    safe_threads,
)
from skimbal._inputs import (
    ImageReader,
    PhotoEncoder,
    Reader,
    new_reader,
    open_data,
)
from skimbal._params import AUTO, or_auto
from skimbal._typing import Data
from skimbal.backbones import FOUNDATION_MODEL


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
            network = (
                or_auto(self.backbone, FOUNDATION_MODEL),
                self.pretrained,
                or_auto(self.size, None),
            )
            placement = Placement.on(device, self.precision, self.verbose)
            self._encoder = PhotoEncoder.fit(reader, reader.open(X), placement, *network)
            warn_if_shrunk(reader, self.backbone_)
        return self

    def transform(self, X: Data) -> NDArray:
        """Return the features, as float32 of shape (n_rows, n_features)."""
        self._check_fitted()
        placement = Placement.on(prediction_device(self.device), self.precision, self.verbose)
        with safe_threads():
            return self._encoder.encode(open_data(self._encoder.reader, X, self), placement)

    @property
    def backbone_(self) -> nn.Module:
        """The network, with its pooling."""
        return self._encoder.backbone

    def _input_reader(self) -> Reader:
        return self._encoder.reader

    def _exported(self) -> nn.Module:
        encoder = self._encoder
        return Call(lambda raw: encoder.embed(encoder.reader.transform(raw)), encoder.backbone)

    @property
    def _n_features_out(self) -> int:
        return self._encoder.width

    def _get_state(self) -> State:
        return super()._get_state() | self._encoder.get_state()

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._encoder = PhotoEncoder.from_state(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
