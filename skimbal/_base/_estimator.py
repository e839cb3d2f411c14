"""What all estimators guarantee: a fit that fails changes nothing, and fitted state is explicit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from sklearn.exceptions import NotFittedError
from torch import nn

from skimbal._device import safe_threads, seeded
from skimbal._inputs import Reader
from skimbal._params import PartsEstimator

State = dict[str, Any]


class Estimator(PartsEstimator):
    """An estimator whose fitted state is a dictionary of arrays and settings.

    Pickle, skops and ``skimbal.save`` all store that dictionary, so its keys are the file format,
    and private names are not.
    """

    #: Public fitted attributes that are stored as they are.
    _stored: ClassVar[tuple[str, ...]] = ("n_features_in_", "feature_names_in_")

    def _get_state(self) -> State:
        return {name: vars(self)[name] for name in self._stored if name in vars(self)}

    def _set_state(self, state: State) -> None:
        self.__dict__.update({name: state[name] for name in self._stored if name in state})

    def _input_reader(self) -> Reader | None:
        """Return what reads ``X``, unless that is plain numbers."""
        raise NotImplementedError

    def _exported(self) -> nn.Module:
        """Return the way from raw rows to features; or to what ``_decide_in_torch`` takes."""
        raise NotImplementedError

    def __getstate__(self) -> State:
        params = {name: _from_frame(value) for name, value in self.get_params(deep=False).items()}
        fitted = self._get_state() if self.__sklearn_is_fitted__() else None
        wrappers = ("_sklearn_output_config", "_metadata_request")
        extras = {name: vars(self)[name] for name in wrappers if name in vars(self)}
        others = {n: v for n, v in vars(self).items() if n[0] != "_" != n[-1] and n not in params}
        return {"params": params, "fitted": fitted, "extras": extras | others}

    def __setstate__(self, state: State) -> None:
        params = {name: _to_frame(value) for name, value in state["params"].items()}
        self.__dict__.update(params | state["extras"])
        for name in self._get_param_names():  # a parameter that is newer than the state
            self.__dict__.setdefault(name, getattr(self, name))
        if state["fitted"] is not None:
            with seeded(0), safe_threads():  # building a network draws its first weights
                self._set_state(state["fitted"])

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters; and if the fit fails, leave the estimator as it was."""
        self._validate_params()
        before = dict(vars(self))
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise


def _from_frame(value: Any) -> Any:
    """Describe a pandas object, which skops cannot store, by its values and labels."""
    if type(value) is list:
        return list(map(_from_frame, value))
    if not hasattr(value, "loc"):
        return value
    return {"pandas values": value.to_numpy(), "axes": [axis.tolist() for axis in value.axes]}


def _to_frame(value: Any) -> Any:
    if type(value) is list:
        return list(map(_to_frame, value))
    if not isinstance(value, dict) or "pandas values" not in value:
        return value
    import pandas as pd

    kind = pd.Series if len(value["axes"]) == 1 else pd.DataFrame
    return kind(value["pandas values"], *value["axes"])
