"""From JSON and arrays back to a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.metadata_routing import MetadataRequest
from torch import nn

from skimbal._base._estimator import Estimator, Requests, State, build_requests
from skimbal._typing import Frame
from skimbal.losses._torch import TORCH_LOSSES
from skimbal.persistence._foreign import load_foreign
from skimbal.persistence._registry import CONSTANTS, INSTANCES
from skimbal.persistence._subclasses import find_subclass

#: What stands for a user's own network.
Module = nn.Module | type[nn.Module]


class Decoder:
    """Rebuilds what :class:`Encoder` described, with a method for each kind."""

    def __init__(
        self, arrays: dict[str, NDArray], backbone: Module | Sequence[Module] | None
    ) -> None:
        self.arrays = arrays
        self.backbones = list(backbone) if isinstance(backbone, Sequence) else [backbone]

    def decode(self, node: object) -> Any:
        if not isinstance(node, list):
            return node
        kind, *parts = node
        if kind in ("list", "tuple", "set"):
            return {"list": list, "tuple": tuple, "set": set}[kind](map(self.decode, parts))
        if kind == "dict":
            return {self.decode(key): self.decode(value) for key, value in parts}
        if not hasattr(self, f"_read_{kind}"):
            raise ValueError(f"The file holds something of the unknown kind {kind!r}.")
        return getattr(self, f"_read_{kind}")(*map(self.decode, parts))

    def _read_array(self, key: str) -> NDArray:
        return self.arrays[key]

    def _read_tensor(self, array: NDArray) -> torch.Tensor:
        return torch.tensor(array)

    def _read_items(self, items: list[object], dtype: str, shape: tuple[int, ...]) -> NDArray:
        return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)

    def _read_number(self, value: float, dtype: str) -> np.generic:
        return np.dtype(dtype).type(value)

    def _read_index(self, values: NDArray) -> pd.Index:
        return pd.Index(values)

    def _read_series(self, values: NDArray, index: pd.Index) -> pd.Series:
        return pd.Series(values, index)

    def _read_requests(self, owner: str, requests: Requests) -> MetadataRequest:
        return build_requests(owner, requests)

    def _read_scalar(self, array: NDArray) -> np.generic:
        return array[0]

    def _read_csr(self, parts: tuple[NDArray, ...], shape: tuple[int, int]) -> sparse.csr_array:
        matrix = sparse.csr_array(parts, shape=shape)
        matrix.check_format()
        return matrix

    def _read_polars(self, columns: dict[str, list[object]]) -> Frame:
        import polars as pl

        return pl.DataFrame(columns)

    def _read_path(self, text: str) -> Path:
        return Path(text)

    def _read_random_state(
        self, state: tuple[str, NDArray, int, int, float]
    ) -> np.random.RandomState:
        generator = np.random.RandomState()
        generator.set_state(state)
        return generator

    def _read_constant(self, name: str) -> object:
        return allowed(name, CONSTANTS.get(name))

    def _read_object(self, name: str, state: State) -> object:
        return restore(allowed(name, INSTANCES.get(name)), state)

    def _read_subclass(self, description: dict[str, Any], state: State) -> object:
        parent = description.pop("parent")
        return restore(find_subclass(allowed(parent, INSTANCES.get(parent)), **description), state)

    def _read_torch_loss(self, name: str, options: dict[str, object] | None) -> object:
        cls = allowed(name, TORCH_LOSSES.get(name))
        return cls if options is None else cls(**options)

    def _read_skops(self, data: NDArray, parts: list[object]) -> object:
        return load_foreign(data, parts)

    def _read_module(self, name: str, number: int) -> object:
        given = self.backbones[min(number, len(self.backbones) - 1)]
        if given is None:
            raise ValueError(
                f"This model was fitted with your own module, a {name}, whose code is not in the "
                "file. Pass one: skimbal.load(path, backbone=module)."
            )
        return given


def allowed[Found](name: str, found: Found | None) -> Found:
    """Return what a name in the file stands for, or raise if that is None."""
    if found is None:
        raise ValueError(f"The file names {name!r}, which skimbal.load does not build.")
    return found


def restore(cls: type, state: State) -> object:
    """Return an instance with this state."""
    thing: object = object.__new__(cls)
    if isinstance(thing, Estimator):
        thing.__setstate__(state)
    else:
        vars(thing).update(state)
    return thing
