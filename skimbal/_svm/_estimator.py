"""CostSensitiveSVC."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._estimator import Estimator
from skimbal._decisions import ByClass
from skimbal._device import (
    CPU,
    explain_out_of_memory,
    prediction_device,
    resolve_device,
    safe_threads,
)
from skimbal._inputs import (
    Reader,
    as_pixel_table,
    check_column_names,
    read_targets,
    read_weights,
    reader_from_state,
)
from skimbal._params import draw_seed, or_auto
from skimbal._svm._calibration import CalibratedMargins, CalibrationMixin
from skimbal._svm._inference import PairDecisions
from skimbal._svm._kernels import Kernel
from skimbal._svm._pairs import Machines, fit_with_libsvm, fit_with_smo
from skimbal._svm._problem import (
    Problem,
    as_numbers,
    class_factors,
    distinct_rows,
    gram,
    pair_penalties,
)
from skimbal._svm._voting import FittedPairs, margins, votes
from skimbal._typing import Costs, Data, Matrix, Seed, State
from skimbal.metrics import mean_balanced_accuracy

# Work is counted as rows squared times (columns + 30). libsvm does this much in about 0.1 s.
_LIBSVM_WORK = 2e8
# "auto" is exact up to this much work in a pair of classes, and always up to 50,000 rows.
_EXACT_WORK = {"cpu": 1e12, "cuda": 5e13}
# A sparse matrix that is fuller than this is faster, and not much larger, when dense.
_DENSE_ENOUGH = 0.1
_MOST_CLASSES = 1000


@dataclass(kw_only=True, repr=False, eq=False)
class CostSensitiveSVC(CalibrationMixin, ClassifierMixin, Estimator):
    """A kernel SVM whose penalty for each class is ``C * n_largest / n_class``.

    Several classes are fitted one against one. Like ``SVC``, it does not scale its input.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for a row of the largest class.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        As in ``SVC``.
    gamma : {"scale", "auto"} or float, default="scale"
        As in ``SVC``; "scale" takes ``sample_weight`` into account.
    degree : int, default=3
        As in ``SVC``.
    coef0 : float, default=0.0
        As in ``SVC``.
    tol : float, default=1e-3
        The exact solver's stopping tolerance, as in ``SVC``.
    max_iter : int, default=-1
        The exact solver's most steps for a pair of classes; -1 for no limit.
    cache_size : float, default=200
        Megabytes of kernel rows to keep.
    class_weight : "auto", "balanced", dict or None, default="auto"
        Factors on ``C``. "auto" is ``n_largest / n_class``, or none with a ``cost_matrix``.
        The others are as in ``SVC``.
    cost_matrix : array-like or DataFrame of shape (n_classes, n_classes), default=None
        The cost of predicting column ``j`` for a row of class ``i``. In the pair of ``i`` and
        ``j``, a row of ``i`` has the penalty ``C * (cost[i, j] - cost[i, i])``.
    calibration : bool, default=False
        Whether to fit five more times, each without a fold, and calibrate on those folds. That
        gives ``predict_proba``, ``report`` and operating points, and moves the threshold to where
        it is balanced for new rows, or cheapest with a ``cost_matrix``. Scores are then log odds.
    prior : {"auto", "balanced", "empirical"}, dict or array-like, default="auto"
        As in :class:`DCLClassifier`. It needs ``calibration``, and changes without a refit.
    operating_point : dict, default=None
        The same holds for this.
    solver : {"auto", "smo", "sgd"}, default="auto"
        "smo" is exact. "sgd" trains the hinge loss on Nystroem features, in time linear in the
        rows. "auto" is exact while that is affordable.
    n_landmarks : int, default=1024
        The rows that "sgd" builds its features from.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair, as in ``SVC``.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes CUDA when there is one.
    random_state : int, RandomState or None, default=None
        Seeds "sgd". The exact solver is not random.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes.
    solver_ : {"smo", "sgd"}
        The solver that ran.
    class_weight_ : ndarray of shape (n_classes,)
        The factors that ``class_weight`` gave.
    support_ : ndarray of shape (n_vectors,)
        Row numbers of the support vectors, or landmarks, grouped by class. Equal rows are one.
    support_vectors_ : ndarray or sparse matrix of shape (n_vectors, n_features)
        Those rows.
    n_support_ : ndarray of shape (n_classes,)
        How many each class has.
    dual_coef_ : ndarray of shape (n_classes - 1, n_vectors)
        Their coefficients, laid out as in ``SVC``. After "sgd" there is a row for each pair.
    intercept_ : ndarray of shape (n_pairs,)
        Each pair's constant.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps.
    fit_status_ : int
        1 if ``max_iter`` stopped the solver, and otherwise 0.
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        With ``calibration``: each training row's probabilities from the fold that left it out.
    shape_fit_ : tuple of int
        The shape of the training matrix.
    n_features_in_ : int
        Columns of a table, or values in an image.
    feature_names_in_ : ndarray of str
        The column names, if ``X`` had any.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [9]], ["ok"] * 5 + ["fault"]
    >>> CostSensitiveSVC().fit(X, y).predict([[1.5], [8]]).tolist()
    ['ok', 'fault']
    """

    C: float = 1.0
    kernel: str | Callable[[Matrix, Matrix], NDArray] = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    max_iter: int = -1
    cache_size: float = 200
    class_weight: str | Mapping[Hashable, float] | ArrayLike | None = "auto"
    cost_matrix: Costs | None = None
    calibration: bool = False
    prior: ByClass = "auto"
    operating_point: Mapping[str, object] | None = None
    solver: str = "auto"
    n_landmarks: int = 1024
    decision_function_shape: str = "ovr"
    device: str | torch.device = "auto"
    random_state: Seed = None

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _stored = (
        *Estimator._stored,
        *("classes_", "solver_", "class_weight_", "support_", "support_vectors_", "n_support_"),
        *("dual_coef_", "intercept_", "n_iter_", "fit_status_", "shape_fit_"),
    )
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "C": [_params.POSITIVE],
        "kernel": [StrOptions({"rbf", "linear", "poly", "sigmoid", "precomputed"}), callable],
        "gamma": [StrOptions({"scale", "auto"}), _params.NON_NEGATIVE],
        "degree": [_params.COUNT],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [_params.POSITIVE],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "calibration": ["boolean"],
        "prior": [StrOptions({"auto", "balanced", "empirical"}), dict, "array-like"],
        "operating_point": [dict, None],
        "cache_size": [_params.POSITIVE],
        "class_weight": [StrOptions({"auto", "balanced"}), dict, "array-like", None],
        "cost_matrix": ["array-like", None],
        "solver": [StrOptions({"auto", "smo", "sgd"})],
        "n_landmarks": [_params.POSITIVE_COUNT],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "device": [str, torch.device],
        "random_state": ["random_state"],
    }

    def fit(
        self,
        X: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit every pair of classes. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features), or images
            Numbers without gaps. Images of any kind are loaded whole, and each pixel, in [0, 1],
            is a feature.
        y : array-like of shape (n_rows,)
            Labels, with NaN or None for no label.
        sample_weight : array-like of shape (n_rows,), default=None
            A whole weight equals that many copies of the row.
        groups : array-like of shape (n_rows,), default=None
            Rows with one value stay in one of the folds of ``calibration``.

        Returns
        -------
        self
        """
        with self._fitting(), safe_threads(), explain_out_of_memory("cache_size or n_landmarks"):
            device = resolve_device(self.device)
            if (name := self._needs_calibration()) and not self.calibration:
                raise ValueError(f"{name} needs calibration=True.")
            X = self._read(X, reset=True)
            problem, rows = self._pose(X, y, sample_weight)
            device = CPU if sparse.issparse(problem.X) else device  # SciPy multiplies those
            in_pair = problem.largest_pair
            affordable = in_pair <= 50_000 or problem.work(in_pair) < _EXACT_WORK[device.type]
            self.solver_ = or_auto(self.solver, "smo" if affordable else "sgd")
            if self.solver_ == "sgd":
                from skimbal._svm._hinge import fit_with_sgd

                machines = fit_with_sgd(
                    problem, self.n_landmarks, device, draw_seed(self.random_state)
                )
            elif problem.work(len(rows)) < _LIBSVM_WORK:
                machines = fit_with_libsvm(problem)
            else:
                machines = fit_with_smo(problem, device)
            self._keep(X, problem, rows, machines)
            self._calibrate(X, y, sample_weight, groups)
        return self

    def _read(self, X: Data, reset: bool) -> Matrix:
        X, reader = as_pixel_table(X, None if reset else vars(self)["_images"], fitting=reset)
        if reset:
            self._images = reader
        if not reset and hasattr(X, "columns"):
            check_column_names(self, X, reset)
        table = as_numbers(X)
        check_column_names(self, X if hasattr(X, "columns") else table, reset)
        if sparse.issparse(table) and (
            table.nnz > _DENSE_ENOUGH * table.shape[0] * table.shape[1]
            or self.kernel == "precomputed"
        ):
            return table.toarray()
        return table

    def _pose(
        self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Problem, NDArray]:
        """Return the problem, with equal rows merged, and its rows' numbers in ``X``."""
        self.shape_fit_ = X.shape
        weights = read_weights(sample_weight, X.shape[0])
        rows, labels, codes = read_targets(y, weights)
        self.classes_, weights = labels.classes[0], weights[rows]
        if len(self.classes_) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_)} classes. Every pair needs its own machine, so the "
                f"limit is {_MOST_CLASSES}."
            )
        X, rows, codes, weights = distinct_rows(X, rows, codes[:, 0], weights, self.kernel)
        counts = np.bincount(codes, weights, len(self.classes_))
        self._trained, by_size = counts > 0, self.cost_matrix is None
        self.class_weight_ = class_factors(self.class_weight, by_size, self.classes_, counts)
        penalties = pair_penalties(self.C * self.class_weight_, self.cost_matrix, self.classes_)
        penalties = penalties[np.ix_(self._trained, self._trained)]
        codes = (np.cumsum(self._trained) - 1)[codes]  # pairs are of classes that have rows
        name = "precomputed" if callable(self.kernel) else self.kernel
        kernel = Kernel.for_data(X, weights, name, self.gamma, self.degree, self.coef0)
        limits = self.tol, self.cache_size * 2**20, self.max_iter
        return Problem(X, codes, weights, penalties, kernel, *limits), rows

    def _keep(self, X: Matrix, problem: Problem, rows: NDArray, machines: Machines) -> None:
        support = np.flatnonzero(machines.coef.any(axis=0))
        support = support[np.lexsort((rows[support], problem.codes[support]))]
        sign = -1 if self._trained.sum() == 2 else 1  # scikit-learn's positive class is the second
        self.support_ = rows[support].astype(np.int32)
        self.support_vectors_ = (
            np.empty((0, 0)) if self.kernel == "precomputed" else X[rows[support]]
        )
        self.n_support_ = np.bincount(problem.codes[support], minlength=self._trained.sum())
        self.dual_coef_ = sign * machines.coef[:, support]
        self.intercept_ = sign * machines.intercept
        self.n_iter_ = machines.n_steps
        self.fit_status_ = int(self.solver_ == "smo" and 0 <= self.max_iter <= self.n_iter_.max())
        if self.fit_status_:
            message = f"The solver stopped at max_iter={self.max_iter}. Raise it, or scale X."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._kernel, self._single_precision = problem.kernel, machines.single_precision

    def _get_state(self) -> State:
        return super()._get_state() | {
            "trained": self._trained,
            "calibration": self._calibrated and self._calibrated.get_state(),
            "kernel": vars(self._kernel),
            "single_precision": self._single_precision,
            "reader": self._images and self._images.get_state(),
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._kernel, self._single_precision = Kernel(**state["kernel"]), state["single_precision"]
        self._trained = state["trained"]
        self._calibrated = state["calibration"] and CalibratedMargins.from_state(
            state["calibration"], self.classes_
        )
        self._images = state["reader"] and reader_from_state(state["reader"])

    @property
    def coef_(self) -> NDArray:
        """Each pair's weights, for the linear kernel only."""
        self._check_fitted()
        if self._kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._pairs().weights()

    def _pairs(self) -> FittedPairs:
        return FittedPairs(
            kernel=self._kernel,
            vectors=self.support_vectors_,
            support=np.arange(len(self.support_)) if callable(self.kernel) else self.support_,
            sizes=self.n_support_,
            coef=self.dual_coef_,
            all_shared=self.solver_ == "sgd" or len(self.n_support_) == 2,
            intercept=self.intercept_,
            single_precision=self._single_precision,
        )

    def _decisions(self, X: Data, finish: Callable[[NDArray], NDArray]) -> NDArray:
        """Return ``finish`` of the pairs' decisions, which are many, for a few rows at a time."""
        self._check_fitted()
        X = self._read(X, reset=False)
        X = gram(self.kernel, X, self.support_vectors_) if callable(self.kernel) else X
        on_host = X.shape[0] <= 100 or sparse.issparse(self.support_vectors_)
        parts = self._pairs().decisions(X, CPU if on_host else prediction_device(self.device))
        with safe_threads():
            decisions = np.concatenate([finish(part) for part in parts])
        if not np.isfinite(decisions).all():
            raise ValueError("The kernel overflowed: X is far outside the training data.")
        return decisions

    def _for_all_classes(self, scores: Tensor) -> Tensor:
        """Let a class that had no rows lose to all others."""
        if self._trained.all():
            return scores
        spread = scores[:, torch.from_numpy(np.maximum(np.cumsum(self._trained) - 1, 0))]
        return torch.where(torch.tensor(self._trained), spread, scores.amin(1, keepdim=True) - 1)

    def _pairs_to_margins(self, pairs: Tensor) -> Tensor:
        return self._for_all_classes(margins(pairs.double(), len(self.n_support_)))[:, None]

    def _forward(self, X: Data) -> Tensor:
        """Return the margins, which a decision rule calibrates, as (rows, 1, classes)."""
        return torch.from_numpy(
            self._decisions(X, lambda part: self._pairs_to_margins(torch.from_numpy(part)).numpy())
        )

    def _scores(self, X: Data) -> NDArray:
        """Return a score for each class; or, of two, that of the second."""
        if self._is_calibrated():
            logits = self._forward(X)
            scores = self._rule().scores(logits)[0].numpy()
            return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
        self._check_fitted()
        n_trained = len(self.n_support_)
        if len(self.classes_) == 2:
            return self._decisions(X, lambda part: part[:, 0])
        own = self._decisions(X, lambda part: votes(torch.from_numpy(part), n_trained).numpy())
        return self._for_all_classes(torch.from_numpy(own)).numpy()

    def decision_function(self, X: Data) -> NDArray:
        """Return scores whose largest is the prediction; for two classes, that of the second.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes), or for "ovo" (n_rows, n_pairs)
        """
        if self.decision_function_shape == "ovo" and len(getattr(self, "classes_", ())) > 2:
            return self._decisions(X, lambda part: part)
        return self._scores(X)

    def predict(self, X: Data) -> NDArray:
        """Return the class that wins most pairs, or with ``calibration`` the calibrated choice."""
        if self._is_calibrated():
            logits = self._forward(X)
            return self.classes_[self._rule().decide(logits)[0].numpy()]
        scores = self._scores(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def _input_reader(self) -> Reader | None:
        return self._images

    def _exported(self) -> nn.Module:
        if self._kernel.name == "precomputed":
            raise ValueError("An SVM with a precomputed or callable kernel cannot be exported.")
        return PairDecisions(self._pairs(), self._images)

    def _decide_in_torch(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        if self._is_calibrated():
            logits, rule = self._pairs_to_margins(pairs), self._rule()
            return rule.decide(logits)[0], rule.probabilities(logits)[0]
        n_trained = len(self.n_support_)
        scores = self._for_all_classes(votes(pairs, n_trained))
        return scores.argmax(1), scores[:, 1] if len(self.classes_) == 2 else scores

    def score(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return class-balanced accuracy."""
        return mean_balanced_accuracy(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
