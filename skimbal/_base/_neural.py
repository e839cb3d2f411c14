"""The parameters and the fit sequence that the three neural estimators share."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._data import FitArguments, ReadData, TrainingData
from skimbal._base._docs import with_shared_parts
from skimbal._base._estimator import Estimator
from skimbal._base._inference import Inference
from skimbal._base._run import Run, new_backbone
from skimbal._cache import caching_in, remembering
from skimbal._defaults import Request, with_learning_rate
from skimbal._device import (
    Placement,
    explain_out_of_memory,
    has_fast_bfloat16,
    prediction_device,
    resolve_device,
    safe_threads,
    settle,
)
from skimbal._inputs import (
    ImageReader,
    Labels,
    Reader,
    Source,
    TableReader,
    describe_columns,
    labels_of,
    new_reader,
    open_data,
    reader_from_state,
    table_of,
)
from skimbal._params import AUTO, Configured, draw_seed, or_auto
from skimbal._training import (
    History,
    Net,
    Network,
    ProcessGroup,
    Rows,
    TrainConfig,
    collect,
    fingerprint,
    history_as_json,
    remember_seed,
)
from skimbal._typing import Data, Seed, State
from skimbal._validation import CrossValidation, Folds, TrainingRecord
from skimbal.backbones import DEFAULT_TEXT_ENCODER, Backbone, build_backbone
from skimbal.schedulers import SchedulerLike, get_scheduler

# Parameters that change where or how loudly a fit runs, and not what it learns.
_INCIDENTAL = ("cache_dir", "cache_size", "checkpoint_dir", "device", "verbose")
_MEMORY_ADVICE = "batch_size, the image size (input_shape or backbone__size) or n_members"


def text_encoder_name(text_encoder: str | os.PathLike | None) -> str | None:
    """Return the name or the folder of the sentence encoder, if there is to be one."""
    name = or_auto(text_encoder, DEFAULT_TEXT_ENCODER)
    return None if name is None else os.fspath(name)


def photo_weights(pretrained: bool | str | os.PathLike | None) -> bool | str:
    """Return whether to download the weights of a frozen network, or their tag or file."""
    weights = or_auto(pretrained, True) or False
    return weights if isinstance(weights, bool) else os.fspath(weights)


@dataclass(kw_only=True, repr=False, eq=False)
class NeuralEstimator(Estimator):
    """An estimator that owns a skorch net. Subclasses supply ``_fit``."""

    backbone: Backbone = "auto"
    pretrained: bool | str | os.PathLike | None = "auto"
    freeze_epochs: int | str = "auto"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    lr: float | str = "auto"
    optimizer: str | type | Configured = "adamw"
    weight_decay: float | str = "auto"
    lr_scheduler: SchedulerLike | None = "auto"
    augment: str | Callable[[Tensor], Tensor] | None = "auto"
    input_shape: tuple[int, ...] | str | None = None
    column_types: Mapping[str | int, str] | None = None
    text_encoder: str | os.PathLike | None = "auto"
    standardize: bool = True
    validation_fraction: float = 0.1
    cv: CrossValidation = None
    cache_size: float = 1000
    cache_dir: str | os.PathLike | None = None
    callbacks: Sequence[object] | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    warm_start: bool = False
    checkpoint_dir: str | os.PathLike | None = None
    verbose: bool | int | str = "auto"
    random_state: Seed = None

    _multi_attribute: ClassVar[bool] = False
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _method: ClassVar[Literal["dcl", "triplet", "zero_shot"]]
    _network_class: ClassVar[Callable[..., Network]]
    _parts: ClassVar[dict[str, Callable[..., object]]] = {
        "backbone": Configured,
        "optimizer": Configured,
        "lr_scheduler": lambda name: get_scheduler(or_auto(name, "one_cycle")),
    }
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "backbone": [str, nn.Module, type, Configured],
        "pretrained": [bool, str, os.PathLike, None],
        "freeze_epochs": [AUTO, _params.COUNT],
        "max_epochs": [AUTO, _params.POSITIVE_COUNT],
        "batch_size": [AUTO, _params.POSITIVE_COUNT],
        "lr": [AUTO, _params.POSITIVE],
        "optimizer": [str, type, Configured],
        "weight_decay": [AUTO, _params.NON_NEGATIVE],
        "lr_scheduler": [str, callable, Configured, None],
        "augment": [str, callable, None],
        "input_shape": [tuple, list, StrOptions({"as_given"}), None],
        "column_types": [dict, None],
        "text_encoder": [str, os.PathLike, None],
        "standardize": ["boolean"],
        "validation_fraction": [_params.FRACTION],
        "cv": ["cv_object"],
        "cache_size": [_params.NON_NEGATIVE],
        "cache_dir": [str, os.PathLike, None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "precision": [StrOptions({"auto", "float32", "bfloat16"})],
        "warm_start": ["boolean"],
        "checkpoint_dir": [str, os.PathLike, None],
        "verbose": [AUTO, "verbose"],
        "random_state": ["random_state"],
    }

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and with_shared_parts(cls.__doc__)

    def fit(
        self,
        X: Data,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Data | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train on a table, texts or images. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : table, texts or images
            An array, frame, sparse matrix, tensor, memory map or Dataset; or a sequence of texts,
            image files or PIL images.
        y : array-like of shape (n_rows,)
            Labels, with NaN or None for no label. A Dataset of ``(input, label)`` pairs needs
            none. DCLClassifier also takes a column for each of several targets.
        sample_weight : array-like of shape (n_rows,), default=None
            A weight of 3 has the same effect as three copies of the row.
        groups : array-like of shape (n_rows,), default=None
            Says which rows belong together, such as the visits of one patient. Rows with the same
            value are always held out together.
        X_val, y_val : default=None
            Validation rows, to use in place of rows held out from ``X``.

        Returns
        -------
        self
        """
        with self._fitting():
            self._fit(FitArguments(X, labels_of(X, y), sample_weight, groups, X_val, y_val))
        return self

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        with super()._fitting(), self._running(), remembering():
            yield
            settle(self._fitted_modules(), torch.device(self.net_.device))

    @contextmanager
    def _running(self) -> Iterator[None]:
        with safe_threads(), explain_out_of_memory(_MEMORY_ADVICE), caching_in(self.cache_dir):
            yield

    def _fit(self, given: FitArguments) -> object:
        raise NotImplementedError

    def _inference(self) -> Inference:
        """Return the way from raw rows to what predictions are made from."""
        raise NotImplementedError

    def _fitted_modules(self) -> nn.Module:
        """Return all that must move when the device changes."""
        return self._inference()

    def _scaling(self) -> str:
        return "robust" if self.standardize else "none"

    @property
    def _continues(self) -> bool:
        """Whether a fit goes on from the fitted networks."""
        return bool(self.warm_start) and "net_" in vars(self)

    def _request(self) -> Request:
        """Return the parameters as the defaults read them."""
        names = {field.name for field in fields(Request)} & set(vars(self))
        params = {name: getattr(self, name) for name in names}
        params["device"] = resolve_device(self.device)
        params["has_fast_bfloat16"] = has_fast_bfloat16(params["device"])
        return Request(method=self._method, **params)

    def _column_types(self, X: Data) -> Mapping[str | int, str] | None:
        return self.column_types

    def _place(self, reader: Reader, device: torch.device) -> None:
        if isinstance(reader, TableReader):
            reader.place(Placement.on(device, self.precision, self.verbose))

    def _read(self, given: FitArguments) -> ReadData:
        """Open ``X`` with a new reader, or in a warm start with a copy of the first fit's."""
        X, cache_bytes = given.X, self.cache_size * 2**20
        if self._continues:
            reader = copy.deepcopy(self.net_.reader)
            self._place(reader, resolve_device(self.device))
            # Scores are learned again, so they would be computed in vain.
            source = open_data(reader, X, self, cache_bytes, scored=self._record.is_unknown)
            X = table_of(X) if isinstance(reader, TableReader) else X
        else:
            settings = self.input_shape, self._scaling(), self.backbone
            reader, X = new_reader(self, X, given.sample_weight, *settings, self._column_types(X))
            if isinstance(reader, TableReader):
                reader.use_encoders(
                    text_encoder_name(self.text_encoder),
                    photo_weights(self.pretrained),
                    self._request().stacks,
                )
            self._place(reader, resolve_device(self.device))
            source = reader.open(X, cache_bytes)
        data = ReadData.of(reader, source, given._replace(X=X), self._multi_attribute, self.verbose)
        if self._continues and data.labels.as_lists() != self._labels.as_lists():
            raise ValueError(
                f"warm_start needs the classes of the first fit, {self._labels.as_lists()}; "
                f"y has {data.labels.as_lists()}."
            )
        return data

    def _learn_columns(self, data: ReadData, folds: Folds, given: FitArguments) -> TrainingData:
        """Let the columns learn from the labels, and scale them unless an earlier fit has."""
        reader, rescored = data.reader, not (self._continues and self._record.is_unknown)
        training = TrainingData.of(data, folds, teach=rescored)
        if not self._continues:
            reader.fit(training.rows.source, training.rows.index, training.rows.weights)
        if reader.shape == (0,):
            raise ValueError("X has nothing to learn from: no text value occurs in two rows.")
        if given.X_val is None and given.y_val is not None:
            raise ValueError("y_val was given without X_val.")
        if given.X_val is not None:
            source = open_data(reader, given.X_val, self, self.cache_size * 2**20)
            codes = data.labels.encode(labels_of(given.X_val, given.y_val), "y_val")
            if len(codes) != len(source):
                raise ValueError(f"X_val has {len(source)} rows, but y_val has {len(codes)}.")
            earlier = self._record if self._continues else None
            labelled = np.flatnonzero((codes >= 0).any(axis=1))
            training.set_validation_rows(Rows.of(reader, source, codes)[labelled], earlier)
        return training

    def _start(self, data: TrainingData, config: TrainConfig) -> Run:
        """Settle the seed and the backbone, and with them ``config_``."""
        request, device = self._request(), torch.device(config.device)
        group = ProcessGroup.join(device)
        seed, checkpoint = self._seed_and_checkpoint(data, group)
        config = replace(config, seed=seed)
        data.rows.source = data.rows.source.to(device)
        network = history = record = None
        if self._continues:
            network, history, record = copy.deepcopy(self.net_.module_), self.history_, self._record
            config = replace(
                config, n_members=self.config_.n_members, n_judges=self.config_.n_judges
            )
        backbone = new_backbone(data, config, request) if network is None else network.backbone
        self.config_: TrainConfig = with_learning_rate(config, backbone)
        self._labels: Labels = data.labels
        return Run(
            data=data,
            request=request,
            config=self.config_,
            backbone=backbone,
            group=group,
            checkpoint=checkpoint,
            verbose=self.verbose,
            network=network,
            history=history,
            record=record,
        )

    def _seed_and_checkpoint(
        self, data: TrainingData, group: ProcessGroup
    ) -> tuple[int, Path | None]:
        """Return the seed that all processes and any interrupted fit share, and that fit's file."""
        seed = self.config_.seed if self._continues else draw_seed(self.random_state)
        if self.checkpoint_dir is None and group.size == 1:
            return seed, None
        settings = {
            name: [curve(t / 10) for t in range(11)]
            if name.endswith("scheduler")
            and callable(value)
            and callable(curve := get_scheduler(value))
            else value
            for name, value in self.get_params(deep=False).items()
            if name not in _INCIDENTAL
        }
        start = self.net_.module_ if self._continues else None
        name, checkpoint = fingerprint(type(self), settings, data.identity(), start), None
        if len(set(group.all_gather(name))) > 1:
            raise ValueError("Under torchrun, every process must fit the same data and settings.")
        if self.checkpoint_dir is not None:
            checkpoint = Path(self.checkpoint_dir, f"{name}.pt")
            if not group.rank:
                seed = remember_seed(checkpoint.with_suffix(".seed"), seed)
        return group.all_gather(seed)[0], checkpoint

    def _keep(self, net: Net, run: Run) -> None:
        """Keep a trained net, and what a warm start must know of its rows."""
        assert run.record is not None
        self.net_: Net = net
        self._record: TrainingRecord = run.record

    def _forward(self, X: Data) -> Tensor:
        """Return the inference module's output for every row of ``X``."""
        self._check_fitted()
        return self._collect(self._inference(), X)

    def _open(self, inference: Inference, X: Data) -> Source:
        self._place(inference.reader, prediction_device(self.device))
        with self._running():
            return inference.open(X, self)

    def _collect(self, inference: Inference, X: Data) -> Tensor:
        rows, device = Rows.of(None, self._open(inference, X)), prediction_device(self.device)
        with self._running():
            if torch.device(self.net_.device) != device:
                settle(self._fitted_modules(), device)
                self.net_.device = str(device)
            pays = isinstance(inference.reader, ImageReader) and has_fast_bfloat16(device)
            precision = or_auto(self.precision, "bfloat16" if pays else "float32")
            return collect(inference, rows, inference.network.backbone, device, precision)

    def _input_reader(self) -> Reader:
        return self.net_.reader

    def _exported(self) -> nn.Module:
        return self._inference()

    def _get_state(self) -> State:
        net, network = self.net_, self.net_.module_
        return super()._get_state() | {
            "config": vars(self.config_),
            "labels": vars(self._labels),
            "reader": net.reader.get_state(),
            "backbone": network.backbone.settings,
            "network": network.settings,
            "weights": {name: w.numpy(force=True) for name, w in network.state_dict().items()},
            "record": vars(self._record),
            "history": history_as_json(net.history),
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.config_, self._labels = TrainConfig(**state["config"]), Labels(**state["labels"])
        network = type(self)._network_class(build_backbone(**state["backbone"]), **state["network"])
        network.load_weights({name: torch.tensor(w) for name, w in state["weights"].items()})
        self._record, reader = TrainingRecord(**state["record"]), reader_from_state(state["reader"])
        net = Net(network.eval(), config=self.config_, reader=reader, device="cpu", verbose=0)
        self.net_ = net.for_prediction(state["history"])

    def _as_features(self, values: Tensor) -> NDArray:
        return values.numpy().astype(
            np.float64 if len(self.net_.reader.shape) == 1 else np.float32, copy=False
        )

    @property
    def columns_(self) -> pd.DataFrame:
        """How each column of a table was read, and why any was left out."""
        self._check_fitted()
        return describe_columns(self.net_.reader, vars(self).get("feature_names_in_"))

    @property
    def history_(self) -> History:
        """skorch's history: a row for each epoch."""
        self._check_fitted()
        return self.net_.history

    def __sklearn_clone__(self) -> Self:
        # scikit-learn would rebuild callbacks from their signatures, and lose their **kwargs.
        blank = copy.copy(self)
        blank.callbacks = None
        twin = super(NeuralEstimator, blank).__sklearn_clone__()
        twin.callbacks = copy.deepcopy(self.callbacks)
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags
