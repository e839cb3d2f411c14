"""The settings of one fit."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from skimbal._params import Configured
from skimbal.schedulers import SchedulerLike


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """A fit's settings, with every "auto" resolved. Most are named after a parameter."""

    backbone: str = "module"
    backbone_options: dict[str, object] = field(default_factory=dict)
    pretrained: bool | str = False
    #: Whether a pretrained backbone never trains.
    frozen: bool = False
    #: The networks that predict; and further ones that only train on the splits of a ``cv``.
    n_members: int = 1
    n_judges: int = 0
    #: The stack's members, each with its weight before any held-out row is seen.
    members: dict[str, float] = field(default_factory=dict)
    #: Whether a wide table's columns are weighed by what each says alone.
    screened: bool = False
    max_epochs: int = 1
    #: Rows drawn in an epoch; None for one pass.
    epoch_size: int | None = None
    freeze_epochs: int = 0
    batch_size: int = 128
    lr: float = 1e-3
    #: Whether ``lr`` is still to be scaled to the backbone. It never is once training starts.
    relative_lr: bool = False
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
    sampling: str | None = None
    sampling_scheduler: SchedulerLike | None = None
    embedding_size: int | None = None
    calibration: bool | None = None
    pretrain_epochs: int | None = None
    retrieval: bool | None = None
    n_rehearsals: int | None = None

    @property
    def n_networks(self) -> int:
        return self.n_members + self.n_judges

    @property
    def blend(self) -> list[str]:
        """The members that the ``blend`` parameter stood for."""
        return [name for name in self.members if name not in ("networks", "text")]
