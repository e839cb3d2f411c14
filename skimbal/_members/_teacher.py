"""What categories and texts say about the labels, learned without the rows that it is tested on."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from skimbal._validation import Folds, rarest_labels

_N_FOLDS = 5
# A category has at most this many effects. An attribute has at most this many text scores; with
# more classes, each score tells a random half of them from the others.
_MOST_EFFECTS, _MOST_SCORES = 16, 256
# The machines' C, on n-grams; and on an encoder's vectors, whose entries shrink with their number.
_NGRAM_COST, _COST_PER_ENTRY = 2.0, 2e-4
_N_PASSES, _PROBLEMS_AT_ONCE = 12, 64
# An encoder reads this many rows of a class, or as many as the rarest has.
_MOST_ENCODED = 4000
# About this factor turns the margins of a support vector machine into log odds.
_TO_LOG_ODDS = 3.0


class FoldTeacher:
    """Teaches columns the labels of some folds' rows."""

    def __init__(self, folds: Folds, sizes: list[int]) -> None:
        self.folds, self.sizes = folds, sizes
        trains, self.tests = folds.cross_fit(_N_FOLDS)
        # The last model, which new rows get, learns from every real row.
        self.weights = np.c_[trains, ~folds.synthetic] * folds.weights[:, None]
        #: For each attribute, the side that each class is on in each of its scores.
        self.sides = [_sides(size) for size in sizes]

    @cached_property
    def signs(self) -> NDArray:
        """Each row's side in every score, which is 0 where it has no label."""
        pairs = zip(self.sides, self.folds.codes.T, strict=True)
        return np.hstack([sides[labels] * (labels[:, None] >= 0) for sides, labels in pairs])

    @property
    def decoder(self) -> NDArray:
        """The map from scores to logits, as (scores, attributes, classes)."""
        decoder = np.zeros((self.signs.shape[1], len(self.sizes), max(self.sizes)), np.float32)
        start = 0
        for j, sides in enumerate(self.sides):
            block = (sides.T > 0) if len(sides) <= _MOST_SCORES else sides.T / _MOST_SCORES**0.5
            decoder[start : (start := start + len(block)), j, : len(sides)] = block
        return decoder * np.float32(_TO_LOG_ODDS)

    def effects(self, codes: NDArray, n_codes: int) -> tuple[NDArray, NDArray]:
        """Return each category's shrunk mean of the classes' indicators, and the held-out means."""
        targets = self._indicators
        *by_fold, table = (_effects(codes, n_codes, targets, own) for own in self.weights.T)
        held_out = np.zeros(targets.shape)
        for effects, tested in zip(by_fold, self.tests.T, strict=True):
            held_out[tested] += effects[codes[tested]]
        return table, held_out / self._n_tests

    @cached_property
    def sample(self) -> NDArray:
        """The rows that are worth a costly encoding: all rare ones, and enough of the others."""
        labels, sizes = rarest_labels(self.folds.codes)
        # Real rows come first. Their order is that of their hashes, and so is random.
        order = np.lexsort((self.folds.synthetic, labels))
        places = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        sample = np.empty(len(order), dtype=bool)
        sample[order] = places < max(_MOST_ENCODED, sizes.min())
        return sample

    def scores(self, ngrams: sparse.csr_array) -> tuple[NDArray, NDArray, NDArray]:
        """Return class-balanced linear machines' weights and intercepts, and held-out scores."""
        return self._machines(ngrams, np.ones(len(self.folds), dtype=bool), _NGRAM_COST)

    def dense_scores(self, vectors: NDArray, rows: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Like ``scores``, for the unit vectors of the rows in a mask. Other rows get zeros."""
        centre = vectors.mean(axis=0)
        matrix = sparse.csr_array(vectors - centre)
        weights, intercepts, held_out = self._machines(matrix, rows, _COST_PER_ENTRY * len(centre))
        return weights, intercepts - centre @ weights, held_out

    def _machines(
        self, X: sparse.csr_array, rows: NDArray, cost: float
    ) -> tuple[NDArray, NDArray, NDArray]:
        from skimbal._members._ngram_steps import fit_linear_svms

        (n_rows, n_columns), n_scores = X.shape, self.signs.shape[1]
        n_models, rng = self.weights.shape[1], np.random.default_rng(0)
        visits = np.concatenate([rng.permutation(n_rows) for _ in range(_N_PASSES)])
        matrix = X.indptr, X.indices, X.data.astype(np.float32, copy=False)
        weights = np.empty((n_columns + 1, n_scores), dtype=np.float32)
        held_out = np.zeros((len(rows), n_scores))

        def solve(scores: NDArray) -> None:
            signs = np.tile(self.signs[np.ix_(rows, scores)], n_models)
            costs = cost * _balanced(signs, self.weights[rows].repeat(len(scores), axis=1))
            found = fit_linear_svms(*matrix, n_columns, signs.astype(np.float32), costs, visits)
            margins = (X @ found[:-1] + found[-1]).reshape(n_rows, n_models, -1)
            held_out[np.ix_(rows, scores)] = np.einsum(
                "imk,im->ik", margins[:, :-1], self.tests[rows]
            )
            weights[:, scores] = found[:, -len(scores) :]

        n_parts = min(n_scores, -(-n_scores * n_models // _PROBLEMS_AT_ONCE))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(solve, np.array_split(np.arange(n_scores), n_parts)))
        return weights[:-1], weights[-1].astype(float), held_out / self._n_tests

    @property
    def _n_tests(self) -> NDArray:
        return np.maximum(self.tests.sum(axis=1, keepdims=True), 1)

    @cached_property
    def _indicators(self) -> NDArray:
        """The classes' indicators less their means, or a few random mixtures of many."""
        labelled = self.signs != 0
        values = (self.signs > 0).astype(np.float32)
        means = self.folds.weights @ values / np.maximum(self.folds.weights @ labelled, 1e-100)
        values = (values - means) * labelled
        if values.shape[1] <= _MOST_EFFECTS:
            return values
        return values @ np.random.default_rng(0).normal(size=(values.shape[1], _MOST_EFFECTS))


def _sides(n_classes: int) -> NDArray:
    if n_classes > _MOST_SCORES:
        return np.random.default_rng(0).choice(
            np.array([-1, 1], np.int8), (n_classes, _MOST_SCORES)
        )
    sides = 2 * np.eye(n_classes, dtype=np.int8) - 1
    return sides[:, 1:] if n_classes == 2 else sides


def _balanced(signs: NDArray, weights: NDArray) -> NDArray:
    """Return costs under which both sides of each problem weigh the same."""
    n_rows = ((weights > 0) & (signs != 0)).sum(axis=0)
    costs = np.zeros(signs.shape, dtype=np.float32)
    for side in -1, 1:
        own = weights * (signs == side)
        costs += own * (n_rows / 2 / np.maximum(own.sum(axis=0), 1e-100))
    return costs


def _effects(codes: NDArray, n_codes: int, values: NDArray, weights: NDArray) -> NDArray:
    """Return posterior means, with the spread between categories estimated from the data."""
    weights, n = weights * (codes >= 0), n_codes + 1
    by_code = sparse.csr_array((weights, (codes % n, np.arange(len(codes)))), (n, len(codes)))
    mass = np.maximum(by_code.sum(axis=1), 1e-100)[:, None]
    values = values - weights @ values / mass.sum()
    means, noise = by_code @ values / mass, weights @ values**2 / mass.sum()
    doubt = noise * (by_code @ weights)[:, None] / mass**2
    signal = np.maximum((mass * (means**2 - doubt)).sum(axis=0) / mass.sum(), 0)
    return means * signal / np.maximum(signal + doubt, 1e-300)
