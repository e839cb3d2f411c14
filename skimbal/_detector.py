"""NoveltyDetector."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from torch import Tensor, nn

from skimbal._base._data import FitArguments, ReadData, TrainingData
from skimbal._base._estimator import Estimator
from skimbal._base._images import warn_if_shrunk
from skimbal._base._neural import NeuralEstimator, photo_weights, text_encoder_name
from skimbal._cache import caching_in, remembering
from skimbal._defaults import suits_pretrained
from skimbal._device import Placement, on_device, prediction_device, resolve_device, safe_threads
from skimbal._inputs import (
    ImageReader,
    PhotoEncoder,
    Reader,
    TableReader,
    describe_columns,
    new_reader,
    reader_from_state,
)
from skimbal._novelty import NoveltyModel
from skimbal._params import draw_seed, or_auto
from skimbal._training import Rows, collect, encode
from skimbal._typing import Data, Seed, State
from skimbal._validation import Folds
from skimbal.backbones import FOUNDATION_MODEL

_MOST_ROWS = 8000
_CACHE_BYTES = 2**30
# The distances of so many rows from the centres stay in a processor's cache.
_BATCH = 512
_LIKE_THE_CLASSIFIERS = (
    "cache_dir",
    "column_types",
    "device",
    "precision",
    "pretrained",
    "random_state",
    "text_encoder",
    "verbose",
)


@dataclass(kw_only=True, repr=False, eq=False)
class NoveltyDetector(Estimator):
    """Finds novel rows when you have only good examples, and no labels.

    It gives the score that the classifiers' ``novelty`` does, for tables, text and images, and
    trains no network. Like ``LocalOutlierFactor(novelty=True)``, it is for new rows: those of the
    fit look more ordinary than they are, so it has no ``fit_predict``.

    Parameters
    ----------
    contamination : float, default=0.05
        The share of new, good rows that ``predict`` calls novel. Changing it needs no new fit.
    backbone : str, default="auto"
        For images: the timm or torchvision name of a frozen network. "auto" is DINOv2's small ViT
        for grey or colour images of 32 pixels or more. Others are compared as thumbnails.
    pretrained : bool, str or path, default="auto"
        Whether to download the network's weights; or their timm tag; or a local file. With False
        and no ``backbone``, images are compared as thumbnails.
    input_shape : tuple of int, default=None
        Reads flat rows as images of this shape, and resizes image files to it.
    column_types : dict, default=None
        Overrules how columns are read, as in the classifiers.
    text_encoder : str, path or None, default="auto"
        The sentence encoder, which reads a text's meaning. With None, only its spelling is read.
    cache_dir : path, default=None
        A folder that keeps what the networks make of each image and text, for later calls.
    device : str, default="auto"
        Where the networks run: "cpu", "cuda" or "cuda:N". "auto" takes CUDA when there is one.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        "auto" uses bfloat16 for the networks, on hardware that has it.
    verbose : bool or "auto", default="auto"
        "auto" shows a progress bar for a long pass on a terminal or in a notebook.
    random_state : int, RandomState or None, default=None
        An integer makes fits repeatable.

    Attributes
    ----------
    offset_ : float
        The score below which a row is novel: the log of ``contamination``.
    columns_ : DataFrame
        For a table: how each column was read, and why any was left out.
    n_features_in_ : int
        Columns of a table, or values in an image.
    feature_names_in_ : ndarray of str
        The column names, if ``X`` had any.

    Examples
    --------
    >>> good = np.random.default_rng(0).normal(size=(500, 2))
    >>> NoveltyDetector(random_state=0).fit(good).predict([[0, 0], [5, 5]]).tolist()
    [1, -1]
    """

    contamination: float = 0.05
    backbone: str = "auto"
    pretrained: bool | str | os.PathLike | None = "auto"
    input_shape: tuple[int, ...] | None = None
    column_types: Mapping[str | int, str] | None = None
    text_encoder: str | os.PathLike | None = "auto"
    cache_dir: str | os.PathLike | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    verbose: bool | int | str = "auto"
    random_state: Seed = None

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **{name: NeuralEstimator._parameter_constraints[name] for name in _LIKE_THE_CLASSIFIERS},
        "contamination": [Interval(Real, 0, 0.5, closed="right")],
        "backbone": [str],
        "input_shape": [tuple, list, None],
    }

    def fit(self, X: Data, y: object = None, *, groups: ArrayLike | None = None) -> Self:
        """Learn what good rows are like.

        Parameters
        ----------
        X : table, texts or images
            Good rows, in any form that the classifiers take.
        y : ignored
            Pipelines pass it.
        groups : array-like of shape (n_rows,), default=None
            Rows with the same value, such as the photographs of one part, are held out together.

        Returns
        -------
        self
        """
        placement = Placement.on(resolve_device(self.device), self.precision, self.verbose)
        with self._fitting(), self._running(), remembering():
            read = self._read(X, placement)
            folds = Folds.of(read.sample, groups, None)
            if len(np.unique(folds.groups)) < 2:
                raise ValueError("X needs at least 2 different rows or groups; got 1 sample.")
            rows = TrainingData.of(read, folds, teach=False).rows
            read.reader.fit(rows.source, rows.index, rows.weights)
            self._encoder = encoder = self._fit_encoder(read.reader, rows, placement)

            def features(chosen: NDArray) -> Tensor:
                assert encoder is not None
                backbone = on_device(encoder.backbone, placement.device)
                return encode(backbone, rows[chosen], *placement).features()

            frozen = (encoder.backbone, features) if encoder else None
            seed = draw_seed(self.random_state)
            model = NoveltyModel.fit(rows, folds, read.sample, frozen, _MOST_ROWS, seed)
            if model is None:
                raise ValueError("X has nothing to compare: its columns are times or are ignored.")
            self._model: NoveltyModel = model
        return self

    @contextmanager
    def _running(self) -> Iterator[None]:
        with safe_threads(), caching_in(self.cache_dir):
            yield

    def _read(self, X: Data, placement: Placement) -> ReadData:
        reader, X = new_reader(self, X, None, self.input_shape, "robust", "auto", self.column_types)
        if isinstance(reader, TableReader):
            encoder = text_encoder_name(self.text_encoder)
            reader.use_encoders(encoder, photo_weights(self.pretrained), stacks=True)
            reader.place(placement)
        source = reader.open(X, _CACHE_BYTES)
        return ReadData.unlabelled(reader, source, FitArguments(X), self.verbose)

    def _fit_encoder(self, reader: Reader, rows: Rows, placement: Placement) -> PhotoEncoder | None:
        if not isinstance(reader, ImageReader):
            return None
        weights = or_auto(self.pretrained, suits_pretrained(reader.shape))
        if self.backbone == "auto" and not weights:
            return None
        name, weights = or_auto(self.backbone, FOUNDATION_MODEL), photo_weights(self.pretrained)
        encoder = PhotoEncoder.load(reader, placement, name, weights, pooling="defects")
        encoder.learn(rows.source, placement, rows.index, rows.groups)
        warn_if_shrunk(reader, encoder.backbone)
        return encoder

    def score_samples(self, X: Data) -> NDArray:
        """Return the log of the share of good rows that look less ordinary. Lower is more novel."""
        self._check_fitted()
        model, encoder = self._model, self._encoder
        placement = Placement.on(prediction_device(self.device), self.precision, self.verbose)
        if isinstance(reader := model.views.reader, TableReader):
            reader.place(placement)
        with self._running():
            rows = Rows.of(None, model.open(X, self))
            if encoder is None:
                chunks = rows.source.chunks(rows.index)
                surprises = (model(raw).surprise for own in chunks for raw in own.split(_BATCH))
                return -torch.cat(list(surprises)).numpy()
            backbone = on_device(encoder.backbone, placement.device)

            def surprise(raw: Tensor) -> Tensor:
                return model(raw.cpu(), backbone(reader.transform(raw)).cpu()).surprise

            return -collect(surprise, rows, backbone, *placement).numpy()

    def novelty(self, X: Data) -> NDArray:
        """Return for each row the share of good rows that look more ordinary, from 0 to 1."""
        return -np.expm1(self.score_samples(X))

    def decision_function(self, X: Data) -> NDArray:
        """Return ``score_samples`` less ``offset_``, which is negative for a novel row."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Data) -> NDArray:
        """Return 1 for each ordinary row, and -1 for each novel one."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def offset_(self) -> float:
        """The score below which a row is novel."""
        self._check_fitted()
        self._validate_params()
        return float(np.log(self.contamination))

    @property
    def columns_(self) -> pd.DataFrame:
        """How each column of a table was read, and why any was left out."""
        self._check_fitted()
        return describe_columns(self._input_reader(), vars(self).get("feature_names_in_"))

    def _input_reader(self) -> Reader:
        return self._model.views.reader

    def _exported(self) -> nn.Module:
        raise ValueError("export_onnx cannot export a NoveltyDetector. Use skimbal.save.")

    def _get_state(self) -> State:
        return super()._get_state() | {
            "reader": self._input_reader().get_state(),
            "encoder": self._encoder and self._encoder.get_state(),
            "novelty": self._model.get_state(),
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._encoder = state["encoder"] and PhotoEncoder.from_state(state["encoder"])
        self._model = NoveltyModel.from_state(state["novelty"], reader_from_state(state["reader"]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags
