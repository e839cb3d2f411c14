"""From JSON and arrays back to a model."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import Bunch
from torch import nn

from skimbal._params import Configured
from skimbal._training import Net
from skimbal.backbones import instantiate
from skimbal.persistence._registry import CONSTANTS, INSTANCES, peer_class


class Decoder:
    """Rebuilds what :class:`Encoder` described, with a method for each kind."""

    def __init__(self, arrays: dict[str, NDArray], backbone: Any) -> None:
        self.arrays = arrays
        self.backbones = list(backbone) if isinstance(backbone, (list, tuple)) else [backbone]
        #: The user's module for the estimator that is being rebuilt.
        self.module: nn.Module | None = None

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, *parts = node
        if kind in ("list", "tuple", "set"):
            return {"list": list, "tuple": tuple, "set": set}[kind](map(self.decode, parts))
        if kind in ("dict", "bunch"):
            items = {self.decode(key): self.decode(value) for key, value in parts}
            return items if kind == "dict" else Bunch(**items)
        if not hasattr(self, f"_read_{kind}"):
            raise ValueError(f"The file holds something of the unknown kind {kind!r}.")
        return getattr(self, f"_read_{kind}")(*map(self.decode, parts))

    def _read_array(self, key: str) -> NDArray:
        return self.arrays[key]

    def _read_items(self, items: list[Any], dtype: str, shape: tuple[int, ...]) -> NDArray:
        return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)

    def _read_scalar(self, array: NDArray) -> Any:
        return array[0]

    def _read_csr(self, parts: tuple[NDArray, ...], shape: tuple[int, int]) -> Any:
        matrix = sparse.csr_array(parts, shape=shape)
        matrix.check_format()
        return matrix

    def _read_pandas(self, values: NDArray, axes: list[Any]) -> Any:
        import pandas as pd

        return (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes)

    def _read_polars(self, columns: dict[str, Any]) -> Any:
        import polars as pl

        return pl.DataFrame(columns)

    def _read_path(self, text: str) -> Path:
        return Path(text)

    def _read_slice(self, *ends: Any) -> slice:
        return slice(*ends)

    def _read_dtype(self, name: str) -> np.dtype:
        return np.dtype(name)

    def _read_random_state(self, state: Any) -> np.random.RandomState:
        generator = np.random.RandomState()
        generator.set_state(state)
        return generator

    def _read_constant(self, name: str) -> Any:
        return _allowed(name, CONSTANTS.get(name))

    def _read_object(self, name: str, state: dict[str, Any]) -> Any:
        return _restore(_allowed(name, INSTANCES.get(name)), state)

    def _read_peer(self, name: str, state: dict[str, Any]) -> Any:
        return _restore(_allowed(name, peer_class(name)), state)

    def _read_module(self, name: str, options: dict[str, Any]) -> Any:
        given = self.backbones.pop(0) if len(self.backbones) > 1 else self.backbones[0]
        if given is None:
            raise ValueError(
                f"This model was fitted with your own module, a {name}, whose code is not in the "
                "file. Pass one: skimbal.load(path, backbone=module)."
            )
        backbone = Configured(given, **options) if options else given
        self.module = instantiate(backbone)
        return backbone

    def _read_net(self, state: dict[str, Any]) -> Net:
        plan = state.pop("plan")
        module = self.module if plan.backbone.name == "module" else None
        network = plan.build(plan.backbone.build(module=module))
        try:
            network.load_state_dict(
                {k: torch.from_numpy(v) for k, v in state.pop("weights").items()}
            )
        except RuntimeError as error:
            raise ValueError(f"The backbone does not match the saved weights. {error}") from None
        net = Net.__new__(Net)
        net.__setstate__({**state, "module": network.eval()})
        return net


def _allowed(name: str, found: Any) -> Any:
    if found is None:
        raise ValueError(f"The file names {name!r}, which skimbal.load does not build.")
    return found


def _restore(cls: Any, state: dict[str, Any]) -> Any:
    thing = cls.__new__(cls)
    vars(thing).update(state)
    return thing
