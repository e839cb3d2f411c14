"""DCLClassifier: curricula, several attributes, probabilities and decisions."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, quick
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics import confusion_matrix, log_loss, recall_score
from sklearn.model_selection import cross_val_score
from skorch.callbacks import EarlyStopping

from skimbal import DCLClassifier, presets
from skimbal._decisions._calibration import fit_weights
from skimbal._inputs import Bands, group_by_width
from skimbal.losses import easy_anchor_triplet_loss

RARE, RARE_TEST = (blobs((n * 49, n), apart=1.5, seed=seed) for n, seed in ((100, 0), (400, 1)))


@pytest.fixture(scope="module")
def fitted():
    return DCLClassifier(random_state=0).fit(*RARE)


def changed(model, **params):
    return copy.copy(model).set_params(**params)


def test_the_default_is_near_the_best_possible(fitted):
    assert fitted.score(*RARE_TEST) > 0.83  # the Bayes rule gets 0.856


def test_probabilities_are_frequencies_and_decisions_are_balanced(fitted):
    X, y = RARE_TEST
    proba, balanced = fitted.predict_proba(X), changed(fitted, prior="balanced").predict_proba(X)
    assert_array_equal(proba, changed(fitted, prior="empirical").predict_proba(X))
    assert_array_equal(fitted.predict(X), balanced.argmax(1))
    assert proba[:, 1].mean() == pytest.approx(0.02, abs=0.005)
    assert log_loss(y, proba) < log_loss(y, balanced) / 3


def test_priors_and_class_weights_follow_bayes_rule(fitted):
    X = RARE_TEST[0][:50]
    odds = fitted.decision_function(X)
    for shift, params in [
        (-np.log(49), {"prior": "empirical"}),
        (np.log(3), {"prior": [0.25, 0.75]}),
        (np.log(3), {"prior": {1: 3, 0: 1}}),
        (np.log(5), {"class_weight": {1: 5}}),
        (0, {"prior": "empirical", "class_weight": {1: 49}}),
        (0, {"class_weight": "balanced"}),
    ]:
        assert_allclose(changed(fitted, **params).decision_function(X), odds + shift, atol=1e-9)


def test_costs_decide_and_rarity_is_paid_for_once(fitted):
    X = RARE_TEST[0]
    assert_array_equal(changed(fitted, cost_matrix=[[0, 1], [49, 0]]).predict(X), fitted.predict(X))
    plain = changed(fitted, cost_matrix=1 - np.eye(2), prior="balanced")
    assert_array_equal(plain.predict(X), fitted.predict(X))


def test_raising_a_cost_lowers_that_confusion():
    X, y = blobs((200, 100, 50), apart=1)
    y = np.array(["b", "c", "a"])[y]
    model = quick(max_epochs=10).fit(X, y)
    cost = pd.DataFrame(1 - np.eye(3), index=list("cab"), columns=list("cab"))
    before = confusion_matrix(y, changed(model, cost_matrix=cost).predict(X))
    cost.loc["a", "b"] = 20
    assert confusion_matrix(y, changed(model, cost_matrix=cost).predict(X))[0, 1] < before[0, 1]
    assert_array_equal(model.predict(X), model.classes_[model.decision_function(X).argmax(1)])


@pytest.mark.parametrize(
    "match, params",
    {
        "must have shape": {"cost_matrix": np.ones((3, 3))},
        "NaN": {"cost_matrix": [[0, np.nan], [1, 0]]},
        r"labels \[1\].*renumbered y": {"cost_matrix": pd.DataFrame(np.eye(2), [0, 2], [0, 2])},
        "not negative": {"prior": [-1, 2]},
        "has the classes": {"class_weight": {"1": 5}},
        "must be one of": {"sampling_scheduler": "convax"},
        "must not be negative": {"loss_scheduler": lambda t: -1},
        "X_val": {"validation_fraction": 0, "callbacks": [EarlyStopping()]},
    }.items(),
)
def test_bad_settings_are_named(match, params):
    with pytest.raises(ValueError, match=match):
        quick(**params).fit(*blobs())


@pytest.mark.parametrize("loss", ["cross_entropy", "balanced_softmax", "focal", "class_balanced"])
@pytest.mark.parametrize("sampling", ["draw", "select"])
def test_rarity_is_corrected_exactly_once(loss, sampling):
    """With no calibration to hide a mistake, two mirror-image classes get equal recall."""
    model = quick(backbone="linear", loss=loss, sampling=sampling, calibration=False, n_members=1)
    model.set_params(sampling_scheduler=0.5, max_epochs=15, lr=0.05).fit(*RARE)
    recalls = recall_score(RARE_TEST[1], model.predict(RARE_TEST[0]), average=None)
    assert np.ptp(recalls) < 0.1


def test_ldam_learns():
    assert DCLClassifier(loss="ldam", random_state=0).fit(*RARE).score(*RARE_TEST) > 0.8


@pytest.mark.parametrize(
    "name, rebalances, n_rows",
    [
        ("cross_entropy", False, 5000),
        ("crl", False, 5000),
        ("dcl", True, 5000),
        ("selective_learning", True, 5000),
        ("cost_sensitive", True, 5000),
        ("over_sampling", True, 9800),
        ("under_sampling", True, 200),
    ],
)
def test_presets_are_the_bare_methods(name, rebalances, n_rows):
    model = getattr(presets, name)(backbone="linear", max_epochs=12, batch_size=100, lr=0.03)
    model.set_params(random_state=0).fit(*RARE)
    assert (recall_score(RARE_TEST[1], model.predict(RARE_TEST[0])) > 0.55) == rebalances
    assert model.history_[-1, "train_batch_count"] == n_rows / 100
    assert "valid_loss" not in model.history_[-1]
    assert (model.history_[-1, "triplet_loss"] > 0) == (name in ("crl", "dcl"))


def test_history_records_both_curricula_and_both_losses():
    model = presets.dcl(max_epochs=3, sampling_scheduler=lambda t: 1 - t**2, loss_scheduler=0.5)
    history = model.fit(*blobs()).history_
    assert history[:, "sampling_curriculum"] == [1, 0.75, 0]
    assert history[:, "loss_curriculum"] == [0.5] * 3
    for row in history:
        assert row["train_loss"] == pytest.approx(
            row["classification_loss"] + row["triplet_loss"] / 2
        )


@pytest.mark.parametrize("make", [DCLClassifier, presets.dcl, presets.over_sampling])
def test_attributes_of_any_size_with_gaps(make):
    X = np.random.default_rng(0).normal(size=(400, 4))
    truth = np.c_[
        np.where(X[:, 0] > 1, 1, -1), np.digitize(X[:, 1], [-0.5, 0.5]) * 5, -np.ones(400)
    ]
    y = np.where(np.random.default_rng(1).random(truth.shape) < 0.2, np.nan, truth)
    model = make(random_state=0).fit(X, y)
    assert [c.tolist() for c in model.classes_] == [[-1, 1], [0, 5, 10], [-1, 1]]
    assert [p.shape[1] for p in model.predict_proba(X)] == [2, 3, 2]
    assert (model.predict(X)[:, 2] == -1).all()
    assert model.score(X, y) > 0.9 and model.score(X, truth) > 0.9


def test_each_attribute_has_its_own_layer_weights_and_costs():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = pd.DataFrame(X > 0.5)
    model = presets.dcl(max_epochs=10, random_state=0).fit(X, y)
    assert model.transform(X).shape == (200, 3 * 64)
    fair = [[0, 1], [1, 0]]
    costly = changed(model, cost_matrix=[fair, [[0, 0], [1, 0]], fair]).predict(X)
    assert costly[:, 1].all() and (costly[:, 0] == model.predict(X)[:, 0]).all()
    weighted = changed(model, class_weight=[{}, {True: np.e}, {}]).decision_function(X)
    assert_allclose(weighted - model.decision_function(X), np.tile([0, 1, 0], (200, 1)), atol=1e-9)
    assert (
        cross_val_score(quick(max_epochs=10), X, y, cv=2, scoring="average_precision").min() > 0.7
    )


def test_text_attributes():
    X, y = blobs()
    frame = pd.DataFrame({"kind": np.array(["ok", "bad"])[y], "count": y * 7})
    assert quick(max_epochs=20).fit(X, frame).score(X, frame) > 0.9


def test_classes_of_one_or_two_rows_are_learned():
    X, y = blobs((200, 2, 1), apart=10)
    assert_array_equal(DCLClassifier(random_state=0).fit(X, y).predict(X[-3:]), [1, 1, 2])


@given(seed=st.integers(0, 1000), c=st.integers(2, 4), sharp=st.sampled_from([0.1, 1.0, 30.0]))
def test_calibration_matches_a_general_optimiser(seed, c, sharp):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(c), rng.integers(0, c, 40)]
    z, w = (rng.normal(size=(len(y), c)) + 2 * np.eye(c)[y]) * sharp, rng.uniform(0.5, 2, len(y))
    counts = torch.tensor(rng.integers(1, 500, (1, c))).double()
    rarity = np.log(counts[0].numpy()) - np.log(counts[0].numpy()).mean()
    precision = np.linalg.inv(block_diag(1, 0.4**2 * np.eye(c) + 0.3**2 * np.outer(rarity, rarity)))
    evidence = c**2 / (1 / np.bincount(y)).sum()

    def objective(theta):
        losses = -log_softmax(theta[0] * z + theta[1:], axis=1)[np.arange(len(y)), y]
        balanced = np.mean([np.average(losses[y == k], weights=w[y == k]) for k in range(c)])
        away = theta - np.eye(c + 1)[0]
        return evidence * balanced + away @ precision @ away / 2

    slow = minimize(
        objective, np.ones(c + 1), bounds=[(0.05, None)] + [(None, None)] * c, tol=1e-12
    ).x
    scale, bias, *_ = fit_weights(torch.tensor(z)[None, :, None], y[:, None], w, counts)
    assert_allclose(np.r_[scale[0], bias[0]], slow, atol=5e-3)


def wide_and_narrow():
    X, wide = blobs([8] * 150, width=75, apart=6)
    Y = np.c_[X[:, 0] > 1, wide, np.digitize(X[:, 1], [-1, 1]), X[:, 2] > 1].astype(float)
    Y[::7, 1] = Y[::5, 0] = np.nan
    return X, Y


def test_attributes_are_not_padded_to_a_far_wider_one():
    X, Y = wide_and_narrow()
    model = DCLClassifier(random_state=0).fit(X, Y)
    assert [head.shape[1:] for head in model.net_.module_.heads] == [(1, 150), (3, 3)]
    assert [own.shape[1] for own in model.predict_proba(X)] == [2, 150, 3, 2]
    assert ((model.predict(X) == Y).sum(0) / np.isfinite(Y).sum(0) > 0.85).all()


@pytest.mark.parametrize("loss_scheduler", [None, 0.5])
@pytest.mark.parametrize("loss", ["balanced_softmax", "ldam"])
def test_bands_give_the_losses_of_padded_attributes(loss, loss_scheduler):
    X, Y = wide_and_narrow()
    settings = {"loss": loss, "loss_scheduler": loss_scheduler, "sampling_scheduler": 0.5}
    model = quick(n_members=2, sampling="draw", max_epochs=1, **settings).fit(X, Y)
    network, objective = model.net_.module_, model.net_.criterion_
    rows = model.net_.get_dataset(X, model._labels.encode(Y))[np.arange(0, 1200, 19)]
    rows.members = np.ones((64, 2), dtype=bool)
    (logits, embedding), target = network(rows.features()), torch.from_numpy(rows.targets())
    padded = network.padded(logits.flatten(0, 1)).unflatten(0, (64, 2))
    shown = torch.zeros(2, 4, 150)
    for band, own in zip(network.bands, objective.shown, strict=True):
        shown[:, band.attributes, : own.shape[1]] = own.unflatten(0, (2, -1))
    _, classification, triplets = objective(network, logits, embedding, target)
    padded = padded.flatten(1, 2)
    torch.testing.assert_close(classification, objective.loss(padded, target, shown.flatten(0, 1)))
    if loss_scheduler:
        expected = easy_anchor_triplet_loss(embedding.flatten(1, 2), padded, target)
        torch.testing.assert_close(triplets, expected)


def test_bands_decide_as_padded_attributes_do():
    X, Y = wide_and_narrow()
    costs = [[[0, 1], [9, 0]], 1 - np.eye(150), 1 - np.eye(3), [[0, 5], [1, 0]]]
    model = quick().fit(X, Y)
    for params in {"cost_matrix": costs}, {"operating_point": {"recall": 0.9}}:
        own = changed(model, **params)
        codes, proba = own._decide_in_torch(own._forward(X))
        assert_array_equal(own.predict(X), own._labels.decode(codes.numpy()))
        for j, found in enumerate(own.predict_proba(X)):
            assert_allclose(found, proba[:, j, : found.shape[1]], atol=1e-9)
    assert model.explain(X[:1]).shape == (1, 75, 4)


@given(st.lists(st.sampled_from([2, 3, 40, 300, 2000]), min_size=1, max_size=12))
def test_bands_hold_every_attribute_with_little_padding(sizes):
    bands = Bands(sizes, group_by_width(sizes))
    table = torch.rand(len(sizes), max(sizes))
    logits = bands.join([band.of(table)[None] for band in bands])
    assert logits.numel() <= 2 * sum(sizes) + 256 * len(bands)
    for own, row, size in zip(bands.by_attribute(bands.split(logits)), table, sizes, strict=True):
        assert own[0].equal(row[:size])
