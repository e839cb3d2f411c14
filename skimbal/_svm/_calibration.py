"""Calibrating an SVM on its out-of-fold scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from skimbal._decisions import (
    Calibration,
    DecisionRule,
    HeldOutCurve,
    class_values,
    held_out_curves,
)
from skimbal._inputs import (
    ArraySource,
    Labels,
    Splitter,
    matrix_keys,
    read_groups,
    read_targets,
    read_weights,
)

_N_FOLDS = 5
#: From rows, class numbers and weights to a function that gives new rows' margins.
Fit = Callable[[Any, NDArray, NDArray], Callable[[Any], Tensor]]


@dataclass
class CalibratedMargins:
    """The map from margins to balanced logits, the classes' sizes, and the held-out curve."""

    calibration: Calibration
    counts: NDArray
    curves: list[HeldOutCurve | None]

    @classmethod
    def fit(
        cls, fit: Fit, X: Any, y: Any, sample_weight: Any, groups: Any, *, pairwise: bool, seed: int
    ) -> Self:
        """Fit without each fold, and calibrate on the folds."""
        weights = read_weights(sample_weight, X.shape[0])
        rows, labels, codes = read_targets(y, weights)
        counts = np.bincount(codes[:, 0], weights[rows], labels.sizes[0])[None]
        logits, codes, weights, units = _held_out(
            fit, X, rows, codes, weights[rows], groups, pairwise, seed
        )
        if not len(logits):
            return cls(Calibration(np.ones((1, 1)), np.zeros(counts.shape)), counts, [])
        sizes = torch.from_numpy(counts)
        calibration, _ = Calibration.fit(logits, codes, weights, sizes, torch.zeros_like(sizes))
        return cls(
            calibration,
            counts,
            held_out_curves(calibration(logits), codes, weights, units, labels, counts),
        )

    def rule(
        self, classes: NDArray, class_weight: Any, cost_matrix: Any, operating_point: Any
    ) -> DecisionRule:
        """Return the rule in which, as in ``SVC``, given class weights multiply the frequencies."""
        if class_weight is not None:
            factors = class_values("class_weight", class_weight, classes, missing=1.0)
            class_weight = factors * (self.counts[0] if cost_matrix is None else 1)
        settings = class_weight, cost_matrix, operating_point, self.curves
        return DecisionRule(Labels([classes], False), self.counts, "auto", *settings)

    def get_state(self) -> dict[str, Any]:
        curves = [curve and vars(curve) for curve in self.curves]
        return {**vars(self.calibration), "counts": self.counts, "curves": curves}

    @classmethod
    def from_state(cls, scale: NDArray, bias: NDArray, counts: NDArray, curves: list[Any]) -> Self:
        return cls(Calibration(scale, bias), counts, [c and HeldOutCurve(**c) for c in curves])


def _held_out(
    fit: Fit,
    X: Any,
    rows: NDArray,
    codes: NDArray,
    weights: NDArray,
    groups: Any,
    pairwise: bool,
    seed: int,
) -> tuple[Tensor, NDArray, NDArray, NDArray]:
    """Return the margins, classes, weights and independent units of rows that ``fit`` never saw."""
    source = ArraySource(
        X, X.shape[1:], lambda part: torch.tensor(part.toarray() if sparse.issparse(part) else part)
    )
    groups = read_groups(groups, X.shape[0])
    looks = source, rows, np.arange(X.shape[1])
    told = None if groups is None else groups[rows]
    splitter = Splitter.for_data(matrix_keys(X)[rows], codes, weights, *looks, told, None)
    trains, tests = splitter.split(_N_FOLDS, 0.0, np.random.default_rng(seed))
    rows, labels = rows[splitter.index], splitter.codes[:, 0]
    judged, parts = [np.zeros(0, dtype=int)], []
    for train, test in zip(trains.T, tests.T, strict=True):
        if test.any() and len(np.unique(labels[train])) > 1:
            # Rows that are left out have no weight, so that every class keeps its place.
            own = X[np.ix_(rows, rows)] if pairwise else X[rows]
            parts.append(fit(own, labels, splitter.weights * train)(own[test]))
            judged.append(np.flatnonzero(test))
    held = np.concatenate(judged)
    units = splitter.groups[held] if splitter.grouped else held
    return torch.cat(parts or [torch.zeros(0)]), splitter.codes[held], splitter.weights[held], units
