"""Thresholds from held-out scores, and explanations."""

import copy
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, quick
from scipy.stats import betabinom, binom
from sklearn.metrics import precision_score, recall_score

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier
from skimbal._dcl._explanation import ShapleyValues
from skimbal._decisions import HeldOutCurve

DATA, (X, Y) = blobs((5000, 400), apart=1.8), blobs((15_000, 1200), apart=1.8, seed=1)
MEASURES = {
    "recall": lambda flagged: recall_score(Y, flagged),
    "precision": lambda flagged: precision_score(Y, flagged),
    "false_positive_rate": lambda flagged: flagged[Y == 0].mean(),
    "alert_rate": lambda flagged: flagged.mean(),
}


@pytest.fixture(
    scope="module", params=[DCLClassifier(random_state=0), CostSensitiveSVC(calibration=True)]
)
def fitted(request):
    return request.param.fit(*DATA)


def at(model, **point):
    return copy.copy(model).set_params(operating_point=point)


@pytest.mark.parametrize(
    "measure, target, slack",
    [
        ("recall", 0.9, 0.04),
        ("precision", 0.5, 0.07),
        ("false_positive_rate", 0.05, 0.01),
        ("alert_rate", 0.05, 0.01),
    ],
)
def test_targets_are_met_on_new_rows_without_a_refit(fitted, measure, target, slack):
    model = at(fitted, **{measure: target})
    flagged = model.predict(X)
    assert MEASURES[measure](flagged) == pytest.approx(target, abs=slack)
    assert_array_equal(flagged, model.decision_function(X) > 0)
    assert_array_equal(model.predict_proba(X[:9]), fitted.predict_proba(X[:9]))
    sure = MEASURES[measure](at(fitted, **{measure: target}, confidence=0.99).predict(X))
    assert sure > target if measure in ("recall", "precision") else sure < target


def test_the_point_is_saved_and_can_still_change(fitted, tmp_path):
    skimbal.save(at(fitted, recall=0.95), tmp_path / "model")
    loaded = skimbal.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), at(fitted, recall=0.95).predict(X))
    assert_array_equal(
        at(loaded, alert_rate=0.01).predict(X), at(fitted, alert_rate=0.01).predict(X)
    )


def test_bad_requests_are_named(fitted):
    for match, model in {
        "needs one of": at(fitted, recall=0.9, precision=0.5),
        r"must be in \[0, 1\]": at(fitted, recall=90),
        "at least 2995 held-out rare rows.*had 400": at(fitted, recall=0.999, confidence=0.95),
        "out of reach": at(fitted, precision=0.995, confidence=0.9),
        "Give one": at(fitted, recall=0.9).set_params(cost_matrix=1 - np.eye(2)),
    }.items():
        with pytest.raises(ValueError, match=match):
            model.predict(X[:5])
    with pytest.raises(ValueError, match="needs two classes"):
        quick(operating_point={"recall": 0.9}).fit(*blobs((30, 30, 30)))
    with pytest.raises(ValueError, match="needs calibration=True"):
        CostSensitiveSVC(operating_point={"recall": 0.9}).fit(*blobs())


