"""Gradient-boosted trees of one depth on binned features, with a logit for each class in a leaf."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from skimbal._inputs import curriculum_weights, draw_rows
from skimbal._members._forest import BoostedTrees, Tree, flatten
from skimbal._members._member import Candidate, Task

N_BINS = 32
_N_TREES, _RATE, _PENALTY = 70, 0.17, 8.0
# A tree sees this share of the features, but within these bounds.
_COLUMN_SHARE, _FEWEST_COLUMNS, _MOST_COLUMNS = 0.25, 3, 48
# It gets this many rows of a class for each row of the rarest, but within these bounds.
_RATIO, _FEWEST_ROWS, _MOST_ROWS = 4, 300, 4000
# The classes' masses are their sizes to this power.
_POWER = 0.6


def fit_boosted_trees(task: Task) -> list[Candidate]:
    """Boost once on each model's rows."""
    edges, bins = _binned(task)

    def boost(place: tuple[int, ...]) -> list[Tree]:
        return _boost(task, edges, bins, *place)

    places = list(np.ndindex(task.n_models, len(task.sizes)))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        trees = dict(zip(places, pool.map(boost, places), strict=True))

    def forest(*models: int) -> BoostedTrees:
        attributes = range(len(task.sizes))
        return BoostedTrees(
            **flatten([[t for m in models for t in trees[m, j]] for j in attributes])
        )

    held_out = task.held_out(lambda model, rows: forest(model)(rows))
    return [Candidate(forest(*range(task.n_serving)), held_out)]


def _binned(task: Task) -> tuple[NDArray, NDArray]:
    """Return each feature's edges, which rare classes get their share of, and the rows' bins."""
    from skimbal._members._boosting_steps import find_bins

    X, codes = task.X.numpy(), task.train.codes
    chances = curriculum_weights(codes, np.ones(len(X)), 0) + 1e-9
    sample = np.sort(X[draw_rows(chances, 32 * N_BINS, np.random.default_rng(0))].T)
    # Halfway to the next value, so that rounding cannot move a row to the other side.
    quantiles = sample[:, 31:-1:32]
    n_up_to = [np.searchsorted(*pair, side="right") for pair in zip(sample, quantiles, strict=True)]
    following = np.take_along_axis(
        np.c_[sample, np.full(len(sample), np.inf)], np.array(n_up_to), 1
    )
    edges = (quantiles / 2 + following / 2).astype(np.float32)
    return edges, find_bins(X, edges)


def _boost(task: Task, edges: NDArray, bins: NDArray, model: int, attribute: int) -> list[Tree]:
    from skimbal._members._boosting_steps import boost

    rng, n_classes = np.random.default_rng([task.seed, model, attribute]), max(task.sizes)
    labels = task.train.codes[:, attribute]
    rows = np.flatnonzero(task.train.members[:, model] & (labels >= 0))
    labels, weights = labels[rows], task.train.weights[rows]
    counts = np.bincount(labels, minlength=n_classes)
    present = np.sort(counts[counts > 0]) if len(rows) else np.ones(1)
    kept = np.minimum(0.8 * counts, np.clip(_RATIO * present[0], _FEWEST_ROWS, _MOST_ROWS))
    usual = present[(len(present) - 1) // 2]
    masses = usual * (counts / usual) ** _POWER
    chances = kept[labels] / counts[labels]
    weights = weights * masses[labels] / np.bincount(labels, weights)[labels] / chances

    n_columns = int(np.clip(_COLUMN_SHARE * bins.shape[1], _FEWEST_COLUMNS, _MOST_COLUMNS))
    columns = np.stack([task.draw_columns(model, n_columns, rng) for _ in range(_N_TREES)])
    columns = columns.astype(np.uint32)
    depth = min(2 + int(np.ceil(np.log2(task.sizes[attribute]))), 6)
    start = np.log(np.maximum(masses, 1e-12)).astype(np.float32)
    features, split_bins, leaves = boost(
        bins[rows], labels, weights, chances, start, columns, depth, _RATE, _PENALTY, rng
    )

    # In a whole binary tree, node i has the children 2i + 1 and 2i + 2.
    n_inner = 2**depth - 1
    nodes = np.full((_N_TREES, 2 * n_inner + 1, 2), -1, dtype=np.int32)
    nodes[:, :n_inner, 0] = features
    nodes[:, :, 1] = np.r_[2 * np.arange(n_inner) + 1, np.arange(n_inner + 1)]
    thresholds = np.zeros(nodes.shape[:2], dtype=np.float32)
    highest = np.finfo(np.float32).max  # in a node that does not split, all rows go left
    thresholds[:, :n_inner] = np.c_[edges, np.full(len(edges), highest)][features, split_bins]
    return [Tree(*parts) for parts in zip(nodes, thresholds, leaves * _N_TREES, strict=True)]
