"""Curricula: stateless functions from training progress in [0, 1] to a value.

As ``sampling_scheduler``, the value is the exponent of the class distribution: 1 is natural
and 0 is balanced. As ``loss_scheduler``, it is the weight of the triplet loss.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, cast

from sklearn.base import BaseEstimator, clone
from torch.optim.lr_scheduler import LRScheduler

from skimbal._params import Configured, lookup

__all__ = [
    "Composite",
    "Concave",
    "Constant",
    "Convex",
    "Linear",
    "OneCycle",
    "Scheduler",
    "get_scheduler",
]

#: A name, a constant, a function of progress, or a scheduler's class.
type SchedulerLike = str | float | Callable[[float], float] | type | Configured


@dataclass(kw_only=True, repr=False, eq=False)
class Scheduler(BaseEstimator):
    """A curve that falls from 1, is cut off at progress ``p``, and is lifted by ``eps``.

    Subclasses give the curve as ``shape``.

    Parameters
    ----------
    p : float, default=None
        From this progress on, the value is ``eps``. None means no cut-off, except in a
        ``loss_scheduler``, where it means the paper's 0.3.
    eps : float, default=None
        Added to every value. None means 0, except in a ``loss_scheduler``, where it means 0.1.

    Examples
    --------
    >>> Linear()(0.25)
    0.75
    >>> Composite(p=0.3, eps=0.1)(0.5)
    0.1
    """

    p: float | None = None
    eps: float | None = None

    def shape(self, progress: float) -> float:
        """Return the curve's value, before the cut-off and ``eps``."""
        raise NotImplementedError

    def __call__(self, progress: float) -> float:
        if not 0 <= progress <= 1:
            raise ValueError(f"progress must be in [0, 1]; got {progress!r}.")
        if self.p is not None and not 0 <= self.p <= 1:
            raise ValueError(f"A scheduler's p must be in [0, 1]; got {self.p!r}.")
        active = self.p is None or progress < self.p
        return (self.shape(progress) if active else 0.0) + (self.eps or 0.0)


class Convex(Scheduler):
    """``cos(t pi / 2)``: slow at first, then fast. See :class:`Scheduler` for the options."""

    def shape(self, progress: float) -> float:
        return math.cos(progress * math.pi / 2)


class Linear(Scheduler):
    """``1 - t``. See :class:`Scheduler` for the options."""

    def shape(self, progress: float) -> float:
        return 1.0 - progress


@dataclass(kw_only=True, repr=False, eq=False)
class Concave(Scheduler):
    """``final ** t``: fast at first, then slow.

    Parameters
    ----------
    p, eps : float, default=None
        See :class:`Scheduler`.
    final : float, default=0.049
        The last value. The default is the paper's ``0.99 ** epoch`` after 300 epochs.
    """

    final: float = 0.049

    def shape(self, progress: float) -> float:
        return self.final**progress


class Composite(Scheduler):
    """``cos(t pi) / 2 + 1/2``: slow, fast, then slow. See :class:`Scheduler` for the options."""

    def shape(self, progress: float) -> float:
        return math.cos(progress * math.pi) / 2 + 0.5


@dataclass(repr=False, eq=False)
class OneCycle(BaseEstimator):
    """A straight rise from 0 to 1 and a straight fall back, for the learning rate.

    Parameters
    ----------
    peak : float, default=0.1
        The progress at which the value is 1.
    """

    peak: float = 0.1

    def __call__(self, progress: float) -> float:
        return progress / self.peak if progress < self.peak else (1 - progress) / (1 - self.peak)


@dataclass(repr=False, eq=False)
class Constant(Scheduler):
    """The same value throughout.

    Parameters
    ----------
    value : float, default=1.0
        The value.
    p, eps : float, default=None
        See :class:`Scheduler`. None always means no cut-off, and 0.
    """

    value: float = 1.0

    def shape(self, progress: float) -> float:
        return float(self.value)


_NAMES = {
    "convex": Convex,
    "linear": Linear,
    "concave": Concave,
    "composite": Composite,
    "cosine": Composite,
    "one_cycle": OneCycle,
}


def get_scheduler(scheduler: SchedulerLike | None, **defaults: float) -> Any:
    """Turn a name, a number or a callable into a scheduler.

    Parameters
    ----------
    scheduler : str, float or callable
        "convex", "linear", "concave", "composite" (also called "cosine"), "one_cycle", a
        constant, a function of progress, or the class of one. The class of a Torch learning-rate
        scheduler is kept with its options until there is an optimizer.
    **defaults : float
        Values for those of a :class:`Scheduler`'s options that are None.

    Examples
    --------
    >>> get_scheduler("composite", p=0.3)
    Composite(p=0.3)
    """
    if isinstance(scheduler, str):
        scheduler = lookup("A scheduler's name", scheduler, _NAMES)()
    if isinstance(scheduler, partial) and _is_torch_scheduler(scheduler.func):
        return Configured(scheduler.func, **scheduler.keywords)
    if isinstance(scheduler, type):
        scheduler = Configured(scheduler)
    if isinstance(scheduler, Configured) and not _is_torch_scheduler(scheduler.part):
        scheduler = cast(type, scheduler.part)(**scheduler.options)
    if isinstance(scheduler, Real):
        return Constant(float(scheduler))
    if isinstance(scheduler, Scheduler) and not isinstance(scheduler, Constant):
        unset = {key: value for key, value in defaults.items() if getattr(scheduler, key) is None}
        return clone(scheduler).set_params(**unset)
    return scheduler


def _is_torch_scheduler(part: object) -> bool:
    return isinstance(part, type) and issubclass(part, LRScheduler)