@pytest.mark.parametrize("model", [quick(), CostSensitiveSVC(calibration=True)])
def test_confidence_counts_groups(model):
    data, point = blobs((400, 100)), {"recall": 0.9, "confidence": 0.95}
    assert model.set_params(operating_point=point).fit(*data).predict(data[0])[400:].mean() > 0.9
    with pytest.raises(ValueError, match=r"at least 29 .* had 20"):
        model.fit(*data, groups=np.arange(500) // 5)


def test_the_rare_class_is_the_one_that_is_recalled_whatever_its_name():
    names = np.array(["ok", "fraud"])
    model = quick(operating_point={"recall": 0.97}).fit(DATA[0], names[DATA[1]])
    assert 0.94 < recall_score(names[Y], model.predict(X), pos_label="fraud") < 0.995


def test_each_binary_attribute_gets_its_own_threshold():
    def labels(rows):
        return np.c_[rows[:, 2] + rows[:, 3] > 2, rows[:, 4] > 1, np.digitize(rows[:, 3], [-1, 1])]

    model = quick(operating_point={"alert_rate": 0.3}).fit(DATA[0], labels(DATA[0]))
    predicted = model.predict(X)
    assert_allclose(predicted[:, :2].mean(0), 0.3, atol=0.05)
    assert (predicted[:, 2] == labels(X)[:, 2]).mean() > 0.9


@given(n=st.integers(30, 300), target=st.floats(0.5, 0.9), seed=st.integers(0, 99))
def test_the_bound_is_the_order_statistics(n, target, seed):
    scores, codes = np.random.default_rng(seed).normal(size=2 * n), np.arange(2 * n) % 2
    curve = HeldOutCurve.from_scores(scores, codes == 1, np.ones(2 * n), np.arange(2 * n), 0.5)
    missed = max(k for k in range(n) if binom.cdf(k, n, 1 - target) <= 0.05)
    # If k are missed, the share of all rare rows that is found has a beta distribution.
    wanted = np.ceil(target * n - 1e-9)
    safe = [k for k in range(missed + 1) if betabinom.sf(wanted - 1, n, n - k, k + 1) >= 0.95]
    assert (
        scores[codes == 1] < curve.thresholds[curve.choose("recall", target, 0.95)]
    ).sum() == max(safe, default=0)


@given(n_columns=st.sampled_from([1, 3, 5, 12]), seed=st.integers(0, 99))
def test_shapley_values_match_all_orders(n_columns, seed):
    """Columns past the fifth do nothing; with those, orders are sampled, so only pairs interact."""
    x, average = torch.tensor(np.random.default_rng(seed).normal(size=(2, n_columns)))

    def function(rows):
        used = rows[:, :5]
        return used.sum(1).square() if n_columns > 5 else used.prod(1).tanh() + used[:, 0].exp()

    orders, slow = list(permutations(range(min(n_columns, 5)))), np.zeros(n_columns)
    for order in orders:
        row = average.clone()[None]
        for column in order:
            before, row[0, column] = function(row), x[column]
            slow[column] += float(function(row) - before) / len(orders)
    fast = ShapleyValues(function, np.arange(n_columns), average, n_columns)(x[None])
    assert_allclose(fast[0, :, 0], slow, atol=1e-9)


@pytest.mark.parametrize("n_noise", [1, 9])
def test_explanations_add_up_and_name_the_cause(n_noise):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, n_noise))).add_prefix("noise")
    frame["town"] = rng.choice([f"t{i}" for i in range(20)], 1500)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 500, 1500), "D")
    frame["note"] = [f"note on the case {i} {'urgent' * (i % 25 == 0)}" for i in range(1500)]
    causes = np.c_[frame.town == "t3", frame.day > "2021-04-20", frame.note.str.contains("urgent")]
    model = DCLClassifier(random_state=0).fit(frame, causes.any(1))
    values = model.explain(frame[:400])
    assert values.shape == (400, n_noise + 3)
    assert np.ptp(model.decision_function(frame[:400]) - values.sum(1)) < 1e-4
    single = causes[:400].sum(1) == 1
    assert (values.argmax(1) - n_noise == causes[:400].argmax(1))[single].mean() > 0.95


def test_several_classes_explain_the_predicted_one():
    data, y = blobs((100, 50, 30), apart=5)
    model = quick(max_epochs=10).fit(data, y)
    values, scores = model.explain(data), model.decision_function(data)
    assert (values.argmax(1) == y)[y > 0].mean() > 0.9
    for label in range(3):
        own = model.predict(data) == label
        assert np.ptp(scores[:, label] - model.explain(data, label).sum(1)) < 1e-4
        assert_allclose(values[own], model.explain(data, label)[own])


NAMES = np.array(["legit", "fraud"])


def sampled(sampler, y=DATA[1]):
    order = np.random.default_rng(0).permutation(len(y))[:2700]
    return sampler(random_state=0).fit_resample(DATA[0][order], y[order])


@pytest.mark.parametrize("model", [quick(), CostSensitiveSVC(calibration=True)])
@pytest.mark.parametrize("sampler", [RandomOverSampler, SMOTE])
def test_the_rare_class_and_its_frequency_are_known_behind_an_over_sampler(sampler, model):
    model.fit(*sampled(sampler, NAMES[DATA[1]]))
    assert MEASURES["recall"](at(model, recall=0.9).predict(X) == "fraud") == pytest.approx(
        0.9, abs=0.06
    )
    flagged = at(model, precision=0.3).predict(X) == "fraud"
    assert MEASURES["precision"](flagged) == pytest.approx(0.3, abs=0.06)


