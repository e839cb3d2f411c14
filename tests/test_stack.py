"""The stack: its members, and their weights."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import blobs, pictures, quick, small_module
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor, presets
from skimbal._decisions import fit_weights
from skimbal._members import Forest
from skimbal._members._boosting_steps import boost
from skimbal._members._extra_trees_steps import grow_tree
from skimbal._members._forest import Tree, flatten, share_equal_leaves
from skimbal._members._ngram_steps import fit_linear_svms


def test_the_networks_are_alone_in_presets_and_with_a_users_backbone():
    X, y = blobs()
    assert quick().fit(X, y).config_.blend == ["trees", "boosting", "discriminant"]
    for model in presets.dcl(max_epochs=1), quick(backbone=small_module()), quick(blend=None):
        assert list(model.fit(X, y).config_.members) == ["networks"]
    with pytest.raises(ValueError, match=r"blend must be .* got 'forest'"):
        quick(blend="forest").fit(X, y)


@pytest.mark.parametrize("blend", ["trees", "boosting"])
def test_trees_find_sharp_local_structure(blend):
    rng = np.random.default_rng(0)
    X = rng.random((3000, 6))
    y = (np.abs(X[:, 0] - 0.3) < 0.1) & (np.abs(X[:, 1] - 0.6) < 0.08)
    alone, blended = (
        average_precision_score(
            y[1000:], quick(blend=b).fit(X[:1000], y[:1000]).decision_function(X[1000:])
        )
        for b in (None, blend)
    )
    assert blended > max(0.85, alone + 0.1)


def test_many_classes_are_learned_from_a_few_rows_each():
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(100, 20)), np.arange(2000) % 100
    X = centres[y] + rng.normal(size=(2000, 20)) * 0.8
    model = quick().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.85


def grown(X, y, weights, n_tried, smallest_leaf, rng):
    rows, columns = np.argsort(y).astype(np.uint32), np.arange(X.shape[1])
    settings = y.max() + 1, n_tried, smallest_leaf, rng
    return Tree(*grow_tree(X.T.copy(), y, weights, rows, columns, *settings))


def slow_walk(tree, row):
    """Return the number of the leaf that a row reaches."""
    node = 0
    while (column := tree.nodes[node, 0]) >= 0:
        node = tree.nodes[node, 1] + (row[column] > tree.thresholds[node])
    return tree.nodes[node, 1]


@given(n_rows=st.integers(1, 300), n_classes=st.integers(1, 4), seed=st.integers(0, 99))
def test_the_compiled_walk_matches_a_walk_row_by_row(n_rows, n_classes, seed):
    rng = np.random.default_rng(seed)
    X, new = (rng.normal(size=(n, 3)).astype("f4") for n in (80, n_rows))
    trees = [grown(X, np.arange(80) % n_classes, np.ones(80), 2, 2, rng) for _ in range(2)]
    forest = Forest(**share_equal_leaves(flatten([trees])))
    slow = np.mean([[tree.leaves[slow_walk(tree, row)] for row in new] for tree in trees], axis=0)
    assert_allclose(forest(torch.from_numpy(new))[:, 0], slow, atol=1e-6)


@given(n_classes=st.integers(1, 4), smallest_leaf=st.integers(1, 3), seed=st.integers(0, 99))
def test_an_extra_trees_leaves_hold_the_shares_of_their_rows(n_classes, smallest_leaf, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.integers(3, size=(60, 2)), np.zeros((60, 5)), rng.normal(size=60)].astype("f4")
    y, weights = np.arange(60) % n_classes, rng.uniform(0.1, 2, 60)
    tree = grown(X, y, weights, 2, smallest_leaf, rng)
    reached = np.array([slow_walk(tree, row) for row in X])
    for leaf, shares in enumerate(tree.leaves):
        masses = np.bincount(y, weights * (reached == leaf))
        assert_allclose(shares, masses / masses.sum(), atol=1e-6)
        assert (reached == leaf).sum() >= smallest_leaf
        assert smallest_leaf > 1 or shares.max() == 1  # constant columns stop no split


def test_extra_trees_vote_as_scikit_learns_do():
    rng = np.random.default_rng(0)
    X, new = (rng.normal(size=(n, 5)).astype("f4") for n in (100, 200))
    y, weights = np.digitize(X[:, 0] + X[:, 1] ** 2, [0, 1.5]), rng.uniform(0.1, 2, 100)
    ours = Forest(**flatten([[grown(X, y, weights, 3, 2, rng) for _ in range(2000)]]))
    settings = {"criterion": "entropy", "max_features": 3, "min_samples_leaf": 2}
    theirs = ExtraTreesClassifier(400, random_state=0, **settings).fit(X, y, weights)
    difference = ours(torch.from_numpy(new))[:, 0].numpy() - theirs.predict_proba(new)
    assert np.abs(difference).mean() < 0.015  # two of its own forests differ by about as much


def test_a_large_batch_gets_the_ranks_that_its_rows_get_in_small_ones():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(3000, 2)), rng.poisson(2, (3000, 2))]
    X[::7, 0] = np.nan
    reader, raw = quick().fit(X[:200], X[:200, 1] > 1).net_.reader, torch.from_numpy(X)
    assert torch.equal(reader.transform(raw), torch.cat([*map(reader.transform, raw.split(100))]))


def slow_boosting(bins, y, weights, n_classes, n_trees, depth, penalty):
    """Try every split of every node; return the training rows' logits."""
    logits, outputs = np.zeros((len(y), n_classes)), np.arange(n_classes) >= (n_classes == 2)
    for _ in range(n_trees):
        p = softmax(logits, axis=1)
        g, h = (
            weights[:, None] * outputs * part for part in (p - np.eye(n_classes)[y], p * (1 - p))
        )

        def gain(rows, g=g, h=h):
            return (g[rows].sum(0) ** 2 / (h[rows].sum(0) + penalty)).sum()

        def best_split(rows, h=h):
            lefts = [column <= last for column in bins.T for last in range(bins.max())]
            splits = [(rows & left, rows & ~left) for left in lefts]
            allowed = [split for split in splits if min(h[side].sum() for side in split) >= 0.5]
            return max([(rows,), *allowed], key=lambda split: sum(map(gain, split)))

        leaves = [np.ones(len(y), dtype=bool)]
        for _ in range(depth):
            leaves = [side for rows in leaves for side in best_split(rows)]
        for rows in leaves:
            logits[rows] -= 0.5 * g[rows].sum(0) / (h[rows].sum(0) + penalty)
    return logits


