"""ABNZeroShotClassifier."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import described, pictures
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import skimbal
from skimbal import ABNZeroShotClassifier, metrics, presets
from skimbal._scatter import scatter
from skimbal._zero_shot._closed_form import (
    centre_mixtures,
    class_folds,
    discriminant,
    left_out_residuals,
    nearest_centre_accuracy,
    ridge_map,
)
from skimbal.model_selection import ZeroShotSplit

X_ALL, Y_ALL, TABLE = described(noise=1.5)
X_TEST, Y_TEST, _ = described(noise=1.5, seed=5)
NAMES = np.array([f"class {i:02}" for i in range(20)])
FRAME = pd.DataFrame(TABLE, index=NAMES, columns=list("abcdef"))
X, Y, UNSEEN = X_ALL[Y_ALL >= 4], NAMES[Y_ALL[Y_ALL >= 4]], Y_TEST < 4


def fit(table=FRAME, y=Y, **params):
    return ABNZeroShotClassifier(class_attributes=table, random_state=0, **params).fit(X, y)


@pytest.fixture(scope="module")
def fitted():
    return fit()


def test_it_names_unseen_classes_with_a_good_gamma(fitted):
    y = NAMES[Y_TEST]
    assert_array_equal(fitted.unseen_classes_, NAMES[:4])
    assert metrics.unseen_accuracy_scorer(fitted, X_TEST, y) > 0.85
    others = [
        copy.copy(fitted).set_params(gamma=g).score(X_TEST, y) for g in np.geomspace(0.1, 100, 30)
    ]
    assert (
        fitted.score(X_TEST, y)
        == metrics.harmonic_mean_scorer(fitted, X_TEST, y)
        > max(others) - 0.03
    )


@pytest.mark.parametrize("candidates", ["all", "seen", "unseen", list(NAMES[[1, 9]])])
def test_probabilities_agree_with_predict(fitted, candidates):
    model = copy.copy(fitted).set_params(candidates=candidates)
    allowed = {"all": NAMES, "seen": NAMES[4:], "unseen": NAMES[:4]}.get(
        str(candidates), candidates
    )
    proba, predicted = model.predict_proba(X_TEST), model.predict(X_TEST)
    assert set(predicted) == set(allowed)
    assert_allclose(proba[:, np.isin(NAMES, allowed)].sum(1), 1)
    assert_array_equal(NAMES[proba.argmax(1)], predicted)
    assert_array_equal(NAMES[model.decision_function(X_TEST).argmax(1)], predicted)


def test_gamma_is_the_papers_ratio_rule(fitted):
    proba = copy.copy(fitted).set_params(gamma=1).predict_proba(X_TEST)
    seen_wins = proba[:, 4:].max(1) > 7 * proba[:, :4].max(1)
    expected = np.where(seen_wins, 4 + proba[:, 4:].argmax(1), proba[:, :4].argmax(1))
    assert_array_equal(copy.copy(fitted).set_params(gamma=7).predict(X_TEST), NAMES[expected])


def test_tables_are_aligned_by_label_in_any_form_and_units(fitted):
    expected = fitted.predict_proba(X_TEST)
    as_polars = pl.DataFrame({"class": NAMES, **FRAME.to_dict("list")})
    for table in (
        FRAME[::-1],
        FRAME.T.to_dict(),
        FRAME.T.to_dict("list"),
        as_polars,
        FRAME * 100 + 7,
    ):
        assert_allclose(fit(table).predict_proba(X_TEST), expected, atol=1e-4)
    assert_allclose(fit(TABLE, Y_ALL[Y_ALL >= 4]).predict_proba(X_TEST), expected, atol=1e-4)
    mixed = fit(FRAME.assign(a=FRAME.a * 1000))
    assert metrics.unseen_accuracy_scorer(mixed, X_TEST, NAMES[Y_TEST]) > 0.8


def test_with_classes_equals_knowing_them_from_the_start(fitted):
    model = fit(FRAME[4:])
    grown = model.with_classes(FRAME[:6][list("fedcba")])
    assert len(model.classes_) == 16
    assert_allclose(grown.predict_proba(X_TEST), fitted.predict_proba(X_TEST), atol=1e-9)
    assert_array_equal(copy.deepcopy(grown).fit(X, Y).classes_, NAMES)
    with pytest.raises(ValueError, match="'class 04' is known already"):
        model.with_classes(FRAME[4:5] + 1)


def test_attributes_are_named_and_explain_the_logit(fitted):
    scores = copy.deepcopy(fitted).set_output(transform="pandas").transform(X_TEST)
    assert list(scores) == list("abcdef")
    assert all(
        np.corrcoef(scores[name], FRAME[name].to_numpy()[Y_TEST])[0, 1] > 0.4 for name in scores
    )
    plain = copy.copy(fitted).set_params(gamma=1)
    assert_allclose(plain.explain(X_TEST).sum(1), plain.decision_function(X_TEST).max(1))
    assert_allclose(plain.explain(X_TEST, NAMES[2]).sum(1), plain.decision_function(X_TEST)[:, 2])


def test_bad_tables_are_named():
    twin = FRAME.copy()
    twin.iloc[0] = twin.iloc[9]
    gap = FRAME.astype(float)
    gap.loc["class 03", "c"] = np.nan
    for match, table in {
        r"no description of \['class 07'\]": FRAME.drop("class 07"),
        "class 'class 03', attribute 'c'": gap,
        "'class 00' and 'class 09' have the same": twin,
        "more than once": FRAME.iloc[[0, *range(20)]],
        "same count of numbers": {"a": [1], "b": [1, 2]},
    }.items():
        with pytest.raises(ValueError, match=match):
            fit(table)
    with pytest.raises(ValueError, match=r"candidates \['yeti'\]"):
        fit(candidates=["yeti"]).predict(X)


@pytest.mark.parametrize("table, y", [(FRAME, Y), (TABLE, Y_ALL[Y_ALL >= 4])])
def test_tools_that_renumber_y_are_refused(table, y):
    model = ABNZeroShotClassifier(class_attributes=table)
    with pytest.raises(ValueError, match="renumbered y"):
        VotingClassifier([("abn", model)]).fit(X, y)
    with pytest.raises(ValueError, match="renumbered y"):
        cross_val_predict(model, X, y, method="predict_proba")


def test_a_search_holds_out_classes_and_ignores_the_final_test_classes():
    pipeline = make_pipeline(
        StandardScaler(), ABNZeroShotClassifier(class_attributes=FRAME, random_state=0)
    )
    scoring = {
        name: getattr(metrics, f"{name}_scorer")
        for name in ("unseen_accuracy", "seen_accuracy", "harmonic_mean", "seen_unseen_area")
    }
    grid = {"abnzeroshotclassifier__gamma": [1e-9, "auto"]}
    search = GridSearchCV(
        pipeline, grid, cv=ZeroShotSplit(4), scoring=scoring, refit="harmonic_mean"
    )
    results = search.fit(X, Y).cv_results_
    assert search.best_index_ == 1 and search.best_score_ > 0.5
    assert np.ptp(results["mean_test_seen_unseen_area"]) < 1e-9
    assert metrics.unseen_accuracy_scorer(search, X_TEST, NAMES[Y_TEST]) > 0.8


def test_the_hidden_layer_is_chosen_by_held_out_classes(fitted):
    """Here an attribute makes a column vary, in either direction."""
    noise = np.random.default_rng(0).normal(size=(len(Y_ALL), 6))
    model = ABNZeroShotClassifier(class_attributes=TABLE, random_state=0)
    rows = np.sign(noise) * 3 * TABLE[Y_ALL] + noise / 2
    model.fit(rows[Y_ALL >= 4], Y_ALL[Y_ALL >= 4])
    assert model.hidden_ == "magnitude" != fitted.hidden_
    assert metrics.unseen_accuracy_scorer(model, rows, Y_ALL) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_idle_descriptions_do_not_cost_the_seen_classes_their_layer(seed):
    rng, y = np.random.default_rng(seed), np.arange(1800) % 12
    rows = 0.73 * rng.normal(size=(12, 30))[y] + rng.normal(size=(1800, 30))
    model = ABNZeroShotClassifier(
        class_attributes=rng.random((15, 6)), candidates="seen", random_state=0
    )
    assert model.fit(rows[:1200], y[:1200]).score(rows[1200:], y[1200:]) > 0.9


def test_a_column_that_breaks_with_the_others_is_seen():
    """A shared swing hides each column's own variation from its plain magnitude."""
    rng = np.random.default_rng(0)
    noise, swing = rng.normal(size=(len(Y_ALL), 12)), 8 * rng.normal(size=(len(Y_ALL), 1))
    rows = swing + noise / 2 + np.sign(noise) * 2 * np.pad(TABLE[Y_ALL], ((0, 0), (0, 6)))
    model = ABNZeroShotClassifier(class_attributes=TABLE, random_state=0)
    model.fit(rows[Y_ALL >= 4], Y_ALL[Y_ALL >= 4])
    assert metrics.unseen_accuracy_scorer(model, rows, Y_ALL) > 0.8


