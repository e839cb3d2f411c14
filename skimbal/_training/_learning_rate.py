"""The learning rate over a fit: a function of progress, or one of Torch's schedulers."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from skimbal._params import Configured, unpack
from skimbal._training._callbacks import scheduler_state
from skimbal.schedulers import SchedulerLike, get_scheduler


class Schedule:
    """Sets an optimizer's learning rates as a fit goes on. This one leaves them alone."""

    def begin_step(self, progress: float) -> None:
        """Prepare for the step whose middle is at ``progress``."""

    def end_step(self) -> None:
        """Follow a step of the optimizer."""

    def end_epoch(self, record: Mapping[str, Any]) -> None:
        """Follow an epoch, whose row of the history is ``record``."""

    def get_state(self) -> dict[str, Any]:
        """Return what a checkpoint needs beside the optimizer's state."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Undo ``get_state``."""


class Curve(Schedule):
    """Multiplies the learning rates by a function of progress."""

    def __init__(self, optimizer: Optimizer, factor: Callable[[float], float]) -> None:
        self.optimizer, self.factor = optimizer, factor

    def begin_step(self, progress: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * self.factor(progress)


class TorchSchedule(Schedule):
    """Steps a Torch scheduler. ``step_every`` and ``monitor`` are as in skorch's callback."""

    def __init__(
        self, optimizer: Optimizer, scheduler: Configured, n_epochs: int, n_batches: int
    ) -> None:
        cls, options = unpack(scheduler)
        #: Torch wants the optimizer's first step before the scheduler's.
        self.has_stepped = False
        self.monitor = options.pop("monitor", None)
        self.step_every = _step_every(cls, options.pop("step_every", None))
        n_steps = n_epochs if self.step_every == "epoch" else n_epochs * n_batches
        known: dict[str, object] = {"T_max": n_steps}
        if issubclass(cls, OneCycleLR):
            known["max_lr"] = [group["lr"] for group in optimizer.param_groups]
            if not {"epochs", "steps_per_epoch"} <= set(options):
                known["total_steps"] = n_steps
        accepted = inspect.signature(cls).parameters
        options = {name: value for name, value in known.items() if name in accepted} | options
        for group in optimizer.param_groups:
            del group["initial_lr"]  # the scheduler may start from another rate
        try:
            self.scheduler: LRScheduler = cls(optimizer, **options)
        except TypeError as error:
            raise TypeError(
                f"lr_scheduler={cls.__name__} cannot be built: {error}. Give its options with "
                "set_params(lr_scheduler__<option>=...)."
            ) from error

    def begin_step(self, progress: float) -> None:
        if self.step_every == "progress" and self.has_stepped:
            assert isinstance(self.scheduler, OneCycleLR)
            while self.scheduler.last_epoch < int(progress * self.scheduler.total_steps):
                self.scheduler.step()

    def end_step(self) -> None:
        self.has_stepped = True
        if self.step_every == "batch":
            self.scheduler.step()

    def end_epoch(self, record: Mapping[str, Any]) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            name = self.monitor or ("valid_loss" if "valid_loss" in record else "train_loss")
            if name not in record:
                raise ValueError(f"lr_scheduler__monitor={name!r} is not among {sorted(record)}.")
            self.scheduler.step(record[name])
        elif self.step_every == "epoch":
            self.scheduler.step()

    def get_state(self) -> dict[str, Any]:
        return scheduler_state(self.scheduler)

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self.scheduler).update(state)
        self.has_stepped = True


def _step_every(cls: type, given: object) -> str:
    """Return when to step. One cycle is spread over the fit, however many steps that has."""
    choices = ["epoch"] if issubclass(cls, ReduceLROnPlateau) else ["epoch", "batch"]
    if given is None:
        if issubclass(cls, OneCycleLR):
            return "progress"
        return "batch" if issubclass(cls, CyclicLR) else "epoch"
    if given not in choices:
        raise ValueError(f"lr_scheduler__step_every must be one of {choices}; got {given!r}.")
    return str(given)


def build_schedule(
    lr_scheduler: SchedulerLike | None, optimizer: Optimizer, n_epochs: int, n_batches: int
) -> Schedule:
    """Return the schedule for ``n_epochs`` of about ``n_batches`` each."""
    scheduler = get_scheduler(lr_scheduler)
    if isinstance(scheduler, Configured):
        return TorchSchedule(optimizer, scheduler, n_epochs, n_batches)
    return Schedule() if scheduler is None else Curve(optimizer, scheduler)


def rehearse_schedule(
    lr_scheduler: SchedulerLike | None, optimizer: Optimizer, n_epochs: int
) -> torch.Tensor:
    """Return the log of each epoch's rate on an unused optimizer, which tells schedules apart."""
    schedule, rates = build_schedule(lr_scheduler, optimizer, n_epochs, 1), []
    if isinstance(getattr(schedule, "scheduler", None), ReduceLROnPlateau):
        return torch.empty(0)
    for epoch in range(n_epochs):
        schedule.begin_step((epoch + 0.5) / n_epochs)
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.end_step()
        schedule.end_epoch({})
    return torch.tensor(rates).clamp_min(1e-12).log()
