"""Metrics, costs and splits, against scikit-learn and plain loops."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support, recall_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from skimbal import costs, metrics
from skimbal.model_selection import ZeroShotSplit

seeds = st.integers(0, 10_000)


def mean_recall(y, predicted, weights=None):
    return recall_score(y, predicted, labels=np.unique(y), average="macro", sample_weight=weights)


@given(seeds, st.integers(2, 4))
def test_balanced_accuracy_and_the_report_match_scikit_learn(seed, n_attributes):
    rng = np.random.default_rng(seed)
    y, predicted = (
        rng.choice([3, 7, 42, np.nan], (30, n_attributes)),
        rng.choice([0, 3, 7, 99], (30, n_attributes)),
    )
    weights, slow, scores = rng.uniform(0.1, 2, 30), [], []
    for truth, guess in zip(y.T, predicted.T, strict=True):
        known = ~np.isnan(truth)
        truth, guess = truth[known], guess[known]
        slow.append(mean_recall(truth, guess, weights[known]))
        options = {"labels": np.unique(truth), "sample_weight": weights[known], "zero_division": 0}
        scores.append(precision_recall_fscore_support(truth, guess, **options))
    assert metrics.mean_balanced_accuracy(y, predicted, sample_weight=weights) == pytest.approx(
        np.mean(slow)
    )
    report = pd.DataFrame(metrics.class_report(y, predicted, sample_weight=weights))
    assert_allclose(
        report[["precision", "recall", "f1", "support"]].T, np.concatenate(scores, axis=1)
    )


def test_mismatched_labels_are_refused():
    for match, predicted in {"has shape": [0], "holds text": ["0", "1"]}.items():
        with pytest.raises(ValueError, match=match):
            metrics.mean_balanced_accuracy([0, 1], predicted)
    with pytest.raises(ValueError, match=r"no costs for the labels \[2\]"):
        metrics.expected_cost([0, 2], [0, 1], cost=np.eye(2), classes=[0, 1])


@given(seeds)
def test_costs_by_row_match_the_loops(seed):
    rng, classes = np.random.default_rng(seed), np.array(["z", "a", "m"])
    cost, proba, y = rng.random((20, 3, 3)), rng.dirichlet([1] * 3, 20), rng.integers(0, 3, 20)
    slow = [
        min(range(3), key=lambda j, p=p, c=c: p @ c[:, j]) for p, c in zip(proba, cost, strict=True)
    ]
    decided = costs.cheapest_decision(proba, cost, classes)
    assert decided.tolist() == classes[slow].tolist()
    paid = np.mean([c[i, j] for c, i, j in zip(cost, y, slow, strict=True)])
    constant = cost[np.arange(20), y].mean(axis=0).min()
    assert metrics.expected_cost(classes[y], decided, cost=cost, classes=classes) == pytest.approx(
        paid
    )
    assert metrics.savings(classes[y], decided, cost=cost, classes=classes) == pytest.approx(
        1 - paid / constant
    )


def test_scorers_and_routed_costs():
    X, y = blobs(apart=1)
    model, cv = LogisticRegression(), KFold(2, shuffle=True, random_state=0)
    predicted = cross_val_predict(model, X, y, cv=cv)
    by_row = costs.binary_costs(fp=1, fn=np.arange(len(y)))
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(
            model, X, y, cv=cv, scoring=metrics.cost_scorer(), params={"cost": by_row}
        )
    assert -routed.mean() == pytest.approx(metrics.expected_cost(y, predicted, cost=by_row))
    predicted, cost = model.fit(X, y).predict(X), [[0, 1], [5, 0]]
    assert metrics.savings_scorer(cost)(model, X, y) == metrics.savings(y, predicted, cost=cost)
    assert metrics.mean_balanced_accuracy_scorer(model, X, y) == pytest.approx(
        mean_recall(y, predicted)
    )
    assert metrics.worst_recall_scorer(model, X, y) == recall_score(y, predicted)


@given(seeds)
def test_the_curve_matches_trying_every_bonus(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(5), rng.integers(0, 5, 25)]
    scores = rng.integers(0, 4, (30, 5)) + 2 * np.eye(5)[y]  # with many ties
    contest, is_unseen = {"classes": np.arange(5), "unseen_classes": [1, 3]}, np.isin(y, [1, 3])
    slow = []
    for bonus in np.arange(-7.5, 8):
        predicted = (scores + bonus * np.array([0, 1, 0, 1, 0])).argmax(1)
        slow.append([mean_recall(y[kind], predicted[kind]) for kind in (~is_unseen, is_unseen)])
        assert metrics.generalized_accuracy(y, predicted, unseen_classes=[1, 3])[
            :2
        ] == pytest.approx(slow[-1])
    assert metrics.seen_unseen_area(y, scores, **contest) == pytest.approx(
        np.trapezoid(*np.array(slow).T)
    )
    assert metrics.unseen_accuracy(y, scores, **contest) == pytest.approx(slow[-1][1])


@given(st.integers(5, 12), st.integers(2, 5), st.booleans())
def test_each_class_is_unseen_exactly_once(n_classes, n_splits, generalized):
    y, unseen = np.arange(n_classes * 10) % n_classes, []
    for train, test in ZeroShotSplit(n_splits, generalized=generalized).split(y, y):
        assert sorted([*train, *test]) == list(range(len(y)))
        unseen += set(y[test]) - set(y[train])
        assert set(y[test]) & set(y[train]) == (set(y[train]) if generalized else set())
    assert sorted(unseen) == list(range(n_classes))
