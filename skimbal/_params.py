"""Estimator parameters: parts that are a name or an object, and take ``part__option``."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from skimbal._typing import Seed

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 0, None, closed="left")
POSITIVE_COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="left")


def or_auto(value: Any, automatic: Any) -> Any:
    """Return ``automatic`` if ``value`` is the word "auto", and otherwise ``value``."""
    return automatic if isinstance(value, str) and value == "auto" else value


def lookup[Key: Hashable, Value](parameter: str, name: Key, choices: Mapping[Key, Value]) -> Value:
    """Return ``choices[name]``, or raise an error that lists the names."""
    if name not in choices:
        raise ValueError(f"{parameter} must be one of {sorted(choices, key=str)}; got {name!r}.")
    return choices[name]


def draw_seed(random_state: Seed) -> int:
    """Return the one number from which all of a fit's randomness comes."""
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


class Configured:
    """A name or a class together with the options that it will be built with.

    ``set_params(optimizer="sgd", optimizer__momentum=0.8)`` stores one of these, so the
    options survive ``clone``.
    """

    def __init__(self, part: object, **options: object) -> None:
        self.part = part
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return {"part": self.part, **self.options}

    def set_params(self, **options: object) -> Self:
        self.part = options.pop("part", self.part)
        self.options = {**self.options, **options}
        return self

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"Configured({self.part!r}{options})"


def unpack(part: Any) -> tuple[Any, dict[str, Any]]:
    """Split a part into its name or object, and its options."""
    return (part.part, dict(part.options)) if isinstance(part, Configured) else (part, {})


class PartsEstimator(BaseEstimator):
    """An estimator whose parts take nested options even when given by name."""

    # For each part, what turns its name into an object that has ``set_params``.
    _parts: ClassVar[dict[str, Callable[..., object]]] = {}

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """As in skorch, a subclass that passes ``**kwargs`` on has its parent's parameters too."""
        names: set[str] = set()
        for parent in cls.__mro__[:-1]:
            if "__init__" in vars(parent):
                _, *own = inspect.signature(vars(parent)["__init__"]).parameters.values()
                names |= {p.name for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
                if not any(p.kind is p.VAR_KEYWORD for p in own):
                    break
        return sorted(names)

    def set_params(self, **params: object) -> Self:
        """Set parameters, including ``part__option`` for a part that is given by name."""
        for name in {key.partition("__")[0] for key in params if "__" in key} & set(self._parts):
            part = params.get(name, getattr(self, name))
            if part is None:
                raise ValueError(f"{name} is None, so it has no options. Set {name} as well.")
            if isinstance(part, type):
                params[name] = Configured(part)
            elif not hasattr(part, "set_params"):
                params[name] = self._parts[name](part)
        return super().set_params(**params)
