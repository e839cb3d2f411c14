"""CostSensitiveSVC."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, StrOptions

from skimbal import _params
from skimbal._base._estimator import Estimator, State
from skimbal._decisions import class_values
from skimbal._device import (
    CPU,
    explain_out_of_memory,
    prediction_device,
    resolve_device,
    safe_threads,
)
from skimbal._inputs import (
    as_pixel_table,
    check_column_names,
    matrix_keys,
    merge_rows,
    read_targets,
    read_weights,
    reader_from_state,
)
from skimbal._params import draw_seed, or_auto
from skimbal._svm._kernels import Kernel
from skimbal._svm._pairs import Machines, Problem, fit_with_libsvm, fit_with_smo
from skimbal._svm._voting import FittedPairs, votes
from skimbal.costs import align_costs
from skimbal.metrics import mean_balanced_accuracy

# Work is counted as rows squared times (columns + 30). libsvm does this much in about 0.1 s.
_LIBSVM_WORK = 2e8
# "auto" is exact up to this much work in a pair of classes, and always up to 50,000 rows.
_EXACT_WORK = {"cpu": 1e12, "cuda": 5e13}
# A sparse matrix that is fuller than this is faster, and not much larger, when dense.
_DENSE_ENOUGH = 0.1
_MOST_CLASSES = 1000


@dataclass(kw_only=True, repr=False, eq=False)
class CostSensitiveSVC(ClassifierMixin, Estimator):
    """A kernel SVM whose penalty for each class is ``C * n_largest / n_class``.

    Several classes are fitted one against one. Like ``SVC``, it does not scale its input. For
    probabilities, wrap it in ``CalibratedClassifierCV``.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for a row of the largest class.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, default="rbf"
        As in ``SVC``.
    gamma : {"scale", "auto"} or float, default="scale"
        As in ``SVC``; "scale" takes ``sample_weight`` into account.
    degree : int, default=3
        As in ``SVC``.
    coef0 : float, default=0.0
        As in ``SVC``.
    tol : float, default=1e-3
        The exact solver's stopping tolerance, as in ``SVC``.
    cache_size : float, default=200
        Megabytes of kernel rows to keep.
    class_weight : "auto", "balanced", dict or None, default="auto"
        Factors on ``C``. "auto" is ``n_largest / n_class``, or none with a ``cost_matrix``.
        The others are as in ``SVC``.
    cost_matrix : array-like or DataFrame of shape (n_classes, n_classes), default=None
        The cost of predicting column ``j`` for a row of class ``i``. In the pair of ``i`` and
        ``j``, a row of ``i`` has the penalty ``C * (cost[i, j] - cost[i, i])``.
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
        0, as in ``SVC``; a fit that fails raises.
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
    kernel: str = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    cache_size: float = 200
    class_weight: Any = "auto"
    cost_matrix: Any = None
    solver: str = "auto"
    n_landmarks: int = 1024
    decision_function_shape: str = "ovr"
    device: str | torch.device = "auto"
    random_state: Any = None

    _stored = (
        *Estimator._stored,
        *("classes_", "solver_", "class_weight_", "support_", "support_vectors_", "n_support_"),
        *("dual_coef_", "intercept_", "n_iter_", "fit_status_", "shape_fit_"),
    )
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "C": [_params.POSITIVE],
        "kernel": [StrOptions({"rbf", "linear", "poly", "sigmoid", "precomputed"})],
        "gamma": [StrOptions({"scale", "auto"}), _params.NON_NEGATIVE],
        "degree": [_params.COUNT],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [_params.POSITIVE],
        "cache_size": [_params.POSITIVE],
        "class_weight": [StrOptions({"auto", "balanced"}), dict, "array-like", None],
        "cost_matrix": ["array-like", None],
        "solver": [StrOptions({"auto", "smo", "sgd"})],
        "n_landmarks": [_params.POSITIVE_COUNT],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "device": [str, torch.device],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every pair of classes. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features), or images
            Numbers without gaps. Images of any kind are loaded whole, and each pixel, in [0, 1],
            is a feature.
        y : array-like of shape (n_rows,)
            Labels.
        sample_weight : array-like of shape (n_rows,), default=None
            A whole weight equals that many copies of the row.

        Returns
        -------
        self
        """
        with self._fitting(), safe_threads(), explain_out_of_memory("cache_size or n_landmarks"):
            device = resolve_device(self.device)
            problem, rows = self._pose(self._read(X, reset=True), y, sample_weight)
            device = CPU if sparse.issparse(problem.X) else device  # SciPy multiplies those
            n_rows, width = problem.X.shape
            in_pair = int(np.sort(np.bincount(problem.codes))[-2:].sum())
            width = problem.X.nnz / n_rows if sparse.issparse(problem.X) else width
            width = 0 if self.kernel == "precomputed" else width
            affordable = in_pair <= 50_000 or in_pair**2 * (width + 30) < _EXACT_WORK[device.type]
            self.solver_ = or_auto(self.solver, "smo" if affordable else "sgd")
            if self.solver_ == "sgd":
                from skimbal._svm._hinge import fit_with_sgd

                machines = fit_with_sgd(
                    problem, self.n_landmarks, device, draw_seed(self.random_state)
                )
            elif n_rows * in_pair * (width + 30) < _LIBSVM_WORK:
                machines = fit_with_libsvm(problem)
            else:
                machines = fit_with_smo(problem, device)
            self._keep(problem, rows, machines)
        return self

    def _read(self, X: Any, reset: bool) -> Any:
        X, reader = as_pixel_table(X, None if reset else vars(self)["_images"], fitting=reset)
        if reset:
            self._images = reader
        if not reset and hasattr(X, "columns"):
            check_column_names(self, X, reset)
        table = self._as_numbers(X)
        check_column_names(self, X if hasattr(X, "columns") else table, reset)
        if sparse.issparse(table) and (
            table.nnz > _DENSE_ENOUGH * table.shape[0] * table.shape[1]
            or self.kernel == "precomputed"
        ):
            return table.toarray()
        return table

    def _as_numbers(self, X: Any) -> Any:
        dtype = [np.float64, np.float32]
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in dtype
        if plain and 0 < X.size < 10_000 and np.isfinite(X).all():
            return X  # the general check takes longer than predicting a row
        try:
            return check_array(X, accept_sparse="csr", dtype=dtype, estimator=self, input_name="X")
        except ValueError as error:
            if "convert string" not in str(error):
                raise
            advice = "Encode text columns, or put a TripletFeatureExtractor in front."
            raise ValueError(f"CostSensitiveSVC needs numbers, and {error}. {advice}") from None

    def _pose(self, X: Any, y: Any, sample_weight: Any) -> tuple[Problem, NDArray]:
        """Return the problem, with equal rows merged, and its rows' numbers in ``X``."""
        self.shape_fit_ = X.shape
        weights = read_weights(sample_weight, X.shape[0])
        rows, labels, codes = read_targets(y, weights)
        self.classes_, weights = labels.classes[0], weights[rows]
        self._trained = np.bincount(codes[:, 0], minlength=len(self.classes_)) > 0
        codes = (np.cumsum(self._trained) - 1)[codes]  # pairs are of classes that have rows
        if len(self.classes_) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_)} classes. Every pair needs its own machine, so the "
                f"limit is {_MOST_CLASSES}."
            )
        if self.kernel == "precomputed":
            if X.shape[0] != X.shape[1]:
                raise ValueError(f"A precomputed kernel must be a square matrix; got {X.shape}.")
            X = X if len(rows) == len(X) else X[np.ix_(rows, rows)]
        else:
            kept, weights = merge_rows(matrix_keys(X)[rows], codes, weights)
            rows, codes = rows[kept], codes[kept]
            X = X[rows]
        penalties = self._penalties(np.bincount(codes[:, 0], weights))
        kernel = Kernel.for_data(X, weights, self.kernel, self.gamma, self.degree, self.coef0)
        cache_bytes = self.cache_size * 2**20
        return Problem(X, codes[:, 0], weights, penalties, kernel, self.tol, cache_bytes), rows

    def _penalties(self, counts: NDArray) -> NDArray:
        """Return the penalty of a row of class ``i`` in its pair with class ``j``."""
        own, counts = counts, np.full(len(self.classes_), counts.max())
        counts[self._trained] = own
        automatic = counts.max() / counts if self.cost_matrix is None else None
        factors = or_auto(self.class_weight, automatic)
        if isinstance(factors, str):
            factors = own.mean() / counts
        factors = {} if factors is None else factors
        self.class_weight_ = class_values("class_weight", factors, self.classes_, missing=1.0)
        regret = 1 - np.eye(len(counts))
        if self.cost_matrix is not None:
            regret = align_costs(self.cost_matrix, self.classes_)
            regret = regret - regret.diagonal()[:, None]
        if (regret < 0).any() or not regret.any():
            raise ValueError("In cost_matrix, a mistake must cost more than the right answer.")
        penalties = (self.C * self.class_weight_[:, None] * regret)[self._trained][:, self._trained]
        return np.where(penalties > 0, penalties, penalties.max() * 1e-9)  # solvers need a box

    def _keep(self, problem: Problem, rows: NDArray, machines: Machines) -> None:
        support = np.flatnonzero(machines.coef.any(axis=0))
        support = support[np.lexsort((rows[support], problem.codes[support]))]
        sign = -1 if self._trained.sum() == 2 else 1  # scikit-learn's positive class is the second
        self.support_ = rows[support].astype(np.int32)
        self.support_vectors_ = (
            np.empty((0, 0)) if self.kernel == "precomputed" else problem.X[support]
        )
        self.n_support_ = np.bincount(problem.codes[support], minlength=self._trained.sum())
        self.dual_coef_ = sign * machines.coef[:, support]
        self.intercept_ = sign * machines.intercept
        self.n_iter_, self.fit_status_ = machines.n_steps, 0
        self._kernel, self._single_precision = problem.kernel, machines.single_precision

    def _get_state(self) -> State:
        return super()._get_state() | {
            "trained": self._trained,
            "kernel": vars(self._kernel),
            "single_precision": self._single_precision,
            "reader": self._images and self._images.get_state(),
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._kernel, self._single_precision = Kernel(**state["kernel"]), state["single_precision"]
        self._trained = state["trained"]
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
            support=self.support_,
            sizes=self.n_support_,
            coef=self.dual_coef_,
            all_shared=self.solver_ == "sgd" or len(self.n_support_) == 2,
            intercept=self.intercept_,
            single_precision=self._single_precision,
        )

    def _decide(self, X: Any, by_class: bool) -> NDArray:
        self._check_fitted()
        X, n_classes = self._read(X, reset=False), len(self.n_support_)
        on_host = X.shape[0] <= 100 or sparse.issparse(self.support_vectors_)
        parts = self._pairs().decisions(X, CPU if on_host else prediction_device(self.device))
        voting = by_class and n_classes > 2
        with safe_threads():
            decisions = np.concatenate(
                [votes(part, n_classes) if voting else part for part in parts]
            )
        if not np.isfinite(decisions).all():
            raise ValueError("The kernel overflowed: X is far outside the training data.")
        if by_class and not self._trained.all():  # a class with no rows loses to all others
            own = np.c_[-decisions, decisions] if n_classes == 2 else decisions
            decisions = np.repeat(own.min(axis=1, keepdims=True) - 1, len(self.classes_), axis=1)
            decisions[:, self._trained] = own
        return decisions[:, 0] if decisions.shape[1] == 1 else decisions

    def decision_function(self, X: Any) -> NDArray:
        """Return scores whose largest is the prediction; for two classes, that of the second.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes), or for "ovo" (n_rows, n_pairs)
        """
        return self._decide(X, by_class=self.decision_function_shape == "ovr")

    def predict(self, X: Any) -> NDArray:
        """Return the class that wins most pairs, with ties broken by confidence."""
        scores = self._decide(X, by_class=True)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return class-balanced accuracy."""
        return mean_balanced_accuracy(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