@pytest.mark.parametrize("hidden", ["linear", "rbf"])
@pytest.mark.parametrize("noise", [0, 1e-3, 0.1])
def test_columns_that_all_say_the_same(hidden, noise):
    rng = np.random.default_rng(0)
    level = Y_ALL + rng.normal(0, 0.1, len(Y_ALL))
    rows = level[:, None] + noise * rng.normal(size=(len(Y_ALL), 12))
    model = ABNZeroShotClassifier(class_attributes=TABLE, hidden=hidden, random_state=0)
    model.fit(rows[Y_ALL >= 4], Y_ALL[Y_ALL >= 4]).set_params(candidates="seen")
    assert model.score(rows[Y_ALL >= 4], Y_ALL[Y_ALL >= 4]) > 1.5 / (len(TABLE) - 4)


def test_the_papers_recipe_learns_and_its_penalty_shrinks_the_map():
    def paper(balance):
        model = presets.abn(class_attributes=FRAME, attribute_balance=balance, random_state=0)
        return model.set_params(max_epochs=30, lr=0.05).fit(X, Y)

    free, held = paper(0), paper(10)
    assert metrics.unseen_accuracy_scorer(free, X_TEST, NAMES[Y_TEST]) > 0.6
    assert held.history_[-1, "balance_penalty"] < free.history_[-1, "balance_penalty"] / 2
    assert len(free.history_) == 30 and isinstance(free.net_.optimizer_, torch.optim.SGD)


