"""Other libraries' objects, which skops stores, with gaps where ours stand within them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch

from skimbal.persistence._registry import is_trusted

_GAP = "skimbal part"
# Modules whose objects are not estimators, but may hold our estimators or metrics.
_HOLDERS = ("sklearn.calibration", "sklearn.metrics")


def dump_foreign(thing: Any, is_ours: Callable[[Any], bool]) -> tuple[NDArray, list[Any]]:
    """Return an object as skops' bytes, and the parts that were taken out of it."""
    import skops.io

    parts: list[Any] = []

    def take_out(part: Any) -> Any:
        if hasattr(part, "fit_resample") and not hasattr(part, "steps"):
            part = clone(part)  # it plays no part in prediction, and may hold training rows
        if not is_ours(part):
            return part
        parts.append(part)
        return {_GAP: len(parts) - 1}

    data = skops.io.dumps(_rebuilt(thing, take_out))
    if unknown := [n for n in skops.io.get_untrusted_types(data=data) if not is_trusted(n)]:
        raise TypeError(
            f"skimbal.save cannot store {', '.join(unknown)} without storing code. Use pickle or "
            "joblib for this model."
        )
    return np.frombuffer(data, dtype=np.uint8), parts


def load_foreign(data: NDArray, parts: list[Any]) -> Any:
    """Undo ``dump_foreign``."""
    import skops.io

    names = skops.io.get_untrusted_types(data=data.tobytes())
    if unknown := [name for name in names if not is_trusted(name)]:
        raise ValueError(f"The file names {unknown}, which skimbal.load does not build.")
    thing = skops.io.loads(data.tobytes(), trusted=names)
    return _rebuilt(thing, lambda p: parts[p[_GAP]] if type(p) is dict and _GAP in p else p)


def _rebuilt(thing: Any, swap: Callable[[Any], Any]) -> Any:
    """Copy containers and estimators, with ``swap`` applied to everything in them."""
    if (other := swap(thing)) is not thing:
        return other
    if type(thing) in (list, tuple):
        return type(thing)(_rebuilt(item, swap) for item in thing)
    if type(thing) in (dict, Bunch):
        items = {key: _rebuilt(value, swap) for key, value in thing.items()}
        return items if type(thing) is dict else Bunch(**items)
    if isinstance(thing, np.ndarray) and thing.dtype == object:
        thing = thing.copy()
        for place, item in np.ndenumerate(thing):
            thing[place] = _rebuilt(item, swap)
    elif isinstance(thing, BaseEstimator) or type(thing).__module__.startswith(_HOLDERS):
        thing = copy.copy(thing)
        vars(thing).update(_rebuilt(vars(thing), swap))
    return thing
