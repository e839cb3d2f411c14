"""What the engine needs to know about skorch callbacks."""

import json
from collections.abc import Iterator
from typing import Any

import skorch.callbacks
from skorch.callbacks import BatchScoring, Callback, EpochScoring, LRScheduler

from skimbal._params import unpack

#: skorch's callbacks whose settings are plain data.
SAVABLE_CALLBACKS = [
    getattr(skorch.callbacks, name)
    for name in (
        *("BatchScoring", "Checkpoint", "EarlyStopping", "EpochScoring"),
        *("GradientNormClipping", "LRScheduler", "ProgressBar"),
    )
]
_PLAIN = (bool, int, float, str)


def _each(callbacks: Any) -> Iterator[Any]:
    for item in callbacks or ():
        yield item[1] if isinstance(item, tuple) else item


def needs_validation(callbacks: Any, lr_scheduler: object = None) -> bool:
    """Say whether a callback or the scheduler scores held-out rows, or watches their loss."""
    monitor = unpack(lr_scheduler)[1].get("monitor", "")
    return str(monitor).startswith("valid") or any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or (isinstance(callback, (EpochScoring, BatchScoring)) and not callback.on_train)
        for callback in _each(callbacks)
    )


def sets_learning_rate(callbacks: Any) -> bool:
    """Say whether a callback schedules the learning rate."""
    return any(isinstance(callback, LRScheduler) for callback in _each(callbacks))


def watches_batches(callback: Callback) -> bool:
    """Say whether a callback has anything to do within an epoch."""
    hooks = ("on_batch_begin", "on_batch_end", "on_grad_computed")
    return any(getattr(type(callback), hook) is not getattr(Callback, hook) for hook in hooks)


def callback_state(callback: Callback) -> dict[str, Any]:
    """Return a callback's counters, best weights and scheduler state, for a checkpoint."""
    state = {}
    for name, value in vars(callback).items():
        plain = value.item() if getattr(value, "shape", None) == () else value
        if name.endswith("_") and (isinstance(plain, _PLAIN) or name == "best_model_weights_"):
            state[name] = plain
    if isinstance(callback, LRScheduler):
        state["lr_scheduler_"] = scheduler_state(callback.lr_scheduler_)
    return state


def scheduler_state(scheduler: Any) -> dict[str, Any]:
    """Return a Torch scheduler's counters and rates, without its functions."""
    return {key: value for key, value in scheduler.state_dict().items() if _is_data(value)}


def restore_callback(callback: Callback, state: dict[str, Any]) -> None:
    """Undo ``callback_state``."""
    for name, value in state.items():
        if name == "lr_scheduler_":
            vars(callback.lr_scheduler_).update(value)
        else:
            setattr(callback, name, value)


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, list) else type(value) in _PLAIN


def history_as_json(history: Any) -> str:
    """Return a history as text, whatever callbacks have recorded in it."""
    return json.dumps(
        list(history), default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v)
    )