def test_a_frozen_backbone_sees_each_image_once():
    rows = []

    class Counting(nn.Conv2d):
        def forward(self, x):
            rows.append(int(x.flatten(1).diff().any(1).sum()))  # trial batches are blank
            return super().forward(x)

    images, y = pictures((10, 10, 10, 10))
    model = ABNZeroShotClassifier(
        class_attributes=np.tri(5), backbone=Counting(3, 2, 3), random_state=0
    )
    model.set_params(freeze_epochs=5, max_epochs=5).fit(images, y)
    assert sum(rows) == 40


@pytest.mark.parametrize("make", [ABNZeroShotClassifier, presets.abn])
def test_images_train_end_to_end(make):
    images, y = pictures((20, 20, 20, 20))
    model = make(class_attributes=np.tri(5), candidates="seen", random_state=0)
    model.set_params(max_epochs=12, batch_size=16, lr=0.01).fit(images, y)
    assert model.score(*pictures((9, 9, 9, 9), seed=1)) > 0.9


def test_closed_forms_match_their_definitions():
    x, codes = torch.tensor(X_ALL), torch.tensor(Y_ALL)
    mean, projection, centres = discriminant(x.split(70), codes, torch.ones(len(x)).double())
    means = torch.stack([x[codes == c].mean(0) for c in range(20)])
    within = torch.stack([x[codes == c].T.cov(correction=0) for c in range(20)]).mean(0)
    shrunk = within + 0.15 * within.trace() / 16 * torch.eye(16)
    slow = (x - means.mean(0)) @ shrunk.inverse() @ (means - means.mean(0)).T
    assert_allclose((x - mean) @ projection @ centres.T, slow, atol=0.1)
    for n_classes in (4, 20):
        table, targets = torch.tensor(TABLE[:n_classes]).double(), centres[:n_classes]
        weight = ridge_map(targets, table, 0.4).requires_grad_()
        ((table @ weight.T - targets).square().sum() + 0.4 * weight.square().sum()).backward()
        assert weight.grad.abs().max() < 1e-5


@given(n_classes=st.integers(6, 15), n_attributes=st.integers(2, 20), seed=st.integers(0, 99))
def test_all_trials_at_once_match_one_at_a_time(n_classes, n_attributes, seed):
    rng = np.random.default_rng(seed)
    shapes = (n_classes, n_attributes), (n_classes, 4), (40, 4)
    table, centres, noise = (torch.from_numpy(rng.normal(size=shape)) for shape in shapes)
    codes, folds = rng.integers(0, n_classes, 40), class_folds(n_classes, 7, rng, least=2)
    points, shares = centres[codes] + noise, []
    for fold in folds:
        origin = centres[~fold].mean(0)
        guesses = origin + table[fold] @ ridge_map(centres[~fold] - origin, table[~fold], 0.4).T
        named = np.flatnonzero(fold)[torch.cdist(points, guesses).argmin(1).numpy()]
        shares += [(named[codes == c] == c).mean() for c in np.flatnonzero(fold) if c in codes]
    held = np.stack([np.flatnonzero(fold) for fold in folds])
    guesses = torch.stack([centre_mixtures(table, fold, 0.4) for fold in folds]) @ centres
    assert nearest_centre_accuracy(points, codes, held, guesses) == pytest.approx(np.mean(shares))


