"""Extremely randomised trees, which scikit-learn grows on the members' folds."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier
from torch import Tensor, nn

from skimbal._training import WIDE, Rows, column_relevance

# A tree gets this many rows of a class for each row of the rarest, but within these bounds.
_RATIO, _FEWEST_ROWS, _MOST_ROWS = 16, 300, 4000
# The rows times the features tried at a split, added up over the trees.
_WORK, _FEWEST_TREES, _MOST_TREES = 1.2e7, 64, 192


class Forest(nn.Module):
    """From features to balanced logits of shape (batch, attributes, classes).

    A node is a feature and the first of its two children; or -1 and a row of ``leaves``.
    """

    #: Its share of a blend before any held-out row is seen, and the doubt about the log of that.
    prior, doubt = 0.7, 0.25
    roots: Tensor  # (attributes, trees)
    nodes: Tensor
    thresholds: Tensor
    leaves: Tensor
    #: The classes' shares in the trees' weighted rows.
    shares: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, x: Tensor) -> Tensor:
        walk = self._walk_in_onnx if torch.onnx.is_in_onnx_export() else self._walk
        return self._logits(
            torch.stack([walk(x.float(), j) for j in range(len(self.roots))], dim=1)
        )

    def _logits(self, votes: Tensor) -> Tensor:
        floor = 0.2 * torch.where(self.shares > 0, self.shares, 1).amin(1, keepdim=True)
        return ((votes + floor) / (self.shares + floor)).log()

    def _walk(self, x: Tensor, attribute: int, trees: slice = slice(None)) -> Tensor:
        """Return the mean of the leaves that each row reaches."""
        from skimbal._members._traversal import add_leaves

        X, roots = x.contiguous().numpy(force=True), self.roots[attribute, trees].contiguous()
        arrays = [t.numpy(force=True) for t in (roots, self.nodes, self.thresholds, self.leaves)]
        out = np.zeros((len(X), self.leaves.shape[1]), dtype=np.float32)
        add_leaves(X, *arrays, out)
        return torch.from_numpy(out / len(roots)).to(x.device)

    def _walk_in_onnx(self, x: Tensor, attribute: int) -> Tensor:
        return torch.onnx.ops.symbolic(
            "skimbal::Forest",
            (x,),
            {"attribute": attribute},
            dtype=x.dtype,
            shape=(x.shape[0], self.leaves.shape[1]),
            version=1,
        )

    @classmethod
    def fit(
        cls, train: Rows, valid: Rows | None, sizes: list[int], blocks: list[int], seed: int
    ) -> tuple[Self, Tensor | None]:
        """Grow each member's share of the trees on its rows; also return held-out rows' logits."""
        train = train.subsample_per_class(8 * _MOST_ROWS)
        X, n_members = train.features().numpy(), train.members.shape[1]
        relevance = column_relevance(train) if X.shape[1] > WIDE else None
        n_tried = max(1, int(0.6 * min(X.shape[1], WIDE)))
        plans = [_sampling(column, train.weights, max(sizes)) for column in train.codes.T]
        work = n_tried * sum(chances.sum() for chances, _, _ in plans)
        n_trees = n_members * -(
            -int(np.clip(_WORK / work, _FEWEST_TREES, _MOST_TREES)) // n_members
        )
        sizes_of_rarest = (np.unique(c[c >= 0], return_counts=True)[1].min() for c in train.codes.T)
        leaf = 2 if min(sizes_of_rarest) >= 20 else 1  # a handful of rows need leaves of their own

        def grow(number: int) -> tuple[NDArray, ...]:
            attribute, rng = number // n_trees, np.random.default_rng([seed, number])
            (chances, weights, _), own = plans[attribute], train.members[:, number % n_members]
            rows = own & (rng.random(len(X)) < chances)
            rows = rows if rows.any() else chances > 0
            if relevance is None:
                columns, part = np.arange(X.shape[1]), X[rows]
            else:  # a tree draws its own columns, the telling ones more often
                odds = relevance[number % n_members]
                columns = rng.choice(X.shape[1], WIDE, replace=False, p=odds / odds.sum())
                part = X[np.ix_(rows, columns)]
            tree = ExtraTreeClassifier(
                criterion="entropy", max_features=n_tried, min_samples_leaf=leaf
            )
            vars(tree)["random_state"] = int(rng.integers(2**31))
            with config_context(skip_parameter_validation=True, assume_finite=True):
                tree.fit(part, train.codes[rows, attribute], weights[rows], check_input=False)
            return _flatten(tree, columns, max(sizes))

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            nodes, thresholds, leaves = zip(
                *pool.map(grow, range(len(sizes) * n_trees)), strict=True
            )
        roots, first_leaves = (np.cumsum([0, *map(len, parts[:-1])]) for parts in (nodes, leaves))
        for own, root, first_leaf in zip(nodes, roots, first_leaves, strict=True):
            own[:, 1] += np.where(own[:, 0] < 0, first_leaf, root)
        arrays = {"nodes": nodes, "thresholds": thresholds, "leaves": leaves}
        forest = cls(
            roots=torch.from_numpy(roots).view(len(sizes), -1),
            shares=torch.from_numpy(np.stack([shares for *_, shares in plans])).float(),
            **{name: torch.from_numpy(np.concatenate(parts)) for name, parts in arrays.items()},
        )
        return forest, valid and forest._held_out(valid, n_members)

    def _held_out(self, valid: Rows, n_members: int) -> Tensor:
        X, members = valid.features(), torch.from_numpy(valid.members).expand(-1, n_members)
        votes = X.new_zeros(len(X), *self.shares.shape)
        for m, j in np.ndindex(n_members, len(self.roots)):
            votes[members[:, m], j] += self._walk(X[members[:, m]], j, slice(m, None, n_members))
        return self._logits(votes / members.sum(1)[:, None, None])


def _sampling(
    labels: NDArray, weights: NDArray, n_classes: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each row's chance to be in a tree and its weight there, and the classes' shares."""
    counts, mass = (np.bincount(labels + 1, w, n_classes + 1)[1:] for w in (None, weights))
    kept = np.minimum(counts, np.clip(_RATIO * counts[counts > 0].min(), _FEWEST_ROWS, _MOST_ROWS))
    shares = kept**0.25 / (kept**0.25).sum()
    chances = (kept / np.maximum(counts, 1))[labels] * (labels >= 0)
    return chances, weights * (shares * counts / np.maximum(mass * kept, 1e-300))[labels], shares


def _flatten(model: Any, columns: NDArray, n_classes: int) -> tuple[NDArray, ...]:
    """Return a tree's nodes, numbered so that siblings are adjacent, its thresholds and leaves."""
    tree = model.tree_
    inner = np.flatnonzero(tree.children_left >= 0)
    order = np.r_[0, np.c_[tree.children_left[inner], tree.children_right[inner]].ravel()]
    is_leaf = tree.children_left[order] < 0
    child = 1 + 2 * np.searchsorted(inner, order)
    feature = columns[tree.feature[order].clip(0)]
    nodes = np.where(is_leaf, [[-1] * len(order), is_leaf.cumsum() - 1], [feature, child])
    leaves = np.zeros((is_leaf.sum(), n_classes), dtype=np.float32)
    leaves[:, model.classes_] = tree.value[order[is_leaf], 0]
    return np.ascontiguousarray(nodes.T, np.int32), tree.threshold[order].astype(np.float32), leaves
