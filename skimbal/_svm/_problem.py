"""From an SVM's parameters and input to the numbers that its solvers take."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from skimbal._decisions import class_values
from skimbal._params import or_auto
from skimbal.costs import align_costs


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


def gram(kernel: Callable[[Any, Any], Any], rows: Any, others: Any) -> NDArray:
    """Return the values of a user's kernel."""
    values = kernel(rows, others)
    values = check_array(values.toarray() if sparse.issparse(values) else values, dtype=float)
    if values.shape != (wanted := (rows.shape[0], others.shape[0])):
        raise ValueError(f"The kernel should return the shape {wanted}; got {values.shape}.")
    return values


def class_factors(class_weight: Any, by_size: bool, classes: NDArray, counts: NDArray) -> NDArray:
    """Return each class's factor on ``C``; ``by_size`` says whether "auto" follows ``counts``."""
    sizes = np.where(counts > 0, counts, counts.max())
    factors = or_auto(class_weight, counts.max() / sizes if by_size else None)
    if isinstance(factors, str):
        factors = counts[counts > 0].mean() / sizes
    return class_values("class_weight", {} if factors is None else factors, classes, missing=1.0)


def pair_penalties(by_class: NDArray, cost_matrix: Any, classes: NDArray) -> NDArray:
    """Return the penalty of a row of class ``i`` in its pair with class ``j``."""
    regret = 1 - np.eye(len(classes))
    if cost_matrix is not None:
        regret = align_costs(cost_matrix, classes)
        regret = regret - regret.diagonal()[:, None]
    if (regret < 0).any() or not regret.any():
        raise ValueError("In cost_matrix, a mistake must cost more than the right answer.")
    penalties = by_class[:, None] * regret
    return np.where(penalties > 0, penalties, penalties.max() * 1e-9)  # solvers need a box
