"""The settings of one fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from skimbal._params import Configured
from skimbal.schedulers import SchedulerLike


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """A fit's settings, with every "auto" resolved. Most are named after a parameter."""

    backbone: str = "module"
    backbone_options: dict[str, Any] = field(default_factory=dict)
    pretrained: bool | str = False
    n_members: int = 1
    max_epochs: int = 1
    #: Rows drawn in an epoch; None for one pass.
    epoch_size: int | None = None
    freeze_epochs: int = 0
    batch_size: int = 128
    lr: float = 1e-3
    #: If set, the learning rate of all but the backbone.
    head_lr: float | None = None
    optimizer: str | type | Configured = "adamw"
    weight_decay: float = 0.0
    lr_scheduler: SchedulerLike | None = "one_cycle"
    augment: str | Callable[[Tensor], Tensor] | None = None
    #: Changed copies of an image, whose predictions are averaged with its own.
    views: tuple[str, ...] = ()
    #: The decay, for each step, of a moving average that stands in for the weights.
    averaging: float = 0.0
    #: If set, stop after this many epochs with no gain in validation, and keep the best one.
    patience: int | None = None
    device: str = "cpu"
    precision: str = "float32"
    seed: int = 0
    # These are None for an estimator that lacks them.
    blend: str | None = None
    sampling: str | None = None
    sampling_scheduler: SchedulerLike | None = None
    embedding_size: int | None = None
    calibration: bool | None = None
    pretrain_epochs: int | None = None
    n_rehearsals: int | None = None
