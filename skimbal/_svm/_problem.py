"""From an SVM's parameters and input to the numbers that its solvers take."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from skimbal._decisions import class_values
from skimbal._inputs import matrix_keys, merge_rows
from skimbal._params import or_auto
from skimbal._svm._kernels import GramPoints, Kernel, Points, dense
from skimbal._typing import Costs, Matrix
from skimbal.costs import align_costs

KernelFunction = Callable[[Matrix, Matrix], Matrix]


@dataclass
class Problem:
    """Labelled rows. ``penalties[i, j]`` is for a row of ``i`` in its pair with ``j``."""

    X: Matrix
    codes: NDArray
    weights: NDArray
    penalties: NDArray
    kernel: Kernel
    tol: float
    cache_bytes: float
    #: The most steps for a pair; -1 for no limit.
    max_iter: int

    def work(self, n_rows: int) -> float:
        """Count the work of the kernel between ``n_rows`` rows and those of the largest pair."""
        width = self.X.size / self.X.shape[0]  # a sparse matrix counts what it stores
        return n_rows * self.largest_pair * (30 + width * (self.kernel.name != "precomputed"))

    @property
    def largest_pair(self) -> int:
        """The most rows that a pair of classes has."""
        return int(np.sort(np.bincount(self.codes))[-2:].sum())

    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.penalties)), 2))

    def pair(self, i: int, j: int) -> tuple[NDArray, NDArray, NDArray]:
        """Return a pair's rows, their signs (1 for class ``i``) and their penalties."""
        rows = np.flatnonzero((self.codes == i) | (self.codes == j))
        first = self.codes[rows] == i
        penalty = np.where(first, self.penalties[i, j], self.penalties[j, i]) * self.weights[rows]
        return rows, np.where(first, 1.0, -1.0), penalty

    def points(self, rows: NDArray | slice, dtype: torch.dtype, device: torch.device) -> Points:
        if self.kernel.name == "precomputed":
            return GramPoints(self.X, np.arange(len(self.codes))[rows], dtype, device)
        return self.kernel.points(self.X[rows], dtype, device)


def as_numbers(X: Any) -> Any:
    """Return a table as finite floats."""
    dtype = [np.float64, np.float32]
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in dtype
    if plain and 0 < X.size < 10_000 and np.isfinite(X).all():
        return X  # the general check takes longer than predicting a row
    try:
        return check_array(
            X, accept_sparse="csr", dtype=dtype, estimator="CostSensitiveSVC", input_name="X"
        )
    except ValueError as error:
        if "convert string" not in str(error):
            raise
        advice = "Encode text columns, or put a TripletFeatureExtractor in front."
        raise ValueError(f"CostSensitiveSVC needs numbers, and {error}. {advice}") from None


def gram(kernel: KernelFunction, rows: Matrix, others: Matrix) -> NDArray:
    """Return the values of a user's kernel."""
    values = kernel(rows, others)
    values = check_array(dense(values), dtype=float)
    if values.shape != (wanted := (rows.shape[0], others.shape[0])):
        raise ValueError(f"The kernel should return the shape {wanted}; got {values.shape}.")
    return values


def distinct_rows(
    X: Matrix, rows: NDArray, codes: NDArray, weights: NDArray, kernel: str | KernelFunction
) -> tuple[Matrix, NDArray, NDArray, NDArray]:
    """Merge equal ``rows``; return the matrix to solve with, and its rows, classes and weights."""
    if kernel == "precomputed":
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix; got {X.shape}.")
        return X if len(rows) == len(X) else X[np.ix_(rows, rows)], rows, codes, weights
    kept, weights = merge_rows(matrix_keys(X)[rows], codes[:, None], weights)
    X = X[rows[kept]]
    return gram(kernel, X, X) if callable(kernel) else X, rows[kept], codes[kept], weights


def class_factors(
    class_weight: Mapping[Hashable, float] | ArrayLike | None,
    by_size: bool,
    classes: NDArray,
    counts: NDArray,
) -> NDArray:
    """Return each class's factor on ``C``; ``by_size`` says whether "auto" follows ``counts``."""
    sizes = np.where(counts > 0, counts, counts.max())
    factors = or_auto(class_weight, counts.max() / sizes if by_size else None)
    if isinstance(factors, str):
        factors = counts[counts > 0].mean() / sizes
    return class_values("class_weight", {} if factors is None else factors, classes, missing=1.0)


def pair_penalties(by_class: NDArray, cost_matrix: Costs | None, classes: NDArray) -> NDArray:
    """Return the penalty of a row of class ``i`` in its pair with class ``j``."""
    regret = 1 - np.eye(len(classes))
    if cost_matrix is not None:
        regret = align_costs(cost_matrix, classes)
        regret = regret - regret.diagonal()[:, None]
    if (regret < 0).any() or not regret.any():
        raise ValueError("In cost_matrix, a mistake must cost more than the right answer.")
    penalties = by_class[:, None] * regret
    return np.where(penalties > 0, penalties, penalties.max() * 1e-9)  # solvers need a box
