"""Calibrating an SVM on its out-of-fold scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from skimbal._decisions import (
    ByClass,
    Calibration,
    DecisionRule,
    Decisions,
    HeldOut,
    class_values,
    fit_weights,
)
from skimbal._inputs import ArraySource, Bands, Labels, matrix_keys, read_targets, read_weights
from skimbal._typing import Costs, Matrix, State
from skimbal._validation import Folds, Sample

_N_FOLDS = 5
#: From rows, class numbers and weights to a function that gives new rows' margins.
Fit = Callable[[Matrix, NDArray, NDArray], Callable[[Matrix], Tensor]]


@dataclass
class CalibratedMargins:
    """The map from margins to balanced logits, and what decisions are made from."""

    calibration: Calibration
    decisions: Decisions

    @classmethod
    def fit(
        cls,
        fit: Fit,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        *,
        pairwise: bool,
        seed: int,
    ) -> Self:
        """Fit without each fold, and calibrate on the folds."""
        sample, labels = _sample(X, y, sample_weight)
        folds = Folds.of(sample, groups, cv=None)
        counts = np.bincount(sample.codes[:, 0], sample.weights, labels.sizes[0])[None]
        decisions = Decisions.of(labels, counts, folds.real_counts, None)
        rows = sample.used[folds.index]
        held, margins = _held_out(fit, X[np.ix_(rows, rows)] if pairwise else X[rows], folds, seed)
        if not margins:
            return cls(Calibration(np.ones((1, 1)), np.zeros(counts.shape)), decisions)
        logits, codes, weights = torch.cat(margins), folds.codes[held], folds.weights[held]
        found = fit_weights(logits[None], codes, weights, torch.from_numpy(counts))
        calibration = Calibration(found.models.numpy(), found.biases.numpy())
        balanced = [calibration(logits)[:, 0]]
        by_row, places = np.full(len(folds), -1), np.full(sample.n_given, -1)
        by_row[held] = np.arange(len(held))
        places[sample.used] = by_row[folds.places]
        decisions.held_out = HeldOut.of(balanced, codes, weights, folds.units[held], places)
        return cls(calibration, decisions)

    def rule(
        self,
        class_weight: ByClass | None,
        cost_matrix: Costs | None,
        operating_point: Mapping[str, object] | None,
    ) -> DecisionRule:
        """Return the rule in which, as in ``SVC``, given class weights multiply the frequencies."""
        labels = self.decisions.labels
        if class_weight is not None:
            factors = class_values("class_weight", class_weight, labels.classes[0], missing=1.0)
            class_weight = factors * (self.decisions.counts[0] if cost_matrix is None else 1)
        settings = "auto", class_weight, cost_matrix, operating_point
        return DecisionRule(
            self.decisions, Bands(labels.sizes, None), [self.calibration], *settings
        )

    def get_state(self) -> State:
        return {**vars(self.calibration), "decisions": self.decisions.get_state()}

    @classmethod
    def from_state(cls, state: State, classes: NDArray) -> Self:
        decisions = Decisions.from_state(state["decisions"], Labels([classes], False))
        return cls(Calibration(state["scale"], state["bias"]), decisions)


def _sample(X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None) -> tuple[Sample, Labels]:
    def as_tensor(part: Matrix) -> Tensor:
        return torch.tensor(part if isinstance(part, np.ndarray) else part.toarray())

    weights = read_weights(sample_weight, X.shape[0])
    used, labels, codes = read_targets(y, weights)
    sample = Sample(
        X=X,
        y=y,
        n_given=X.shape[0],
        used=used,
        keys=matrix_keys(X)[used],
        codes=codes,
        weights=weights[used],
        source=ArraySource(X, X.shape[1:], as_tensor),
        source_rows=used,
        amount_columns=np.arange(X.shape[1]),
    )
    return sample, labels


def _held_out(fit: Fit, X: Matrix, folds: Folds, seed: int) -> tuple[NDArray, list[Tensor]]:
    """Return the numbers of the rows that ``fit`` never saw, and each fold's margins."""
    trains, tests = folds.split(_N_FOLDS, 0.0, np.random.default_rng(seed))
    labels, held, margins = folds.codes[:, 0], [np.zeros(0, dtype=int)], []
    for train, test in zip(trains.T, tests.T, strict=True):
        if test.any() and len(np.unique(labels[train])) > 1:
            # Rows that are left out have no weight, so that every class keeps its place.
            margins.append(fit(X, labels, folds.weights * train)(X[test]))
            held.append(np.flatnonzero(test))
    return np.concatenate(held), margins
