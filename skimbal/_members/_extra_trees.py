"""Extremely randomised trees (Geurts et al. 2006)."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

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
    from skimbal._members._extra_trees_steps import grow_tree

    X, train, n_classes = task.X.numpy(), task.train, max(task.sizes)
    by_column, by_attribute = np.ascontiguousarray(X.T), np.ascontiguousarray(train.codes.T)
    n_columns = X.shape[1] if task.relevance is None else min(X.shape[1], _MOST_COLUMNS)
    n_tried = max(1, int(0.6 * min(n_columns, _MOST_COLUMNS)))
    plans = [_sampling(labels, train.weights, n_classes) for labels in by_attribute]
    work = n_tried * sum(chances.sum() for chances, _, _ in plans)
    n_each = -(-int(np.clip(_WORK / work, _FEWEST_TREES, _MOST_TREES)) // task.n_serving)
    rarest = min(np.unique(c[c >= 0], return_counts=True)[1].min() for c in by_attribute)
    leaf = 2 if rarest >= 20 else 1  # a handful of rows need leaves of their own

    def grow(place: tuple[int, ...]) -> Tree:
        model, attribute, _ = place
        (chances, weights, _), labels = plans[attribute], by_attribute[attribute]
        rng = np.random.default_rng([task.seed, *place])
        rows = np.flatnonzero(train.members[:, model] & (rng.random(len(X)) < chances))
        rows = rows if len(rows) else np.flatnonzero(chances)
        columns = task.draw_columns(model, n_columns, rng)
        rows = rows[np.argsort(labels[rows], kind="stable")].astype(np.uint32)
        settings = n_classes, n_tried, leaf, rng
        return Tree(*grow_tree(by_column, labels, weights, rows, columns, *settings))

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
