"""One-vs-one SVMs: fitting every pair of classes exactly."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from threading import local
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from torch import Tensor

from skimbal._device import CPU, multiplies_in_full, thread_limit
from skimbal._svm._kernels import OVERFLOW, Points, empty
from skimbal._svm._problem import Problem

# Rows on which float32 kernel sums are compared with float64 ones.
_N_PROBES = 32
# For rows wider than this, one product gives the whole kernel sooner than libsvm gets its part.
_NARROW = 16
_MOST_STEPS = 10**9


class Machines(NamedTuple):
    """Fitted pairs in libsvm's layout, with a column of ``coef`` for every training row.

    A row of class ``i`` has its coefficient against class ``j`` in row ``j - (j > i)``. A
    positive decision is for the pair's first class.
    """

    coef: NDArray
    intercept: NDArray
    n_steps: NDArray
    #: Whether float32 kernels are accurate enough for these coefficients.
    single_precision: bool


def _gather(problem: Problem, results: list[tuple[NDArray, NDArray, float, int, bool]]) -> Machines:
    coef = np.zeros((len(problem.penalties) - 1, len(problem.codes)))
    for (i, j), (rows, beta, *_) in zip(problem.pairs(), results, strict=True):
        coef[np.where(problem.codes[rows] == i, j - 1, i), rows] = beta
    _, _, intercept, n_steps, single = zip(*results, strict=True)
    return Machines(coef, np.array(intercept), np.array(n_steps), all(single))


def fit_with_libsvm(problem: Problem) -> Machines:
    """Fit a small problem with scikit-learn, which needs no compiler."""
    from sklearn.svm import SVC

    kernel, codes = problem.kernel, problem.codes
    name, n_rows = kernel.name, len(codes)
    X: Any
    fits = 8 * n_rows**2 <= problem.cache_bytes
    if name != "precomputed" and fits and problem.X.shape[1] > _NARROW:
        points = problem.points(slice(None), torch.float64, CPU)
        name, X = "precomputed", points.gram(empty((n_rows, n_rows), torch.float64, CPU)).numpy()
        if not np.isfinite(X).all():
            raise ValueError(OVERFLOW)
    else:
        X = problem.X if kernel.centre is None else problem.X - kernel.centre.astype(np.float64)
    if sparse.issparse(X):
        X = sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)

    def fit(rows: NDArray, y: NDArray, penalty: NDArray) -> tuple[NDArray, SVC]:
        part = X if len(y) == n_rows else X[np.ix_(rows, rows) if name == "precomputed" else rows]
        options = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
        svc = SVC(kernel=name, tol=problem.tol, cache_size=problem.cache_bytes / 2**20)
        vars(svc).update(
            options, max_iter=problem.max_iter, random_state=0
        )  # or it would draw from the global generator
        with config_context(skip_parameter_validation=True, assume_finite=True), _quiet(problem):
            svc.fit(part, y, sample_weight=penalty)
        found = svc.dual_coef_
        coef = np.zeros((found.shape[0], len(y)))
        coef[:, svc.support_] = found.toarray() if sparse.issparse(found) else found
        return coef, svc

    n_classes = len(problem.penalties)
    others = problem.penalties[~np.eye(n_classes, dtype=bool)].reshape(n_classes, -1)
    if n_classes > 2 and (others == others[:, :1]).all():  # one call can do every pair
        coef, svc = fit(np.arange(n_rows), codes, others[codes, 0] * problem.weights)
        return Machines(coef, svc.intercept_, svc.n_iter_, False)
    results = []
    for pair in problem.pairs():
        rows, y, penalty = problem.pair(*pair)
        coef, svc = fit(rows, y, penalty)
        results.append((rows, coef[0], svc.intercept_[0], svc.n_iter_[0], False))
    return _gather(problem, results)


def _quiet(problem: Problem) -> AbstractContextManager[object]:
    """Hide SVC's warning about ``max_iter``, since the estimator gives its own."""
    return nullcontext() if problem.max_iter < 0 else warnings.catch_warnings(action="ignore")


