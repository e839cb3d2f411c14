"""What an estimator hands to the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._inputs import curriculum_weights, draw_rows
from skimbal._training._batches import Rows
from skimbal._training._checkpoints import Checkpoints
from skimbal._training._team import Team


class Objective(nn.Module):
    """A method's loss, and its choice of rows for each epoch. This is skorch's criterion.

    A network returns its logits, of shape (batch, members, attributes, classes), and an
    embedding whose first axis is the batch.
    """

    #: What ``forward`` returns, as named in the history; the first is minimised.
    loss_names: tuple[str, ...] = ("train_loss",)
    #: Rows are drawn so that class sizes are raised to this power.
    exponent = 1.0
    #: Changes whenever ``forward`` would run other kernels than before. All else that changes
    #: between epochs must be in tensors that are updated in place, since steps are captured.
    phase: Any = None
    #: The part of ``forward`` that a user may have written.
    loss: Any = None

    def begin_epoch(
        self, network: nn.Module, rows: Rows, progress: float, epoch: int
    ) -> dict[str, float]:
        """Move every schedule to ``progress``, and return values for the history."""
        return {}

    def draw(self, rows: Rows, n_draws: int, rng: np.random.Generator) -> NDArray:
        """Return the epoch's order, as positions in ``rows``."""
        weights = curriculum_weights(rows.codes, rows.weights, self.exponent)
        return rng.permutation(draw_rows(weights, n_draws, rng))

    def targets(self, rows: Rows) -> NDArray:
        """Return what ``forward`` gets as ``target`` for each of these rows."""
        return rows.codes

    def forward(
        self, network: nn.Module, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def validate(self, network: nn.Module, logits: Tensor, rows: Rows) -> float:
        """Return the loss of held-out logits of shape (rows, attributes, classes)."""
        raise NotImplementedError


@dataclass(kw_only=True)
class Course:
    """One run of training. The net keeps none of it."""

    train: Rows
    valid: Rows | None
    n_epochs: int
    #: Rows in an epoch.
    n_draws: int
    seed: int
    team: Team
    #: From progress to a factor on the learning rate.
    lr_schedule: Callable[[float], float] | None = None
    augment: Callable[[Tensor, float], Tensor] | None = None
    #: The backbone stays as it is until the history has this many epochs.
    freeze_epochs: float = 0
    #: The decay, for each step, of a moving average that stands in for the weights.
    averaging: float = 0.0
    #: If set, stop after this many epochs with no gain in validation, and keep the best one.
    patience: int | None = None
    checkpoints: Checkpoints | None = None
    verbose: bool | int | str = False
