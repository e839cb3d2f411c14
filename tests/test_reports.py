"""A fit's report on itself, its estimate of a prior, and rows with no label."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, each_estimator, output, quick
from scipy.stats import norm
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score
from sklearn.model_selection import KFold, TimeSeriesSplit

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier
from skimbal._decisions import Evidence, HeldOutCurve, fit_weights
from skimbal.datasets import make_long_tail
from skimbal.model_selection import ZeroShotSplit

MEASURES = ["recall", "precision", "average_precision"]
DATA, NEW = blobs((1500, 150), apart=2), blobs((15_000, 1500), apart=2, seed=1)
each_classifier = pytest.mark.parametrize(
    "model", [quick(), CostSensitiveSVC(calibration=True)], ids=["dcl", "svm"]
)


@pytest.fixture(scope="module", params=[quick(), CostSensitiveSVC(calibration=True)])
def fitted(request):
    return request.param.fit(*DATA)


def with_params(model, **params):
    return copy.copy(model).set_params(**params)


def figures(positive, flagged, scores, weights=None):
    return [
        recall_score(positive, flagged, sample_weight=weights),
        precision_score(positive, flagged, sample_weight=weights),
        average_precision_score(positive, scores, sample_weight=weights),
    ]


def ends(line):
    return (line[[f"{name}_{end}" for name in MEASURES]].to_numpy() for end in ("low", "high"))


def assert_covers(model, X, y, label=1):
    truth = figures(y == label, model.predict(X) == label, model.predict_proba(X)[:, label])
    low, high = ends(model.report().loc[label])
    assert_allclose(truth, np.clip(truth, low, high), atol=0.02)  # one in twenty falls outside


def assert_follows_the_threshold(model, X, y, weights=None):
    line, scores = model.report().loc[1], model.held_out_proba_[:, 1]
    assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] > line.threshold)
    assert_allclose(line[MEASURES], figures(y, scores > line.threshold, scores, weights), 1e-5)


SETTINGS = [
    {},
    {"prior": "empirical"},
    {"prior": "balanced"},
    {"class_weight": {1: 3}},
    {"cost_matrix": [[0, 1], [4, 0]]},
    {"operating_point": {"recall": 0.95}},
    {"operating_point": {"precision": 0.5, "confidence": 0.9}},
]


@pytest.mark.parametrize("params", SETTINGS, ids=str)
def test_the_report_follows_the_decisions_in_force(fitted, params):
    model = with_params(fitted, **params)
    assert_follows_the_threshold(model, *DATA)
    assert model.report().threshold.sum() == pytest.approx(1)
    assert model.report()[["rows", "held_out"]].to_numpy().tolist() == [[1500, 1500], [150, 150]]


@pytest.mark.parametrize("point", [None, {"recall": 0.9}])
def test_the_report_is_of_the_untouched_output_where_there_is_no_prior(point):
    assert_follows_the_threshold(quick(prior=None, operating_point=point).fit(*DATA), *DATA)


def test_a_stated_prior_sets_the_precision(fitted):
    model = with_params(fitted, prior=[0.7, 0.3])
    assert_follows_the_threshold(model, *DATA, np.where(DATA[1], 0.3 / 150, 0.7 / 1500))
    assert_allclose(model.report().frequency, [0.7, 0.3])
    assert_covers(model, *blobs((7000, 3000), apart=2, seed=1))


def test_the_intervals_cover_new_rows_and_are_saved(fitted, tmp_path):
    assert_covers(fitted, *NEW)
    skimbal.save(fitted, tmp_path / "model")
    loaded = skimbal.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.report(), fitted.report())
    assert_allclose(loaded.estimate_prior(NEW[0][::9]), fitted.estimate_prior(NEW[0][::9]))


@each_classifier
def test_weights_count_and_uneven_ones_are_less_evidence(model):
    weights = np.random.default_rng(0).lognormal(0, 1.5, 1650)
    plain = np.subtract(*ends(model.fit(*DATA).report().loc[1]))
    assert_follows_the_threshold(model.fit(*DATA, weights), *DATA, weights)
    assert (np.subtract(*ends(model.report().loc[1])) / plain > 1.2).all()


@each_classifier
def test_a_group_is_one_piece_of_evidence(model):
    X, y = blobs((200, 25), apart=1.5)
    groups = np.arange(225).repeat(6)
    visits = X[groups] + np.random.default_rng(0).normal(0, 0.3, (1350, 5))
    line = model.fit(visits, y[groups], groups=groups).report().loc[1]
    assert (line.rows, line.held_out) == (150, 25)
    by_row = model.fit(*blobs((1200, 150), apart=1.5)).report().loc[1]
    assert (np.subtract(*ends(line)) / np.subtract(*ends(by_row)) > 1.4).all()


def test_near_copies_count_once_but_people_of_one_age_do_not():
    rng, y = np.random.default_rng(0), np.arange(600) % 10 == 0
    people = pd.DataFrame({name: rng.choice(list("abcdefgh"), 600) for name in "uvwx"})
    people = people.assign(age=rng.integers(30, 45, 600), children=rng.integers(0, 3, 600))
    report = quick(blend=None).fit(people, y).report()
    assert (report.held_out > 0.95 * report.rows).all()
    copies = rng.normal(size=(150, 5)).repeat(4, 0) + rng.normal(0, 0.01, (600, 5))
    report = quick(blend=None).fit(copies, y[:150].repeat(4)).report()
    assert (report.held_out < 0.3 * report.rows).all()


@each_classifier
def test_a_samplers_rows_do_not_count(model):
    order = np.random.default_rng(0).permutation(1650)
    X, y = DATA[0][order], DATA[1][order]
    report = model.fit(*SMOTE(random_state=0).fit_resample(X, y)).report()
    assert report.rows.tolist() == [1500, 150]
    assert_covers(model, *NEW)
    model.fit(*RandomUnderSampler(random_state=0).fit_resample(X, y))
    assert model.estimate_prior(NEW[0])[1] == pytest.approx(1 / 11, abs=0.03)


def test_a_sample_of_the_common_rows_stands_for_all():
    X, y = blobs((60_000, 600), width=2, apart=2.5)
    model = quick(max_epochs=1, blend=None).fit(X, y)
    assert model.report().held_out[0] < model.report().rows[0] == 60_000
    assert_covers(model, *blobs((60_000, 600), width=2, apart=2.5, seed=1))


@each_classifier
def test_a_class_that_was_never_held_out_says_so(model):
    X, y = blobs((200, 40, 2))
    names = np.array(["ok", "dent", "crack"])
    report = model.fit(X, names[y]).report()
    assert_array_equal(report.index, model.classes_)
    assert report.loc["crack", ["rows", "held_out"]].tolist() == [2, 0]
    assert report.loc["crack", "recall":].isna().all()
    assert report.loc["dent", "recall":"average_precision_high"].notna().all()
    assert model.estimate_prior(X)[0] < 0.05
    report = model.fit(X[y != 1], y[y != 1]).report()
    assert report[["precision", "average_precision"]].isna().all(axis=None)


@each_classifier
def test_a_class_with_no_weight_keeps_its_line(model):
    X, y = blobs((100, 30, 20))
    report = model.fit(X, y, sample_weight=y != 1).report()
    assert report.held_out.tolist() == [100, 0, 20]
    assert report.recall[2] > 0.7


def test_several_classes_have_a_threshold_only_at_an_operating_point():
    (X, y), (new, truth) = (blobs((600 * n, 150 * n, 90 * n), apart=2, seed=n) for n in (1, 10))
    model = quick().fit(X, y)
    assert model.report().threshold.isna().all()
    assert_covers(model, new, truth, label=2)
    for label in [2], [1, 2]:
        model.set_params(operating_point={"recall": 0.9, "label": label})
        flagged = model.predict_proba(new)[:, label].sum(1) > model.report().threshold[2]
        assert_array_equal(flagged, np.isin(model.predict(new), label))


def test_several_attributes():
    X = DATA[0]
    y = np.where(X[:, 2:] > 1.2, 1.0, 0.0)
    y[::2, 0] = np.nan
    model = quick(operating_point={"recall": 0.8}).fit(X, y)
    report = model.report()
    assert_array_equal(report.index, model.classes_)
    assert_array_equal(report.rows, np.nansum(y, axis=0))
    assert_array_equal(model.predict(X), model.predict_proba(X) > report.threshold.to_numpy())
    assert_allclose(report.recall, 0.8, atol=0.02)
    moved = NEW[0][NEW[0][:, 3] > 0]
    prior = model.estimate_prior(moved)
    assert_allclose(np.array(prior)[:, 1], (moved[:, 2:] > 1.2).mean(0), atol=0.05)
    assert_allclose(model.set_params(prior=prior).report().frequency, np.array(prior)[:, 1])

    wide = np.c_[np.digitize(X[:, 2], np.linspace(-2, 2, 299)), X[:, 3] > 1]
    model = quick(max_epochs=1, blend=None).fit(X, wide)
    scores = model.held_out_proba_[1][:, 1]
    held = ~np.isnan(scores)
    precision = model.report().average_precision[1, 1]
    assert precision == pytest.approx(average_precision_score(wide[held, 1], scores[held]), 0.01)


def test_validation_rows_are_the_ones_reported_on():
    X_val, y_val = blobs((500, 100), apart=2, seed=2)
    given = np.r_[np.full(10, np.nan), y_val]
    model = quick().fit(*DATA, X_val=np.r_[NEW[0][:10], X_val], y_val=given)
    truth = figures(y_val, model.predict(X_val), model.predict_proba(X_val)[:, 1])
    assert model.report().held_out.tolist() == [500, 100]
    assert_allclose(model.report().loc[1, MEASURES], truth, atol=0.03)


def test_without_held_out_scores_the_cause_is_named():
    for model in quick(calibration=False), CostSensitiveSVC():
        with pytest.raises(NotFittedError):
            model.report()
        assert not hasattr(model.fit(*blobs()), "held_out_proba_")
        with pytest.raises(ValueError, match="calibration"):
            model.report()
        with pytest.raises(ValueError, match="calibration"):
            model.estimate_prior(blobs()[0])
    with pytest.raises(ValueError, match="prior needs calibration=True"):
        CostSensitiveSVC(prior=[0.9, 0.1]).fit(*blobs())


@pytest.mark.parametrize("n_rare", [300, 3000])
def test_a_changed_prior_is_found(fitted, n_rare):
    X, y = blobs((10_000 - n_rare, n_rare), apart=2, seed=2)
    prior = fitted.estimate_prior(X)
    assert prior.sum() == pytest.approx(1)
    assert prior[1] == pytest.approx(y.mean(), rel=0.25)
    adapted = with_params(fitted, prior=prior)
    errors = [abs(model.predict_proba(X)[:, 1].mean() - y.mean()) for model in (adapted, fitted)]
    assert errors[0] < errors[1] / 2
    assert_array_equal(adapted.estimate_prior(X), prior)
    assert 0 < fitted.estimate_prior(X[y == 0])[1] < 0.01


def test_the_prior_of_several_classes_is_found():
    model = quick().fit(*blobs((600, 200, 60), apart=2.5))
    X, _ = blobs((1000, 500, 3500), apart=2.5, seed=1)
    assert_allclose(model.estimate_prior(X), [0.2, 0.1, 0.7], atol=0.05)


def test_scores_that_drift_by_period_are_not_taken_for_a_changed_prior():
    rng, month = np.random.default_rng(0), np.arange(6000) // 1000
    y = rng.random(6000) < 0.05
    X = rng.normal(size=(6000, 1)) + (y + np.array([0, 0.6, -0.6, 0.6, -0.6, -0.5])[month])[:, None]
    blind, aware = (
        quick(cv=cv, blend=None).fit(X[:5000], y[:5000]).estimate_prior(X[5000:])[1]
        for cv in (None, TimeSeriesSplit(4))
    )
    assert blind < 0.02 < aware < 0.1


def test_a_model_that_tells_little_does_not_rule_the_rare_class_out():
    model = quick(blend=None).fit(*blobs((500, 25), apart=0.5))
    for seed in range(1, 9):
        assert 0.005 < model.estimate_prior(blobs((500, 25), apart=0.5, seed=seed)[0])[1] < 0.3


def evidence_of(positive, weights=None, units=None, periods=None):
    numbers = np.arange(len(positive))
    weights = np.ones(len(positive)) if weights is None else weights
    units, periods = (
        numbers if units is None else units,
        0 * numbers if periods is None else periods,
    )
    return Evidence(positive.astype(int), weights, units, periods, known_frequencies=False)


def estimates(evidence, scores, threshold):
    positive = evidence.labels == 1
    return np.array(
        [
            evidence.recall(positive, scores > threshold),
            evidence.precision(positive, scores > threshold),
            evidence.average_precision(positive, scores),
        ]
    )


@given(n=st.integers(5, 60), seed=st.integers(0, 999))
def test_the_figures_are_scikit_learns_with_ties_and_weights(n, seed):
    rng, positive = np.random.default_rng(seed), np.arange(n) % 3 == 0
    scores, weights = np.r_[1, rng.integers(0, 6, n - 1)], rng.lognormal(size=n)
    value, low, high = estimates(evidence_of(positive, weights), scores, 0).T
    assert_allclose(value, figures(positive, scores > 0, scores, weights))
    assert ((low >= 0) & (low <= value) & (value <= high) & (high <= 1) & (low < high)).all()


@pytest.mark.parametrize("n_rare, n_visits", [(20, 1), (200, 1), (6, 10), (40, 10)])
def test_intervals_are_as_wide_as_the_figures_vary(n_rare, n_visits):
    def draw(seed, n_rare):
        rng, units = np.random.default_rng(seed), np.arange(10 * n_rare).repeat(n_visits)
        scores = 0.8 * rng.normal(size=10 * n_rare)[units] + rng.normal(0, 0.6, len(units))
        positive = (rng.random(10 * n_rare) < 0.1)[units] | (units == 0)
        return estimates(evidence_of(positive, units=units), scores + 1.5 * positive, 1)

    truth = draw(0, 50_000 // n_visits)[:, 0]
    value, low, high = np.array([draw(seed, n_rare) for seed in range(200)]).transpose(2, 0, 1)
    assert (((low <= truth) & (truth <= high)).mean(0) >= 0.9).all()
    assert (np.median(high - low, axis=0) < 1.5 * 4 * value.std(0)).all()


def test_groups_of_nearly_one_size_count_like_equal_ones():
    positive, flagged = np.ones(60, dtype=bool), np.arange(60) % 10 > 0
    equal, uneven = (
        evidence_of(positive, units=np.repeat([0, 1, 2], sizes)).recall(positive, flagged)
        for sizes in ([20, 20, 20], [19, 20, 21])
    )
    assert_allclose(uneven, equal, atol=0.02)


def drifting_scores(rng, drift):
    periods, positive = np.arange(8000) // 2000, np.arange(8000) % 2 == 0
    return rng.normal(size=8000) + rng.normal(0, drift, 4)[periods], positive, periods


@pytest.mark.parametrize("measure, target", [("recall", 0.8), ("false_positive_rate", 0.2)])
def test_a_bound_allows_for_the_variation_between_periods(measure, target):
    held, reached = [], []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        scores, positive, periods = drifting_scores(rng, 0.3)
        rows, later = (scores, positive, np.ones(8000), np.arange(8000), 0.5), rng.normal(0, 0.3)
        curves = HeldOutCurve.from_scores(*rows), HeldOutCurve.from_scores(*rows, periods)
        rates = norm.sf(
            [own.thresholds[own.choose(measure, target, 0.95)] for own in curves], later
        )
        held.append(rates >= target if measure == "recall" else rates <= target)
        _, low, high = evidence_of(positive, periods=periods).recall(positive, scores > 0)
        reached.append(low <= norm.sf(0, later) <= high)
    blind, aware = np.mean(held, axis=0)
    assert blind < 0.8 and aware >= 0.9 and np.mean(reached) >= 0.9


def test_a_recall_allows_for_a_drift_that_only_the_common_rows_show():
    scores, positive, periods = drifting_scores(np.random.default_rng(0), 0)
    recalls = []
    for drift in 0, 0.4:
        moved = scores + ~positive * np.array([drift, -drift, drift, -drift])[periods]
        curve = HeldOutCurve.from_scores(
            moved, positive, np.ones(8000), np.arange(8000), 0.5, periods
        )
        recalls.append(norm.sf(curve.thresholds[curve.choose("recall", 0.8, 0.95)], -drift))
    assert 0.8 < recalls[0] < 0.86 and recalls[1] > 0.8


def test_periods_that_differ_only_by_chance_seldom_widen_an_interval():
    ratios = []
    for seed in range(50):
        scores, positive, periods = drifting_scores(np.random.default_rng(seed), 0)
        both = (estimates(evidence_of(positive, periods=own), scores, 0) for own in (periods, None))
        ratios.append(np.divide(*(np.ptp(own, axis=1) for own in both)))
    assert_allclose(np.median(ratios, axis=0), 1, atol=0.2)


def test_a_fit_in_time_order_knows_its_periods(tmp_path):
    rng, month = np.random.default_rng(0), np.arange(5000) // 1000
    y = rng.random(5000) < 0.2
    X = rng.normal(size=(5000, 2)) + (y * np.array([2, 2, 0.7, 2, 1])[month])[:, None]
    point = {"recall": 0.7, "confidence": 0.9}
    shuffled, ordered = (
        quick(cv=cv, operating_point=point).fit(X, y)
        for cv in (KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(4))
    )
    hard = y & (month == 2)
    assert shuffled.predict(X[hard]).mean() < 0.5 < 0.65 < ordered.predict(X[hard]).mean()
    skimbal.save(ordered.set_params(operating_point=None), tmp_path / "model")
    for model, wide in (shuffled, False), (skimbal.load(tmp_path / "model"), True):
        line = model.report().loc[True]
        assert (line.recall - line.recall_low > 0.15) == wide


def test_weighing_useless_members_does_not_make_them_look_useful():
    y, same_rows, cross_fitted = (np.arange(200) < 15).astype(int), [], []
    for seed in range(60):
        logits = torch.tensor(np.random.default_rng(seed).normal(0, 0.5, (8, 200, 1, 2)))
        labels = y[:, None], np.ones(200), torch.tensor([[185, 15]])
        found = fit_weights(logits, *labels, [1 / 8] * 8, 0.1 * np.eye(8), groups=np.arange(200))
        mixed = torch.einsum("am,mrac->rac", found.models, logits)
        same_rows.append(roc_auc_score(y, mixed[:, 0].diff()))
        cross_fitted.append(
            roc_auc_score(y, found.cross_fitted(logits, found.models > 0)[:, 0].diff())
        )
    assert np.mean(same_rows) > 0.58
    assert np.mean(cross_fitted) == pytest.approx(0.5, abs=0.03)


@each_estimator
def test_a_row_with_no_label_is_like_one_with_no_weight(cls):
    X, y = blobs()
    known = np.arange(120) % 4 > 0
    expected = output(quick(cls).fit(X, y, known * 1.0), X)
    assert_allclose(output(quick(cls).fit(X, np.where(known, y, np.nan)), X), expected, atol=0.2)


@pytest.mark.parametrize(
    "wrap", [list, np.array, pd.Series, lambda y: pd.Series(y, dtype="category")]
)
@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("model", [quick(cv=3), CostSensitiveSVC(calibration=True)])
def test_missing_labels_in_any_container(model, missing, wrap):
    X, y = blobs()
    known = np.arange(120) % 4 > 0
    labels = np.where(known, np.array(["ok", "rare"], dtype=object)[y], missing)
    model.fit(X, wrap(labels))
    assert model.classes_.tolist() == ["ok", "rare"]
    assert_array_equal(np.isnan(model.held_out_proba_[:, 1]), ~known)
    assert model.score(X, wrap(labels)) == model.score(X[known], labels[known]) > 0.8


def test_whole_labels_stay_whole_beside_missing_ones():
    X, y = blobs()
    labels = pd.Series(y, dtype="Int64").mask(np.arange(120) % 4 == 0)
    assert CostSensitiveSVC().fit(X, labels).predict(X).dtype.kind == "i"


def test_helpers_leave_out_rows_with_no_label():
    X, y = blobs((20, 20, 20, 20))
    y = np.where(np.arange(80) % 5, y, np.nan)
    assert np.bincount(make_long_tail(X, y, ratio=8)[1].astype(int)).tolist() == [16, 8, 4, 2]
    for train, test in ZeroShotSplit(2, random_state=0).split(X, y):
        assert not np.isnan(y[np.r_[train, test]]).any()
        assert len(np.unique(y[train])) == 2


def test_the_default_model_reports_on_a_raw_frame_with_five_rare_rows():
    rng, y = np.random.default_rng(0), np.arange(300) % 60 == 0
    X = pd.DataFrame({"shop": rng.choice(["a", "b", None], 300), "sum": rng.normal(4 * y)})
    line = DCLClassifier(random_state=0).fit(X, y).report().loc[True]
    assert line.held_out == 5
    assert line.recall_low < 0.6 < line.recall_high
