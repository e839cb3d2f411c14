"""The parameters and the fit sequence that the three neural estimators share."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from torch import Tensor, nn

from skimbal import _params
from skimbal._device import (
    explain_out_of_memory,
    has_fast_bfloat16,
    prediction_device,
    private_random_scope,
    resolve_device,
)
from skimbal._inputs import epoch_length, open_data
from skimbal._params import AUTO, Configured, PartsEstimator, or_auto
from skimbal._training import (
    Course,
    Net,
    Objective,
    Rows,
    get_augmentation,
    needs_validation,
    sets_learning_rate,
)
from skimbal.estimators._fitting import all_or_nothing
from skimbal.estimators._job import Job
from skimbal.estimators._recipes import Recipe
from skimbal.estimators._shared_docs import SHARED_ATTRIBUTES, SHARED_PARAMETERS
from skimbal.estimators._start import start_job
from skimbal.schedulers import OneCycle, get_scheduler

_MEMORY_ADVICE = "batch_size, the image size (input_shape or backbone__size) or n_members"


def scheduler_part(automatic: Any) -> Callable[[Any], Any]:
    """Return what turns a scheduler's name, "auto" included, into an object with options."""
    return lambda name: get_scheduler(or_auto(name, automatic))


@dataclass(kw_only=True, repr=False, eq=False)
class NeuralEstimator(PartsEstimator):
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
    standardize: bool = True
    validation_fraction: float = 0.1
    cache_size: float = 1000
    callbacks: Any = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    warm_start: bool = False
    checkpoint_dir: str | os.PathLike | None = None
    verbose: bool | int | str = "auto"
    random_state: Any = None

    _multi_attribute: ClassVar[bool] = False
    _parts: ClassVar[dict[str, Callable[[Any], Any]]] = {
        "backbone": Configured,
        "optimizer": Configured,
        "lr_scheduler": scheduler_part("one_cycle"),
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
        "standardize": ["boolean"],
        "validation_fraction": [_params.FRACTION],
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
        for mark, text in ("{shared}", SHARED_PARAMETERS), ("{fitted}", SHARED_ATTRIBUTES):
            cls.__doc__ = cls.__doc__ and cls.__doc__.replace(mark, text.strip())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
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
        X_val, y_val : default=None
            Validation rows, to use in place of rows held out from ``X``.

        Returns
        -------
        self
        """
        with all_or_nothing(self), explain_out_of_memory(_MEMORY_ADVICE):
            device = resolve_device(self.device)
            job = start_job(self, X, y, sample_weight, X_val, y_val, device)
            self._seed, self._labels = job.seed, job.labels
            with private_random_scope(job.seed, device), torch.enable_grad():
                self._fit(job)
        return self

    def _fit(self, job: Job) -> None:
        raise NotImplementedError

    def _scales_tables(self) -> bool:
        return self.standardize

    def _held_out_fraction(self, wanted: bool) -> float:
        return self.validation_fraction if wanted or needs_validation(self.callbacks) else 0.0

    def _course(
        self, job: Job, recipe: Recipe, train: Rows, valid: Rows | None, watched: bool = True
    ) -> Course:
        """Settle the length and schedules of training: a parameter wins over the recipe."""
        if watched and valid is None and needs_validation(self.callbacks):
            raise ValueError(
                "A callback needs validation rows, but none could be held out. Raise "
                "validation_fraction, or pass X_val and y_val."
            )
        automatic = self.max_epochs == "auto"
        n_draws = epoch_length(train.weights)
        if automatic:
            least = recipe.epoch_steps * or_auto(self.batch_size, recipe.batch_size)
            n_draws = least if recipe.exact_steps else max(n_draws, least)
        schedule = None if watched and sets_learning_rate(self.callbacks) else OneCycle()
        return Course(
            train=train,
            valid=valid,
            n_epochs=or_auto(self.max_epochs, recipe.n_epochs),
            n_draws=n_draws,
            seed=job.seed,
            team=job.team,
            lr_schedule=get_scheduler(or_auto(self.lr_scheduler, schedule)),
            augment=get_augmentation(or_auto(self.augment, recipe.augment), train.reader.shape),
            freeze_epochs=or_auto(self.freeze_epochs, 0),
            averaging=recipe.averaging * automatic,
            patience=recipe.patience if automatic else None,
            checkpoints=job.checkpoints(),
            verbose=self.verbose,
        )

    def _net(self, job: Job, recipe: Recipe, network: nn.Module, objective: Objective) -> Net:
        return Net(
            network,
            objective,
            reader=job.rows.reader,
            optimizer=self.optimizer,
            lr=or_auto(self.lr, recipe.lr),
            weight_decay=or_auto(self.weight_decay, recipe.weight_decay),
            batch_size=or_auto(self.batch_size, recipe.batch_size),
            max_epochs=or_auto(self.max_epochs, recipe.n_epochs),
            callbacks=copy.deepcopy(self.callbacks and list(self.callbacks)),
            device=job.device,
            bfloat16=self._uses_bfloat16(job.device, job.rows.reader.shape),
        )

    def _uses_bfloat16(self, device: torch.device, shape: tuple[int, ...]) -> bool:
        if self.precision == "auto":  # a table's small products gain nothing from it
            return len(shape) == 3 and has_fast_bfloat16(device)
        return self.precision == "bfloat16"

    def _forward(self, X: Any, pick: Callable[[Tensor, Tensor], Tensor]) -> NDArray:
        """Return ``pick(logits, embedding)`` for every row of ``X``."""
        self._check_fitted()
        net, device = self.net_, prediction_device(self.device)
        rows = Rows.unlabelled(net.reader, open_data(net.reader, X, self))
        with explain_out_of_memory(_MEMORY_ADVICE):
            net.move(device, self._uses_bfloat16(device, net.reader.shape))
            return net.collect(rows, pick).numpy()

    def _as_features(self, values: NDArray) -> NDArray:
        return values.astype(
            np.float64 if len(self.net_.reader.shape) == 1 else np.float32, copy=False
        )

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @property
    def history_(self) -> Any:
        """skorch's history: a row for each epoch."""
        self._check_fitted()
        return self.net_.history

    def __sklearn_is_fitted__(self) -> bool:
        return "net_" in vars(self)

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