@given(n_classes=st.integers(2, 4), depth=st.integers(1, 3), seed=st.integers(0, 99))
def test_boosting_matches_a_search_of_all_splits(n_classes, depth, seed):
    rng = np.random.default_rng(seed)
    bins, y = rng.integers(5, size=(90, 3), dtype=np.uint8), rng.integers(n_classes, size=90)
    weights, columns = rng.uniform(0.5, 2, 90), np.tile(np.uint32([0, 1, 2]), (3, 1))
    start = np.zeros(n_classes, dtype=np.float32)
    trees = boost(bins, y, weights, np.ones(90), start, columns, depth, 0.5, 2.0, rng)
    logits = 0
    for features, split_bins, leaves in zip(*trees, strict=True):
        node = np.zeros(90, dtype=int)
        for _ in range(depth):
            node = 2 * node + 1 + (bins[np.arange(90), features[node]] > split_bins[node])
        logits += leaves[node - len(features)]
    assert_allclose(logits, slow_boosting(bins, y, weights, n_classes, 3, depth, 2.0), atol=1e-4)


@given(seed=st.integers(0, 99))
def test_the_machines_on_ngrams_match_liblinears(seed):
    rng = np.random.default_rng(seed)
    X = sparse.csr_array((rng.random((60, 30)) * (rng.random((60, 30)) < 0.2)).astype("f4"))
    signs, costs = rng.choice(np.float32([-1, 1]), (60, 3)), rng.integers(3, size=(60, 3)) / 4
    visits = np.tile(np.arange(60), 300)
    found = fit_linear_svms(X.indptr, X.indices, X.data, 30, signs, costs.astype("f4"), visits)
    for weights, labels, own in zip(found.T, signs.T, costs.T, strict=True):
        slow = LinearSVC(dual=False, tol=1e-8).fit(X.toarray(), labels, own)
        assert_allclose(weights, np.r_[slow.coef_[0], slow.intercept_], atol=1e-3)


