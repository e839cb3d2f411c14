"""The parameters and the fit sequence that the three neural estimators share."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._data import TrainingData
from skimbal._base._docs import MARKS
from skimbal._base._estimator import Estimator, State
from skimbal._base._images import automatic_image_backbone, fit_pooling, warn_if_shrunk
from skimbal._base._inference import Inference
from skimbal._device import (
    explain_out_of_memory,
    has_fast_bfloat16,
    prediction_device,
    resolve_device,
    safe_threads,
)
from skimbal._inputs import (
    ImageReader,
    Labels,
    Reader,
    describe_columns,
    labels_of,
    new_reader,
    open_data,
    reader_from_state,
)
from skimbal._params import AUTO, Configured, draw_seed, or_auto, unpack
from skimbal._training import (
    Net,
    Network,
    Objective,
    ProcessGroup,
    Rows,
    TrainConfig,
    collect,
    fingerprint,
    history_as_json,
    needs_validation,
    remember_seed,
    sets_learning_rate,
)
from skimbal.backbones import build_backbone, choose_backbone, is_users_module, pretrained_size
from skimbal.schedulers import get_scheduler

# Parameters that change where or how loudly a fit runs, and not what it learns.
_INCIDENTAL = ("cache_size", "checkpoint_dir", "device", "verbose")
# "auto" tunes pretrained weights for at most this many epochs.
_LONGEST_TUNING = 8
_OVERRIDING = ("max_epochs", "freeze_epochs", "batch_size", "lr", "weight_decay", "augment")
_MEMORY_ADVICE = "batch_size, the image size (input_shape or backbone__size) or n_members"


@dataclass(kw_only=True, repr=False, eq=False)
class NeuralEstimator(Estimator):
    """An estimator that owns a skorch net. Subclasses supply ``_fit``."""

    backbone: Any = "auto"
    pretrained: bool | str | os.PathLike | None = "auto"
    freeze_epochs: int | str = "auto"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    lr: float | str = "auto"
    optimizer: Any = "adamw"
    weight_decay: float | str = "auto"
    lr_scheduler: Any = "auto"
    augment: Any = "auto"
    input_shape: tuple[int, ...] | None = None
    column_types: Mapping[str | int, str] | None = None
    standardize: bool = True
    validation_fraction: float = 0.1
    cv: Any = None
    cache_size: float = 1000
    callbacks: Any = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    warm_start: bool = False
    checkpoint_dir: str | os.PathLike | None = None
    verbose: bool | int | str = "auto"
    random_state: Any = None

    _multi_attribute: ClassVar[bool] = False
    _network_class: ClassVar[Callable[..., Network]]
    _parts: ClassVar[dict[str, Callable[[Any], Any]]] = {
        "backbone": Configured,
        "optimizer": Configured,
        "lr_scheduler": lambda name: get_scheduler(or_auto(name, "one_cycle")),
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "backbone": [str, nn.Module, type, Configured],
        "pretrained": [bool, str, os.PathLike, None],
        "freeze_epochs": [AUTO, _params.COUNT],
        "max_epochs": [AUTO, _params.POSITIVE_COUNT],
        "batch_size": [AUTO, _params.POSITIVE_COUNT],
        "lr": [AUTO, _params.POSITIVE],
        "optimizer": [str, type, Configured],
        "weight_decay": [AUTO, _params.NON_NEGATIVE],
        "lr_scheduler": [str, callable, None],
        "augment": [str, callable, None],
        "input_shape": [tuple, list, None],
        "column_types": [dict, None],
        "standardize": ["boolean"],
        "validation_fraction": [_params.FRACTION],
        "cv": ["cv_object"],
        "cache_size": [_params.NON_NEGATIVE],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "precision": [StrOptions({"auto", "float32", "bfloat16"})],
        "warm_start": ["boolean"],
        "checkpoint_dir": [str, os.PathLike, None],
        "verbose": [AUTO, "verbose"],
        "random_state": ["random_state"],
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for mark, text in MARKS.items():
            cls.__doc__ = cls.__doc__ and cls.__doc__.replace(mark, text.strip())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train on a table or on images. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : table or images
            An array, frame, sparse matrix, tensor, memory map, sequence of image files or PIL
            images, or Dataset.
        y : array-like of shape (n_rows,)
            Labels; a Dataset of ``(input, label)`` pairs needs none. DCLClassifier also takes
            a column for each of several attributes, with NaN for no label.
        sample_weight : array-like of shape (n_rows,), default=None
            A whole weight equals that many copies of the row.
        groups : array-like of shape (n_rows,), default=None
            Rows with one value, such as a patient's, stay on one side of every internal split.
        X_val, y_val : default=None
            Validation rows, to use in place of rows held out from ``X``.

        Returns
        -------
        self
        """
        with self._fitting_to(X, y, sample_weight, groups, X_val, y_val) as data:
            self._fit(data)
        return self

    @contextmanager
    def _fitting_to(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Iterator[TrainingData]:
        with self._fitting(), safe_threads(), explain_out_of_memory(_MEMORY_ADVICE):
            device = resolve_device(self.device)
            data = self._read(X, labels_of(X, y), sample_weight, groups, X_val, y_val)
            self._labels = data.labels
            self._start(data, device)
            data.rows.source = data.rows.source.to(device)
            yield data

    def _fit(self, data: TrainingData) -> None:
        raise NotImplementedError

    def _finish(self, *outputs: Any, **unused: Any) -> Tensor:
        """Return what predictions are made from, given the network's outputs."""
        raise NotImplementedError

    def _scaling(self) -> str:
        return "robust" if self.standardize else "none"

    def _previous(self) -> Any:
        """Return the net that a warm start continues, if there is one."""
        return vars(self).get("net_") if self.warm_start else None

    def _read(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, X_val: Any, y_val: Any
    ) -> TrainingData:
        previous, cache_bytes = self._previous(), self.cache_size * 2**20
        if previous is None:
            shape, own = (
                self.input_shape and tuple(self.input_shape),
                is_users_module(self.backbone),
            )
            reader, X = new_reader(
                self, X, sample_weight, shape, self._scaling(), own, self.column_types
            )
            source = reader.open(X, cache_bytes)
        else:
            reader = copy.copy(previous.reader)
            source = open_data(reader, X, self, cache_bytes)
        settings = self.cv, self._multi_attribute, self.verbose
        data = TrainingData.read(reader, source, X, y, sample_weight, groups, *settings)
        if previous is None:
            data.fit_reader(X)
        elif data.labels.as_lists() != self._labels.as_lists():
            raise ValueError(
                f"warm_start needs the classes of the first fit, {self._labels.as_lists()}; "
                f"y has {data.labels.as_lists()}."
            )
        if X_val is None and y_val is not None:
            raise ValueError("y_val was given without X_val.")
        if X_val is not None:
            source = open_data(reader, X_val, self, cache_bytes)
            codes = data.labels.encode(labels_of(X_val, y_val), "y_val")
            if len(codes) != len(source):
                raise ValueError(f"X_val has {len(source)} rows, but y_val has {len(codes)}.")
            data.valid = Rows.of(reader, source, codes)
        return data

    def _start(self, data: TrainingData, device: torch.device) -> None:
        """Settle the seed, the other processes and the checkpoint, and begin ``config_``."""
        previous = self._previous()
        seed = draw_seed(self.random_state) if previous is None else self.config_.seed
        self._group, self._checkpoint = ProcessGroup.join(device), None
        if self.checkpoint_dir is not None or self._group.size > 1:
            settings = {
                name: [value(t / 10) for t in range(11)]
                if name.endswith("scheduler") and callable(value)
                else value
                for name, value in self.get_params(deep=False).items()
                if name not in _INCIDENTAL
            }
            start = None if previous is None else previous.module_
            name = fingerprint(type(self), settings, data.identity(), start)
            if len(set(self._group.all_gather(name))) > 1:
                raise ValueError(
                    "Under torchrun, every process must fit the same data and settings."
                )
            if self.checkpoint_dir is not None:
                self._checkpoint = Path(self.checkpoint_dir, f"{name}.pt")
                if not self._group.rank:
                    seed = remember_seed(self._checkpoint.with_suffix(".seed"), seed)
            seed = self._group.all_gather(seed)[0]
        precision = self._precision(device, data.reader.shape)
        self.config_: TrainConfig = TrainConfig(seed=seed, device=str(device), precision=precision)

    def _configure(self, defaults: TrainConfig, **resolved: Any) -> TrainConfig:
        """Finish ``config_``: a parameter wins over the default for this kind of data."""
        given = {
            name: or_auto(getattr(self, name), getattr(defaults, name)) for name in _OVERRIDING
        }
        if self.max_epochs != "auto":  # exactly that many passes
            given.update(epoch_size=None, averaging=0.0, patience=None)
        if self.lr != "auto":
            given["head_lr"] = None
        schedule = None if sets_learning_rate(self.callbacks) else defaults.lr_scheduler
        given.update(optimizer=self.optimizer, lr_scheduler=or_auto(self.lr_scheduler, schedule))
        begun = {name: getattr(self.config_, name) for name in ("seed", "device", "precision")}
        self.config_ = replace(defaults, **given | begun | resolved)
        return self.config_

    def _choose_backbone(
        self, data: TrainingData, backbone: Any, pooling: str, frozen: bool
    ) -> TrainConfig:
        """Return settings with only the backbone in them; ``frozen`` is the rule for named weights.

        A backbone that never trains has ``freeze_epochs`` above 0.
        """
        reader, by_default = data.reader, False
        if isinstance(reader, ImageReader):
            n_rows = 0 if frozen else len(data.rows)
            backbone, by_default = automatic_image_backbone(
                backbone, self.pretrained, reader, n_rows
            )
        name, options, pretrained = choose_backbone(backbone, self.pretrained, reader)
        named = bool(pretrained) and "normalise" in options
        n_frozen = or_auto(self.freeze_epochs, np.inf if named and (frozen or by_default) else 0)
        stays = named and n_frozen >= or_auto(self.max_epochs, _LONGEST_TUNING)
        if stays:
            size = pretrained_size(reader.shape, torch.device(self.config_.device))
            options |= {"size": size, "pooling": pooling} | unpack(backbone)[1]
        return TrainConfig(
            backbone=name, backbone_options=options, pretrained=pretrained, freeze_epochs=int(stays)
        )

    def _build_backbone(self, data: TrainingData, chosen: TrainConfig, n_members: int) -> Any:
        if (previous := self._previous()) is not None:
            return copy.deepcopy(previous.module_.backbone)
        name, reader = chosen.backbone, data.reader
        weights = self.backbone if name == "module" else None, chosen.pretrained
        backbone = build_backbone(name, reader.shape, n_members, chosen.backbone_options, *weights)
        if isinstance(reader, ImageReader):
            warn_if_shrunk(reader, backbone)
            fit_pooling(
                backbone, data.rows, torch.device(self.config_.device), self.config_.precision
            )
        return backbone

    def _split(self, data: TrainingData, wanted: bool) -> tuple[Rows, Rows | None]:
        """Return training rows, and held-out rows if they are wanted or a callback needs them."""
        needed = needs_validation(self.callbacks)
        fraction = self.validation_fraction if wanted or needed else 0.0
        train, valid = data.split(self.config_.n_members, fraction, self.config_.seed)
        if needed and valid is None:
            raise ValueError(
                "A callback needs validation rows, but none could be held out. Raise "
                "validation_fraction, or pass X_val and y_val."
            )
        return train, valid

    def _new_net(self, data: TrainingData, network: Network, objective: Objective) -> Net:
        """Return a net for the network; in a warm start, with the earlier network and history."""
        previous = self._previous()
        return Net(
            network if previous is None else copy.deepcopy(previous.module_),
            objective,
            config=self.config_,
            reader=data.reader,
            group=self._group,
            callbacks=copy.deepcopy(self.callbacks and list(self.callbacks)),
            history=None if previous is None else previous.history,
            verbose=self.verbose,
        )

    def _precision(self, device: torch.device, shape: tuple[int, ...]) -> str:
        pays = len(shape) == 3 and has_fast_bfloat16(
            device
        )  # a table's small products gain nothing
        return or_auto(self.precision, "bfloat16" if pays else "float32")

    def _inference(self, finish: Callable[..., Tensor] | None = None) -> Inference:
        self._check_fitted()
        return Inference(self.net_.reader, self.net_.module_, finish or self._finish)

    def _forward(self, X: Any, finish: Callable[..., Tensor] | None = None) -> Tensor:
        """Return the inference module's output for every row of ``X``."""
        inference = self._inference(finish)
        return self._collect(inference, inference.from_features, X)

    def _collect(
        self, inference: Inference, function: Callable[[Tensor], Tensor], X: Any
    ) -> Tensor:
        device = prediction_device(self.device)
        rows = Rows.of(inference.reader, open_data(inference.reader, X, self))
        with safe_threads(), explain_out_of_memory(_MEMORY_ADVICE):
            if torch.device(self.net_.device) != device:
                self.net_.device = str(device)
                inference.to(device)
            precision = self._precision(device, inference.reader.shape)
            return collect(function, rows, inference.network.backbone, device, precision)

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
            "history": history_as_json(net.history),
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.config_, self._labels = TrainConfig(**state["config"]), Labels(**state["labels"])
        network = type(self)._network_class(build_backbone(**state["backbone"]), **state["network"])
        network.load_weights({name: torch.tensor(w) for name, w in state["weights"].items()})
        reader = reader_from_state(state["reader"])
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
    def history_(self) -> Any:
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
