"""All that the defaults may depend on."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn

from skimbal._params import Configured, unpack
from skimbal._training import needs_validation
from skimbal.schedulers import SchedulerLike


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The training data, in a few numbers."""

    #: Distinct rows; those that are left when near-copies count as one; and the rows of one pass.
    n_rows: int
    n_independent: int
    epoch_length: int
    #: The shape of a prepared row: (features,) or (channels, height, width).
    shape: tuple[int, ...]
    #: Each attribute's number of classes, and the rows in each class of the first.
    sizes: list[int]
    class_rows: list[int]
    #: The splits of the user's ``cv``, and how many of the last it takes for every row to train.
    n_splits: int = 0
    n_splits_to_train_all: float = 0
    has_validation_rows: bool = False
    #: Of a table: the features that vary smoothly, and its columns that are read as text.
    continuous: list[int] = field(default_factory=list)
    n_texts: int = 0
    has_photographs: bool = False
    has_only_text: bool = False
    text_as_features: bool = True
    #: Of images: whether the user has centred them, the share of their coarse pattern that they
    #: have in common, and whether mirroring one keeps its class.
    standardised: bool = False
    alignment: float = 0.0
    mirrors: bool = False
    #: Whether the rows are token IDs or sequences, which a user's module gets as they are.
    as_given: bool = False

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1 and not self.as_given

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3 and not self.as_given


@dataclass(frozen=True, kw_only=True)
class Request:
    """An estimator's parameters. Those that it lacks keep their defaults here."""

    method: Literal["dcl", "triplet", "zero_shot"]
    backbone: str | nn.Module | type | Configured
    pretrained: bool | str | os.PathLike | None
    freeze_epochs: int | str
    max_epochs: int | str
    batch_size: int | str
    lr: float | str
    optimizer: str | type | Configured
    weight_decay: float | str
    lr_scheduler: SchedulerLike | None
    augment: str | Callable[[Tensor], Tensor] | None
    validation_fraction: float
    device: torch.device
    precision: str
    has_fast_bfloat16: bool
    callbacks: Sequence[object] | None
    n_members: int | str = 1
    blend: str | Sequence[str] | None = None
    # DCLClassifier's.
    calibration: bool | str | None = False
    sampling: str = "auto"
    sampling_scheduler: SchedulerLike | Configured | None = None
    loss_scheduler: SchedulerLike | None = None
    embedding_size: int | str | None = None
    # TripletFeatureExtractor's.
    n_components: int = 0
    pretrain_epochs: int | str = 0
    softmax_weight: float = 1.0
    class_pull: float = 0.0
    # ABNZeroShotClassifier's.
    solver: str = ""
    n_rehearsals: int | str = 0
    backbone_learns: bool = True

    @property
    def is_backbone_automatic(self) -> bool:
        return str(unpack(self.backbone)[0]) == "auto"

    @property
    def needs_validation(self) -> bool:
        """Whether a callback or the scheduler watches held-out rows."""
        return needs_validation(self.callbacks, self.lr_scheduler)

    @property
    def calibrates(self) -> bool:
        """Whether held-out rows are to weigh and calibrate the members."""
        return bool(self.calibration or (self.class_pull and self.softmax_weight))

    @property
    def stacks(self) -> bool:
        """Whether the networks get other members beside them."""
        if self.blend == "auto":
            return self.calibrates and self.is_backbone_automatic
        return bool(self.blend) and (self.calibrates or self.method == "dcl")
