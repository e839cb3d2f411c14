"""From a model to JSON and arrays. Anything but a plain value becomes ``[kind, ...]``."""

import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch

from skimbal._params import unpack
from skimbal._training import Net
from skimbal.backbones import is_users_module
from skimbal.estimators._neural import NeuralEstimator
from skimbal.persistence._registry import CONSTANTS, INSTANCES, NotSaved, peer_name

# Parameters that prediction never reads, and that may be code.
_TRAINING_ONLY = (
    *("augment", "callbacks", "loss", "optimizer"),
    *("loss_scheduler", "lr_scheduler", "sampling_scheduler"),
)


class Encoder:
    """Describes objects, and gathers their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray] = {}

    def encode(self, thing: Any) -> Any:
        if isinstance(thing, np.generic):
            return ["scalar", self.encode(np.array([thing]))]
        if thing is None or isinstance(thing, (bool, int, float, str)):
            return thing
        if type(thing) in (list, tuple, set):
            return [type(thing).__name__, *map(self.encode, thing)]
        if isinstance(thing, dict):
            kind = "bunch" if isinstance(thing, Bunch) else "dict"
            return [kind, *([self.encode(key), self.encode(value)] for key, value in thing.items())]
        if isinstance(thing, os.PathLike):
            return ["path", os.fspath(thing)]
        if isinstance(thing, torch.device):
            return str(thing)
        if isinstance(thing, slice):
            return ["slice", *map(self.encode, (thing.start, thing.stop, thing.step))]
        if isinstance(thing, np.dtype):
            return ["dtype", thing.str]
        if isinstance(thing, np.random.RandomState):
            return ["random_state", self.encode(thing.get_state())]
        if CONSTANTS.get(name := getattr(thing, "__name__", "")) is thing:
            return ["constant", name]
        return self._array(thing) if hasattr(thing, "shape") else self._object(thing)

    def _array(self, thing: Any) -> Any:
        if sparse.issparse(thing):
            matrix = sparse.csr_array(thing)
            parts = (matrix.data, matrix.indices, matrix.indptr)
            return ["csr", self.encode(parts), self.encode(matrix.shape)]
        if hasattr(thing, "loc"):
            axes = [axis.tolist() for axis in thing.axes]
            return ["pandas", self.encode(thing.to_numpy()), self.encode(axes)]
        if hasattr(thing, "get_columns"):
            return ["polars", self.encode(thing.to_dict(as_series=False))]
        if isinstance(thing, torch.Tensor):
            thing = thing.numpy(force=True)
        if not isinstance(thing, np.ndarray):
            return self._object(thing)
        if thing.dtype.kind not in "biuf":
            items = self.encode(thing.ravel().tolist())
            return ["items", items, thing.dtype.str, self.encode(thing.shape)]
        key = str(len(self.arrays))
        self.arrays[key] = np.array(thing, order="C")
        return ["array", key]

    def _object(self, thing: Any) -> Any:
        cls = type(thing)
        if isinstance(thing, Net):
            state = thing.__getstate__()
            network = state.pop("module")
            state.update(plan=network.plan, weights=dict(network.state_dict()))
            return ["net", self.encode(state)]
        if isinstance(thing, NeuralEstimator) and INSTANCES.get(cls.__name__) is cls:
            return ["object", cls.__name__, self._neural_state(thing)]
        if INSTANCES.get(cls.__name__) is cls:
            return ["object", cls.__name__, self.encode(vars(thing))]
        if name := peer_name(cls):
            # A sampler plays no part in prediction, and a fitted one holds training rows.
            state = vars(clone(thing) if hasattr(thing, "fit_resample") else thing)
            return ["peer", name, self.encode(state)]
        raise TypeError(
            f"skimbal.save cannot store a {cls.__module__}.{cls.__qualname__} without storing "
            "code. Use pickle or joblib for this model."
        )

    def _neural_state(self, estimator: NeuralEstimator) -> Any:
        state: list[Any] = ["dict"]
        for name, value in vars(estimator).items():
            try:
                if name == "backbone" and is_users_module(value):
                    module, options = unpack(value)
                    cls = module if isinstance(module, type) else type(module)
                    encoded = ["module", cls.__qualname__, self.encode(options)]
                else:
                    encoded = self.encode(value)
            except TypeError:
                if name not in _TRAINING_ONLY:
                    raise
                encoded = self.encode(NotSaved(f"the fit's {name}"))
            state.append([name, encoded])
        return state
