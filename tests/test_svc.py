"""CostSensitiveSVC, against scikit-learn's libsvm."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import confusion_matrix
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from sklearn.utils.multiclass import _ovr_decision_function

from skimbal import CostSensitiveSVC
from skimbal._device import CPU
from skimbal._svm import _estimator as _svc
from skimbal._svm import _voting
from skimbal._svm._kernels import Kernel
from skimbal._svm._row_cache import RowCache
from skimbal._svm._voting import votes

KERNELS = ["rbf", "linear", "poly"]


@pytest.fixture(params=["libsvm", "ours"])
def any_exact_solver(request, monkeypatch):
    monkeypatch.setattr(_svc, "_LIBSVM_WORK", np.inf if request.param == "libsvm" else 0)


@pytest.fixture
def our_solver(monkeypatch):
    monkeypatch.setattr(_svc, "_LIBSVM_WORK", 0)


def reference(y, **params):
    counts = np.bincount(y)
    return SVC(class_weight=dict(enumerate(counts.max() / counts)), break_ties=False, **params)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("sizes", [(1200, 150), (500, 200, 80, 30)])
def test_it_matches_svc(any_exact_solver, kernel, sizes):
    X, y = blobs(sizes, apart=1.5)
    params = {"kernel": kernel, "coef0": 1.0, "tol": 1e-4, "decision_function_shape": "ovo"}
    ours, theirs = CostSensitiveSVC(**params).fit(X, y), reference(y, **params).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.02)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=0.01)
    assert len(np.setxor1d(ours.support_, theirs.support_)) <= 3
    assert_array_equal(ours.support_vectors_, X[ours.support_])
    assert ours.dual_coef_.shape == (len(sizes) - 1, ours.n_support_.sum())
    if kernel == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=0.01)
    scores = [
        m.set_params(decision_function_shape="ovr").decision_function(X) for m in (ours, theirs)
    ]
    assert np.isclose(*scores, atol=0.02).mean() > 0.99
    best = scores[0] > 0 if len(sizes) == 2 else scores[0].argmax(1)
    assert_array_equal(ours.predict(X), best)


@pytest.mark.parametrize("cache_size", [0.01, 3, 200])
def test_wide_rows_use_the_cache_and_shrink(our_solver, cache_size):
    X, y = blobs((2000, 500), width=120, apart=2)
    ours = CostSensitiveSVC(C=5, cache_size=cache_size).fit(X, y)
    assert_allclose(
        ours.decision_function(X), reference(y, C=5).fit(X, y).decision_function(X), atol=0.01
    )


def test_a_costly_kernel_is_computed_whole_when_most_rows_are_vectors(our_solver):
    X, y = blobs((900, 600), width=120, apart=0.5)
    ours = CostSensitiveSVC().fit(X, y)
    assert_allclose(
        ours.decision_function(X), reference(y).fit(X, y).decision_function(X), atol=0.01
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cache_size", [0.5, 200])  # for the small classes, and for all
def test_pairs_that_share_their_classes_kernels_match_svc(our_solver, form, cache_size):
    X, y = blobs((400, 200, 100, 1), width=120, apart=1)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = np.where(X > 2, X, 0)[order], y[order]
    ours = CostSensitiveSVC(cache_size=cache_size, decision_function_shape="ovo").fit(form(X), y)
    theirs = reference(y, decision_function_shape="ovo").fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.01)


def test_long_sums_of_one_sign_and_then_the_other_stay_accurate():
    X = np.random.default_rng(0).normal(size=(30_000, 3))
    coef = np.repeat([[7.3, -7.3]], 15_000, axis=1)
    kernel = Kernel("rbf", 0.01, 3, 0, None)
    single, double = (
        kernel.points(X[:2000], dtype, CPU).expand(kernel.points(X, dtype, CPU), coef)
        for dtype in (torch.float32, torch.float64)
    )
    assert_allclose(single, double, atol=0.1)  # a millionth of either half


def test_many_pairs_share_threads(our_solver):
    X, y = blobs((60,) * 5)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        ours = CostSensitiveSVC(decision_function_shape="ovo").fit(X, y)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    theirs = SVC(decision_function_shape="ovo").fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.01)


@pytest.mark.parametrize("awkward", ["offset", "far clusters", "large C", "tiny gamma"])
def test_float32_kernels_cost_no_accuracy(our_solver, awkward):
    X, y = blobs((700, 150), apart=1)
    X, params = X.astype(float), {"gamma": 0.2}
    if awkward == "offset":
        X += 1e6
    if awkward == "far clusters":
        X[::2] += 3000
    params |= {"large C": {"C": 300.0}, "tiny gamma": {"gamma": 1e-3, "C": 100.0}}.get(awkward, {})
    ours = CostSensitiveSVC(**params).fit(X, y)
    centred = X - X.mean(axis=0)
    # The optimality conditions, in float64.
    margins = (2 * y - 1) * (
        rbf_kernel(centred, centred[ours.support_], params["gamma"]) @ ours.dual_coef_[0]
        + ours.intercept_
    )
    alpha = np.zeros(len(y))
    alpha[ours.support_] = np.abs(ours.dual_coef_[0]) / (
        ours.C * ours.class_weight_[y[ours.support_]]
    )
    assert margins[alpha < 1 - 1e-9].min() > 1 - 3e-3 and margins[alpha > 0].max() < 1 + 3e-3
    assert_allclose(ours.decision_function(X) * (2 * y - 1), margins, atol=5e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_and_precomputed_input(any_exact_solver, kernel):
    X, y = blobs((400, 250, 30), width=60)
    X[X < 1.7] = 0
    params = {"gamma": 0.1, "decision_function_shape": "ovo", "tol": 1e-4}
    expected = reference(y, kernel=kernel, **params).fit(X, y).decision_function(X)
    model = CostSensitiveSVC(kernel=kernel, **params).fit(sparse.csr_array(X), y)
    assert sparse.issparse(model.support_vectors_)
    for same in (X, sparse.csr_matrix(X)):
        assert_allclose(model.decision_function(same), expected, atol=0.01)
    gram = pairwise_kernels(X.astype(float), metric=kernel, filter_params=True, gamma=0.1, coef0=0)
    model = CostSensitiveSVC(kernel="precomputed", **params)
    assert_allclose(model.fit(gram, y).decision_function(gram), expected, atol=0.01)
    assert cross_val_score(model, gram, y, cv=2).min() > 0.6


def test_each_pair_has_its_own_two_costs(any_exact_solver):
    X, y = blobs((150, 80, 40), apart=1)
    cost = np.array([[0, 1, 2], [5, 0, 0.5], [9, 3, 0]])
    shuffled = pd.DataFrame(cost).iloc[::-1, [1, 2, 0]]
    model = CostSensitiveSVC(cost_matrix=shuffled, gamma=0.2, decision_function_shape="ovo").fit(
        X, y
    )
    for found, (i, j) in zip(model.decision_function(X).T, combinations(range(3), 2), strict=True):
        pair = np.isin(y, (i, j))
        alone = SVC(gamma=0.2, class_weight={i: cost[i, j], j: cost[j, i]}).fit(X[pair], y[pair])
        assert_allclose(found, -alone.decision_function(X), atol=0.01)


def test_costs_replace_the_default_penalties():
    X, y = blobs((150, 80, 40), apart=1)
    cost = 1 - np.eye(3)
    flat = CostSensitiveSVC(cost_matrix=cost).fit(X, y)
    assert_allclose(
        flat.decision_function(X),
        CostSensitiveSVC(class_weight=None).fit(X, y).decision_function(X),
    )
    cost[2, 0] = 10
    raised = CostSensitiveSVC(cost_matrix=cost).fit(X, y)
    assert confusion_matrix(y, raised.predict(X))[2, 0] < confusion_matrix(y, flat.predict(X))[2, 0]
    with pytest.raises(ValueError, match="must cost more"):
        CostSensitiveSVC(cost_matrix=-cost).fit(X, y)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("sizes", [(900, 100), (500, 200, 60)])
def test_sgd_is_close_to_the_exact_solver(kernel, sizes):
    X, y = blobs(sizes, apart=2)
    exact = CostSensitiveSVC(kernel=kernel).fit(X, y)
    model = CostSensitiveSVC(kernel=kernel, solver="sgd", n_landmarks=200, random_state=0).fit(X, y)
    assert (exact.solver_, model.solver_) == ("smo", "sgd")
    X_test, _ = blobs(sizes, apart=2, seed=1)
    assert (model.predict(X_test) == exact.predict(X_test)).mean() > 0.97


def test_auto_turns_to_sgd_when_exact_is_too_dear(monkeypatch):
    monkeypatch.setitem(_svc._EXACT_WORK, "cpu", 0)
    X, y = blobs((50_000, 500))
    model = CostSensitiveSVC(n_landmarks=32, device="cpu", random_state=0).fit(X, y)
    assert model.solver_ == "sgd" and model.score(X, y) > 0.95


@given(
    st.sampled_from([*KERNELS, "sigmoid"]), st.integers(1, 900), st.integers(1, 900), st.booleans()
)
def test_block_sums_match_the_whole_matrix(name, n, m, as_sparse):
    rng = np.random.default_rng(n)
    A, B, coef = rng.normal(size=(n, 3)), rng.normal(size=(m, 3)), rng.normal(size=(2, m))
    kernel = Kernel(name, 0.3, 2, 0.5, None)
    points, vectors = (
        kernel.points(sparse.csr_array(M) if as_sparse else M, torch.float64, CPU) for M in (A, B)
    )
    whole = pairwise_kernels(B, A, name, filter_params=True, gamma=0.3, degree=2, coef0=0.5)
    assert_allclose(points.expand(vectors, coef), coef @ whole, atol=1e-9)


@given(st.integers(0, 40), st.lists(st.sets(st.integers(0, 29), min_size=1), max_size=8))
def test_the_cache_matches_recomputing_and_keeps_its_size(n_slots, requests):
    X = np.random.default_rng(0).normal(size=(30, 120))
    cache = RowCache(n_slots * 30 * 8)
    cache.reset(Kernel("rbf", 0.01, 3, 0, None).points(X, torch.float64, CPU))
    assert cache.memory.nbytes <= n_slots * 30 * 8
    for rows in (np.array(list(request)) for request in requests):
        assert_allclose(cache.combine(rows, rows + 1.0), (rows + 1) @ rbf_kernel(X[rows], X, 0.01))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_rows_get_the_decisions_that_they_get_among_many(kernel, dtype):
    X, y = blobs((40, 20, 10, 10))
    X = X.astype(dtype)
    model = CostSensitiveSVC(kernel=kernel).fit(X, y)
    assert_allclose(model.decision_function(X[:3]), model.decision_function(X)[:3], atol=1e-9)


@given(n_classes=st.integers(3, 9), seed=st.integers(0, 99))
def test_votes_match_scikit_learns(n_classes, seed):
    values = np.random.default_rng(seed).integers(-2, 3, (5, n_classes * (n_classes - 1) // 2)) / 2
    assert_allclose(
        votes(torch.from_numpy(values), n_classes),
        _ovr_decision_function(values < 0, -values, n_classes),
    )


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("sizes", [(60, 20), (50, 20, 10)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_small_wide_problem_matches_svc(kernel, sizes, form):
    X, y = blobs(sizes, width=40)
    X = X * (X > 1.5)
    settings = {"kernel": kernel, "class_weight": "balanced", "tol": 1e-6}
    settings["decision_function_shape"] = "ovo"
    ours = CostSensitiveSVC(**settings).fit(form(X), y).decision_function(X)
    assert_allclose(ours, SVC(**settings).fit(X, y).decision_function(X), atol=1e-3)


def test_overflow_in_a_small_wide_problem_is_an_error():
    X, y = blobs(width=40)
    with pytest.raises(ValueError, match="kernel overflowed"):
        CostSensitiveSVC(kernel="poly", gamma=1e200).fit(X, y)


@pytest.mark.parametrize("sizes", [(2000, 60), (1500, 200, 40)])
def test_calibration_gives_frequencies_and_balanced_recalls(sizes):
    data, (X, y) = (
        blobs(sizes, 20, apart=1.8),
        blobs([10 * n for n in sizes], 20, apart=1.8, seed=1),
    )
    exact, model = CostSensitiveSVC().fit(*data), CostSensitiveSVC(calibration=True).fit(*data)
    assert not hasattr(exact, "predict_proba")
    assert_array_equal(model.dual_coef_, exact.dual_coef_)
    assert_allclose(model.predict_proba(X).mean(0), np.bincount(y) / len(y), rtol=0.3)
    assert model.score(X, y) > exact.score(X, y) + 0.03


def test_calibration_of_a_precomputed_kernel_and_with_costs():
    X, y = blobs((300, 60), apart=1.5)
    own = CostSensitiveSVC(calibration=True, gamma=0.1).fit(X, y).predict_proba(X)
    gram = rbf_kernel(X, gamma=0.1)
    assert_allclose(
        CostSensitiveSVC(calibration=True, kernel="precomputed").fit(gram, y).predict_proba(gram),
        own,
        atol=0.12,
    )
    model = CostSensitiveSVC(calibration=True, cost_matrix=[[0, 1], [3, 0]]).fit(X, y)
    assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] > 0.25)


def test_a_callable_kernel(any_exact_solver):
    X, y = blobs((150, 80, 40), apart=1)
    ours = CostSensitiveSVC(
        kernel=lambda a, b: rbf_kernel(a, b, 0.2), decision_function_shape="ovo"
    )
    theirs = reference(y, gamma=0.2, decision_function_shape="ovo")
    assert_allclose(
        ours.fit(X, y).decision_function(X[:50]),
        theirs.fit(X, y).decision_function(X[:50]),
        atol=0.01,
    )


def test_max_iter_stops_the_solver(any_exact_solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=25"):
        model = CostSensitiveSVC(max_iter=25).fit(*blobs((900, 200), apart=1))
    assert model.n_iter_.tolist() == [25] and model.fit_status_ == 1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_many_small_classes_are_decided_as_svc_does_a_part_at_a_time(form, monkeypatch):
    monkeypatch.setattr(_voting, "_VALUES_AT_ONCE", 1)
    X, y = blobs((4,) * 12)
    X = np.c_[X, np.zeros((len(X), 200))]
    ours, theirs = (
        kind(decision_function_shape="ovo", gamma=0.1).fit(form(X), y)
        for kind in (CostSensitiveSVC, SVC)
    )
    assert_allclose(ours.decision_function(form(X)), theirs.decision_function(form(X)), atol=0.01)
