"""What all estimators guarantee: a fit that fails changes nothing, and fitted state is explicit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import _check_feature_names_in
from torch import nn

from skimbal._device import safe_threads, seeded
from skimbal._inputs import ImageReader, Reader
from skimbal._params import PartsEstimator
from skimbal._typing import State

#: For each method, whether it wants each piece of metadata, or under which other name.
Requests = dict[str, dict[str, bool | str | None]]
# Attributes that scikit-learn's own machinery sets.
_OF_SCIKIT_LEARN = ("_metadata_request", "_parent_callback", "_skl")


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
        extras = {n: v for n, v in vars(self).items() if n[0] != "_" != n[-1] and n not in params}
        if not type(self).__module__.startswith("skimbal."):
            extras |= self._attributes_of_subclass(params | extras, fitted)
        if "_sklearn_output_config" in vars(self):
            extras["_sklearn_output_config"] = vars(self)["_sklearn_output_config"]
        state = {"params": params, "fitted": fitted, "extras": extras}
        if "_metadata_request" in vars(self):
            state["requests"] = describe_requests(vars(self)["_metadata_request"])
        return state

    def _attributes_of_subclass(self, params: State, fitted: State | None) -> State:
        """Return what a user's subclass has stored: all that our own state does not bring back."""
        twin = object.__new__(type(self))
        Estimator.__setstate__(twin, {"params": params, "fitted": fitted, "extras": {}})
        lost = (name for name in vars(self) if name not in vars(twin))
        return {n: vars(self)[n] for n in lost if not n.startswith(_OF_SCIKIT_LEARN)}

    def __setstate__(self, state: State) -> None:
        params = {name: _to_frame(value) for name, value in state["params"].items()}
        self.__dict__.update(params | state["extras"])
        if "requests" in state:
            self._metadata_request = build_requests(type(self).__name__, state["requests"])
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

    def _check_input_features(self, input_features: ArrayLike | None) -> None:
        """Check the names given to ``get_feature_names_out``. Images may come in one column."""
        self._check_fitted()
        reader = self._input_reader()
        if not isinstance(reader, ImageReader) or "feature_names_in_" in vars(self):
            _check_feature_names_in(self, input_features, generate_names=False)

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


class NumberedFeaturesMixin:
    """Names an estimator's ``_n_features_out`` features by its class and their numbers."""

    def get_feature_names_out(self: Any, input_features: ArrayLike | None = None) -> NDArray:
        """Return the class's name in lower case, followed by 0, 1, and so on."""
        self._check_input_features(input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._n_features_out)], dtype=object)


def describe_requests(request: MetadataRequest) -> Requests:
    """Return what ``set_fit_request`` and its like have set, without the link to their owner."""
    methods = vars(request).items()
    return {name: dict(own.requests) for name, own in methods if name != "owner" and own.requests}


def build_requests(owner: str, requests: Requests) -> MetadataRequest:
    """Undo ``describe_requests``."""
    request = MetadataRequest(owner=owner)
    for method, aliases in requests.items():
        vars(request)[method].requests.update(aliases)
    return request


def _from_frame(value: object) -> object:
    """Describe a pandas object, which skops cannot store, by its values and labels."""
    if type(value) is list:
        return list(map(_from_frame, value))
    if not isinstance(value, (pd.DataFrame, pd.Series)):
        return value
    is_mixed = value.ndim == 2 and value.dtypes.nunique() > 1
    return {
        "pandas values": value.to_numpy(dtype=object if is_mixed else None),
        "axes": [axis.tolist() for axis in value.axes],
        "index name": value.index.name,
    }


def _to_frame(value: object) -> object:
    if type(value) is list:
        return list(map(_to_frame, value))
    if not isinstance(value, dict) or "pandas values" not in value:
        return value
    kind = pd.Series if len(value["axes"]) == 1 else pd.DataFrame
    table = kind(value["pandas values"], *value["axes"]).infer_objects()
    table.index.name = value.get("index name")
    return table
