"""Extremely randomised trees (Geurts et al. 2006), which scikit-learn grows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier

from skimbal._members._forest import (
    ExtraTrees,
    Forest,
    Tree,
    flatten,
    share_equal_leaves,
    vote_logits,
)
from skimbal._members._member import Candidate, Task

# A tree gets this many rows of a class for each row of the rarest, but within these bounds.
_RATIO, _FEWEST_ROWS, _MOST_ROWS = 16, 300, 4000
# The rows times the features tried at a split, added up over the trees.
_WORK, _FEWEST_TREES, _MOST_TREES = 0.8e7, 48, 80
_MOST_COLUMNS = 64


def fit_extra_trees(task: Task) -> list[Candidate]:
    """Grow each model's share of the trees on its rows."""
    X, train, n_classes = task.X.numpy(), task.train, max(task.sizes)
    n_columns = X.shape[1] if task.relevance is None else min(X.shape[1], _MOST_COLUMNS)
    n_tried = max(1, int(0.6 * min(n_columns, _MOST_COLUMNS)))
    plans = [_sampling(labels, train.weights, n_classes) for labels in train.codes.T]
    work = n_tried * sum(chances.sum() for chances, _, _ in plans)
    n_each = -(-int(np.clip(_WORK / work, _FEWEST_TREES, _MOST_TREES)) // task.n_serving)
    rarest = min(np.unique(c[c >= 0], return_counts=True)[1].min() for c in train.codes.T)
    leaf = 2 if rarest >= 20 else 1  # a handful of rows need leaves of their own

    def grow(place: tuple[int, ...]) -> Tree:
        model, attribute, _ = place
        chances, weights, _ = plans[attribute]
        rng = np.random.default_rng([task.seed, *place])
        rows = np.flatnonzero(train.members[:, model] & (rng.random(len(X)) < chances))
        rows = rows if len(rows) else np.flatnonzero(chances)
        columns = task.draw_columns(model, n_columns, rng)
        part = X[rows] if n_columns == X.shape[1] else X[np.ix_(rows, columns)]
        tree = ExtraTreeClassifier(criterion="entropy", max_features=n_tried, min_samples_leaf=leaf)
        tree.random_state = int(rng.integers(2**31))
        with config_context(skip_parameter_validation=True, assume_finite=True):
            tree.fit(part, train.codes[rows, attribute], weights[rows], check_input=False)
        return as_flat_tree(tree, columns, n_classes)

    places = list(np.ndindex(task.n_models, len(task.sizes), n_each))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        trees = dict(zip(places, pool.map(grow, places), strict=True))

    def forest(*models: int) -> dict[str, NDArray]:
        attributes = range(len(task.sizes))
        return flatten(
            [[trees[m, j, i] for m in models for i in range(n_each)] for j in attributes]
        )

    shares = np.stack([shares for *_, shares in plans]).astype(np.float32)
    member = ExtraTrees(**share_equal_leaves(forest(*range(task.n_serving))), shares=shares)
    votes = task.held_out(lambda model, rows: Forest(**forest(model))(rows))
    return [Candidate(member, None if votes is None else vote_logits(votes, shares))]


def _sampling(
    labels: NDArray, weights: NDArray, n_classes: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each row's chance to be in a tree and its weight there, and the classes' shares."""
    counts, mass = (np.bincount(labels + 1, w, n_classes + 1)[1:] for w in (None, weights))
    kept = np.minimum(counts, np.clip(_RATIO * counts[counts > 0].min(), _FEWEST_ROWS, _MOST_ROWS))
    shares = kept**0.25 / (kept**0.25).sum()
    chances = (kept / np.maximum(counts, 1))[labels] * (labels >= 0)
    return chances, weights * (shares * counts / np.maximum(mass * kept, 1e-300))[labels], shares


def as_flat_tree(model: ExtraTreeClassifier, columns: NDArray, n_classes: int) -> Tree:
    """Return a tree of some ``columns``, with its nodes numbered so that siblings are adjacent."""
    tree = model.tree_
    inner = np.flatnonzero(tree.children_left >= 0)
    order = np.r_[0, np.c_[tree.children_left[inner], tree.children_right[inner]].ravel()]
    is_leaf = tree.children_left[order] < 0
    nodes = np.empty((len(order), 2), dtype=np.int32)
    nodes[:, 0] = np.where(is_leaf, -1, columns[tree.feature[order].clip(0)])
    nodes[:, 1] = np.where(is_leaf, is_leaf.cumsum() - 1, 1 + 2 * np.searchsorted(inner, order))
    leaves = np.zeros((is_leaf.sum(), n_classes), dtype=np.float32)
    leaves[:, model.classes_] = tree.value[order[is_leaf], 0]
    return Tree(nodes, tree.threshold[order].astype(np.float32), leaves)
