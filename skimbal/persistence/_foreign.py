"""Other libraries' objects, which skops stores, with gaps where ours stand within them."""

import copy
import inspect
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch

from skimbal.persistence._registry import is_trusted

_GAP = "skimbal part"
# Modules whose objects are not estimators, but may hold our estimators, metrics or types.
_HOLDERS = ("sklearn.calibration", "sklearn.compose", "sklearn.metrics")


def dump_foreign(thing: object, is_ours: Callable[[object], bool]) -> tuple[NDArray, list[object]]:
    """Return an object as skops' bytes, and the parts that were taken out of it.

    Whatever could not be loaded again is a TypeError.
    """
    import skops.io

    parts: list[object] = []

    def take_out(part: object) -> object:
        is_sampler = isinstance(part, BaseEstimator) and hasattr(part, "fit_resample")
        if is_sampler and not hasattr(part, "steps"):
            part = clone(part)  # it plays no part in prediction, and may hold training rows
        if not is_ours(part):
            _refuse_code(part)
            return part
        parts.append(part)
        return {_GAP: len(parts) - 1}

    with_gaps = _rebuilt(thing, take_out)
    try:
        data = skops.io.dumps(with_gaps)
        names = skops.io.get_untrusted_types(data=data)
        unknown = [name for name in names if not is_trusted(name)]
        if not unknown:
            skops.io.loads(data, trusted=names)
    except Exception as error:
        raise TypeError(
            f"skimbal.save cannot store this {type(thing).__name__}, on which skops fails with "
            f"{error!r:.300}. Use pickle or joblib for this model."
        ) from error
    if unknown:
        raise _refusal(", ".join(unknown))
    return np.frombuffer(data, dtype=np.uint8), parts


def load_foreign(data: NDArray, parts: Sequence[object]) -> object:
    """Undo ``dump_foreign``."""
    import skops.io

    names = skops.io.get_untrusted_types(data=data.tobytes())
    if unknown := [name for name in names if not is_trusted(name)]:
        raise ValueError(f"The file names {unknown}, which skimbal.load does not build.")
    thing = skops.io.loads(data.tobytes(), trusted=names)
    return _rebuilt(thing, lambda p: parts[p[_GAP]] if type(p) is dict and _GAP in p else p)


def _refusal(what: str) -> TypeError:
    return TypeError(
        f"skimbal.save cannot store {what} without storing code. Use pickle or joblib for this "
        "model."
    )


def _refuse_code(part: object) -> None:
    """Raise for a bound method, or for an estimator whose class is the user's."""
    owner = getattr(part, "__self__", None) if inspect.isroutine(part) else None
    if owner is not None and not inspect.ismodule(owner):
        raise _refusal(f"the method {type(owner).__name__}.{getattr(part, '__name__', '')}")
    name = f"{type(part).__module__}.{type(part).__qualname__}"
    if isinstance(part, BaseEstimator) and not is_trusted(name):
        raise _refusal(f"the class {name}")


def _rebuilt(thing: object, swap: Callable[[object], object]) -> object:
    """Copy containers and estimators, with ``swap`` applied to everything in them."""
    if (other := swap(thing)) is not thing:
        return other
    if type(thing) is list or type(thing) is tuple:
        return type(thing)(_rebuilt(item, swap) for item in thing)
    if isinstance(thing, dict) and type(thing) in (dict, Bunch):
        items = {key: _rebuilt(value, swap) for key, value in thing.items()}
        return items if type(thing) is dict else Bunch(**items)
    if isinstance(thing, np.ndarray) and thing.dtype == object:
        array = thing.copy()
        for place, item in np.ndenumerate(thing):
            array[place] = _rebuilt(item, swap)
        return array
    if isinstance(thing, BaseEstimator) or type(thing).__module__.startswith(_HOLDERS):
        thing = copy.copy(thing)
        vars(thing).update({name: _rebuilt(value, swap) for name, value in vars(thing).items()})
    return thing