@given(n_rows=st.integers(6, 300), seed=st.integers(0, 99))
def test_the_weights_match_a_general_optimiser(n_rows, seed):
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    z = rng.normal(size=(4, 1, 1)) * np.eye(3)[y] + rng.normal(size=(4, n_rows, 3))
    prior, doubt = rng.dirichlet(np.ones(4)), rng.uniform(0.2, 1, 4)
    precision = np.linalg.inv(np.diag(doubt**2) + np.outer(prior, prior))

    def objective(theta):
        weights, biases = theta[:4], theta[4:]
        losses = -log_softmax(np.tensordot(weights, z, 1) + biases, axis=1)[np.arange(n_rows), y]
        balanced = np.mean([losses[y == k].mean() for k in range(3)])
        penalty = (weights - prior) @ precision @ (weights - prior) + biases @ biases / 0.4**2
        return 9 / (1 / np.bincount(y)).sum() * balanced + penalty / 2

    bounds = [(0.05 * own, None) for own in prior] + [(None, None)] * 3
    slow = minimize(objective, np.ones(7), bounds=bounds, tol=1e-12).x
    labels = y[:, None], np.ones(n_rows), torch.ones(1, 3)
    logits = torch.tensor(z)[:, :, None]
    weights, biases, *_ = fit_weights(logits, *labels, prior, np.diag(doubt**2))
    assert_allclose(np.r_[weights[0], biases[0]], slow, atol=5e-3)


def shop_frame(n_rows, seed):
    """The risk lies in narrow bands of the amount, in one shop."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"amount": rng.uniform(0, 100, n_rows), "shop": rng.choice(list("abc"), n_rows)}
    )
    return X, (X.amount % 25 < 3) & (X.shop != "a")


WORDS = [a + b + c for a in "bdfgklm" for b in ("an", "or", "ist", "ul") for c in "aeiouy"]
USELESS = {
    "text": lambda rng, n: [" ".join(words) for words in rng.choice(WORDS, (n, 8))],
    "number": lambda rng, n: rng.normal(size=n),
    "few categories": lambda rng, n: rng.choice(list("vwxyz"), n),
    "many categories": lambda rng, n: [f"m{i}" for i in rng.integers(n // 5, size=n)],
    "time": lambda rng, n: pd.to_datetime(rng.integers(1.6e9, 1.7e9, n), unit="s"),
    "vector": lambda rng, n: list(rng.normal(size=(n, 4))),
    "identifier": lambda rng, n: [f"{i:016x}" for i in rng.integers(2**62, size=n)],
}


def precision_on_shops(**more):
    X, y = shop_frame(6000, 0)
    X = X.assign(**more)
    model = DCLClassifier(random_state=0).fit(X[:3000], y[:3000])
    return average_precision_score(y[3000:], model.decision_function(X[3000:]))


@pytest.fixture(scope="module")
def precision_alone():
    return precision_on_shops()


@pytest.mark.filterwarnings("ignore:.*identif")
@pytest.mark.parametrize("kind", USELESS)
def test_a_useless_column_changes_little(kind, precision_alone):
    beside = precision_on_shops(useless=USELESS[kind](np.random.default_rng(1), 6000))
    assert precision_alone > 0.95 and beside > precision_alone - 0.04


def test_the_pipeline_ranks_as_its_logits_do():
    data, (X, y) = blobs((1500, 80), apart=1.5), blobs((5000, 250), apart=1.5, seed=1)
    pipeline = make_pipeline(TripletFeatureExtractor(random_state=0), CostSensitiveSVC())
    ours, best = (
        average_precision_score(y, model.fit(*data).decision_function(X))
        for model in (pipeline, DCLClassifier(random_state=0))
    )
    assert ours > best - 0.02


def test_a_trained_backbone_takes_further_members_if_it_is_the_only_one():
    X, y = pictures((40, 20), (16, 16, 3))
    assert quick(blend="discriminant", n_members=1).fit(X, y).score(X, y) > 0.9
    with pytest.raises(ValueError, match="blend needs a frozen backbone"):
        quick(blend="discriminant").fit(X, y)


def test_fits_in_threads_agree_and_leave_the_warning_filters_alone():
    X, y = shop_frame(800, 0)
    rng = np.random.default_rng(0)
    X["text"] = [
        text + " lost" * rare for text, rare in zip(USELESS["text"](rng, 800), y, strict=True)
    ]
    X["day"] = USELESS["time"](rng, 800).strftime("%d/%m/%Y")
    alone, filters = quick().fit(X, y).predict_proba(X), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        for proba in pool.map(lambda _: quick().fit(X, y).predict_proba(X), range(4)):
            assert_allclose(proba, alone, atol=1e-6)
    assert warnings.filters == filters