def test_after_an_under_sampler_the_user_is_asked_for_what_is_lost():
    data = sampled(RandomUnderSampler, NAMES[DATA[1]])
    with pytest.raises(ValueError, match=r'equally common.*"label"'):
        quick(operating_point={"recall": 0.9}).fit(*data)
    point = {"precision": 0.3, "label": "fraud"}
    with pytest.raises(ValueError, match=r"balanced.*prior="):
        quick(operating_point=point).fit(*data)
    stated = quick(operating_point=point, prior={"legit": 5000, "fraud": 400}).fit(*data)
    X_val, y_val = blobs((2500, 200), apart=1.8, seed=2)
    shown = quick(operating_point={"precision": 0.3}).fit(*data, X_val=X_val, y_val=NAMES[y_val])
    for model in stated, shown:
        assert MEASURES["precision"](model.predict(X) == "fraud") == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize("factor", [12.5, 5])
def test_class_weights_do_not_pass_for_frequencies(factor):
    model = quick(operating_point={"precision": 0.3}).fit(*DATA, np.where(DATA[1], factor, 1))
    assert MEASURES["precision"](model.predict(X)) == pytest.approx(0.3, abs=0.06)


def test_each_attribute_flags_its_rare_class_whatever_its_name():
    model = quick(operating_point={"recall": 0.9}).fit(DATA[0], NAMES[np.c_[DATA[1], DATA[1]]])
    assert_allclose((model.predict(X)[Y == 1] == "fraud").mean(axis=0), 0.9, atol=0.05)


def test_a_label_names_the_class_or_classes_to_flag(tmp_path):
    (data, y), (new, truth) = (blobs((2000, 300, 200), apart=2, seed=seed) for seed in (0, 1))
    model = quick().fit(data, y)
    for label in 0, 2, [1, 2]:
        wanted = np.isin(truth, label)
        found = at(model, recall=0.95, label=label).predict(new)
        assert np.isin(found, label)[wanted].mean() == pytest.approx(0.95, abs=0.04)
        assert_array_equal(
            at(model, recall=0.95, label=label).decision_function(new).argmax(1), found
        )
        skimbal.save(at(model, alert_rate=0.1, label=label), tmp_path / "model")
        flagged = np.isin(skimbal.load(tmp_path / "model").predict(new), label)
        assert flagged.mean() == pytest.approx(0.1, abs=0.03)
    for match, label in ("has the label 7", 7), ("no class unflagged", [0, 1, 2]), ("empty", []):
        with pytest.raises(ValueError, match=match):
            at(model, recall=0.9, label=label).predict(new)


def test_uneven_weights_are_less_evidence():
    n_missed = 0
    for seed in range(200):
        rng, positive = np.random.default_rng(seed), np.arange(2000) < 1000
        rows = positive, rng.lognormal(0, 2, 2000), np.arange(2000)
        curve = HeldOutCurve.from_scores(rng.random(2000), *rows, 0.5)
        if curve.n_positive >= 14:  # with fewer, the request is refused
            n_missed += curve.thresholds[curve.choose("recall", 0.8, 0.95)] > 0.2
    assert n_missed <= 10
    weights = np.random.default_rng(0).lognormal(0, 2, 5400)
    with pytest.raises(ValueError, match="needs at least 149"):
        quick(operating_point={"recall": 0.98, "confidence": 0.95}).fit(*DATA, weights)


def test_the_threshold_does_not_depend_on_having_a_prior():
    model = quick(operating_point={"recall": 0.8}).fit(*DATA)
    assert_array_equal(model.predict(X), copy.copy(model).set_params(prior=None).predict(X))


def test_two_classes_are_explained_for_the_class_that_is_named():
    model = quick().fit(DATA[0], NAMES[DATA[1]])
    fraud, legit = (model.explain(X[-20:], label=name) for name in ("fraud", "legit"))
    assert fraud[:, 1].mean() > 0
    assert_allclose(fraud, -legit)
    assert_allclose(model.explain(X[-20:]), legit)