def fit_with_smo(problem: Problem, device: torch.device) -> Machines:
    """Fit every pair with our solver, in float32 wherever that proves accurate enough."""
    from skimbal._svm._row_cache import RowCache
    from skimbal._svm._smo import solve

    pairs, n_threads = problem.pairs(), torch.get_num_threads()
    # SMO's inner loop is serial, so many pairs are best served by one thread each.
    n_workers = min(n_threads, len(pairs) // 3) if device.type == "cpu" else 1
    everything = problem.points(slice(None), torch.float32, device)
    # Large terms in the product cancel, and leave rounding errors that could stall the solver.
    try_single = everything.largest_term() * np.finfo(np.float32).eps < problem.tol / 4
    try_single &= multiplies_in_full(device)
    shares = try_single and len(pairs) > 1 and everything.is_costly
    within = _kernels_within_classes(problem, everything) if shares else {}
    cache_bytes = problem.cache_bytes - sum(block.nbytes for block in within.values())
    mine, most = local(), problem.max_iter if problem.max_iter >= 0 else _MOST_STEPS

    def fit(pair: tuple[int, int]) -> tuple[NDArray, NDArray, float, int, bool]:
        if not hasattr(mine, "cache"):
            mine.cache = RowCache(cache_bytes / max(n_workers, 1))
        rows, y, penalty = problem.pair(*pair)
        corners, start, n_steps = None, None, 0
        if pair[0] in within and pair[1] in within:
            corners, by_class = (within[pair[0]], within[pair[1]]), np.argsort(-y, kind="stable")
            rows, y, penalty = rows[by_class], y[by_class], penalty[by_class]
        if try_single:
            points = everything if len(pairs) == 1 else everything[rows]
            points.corners = corners
            start, intercept, gain, n_steps = solve(
                points, y, penalty, problem.tol, mine.cache, most
            )
            if _rounding_error(problem, rows, start, y - gain, device) < problem.tol:
                return rows, start, intercept, n_steps, True
        points = problem.points(rows, torch.float64, device)
        beta, intercept, _, more = solve(
            points, y, penalty, problem.tol, mine.cache, most - n_steps, start
        )
        return rows, beta, intercept, n_steps + more, False

    if n_workers < 2:
        return _gather(problem, list(map(fit, pairs)))
    pool = ThreadPoolExecutor(n_workers, initializer=torch.set_num_threads, initargs=(1,))
    with thread_limit(1):
        try:
            return _gather(problem, list(pool.map(fit, pairs)))
        finally:
            pool.shutdown(cancel_futures=True)


def _kernels_within_classes(problem: Problem, points: Points) -> dict[int, Tensor]:
    """Return the kernel among each small class's rows, for all its pairs, in half the cache."""
    from skimbal._svm._smo import LARGEST_BLOCK

    counts, kernels = np.bincount(problem.codes), {}
    by_size = np.argsort(counts, kind="stable")
    fits = np.cumsum(counts[by_size] ** 2) * points.dtype.itemsize <= problem.cache_bytes / 2
    for code in by_size[fits & (counts[by_size] <= LARGEST_BLOCK // 2)].tolist():
        own = points[np.flatnonzero(problem.codes == code)]
        kernels[code] = own.gram(empty((len(own), len(own)), own.dtype, own.device))
    return kernels


def _rounding_error(
    problem: Problem, rows: NDArray, beta: NDArray, sums: NDArray, device: torch.device
) -> float:
    """Return how far the solver's kernel sums are from float64 ones, on some support vectors."""
    support = np.flatnonzero(beta)
    probes = support[:: max(1, len(support) // _N_PROBES)]
    vectors, targets = (problem.points(rows[r], torch.float64, device) for r in (support, probes))
    return float(
        np.abs(targets.expand(vectors, beta[support][None])[0] - sums[probes]).max(initial=0)
    )
