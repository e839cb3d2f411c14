"""Calibrating an SVM on its out-of-fold scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from skimbal._base._reports import ReportsMixin
from skimbal._decisions import (
    Calibration,
    DecisionRule,
    Decisions,
    HeldOut,
    NoHeldOutError,
    class_values,
    fit_weights,
)
from skimbal._inputs import ArraySource, Bands, Labels, matrix_keys, read_targets, read_weights
from skimbal._params import draw_seed
from skimbal._typing import Data, Matrix, State
from skimbal._validation import Folds, Sample
from skimbal.costs import align_costs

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
        seed: int,
    ) -> Self:
        """Fit without each fold, and calibrate on the folds."""
        sample, labels = _sample(X, y, sample_weight)
        folds = Folds.of(sample, groups, cv=None)
        counts = np.bincount(sample.codes[:, 0], sample.weights, labels.sizes[0])[None]
        decisions = Decisions.of(labels, counts, folds.real_counts, None)
        classes = labels.encode(y)[:, 0].clip(0)  # a row with no label gets no weight
        held, margins = _held_out(fit, X, classes, sample.used[folds.index], folds, seed)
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

    def get_state(self) -> State:
        return {**vars(self.calibration), "decisions": self.decisions.get_state()}

    @classmethod
    def from_state(cls, state: State, classes: NDArray) -> Self:
        decisions = Decisions.from_state(state["decisions"], Labels([classes], False))
        return cls(Calibration(state["scale"], state["bias"]), decisions)


class CalibrationMixin(ReportsMixin):
    """What ``calibration=True`` adds to ``CostSensitiveSVC``."""

    classes_: NDArray
    _calibrated: CalibratedMargins | None

    def _calibrate(
        self: Any,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> None:
        self._calibrated = None
        if not self.calibration:
            return
        twin = clone(self).set_params(calibration=False, prior="auto", operating_point=None)
        twin.set_params(gamma=self._kernel.gamma, class_weight=dict(enumerate(self.class_weight_)))
        if self.cost_matrix is not None:
            twin.set_params(cost_matrix=align_costs(self.cost_matrix, self.classes_))
        self._calibrated = CalibratedMargins.fit(
            lambda *data: twin.fit(*data)._forward,
            *(X, y, sample_weight, groups),
            seed=draw_seed(self.random_state or 0),
        )
        self._rule().alerts()  # an operating point may be wrong, or out of reach

    def _needs_calibration(self: Any) -> str | None:
        """Return the name of a parameter that is set, and that acts on calibrated scores."""
        if self.operating_point is not None:
            return "operating_point"
        return None if isinstance(self.prior, str) and self.prior == "auto" else "prior"

    def _is_calibrated(self) -> bool:
        return vars(self).get("_calibrated") is not None or self._needs_calibration() is not None

    def _rule(self: Any) -> DecisionRule:
        """Return the rule in which, as in ``SVC``, given class weights multiply the frequencies."""
        self._check_fitted()
        if self._calibrated is None:
            raise NoHeldOutError(
                "Probabilities, reports, priors and operating points need a fit with "
                "calibration=True."
            )
        decisions, weights = self._calibrated.decisions, None
        if self.class_weight is not None and not isinstance(self.class_weight, str):
            weights = class_values("class_weight", self.class_weight, self.classes_, missing=1.0)
            if isinstance(self.prior, str) and self.prior == "auto" and self.cost_matrix is None:
                weights = weights * decisions.counts[0]  # since the rule then starts from balance
        settings = self.prior, weights, self.cost_matrix, self.operating_point
        bands = Bands(decisions.labels.sizes, None)
        return DecisionRule(decisions, bands, [self._calibrated.calibration], *settings)

    @available_if(lambda self: self.calibration)
    def predict_proba(self, X: Data) -> NDArray:
        """Return each class's probability: a real frequency, unless you give a ``prior``.

        It needs ``calibration``.
        """
        logits = self._forward(X)
        return self._rule().probabilities(logits)[0].numpy()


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


def _held_out(
    fit: Fit, X: Matrix, classes: NDArray, rows: NDArray, folds: Folds, seed: int
) -> tuple[NDArray, list[Tensor]]:
    """Return which of the folds' ``rows`` of ``X`` were never seen, and each fold's margins."""
    trains, tests = folds.split(_N_FOLDS, 0.0, np.random.default_rng(seed))
    held, margins = [np.zeros(0, dtype=int)], []
    for train, test in zip(trains.T, tests.T, strict=True):
        if test.any() and len(np.unique(folds.codes[train])) > 1:
            # Rows that are left out have no weight, so that every class keeps its place.
            weights = np.bincount(rows, folds.weights * train, len(classes))
            margins.append(fit(X, classes, weights)(X[rows[test]]))
            held.append(np.flatnonzero(test))
    return np.concatenate(held), margins
