"""From a model to JSON and arrays. Anything but a plain value becomes ``[kind, ...]``."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.metadata_routing import MetadataRequest
from torch import nn

from skimbal._base._estimator import Estimator, describe_requests
from skimbal.losses._torch import is_torch_loss, torch_loss_options
from skimbal.persistence._foreign import dump_foreign
from skimbal.persistence._registry import CONSTANTS, INSTANCES, NotSaved
from skimbal.persistence._subclasses import describe_subclass

# Parameters that prediction never reads, and that may be code.
_TRAINING_ONLY = (
    *("augment", "callbacks", "cv", "loss", "optimizer"),
    *("loss_scheduler", "lr_scheduler", "sampling_scheduler"),
)
# Other libraries' classes that skops cannot store.
_DESCRIBED = (MetadataRequest, pd.Index, pd.Series, torch.Tensor)

type Node = bool | int | float | str | list[Node] | None


class Encoder:
    """Describes objects, and gathers their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray] = {}
        self.met: dict[int, tuple[NDArray, str]] = {}
        self.modules: dict[int, int] = {}

    def encode(self, thing: object) -> Node:
        if isinstance(thing, (np.bool, np.integer, np.floating)):
            return ["number", thing.item(), thing.dtype.str]
        if isinstance(thing, np.generic):
            return ["scalar", self.encode(np.array([thing]))]
        if thing is None or isinstance(thing, (bool, int, float, str)):
            return thing
        if type(thing) is list or type(thing) is tuple or type(thing) is set:
            return [type(thing).__name__, *map(self.encode, thing)]
        if isinstance(thing, dict):
            return ["dict", *([self.encode(key), self._entry(key, thing[key])] for key in thing)]
        if isinstance(thing, Path):
            return ["path", str(thing)]
        if isinstance(thing, torch.device):
            return str(thing)
        if isinstance(thing, np.random.RandomState):
            return ["random_state", self.encode(thing.get_state())]
        if isinstance(thing, MetadataRequest):
            owner = thing.owner if isinstance(thing.owner, str) else type(thing.owner).__name__
            return ["requests", owner, self.encode(describe_requests(thing))]
        if isinstance(thing, pd.Index):
            return ["index", self.encode(thing.to_numpy())]
        if isinstance(thing, pd.Series):
            return ["series", self.encode(thing.to_numpy()), self.encode(thing.index)]
        if CONSTANTS.get(name := str(getattr(thing, "__name__", ""))) is thing:
            return ["constant", name]
        return self._array(thing) if hasattr(thing, "shape") else self._object(thing)

    def _array(self, thing: object) -> Node:
        if sparse.issparse(thing):
            matrix = sparse.csr_array(thing)
            parts = (matrix.data, matrix.indices, matrix.indptr)
            return ["csr", self.encode(parts), self.encode(matrix.shape)]
        if hasattr(thing, "get_columns") and hasattr(thing, "to_dict"):
            return ["polars", self.encode(thing.to_dict(as_series=False))]
        if isinstance(thing, torch.Tensor):
            return ["tensor", self.encode(thing.numpy(force=True))]
        if not isinstance(thing, np.ndarray):
            return self._object(thing)
        if thing.dtype.kind not in "biuf":
            items = self.encode(thing.ravel().tolist())
            return ["items", items, thing.dtype.str, self.encode(thing.shape)]
        if id(thing) not in self.met:  # two columns may share an encoder's weights
            self.met[id(thing)] = thing, str(len(self.arrays))
            self.arrays[str(len(self.arrays))] = np.array(thing, order="C")
        return ["array", self.met[id(thing)][1]]

    def _object(self, thing: object) -> Node:
        cls = thing if isinstance(thing, type) else type(thing)
        if is_torch_loss(thing):
            options = None if thing is cls else torch_loss_options(thing)
            return ["torch_loss", cls.__name__, self.encode(options)]
        if issubclass(cls, nn.Module):
            return [
                "module",
                cls.__qualname__,
                self.modules.setdefault(id(thing), len(self.modules)),
            ]
        if INSTANCES.get(cls.__name__) is type(thing):
            thing = clone(thing) if hasattr(thing, "fit_resample") else thing
            state = thing.__getstate__() if isinstance(thing, Estimator) else vars(thing)
            return ["object", cls.__name__, self.encode(state)]
        if isinstance(thing, Estimator):
            return self._subclass(thing)
        return ["skops", *map(self.encode, dump_foreign(thing, _is_ours))]

    def _subclass(self, model: Estimator) -> Node:
        state = model.__getstate__()
        for name, value in (state["params"] | state["extras"]).items():
            if name not in ("backbone", *_TRAINING_ONLY) and _is_code(value):
                raise TypeError(
                    f"skimbal.save cannot store {type(model).__name__}.{name} without storing "
                    "code. Use pickle or joblib for this model."
                )
        return ["subclass", self.encode(describe_subclass(type(model))), self.encode(state)]

    def _entry(self, key: object, value: object) -> Node:
        if isinstance(key, str) and key in _TRAINING_ONLY and _is_code(value):
            value = NotSaved(f"the fit's {key}")
        return self.encode(value)


def _is_code(thing: object) -> bool:
    trial = Encoder()
    try:
        trial.encode(thing)
    except TypeError:
        return True
    return bool(trial.modules)


def _is_ours(thing: object) -> bool:
    name = getattr(thing, "__name__", type(thing).__name__)
    if not isinstance(name, str) or thing is None:
        return False
    return (
        INSTANCES.get(name) is type(thing)
        or CONSTANTS.get(name) is thing
        or is_torch_loss(thing)
        or isinstance(thing, (Estimator, nn.Module, *_DESCRIBED))
    )
