"""The compiled solver of linear models on n-grams."""

import numpy as np
from numpy.typing import NDArray

from skimbal._compiled import compiled


@compiled(fastmath=True)
def fit_linear_svms(
    indptr: NDArray,
    indices: NDArray,
    data: NDArray,
    n_columns: int,
    signs: NDArray,
    costs: NDArray,
    visits: NDArray,
) -> NDArray:
    """Return a column of weights, and last an intercept, for each column of ``signs``.

    This is dual coordinate descent on the squared hinge loss (Hsieh et al. 2008), at the rows of a
    CSR matrix in the order of ``visits``. One pass over a row serves all the problems. A row's cost
    is 0 in those that must not learn from it.
    """
    n_problems = signs.shape[1]
    weights = np.zeros((n_columns + 1, n_problems), dtype=np.float32)
    duals, steps = np.zeros_like(costs), np.empty(n_problems, dtype=np.float32)
    for i in visits:
        margins, norm = weights[n_columns].copy(), np.float32(1)
        for place in range(indptr[i], indptr[i + 1]):
            value, row = data[place], weights[indices[place]]
            norm += value * value
            for k in range(n_problems):
                margins[k] += value * row[k]
        for k in range(n_problems):
            twice = costs[i, k] + costs[i, k]
            slack = np.float32(1) - signs[i, k] * margins[k]
            step = (twice * slack - duals[i, k]) / (twice * norm + np.float32(1))
            step = max(step, -duals[i, k])
            duals[i, k] += step
            steps[k] = step * signs[i, k]
        if not steps.any():
            continue
        weights[n_columns] += steps
        for place in range(indptr[i], indptr[i + 1]):
            value, row = data[place], weights[indices[place]]
            for k in range(n_problems):
                row[k] += value * steps[k]
    return weights