@pytest.mark.parametrize("width", [1, 12, 256, 600])
def test_the_scatter_matches_the_plain_product(width):
    x = torch.from_numpy(np.random.default_rng(width).normal(size=(9, width)))
    weights = torch.arange(9.0).double()
    assert_allclose(scatter(x, weights), (x.T * weights) @ x, atol=1e-12)
    assert_allclose(scatter(x, weights, diagonal=True), weights @ x**2)


def test_left_out_residuals_match_refitting():
    table, centres = torch.tensor(TABLE).double(), torch.tensor(X_ALL[::40])
    for i, fast in enumerate(left_out_residuals(centres, table, 0.4)):
        others = np.arange(20) != i
        assert_allclose(
            fast, centres[i] - ridge_map(centres[others], table[others], 0.4) @ table[i], atol=1e-6
        )


def roughly_described(seed):
    """Each class lies some way from where its description puts it."""
    rows, y, table = described(n_classes=40, n_attributes=8, n_each=60, noise=2.0, seed=seed)
    return rows + 1.5 * np.random.default_rng(9).normal(size=(40, 16))[y], y, table


def test_every_example_helps():
    (rows, y, table), (test, y_test, _) = roughly_described(0), roughly_described(1)
    new, place = y % 5 == 0, np.arange(len(y)) % 60
    base = ABNZeroShotClassifier(class_attributes=table, random_state=0).fit(rows[~new], y[~new])
    means = []
    for shots in 0, 1, 2, 5, 30:
        few = new & (place < shots)
        predicted = base.with_classes(None, rows[few], y[few]).predict(test)
        means.append(
            metrics.generalized_accuracy(y_test, predicted, unseen_classes=y[new]).harmonic_mean
        )
    assert means == sorted(means) and means[1] > means[0] + 0.05


def test_scarce_classes_in_a_fit_are_examples_that_leave_the_map_alone(fitted, tmp_path):
    few = (Y_ALL < 2) & (np.arange(len(Y_ALL)) % 40 < 2)
    rows, y = X_ALL[few], NAMES[Y_ALL[few]]
    later = (
        fit(FRAME[4:])
        .with_classes(FRAME[:4], rows[::2], y[::2])
        .with_classes(None, rows[1::2], y[1::2])
    )
    at_once = ABNZeroShotClassifier(class_attributes=FRAME, random_state=0).fit(
        np.r_[X, rows], np.r_[Y, y]
    )
    assert_array_equal(at_once.unseen_classes_, NAMES[2:4])
    assert_allclose(
        at_once.transform(X_TEST) / at_once._scale,
        fitted.transform(X_TEST) / fitted._scale,
        atol=0.05,
    )
    assert (later.predict(X_TEST) == at_once.predict(X_TEST)).mean() > 0.95
    skimbal.save(later, tmp_path / "model")
    assert_array_equal(
        skimbal.load(tmp_path / "model").class_scores(X_TEST), later.class_scores(X_TEST)
    )
    with pytest.raises(ValueError, match=r"\['yeti'\] have no description"):
        fitted.with_classes(None, rows[:1], ["yeti"])


def test_a_description_may_leave_attributes_out():
    model = fit(FRAME[4:]).with_classes(FRAME[:4].drop(columns="c")).set_params(candidates="unseen")
    assert model.score(X_TEST[UNSEEN], NAMES[Y_TEST[UNSEEN]]) > 0.7
    assert 0 < model.class_attributes["class 00"]["c"] < 1


def test_descriptions_that_are_embeddings_point_at_their_classes():
    rng = np.random.default_rng(0)
    table, y = rng.normal(size=(30, 100)), np.arange(900) % 30
    rows = table[y] + rng.normal(size=(900, 100))
    model = ABNZeroShotClassifier(class_attributes=table, random_state=0).fit(
        rows[y >= 10], y[y >= 10]
    )
    assert metrics.unseen_accuracy_scorer(model, rows, y) > 0.98
