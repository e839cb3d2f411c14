"""PretrainedFeatures."""

import os
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from torch import nn

from skimbal import _params
from skimbal._base._estimator import Estimator, NumberedFeaturesMixin, State
from skimbal._base._images import warn_if_shrunk
from skimbal._base._inference import Call
from skimbal._base._neural import NeuralEstimator, text_encoder_name
from skimbal._cache import caching_in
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
    TableReader,
    check_column_names,
    is_text,
    new_reader,
    open_data,
    reader_from_state,
    table_of,
)
from skimbal._inputs.columns import Column, NGrams, Sentences
from skimbal._params import AUTO, or_auto
from skimbal._typing import Data
from skimbal.backbones import FOUNDATION_MODEL, SentenceEncoder


@dataclass(kw_only=True, repr=False, eq=False)
class PretrainedFeatures(NumberedFeaturesMixin, TransformerMixin, Estimator):
    """Unit-length features of images or texts from a frozen, pretrained network.

    They are those that the neural estimators use by default. An image gets the network's summary,
    its mean patch, its oddest patches and its coarse layout. A text, from a list, a Series or a
    frame of one column, gets a sentence encoder's embedding. A missing text, such as None, "" or
    "n/a", gets zeros. ``fit`` needs no labels.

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
    text_encoder : str or path, default="auto"
        For texts: a sentence-transformers model's name or folder. "auto" is a multilingual MiniLM.
    cache_dir : path, default=None
        A folder that keeps what the network makes of each image and text, for later calls.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes CUDA when there is one.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        "auto" uses bfloat16 on hardware that has it.
    verbose : bool or "auto", default="auto"
        "auto" shows a progress bar for a long pass on a terminal or in a notebook.

    Attributes
    ----------
    backbone_ : torch.nn.Module
        The network of images, with its pooling.
    n_features_in_ : int
        Values in an image; 1 for texts.
    """

    backbone: str = "auto"
    pretrained: bool | str | os.PathLike = True
    size: int | str = "auto"
    input_shape: tuple[int, ...] | None = None
    text_encoder: str | os.PathLike | None = "auto"
    cache_dir: str | os.PathLike | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    verbose: bool | int | str = "auto"

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **{
            name: NeuralEstimator._parameter_constraints[name]
            for name in ("input_shape", "text_encoder", "device", "precision", "verbose")
        },
        "backbone": [str],
        "cache_dir": [str, os.PathLike, None],
        "pretrained": [bool, str, os.PathLike],
        "size": [AUTO, _params.POSITIVE_COUNT],
    }

    def fit(self, X: Data, y: object = None) -> Self:
        """Load the network. Of images, about a hundred show it what patches are ordinary."""
        with self._fitting(), safe_threads(), caching_in(self.cache_dir):
            self._encoder = self._fit_texts(X) if is_text(X) else self._fit_images(X)
        return self

    def _fit_images(self, X: Data) -> PhotoEncoder:
        reader, X = new_reader(self, X, None, self.input_shape, "none", self.backbone)
        if not isinstance(reader, ImageReader):
            raise ValueError(
                "X is a table. If its rows are flat images, give their input_shape. "
                "If it has texts, pass one column of them."
            )
        placement = Placement.on(resolve_device(self.device), self.precision, self.verbose)
        name, size = or_auto(self.backbone, FOUNDATION_MODEL), or_auto(self.size, None)
        encoder = PhotoEncoder.load(reader, placement, name, self.pretrained, size)
        encoder.learn(reader.open(X), placement)
        warn_if_shrunk(reader, encoder.backbone)
        return encoder

    def _fit_texts(self, X: Data) -> TableReader:
        """Return a reader whose features are the vectors. It learns nothing from the texts."""
        name = text_encoder_name(self.text_encoder)
        if name is None:
            raise ValueError(
                'X holds texts, which need text_encoder: "auto", a model\'s name or a folder.'
            )
        check_column_names(self, table_of(X), reset=True)
        sentences = Sentences(as_features=True, name=name, encoder=SentenceEncoder.load(name))
        rules = {0: Column([NGrams(), sentences])}  # n-grams that learn nothing give no features
        reader = TableReader(1, rules, folded=None, method="none", extras=False)
        blank = reader.open(np.array([[""]], dtype=object))
        reader.fit(blank, rows=np.arange(1), weights=np.ones(1))
        return reader

    def transform(self, X: Data) -> NDArray:
        """Return the features, as float32 of shape (n_rows, n_features)."""
        self._check_fitted()
        encoder = self._encoder
        placement = Placement.on(prediction_device(self.device), self.precision, self.verbose)
        with safe_threads(), caching_in(self.cache_dir):
            if isinstance(encoder, PhotoEncoder):
                return encoder.encode(open_data(encoder.reader, X, self), placement)
            encoder.place(placement)
            source = open_data(encoder, X, self)
            chunks = source.chunks(np.arange(len(source)))
            return torch.cat([encoder.transform(chunk) for chunk in chunks]).numpy()

    @property
    def backbone_(self) -> nn.Module:
        """The network of images, with its pooling."""
        if isinstance(self._encoder, TableReader):
            raise AttributeError("A model of texts has no backbone_.")
        return self._encoder.backbone

    def _input_reader(self) -> Reader:
        return self._encoder if isinstance(self._encoder, TableReader) else self._encoder.reader

    def _exported(self) -> nn.Module:
        encoder = self._encoder
        if isinstance(encoder, TableReader):
            return encoder.features
        return Call(lambda raw: encoder.embed(encoder.reader.transform(raw)), encoder.backbone)

    @property
    def _n_features_out(self) -> int:
        encoder = self._encoder
        return encoder.shape[0] if isinstance(encoder, TableReader) else encoder.width

    def _get_state(self) -> State:
        own = self._encoder.get_state()
        is_of_texts = isinstance(self._encoder, TableReader)
        return super()._get_state() | ({"reader": own} if is_of_texts else own)

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        reader = reader_from_state(state["reader"])
        self._encoder = (
            reader if isinstance(reader, TableReader) else PhotoEncoder.from_state(state)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
