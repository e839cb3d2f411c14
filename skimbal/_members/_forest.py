"""Trees as flat arrays, for prediction and export."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._inputs import matrix_keys
from skimbal._members._member import Member

_NUMBERS = itertools.count()


class Tree(NamedTuple):
    """A node is a feature and the first of its two children; or -1 and a row of ``leaves``."""

    nodes: NDArray
    thresholds: NDArray
    leaves: NDArray


def flatten(trees: Sequence[Sequence[Tree]]) -> dict[str, NDArray]:
    """Return the arrays of a forest that has these trees for each attribute."""
    nodes, thresholds, leaves = zip(*(tree for own in trees for tree in own), strict=True)
    n_nodes, n_leaves = ([len(part) for part in parts] for parts in (nodes, leaves))
    roots, first_leaves = (np.cumsum([0, *sizes[:-1]]) for sizes in (n_nodes, n_leaves))
    all_nodes, all_leaves = np.concatenate(nodes), np.concatenate(leaves)
    is_leaf = all_nodes[:, 0] < 0
    all_nodes[:, 1] += np.where(is_leaf, first_leaves.repeat(n_nodes), roots.repeat(n_nodes))
    return {
        "roots": roots.reshape(len(trees), -1),
        "nodes": all_nodes,
        "thresholds": np.concatenate(thresholds),
        "leaves": all_leaves,
    }


def share_equal_leaves(forest: dict[str, NDArray]) -> dict[str, NDArray]:
    """Store equal leaves once. Most hold a single class, so this saves much."""
    nodes, leaves = forest["nodes"].copy(), forest["leaves"]
    places = pd.factorize(matrix_keys(leaves))[0]
    distinct = np.empty((places.max() + 1, leaves.shape[1]), dtype=leaves.dtype)
    distinct[places] = leaves
    is_leaf = nodes[:, 0] < 0
    nodes[is_leaf, 1] = places[nodes[is_leaf, 1]]
    return forest | {"nodes": nodes, "leaves": distinct}


class Forest(Member):
    """The mean of the leaves that a row reaches, for each attribute."""

    def __init__(self, **arrays: NDArray) -> None:
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        super().__init__(**{name: tensor.numpy() for name, tensor in tensors.items()})
        self.roots, self.nodes = tensors["roots"], tensors["nodes"]
        self.thresholds, self.leaves = tensors["thresholds"], tensors["leaves"]
        #: What tells this forest from others in an exported graph.
        self.number = next(_NUMBERS)

    def forward(self, x: Tensor) -> Tensor:
        return self.mean_leaves(x)

    def mean_leaves(self, x: Tensor) -> Tensor:
        """Return (batch, attributes, classes)."""
        walk = self._walk_in_onnx if torch.onnx.is_in_onnx_export() else self._walk
        return torch.stack([walk(x.float(), j) for j in range(len(self.roots))], dim=1)

    def _walk(self, x: Tensor, attribute: int) -> Tensor:
        from skimbal._members._traversal import add_leaves

        by_column, roots = x.T.contiguous().numpy(force=True), self.roots[attribute]
        arrays = [part.numpy() for part in (roots, self.nodes, self.thresholds, self.leaves)]
        out = np.zeros((len(x), self.leaves.shape[1]), dtype=np.float32)
        add_leaves(by_column, *arrays, out)
        return torch.from_numpy(out / len(roots)).to(x.device)

    def _walk_in_onnx(self, x: Tensor, attribute: int) -> Tensor:
        return torch.onnx.ops.symbolic(
            "skimbal::Forest",
            (x,),
            {"attribute": attribute, "forest": self.number},
            dtype=x.dtype,
            shape=(x.shape[0], self.leaves.shape[1]),
            version=1,
        )


class BoostedTrees(Forest):
    """Trees whose leaves are logits."""

    kind = "boosted trees"


class ExtraTrees(Forest):
    """Trees whose leaves are the classes' shares of their rows."""

    kind = "extra trees"

    def forward(self, x: Tensor) -> Tensor:
        return vote_logits(self.mean_leaves(x), self.arrays["shares"])


def vote_logits(votes: Tensor, shares: NDArray) -> Tensor:
    """Return balanced logits, for trees in whose weighted rows the classes had these ``shares``."""
    floor = 0.2 * np.where(shares > 0, shares, 1).min(axis=1, keepdims=True)
    smoothed = votes + torch.tensor(floor).to(votes)
    return (smoothed / torch.tensor(shares + floor).to(votes)).log()
