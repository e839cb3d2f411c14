"""Held-out scores must be as good as new rows' scores, and no better, whatever features meet."""

import copy
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, pictures, quick
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import Normalizer
from skorch.callbacks import Callback, EarlyStopping

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor

SURE = {"recall": 0.8, "confidence": 0.95}
WORDS = np.array(
    [a + b + c for a in "bdfgklmnpr" for b in ("an", "or", "ist", "ul") for c in "aeiou"]
)


def sure_recall(model, X, y):
    """The recall on new rows, under a recall of 0.8 with confidence."""
    model = copy.deepcopy(model)
    getattr(model, "steps", [[model]])[-1][-1].set_params(operating_point=SURE)
    return model.predict(X)[y == 1].mean()


def held_out_auc(model, y, weights=None):
    risk = model.held_out_proba_[: len(y), 1]
    held = ~np.isnan(risk)
    return roc_auc_score(
        y[held], risk[held], sample_weight=None if weights is None else weights[held]
    )


def sentences(y, rng, share=0.6):
    """Random words, among which the rare class often has one of a few."""
    words = rng.choice(WORDS, (len(y), 9))
    words[:, 4] = np.where(
        y & (rng.random(len(y)) < share), rng.choice(WORDS[:6], len(y)), words[:, 4]
    )
    return [" ".join(row) for row in words]


def payments(n_rows, seed, text=False, merchants=0):
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < 0.1
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)) + 0.5 * y[:, None]).add_prefix("x")
    if text:
        X["text"] = sentences(y, rng)
    if merchants:
        risky = y & (rng.random(n_rows) < 0.4)
        X["merchant"] = [f"m{i}" for i in rng.integers(np.where(risky, merchants // 10, merchants))]
    return X, y * 1


FEATURES = ["text", "categories", "groups", "time", "weights", "sampler", "warm", "callbacks"]
FEATURES += ["X_val", "images"]
# An image has no columns beside it.
PAIRS = [p for p in combinations(FEATURES, 2) if not (p[1] == "images" and p[0] in FEATURES[:2])]
# X_val takes the place of held-out rows, so every other pair also meets without it.
MEETINGS = [
    ("text", "categories"),
    ("text", "groups", "sampler"),
    ("text", "time", "callbacks"),
    ("text", "weights", "warm"),
    ("categories", "groups", "callbacks"),
    ("categories", "time", "warm"),
    ("categories", "weights", "sampler"),
    ("groups", "time", "weights"),
    ("sampler", "warm", "callbacks"),
    ("groups", "warm", "images"),
    ("time", "sampler", "images"),
    ("weights", "callbacks", "images"),
    ("text", "groups", "sampler", "X_val"),
    ("categories", "time", "warm", "X_val"),
    ("weights", "callbacks", "X_val", "images"),
]


def test_every_pair_of_features_meets():
    assert {pair for features in MEETINGS for pair in combinations(features, 2)} == set(PAIRS)


def scenario(features, n_rows, seed, shuffled):
    """Return rows, labels and groups. The rows of a group share a label and a disguise."""
    rng, size = np.random.default_rng(seed), 3 if "groups" in features else 1
    groups = rng.permutation(np.arange(n_rows) // size)
    X, y = payments(n_rows // size, seed, "text" in features, 300 * ("categories" in features))
    X = X.iloc[groups].reset_index(drop=True)
    X.iloc[:, :4] += rng.normal(0, 0.2, (n_rows, 4))
    if "images" in features:
        patches = np.kron(X.to_numpy().reshape(-1, 2, 2), np.ones((16, 16)))
        X = (120 + 25 * patches + rng.normal(0, 3, patches.shape)).clip(0, 255).astype(np.uint8)
    return X, (rng.permutation(y) if shuffled else y)[groups], groups


def fit_with(features, shuffled):
    """Return a fitted model, and its held-out AUC."""
    is_noisy = "groups" in features or {"text", "categories"} <= set(features)
    X, y, groups = scenario(features, 2400 if is_noisy else 1200, 0, shuffled)
    model, options = DCLClassifier(random_state=0, n_members=4, max_epochs=4), {}
    rng, given = np.random.default_rng(1), (X, y)
    if "images" in features:
        model.set_params(backbone__size=28, precision="float32")
    if "time" in features:
        model.set_params(cv=TimeSeriesSplit(4))
    if "callbacks" in features:
        model.set_params(callbacks=[EarlyStopping(patience=2)])
    if "sampler" in features:
        given = skimbal.samplers.RandomOverSampler(random_state=0).fit_resample(X, y)
    if "groups" in features:
        options["groups"] = groups
    if "weights" in features:
        options["sample_weight"] = rng.lognormal(0, 0.5, len(given[1]))
    if "X_val" in features:
        options["X_val"], options["y_val"], _ = scenario(features, 1200, 2, shuffled)
    for _ in range(2 if "warm" in features else 1):
        model.set_params(warm_start="warm" in features).fit(*given, **options)
    if "X_val" in features:
        assert np.isnan(model.held_out_proba_).all()
        return model, roc_auc_score(options["y_val"], model.decision_function(options["X_val"]))
    return model, held_out_auc(model, y)


@pytest.mark.parametrize("features", MEETINGS, ids="+".join)
def test_features_that_meet_keep_held_out_scores_honest(features, small_vit):
    # Chance moves it further down than up, since a held-out row is missing from its own category.
    assert 0.35 < fit_with(features, shuffled=True)[1] < 0.61
    (model, auc), (X, y, _) = fit_with(features, False), scenario(features, 3000, 3, False)
    assert auc == pytest.approx(roc_auc_score(y, model.decision_function(X)), abs=0.1) and auc > 0.6
    assert sure_recall(model, X, y) > 0.77


@pytest.mark.parametrize("column", [{"text": True}, {"merchants": 1500}])
def test_a_warm_start_on_the_same_rows_holds_out_the_same_ones(column):
    (X, y), new = payments(3000, 0, **column), payments(5000, 1, **column)
    model = DCLClassifier(random_state=0, warm_start=True).fit(X, y).fit(X, y)
    assert sure_recall(model, *new) > 0.8
    noise = np.random.default_rng(0).permutation(y)
    model = DCLClassifier(random_state=0, warm_start=True).fit(X, noise).fit(X, noise)
    assert held_out_auc(model, noise) < 0.56


@pytest.mark.parametrize("settings", [{}, {"n_members": 1}, {"cv": 4}, {"cv": TimeSeriesSplit(3)}])
def test_a_row_that_has_trained_is_never_held_out(settings, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 40)), (rng.random(1500) < 0.3) * 1
    model = quick(max_epochs=40, augment=None, blend=None, validation_fraction=0.3, **settings)
    skimbal.save(model.fit(X[:1000], y[:1000]), tmp_path / "model")
    model = skimbal.load(tmp_path / "model").set_params(warm_start=True, max_epochs=1)
    order = rng.permutation(1500)
    assert held_out_auc(model.fit(X[order], y[order]), y[order]) < 0.59


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(4)])
@pytest.mark.parametrize("sampler", [RandomOverSampler, SMOTE])
def test_a_samplers_rows_stay_with_their_parents_under_any_splitter(sampler, cv):
    (X, y), new = payments(1500, 0), payments(8000, 1)
    model = make_pipeline(sampler(random_state=0), DCLClassifier(cv=cv, random_state=0)).fit(X, y)
    assert sure_recall(model, *new) > 0.8 and model.score(*new) > 0.64


@pytest.mark.parametrize(
    "model", [DCLClassifier(random_state=0), CostSensitiveSVC(calibration=True)]
)
@pytest.mark.parametrize(
    "written",
    [
        lambda X: X.astype(np.float32) + 1000,
        lambda X: (3 * X).round().astype(int),
        lambda X: pd.get_dummies(X.round().clip(-1, 1).astype(int).astype(str), dtype=int),
    ],
    ids=["float32 near 1000", "integers", "dummies"],
)
def test_rounding_does_not_hide_smote(written, model):
    X, y = payments(9500, 0)
    X = written(X.join(payments(9500, 1)[0].add_suffix("noise")))
    alone = copy.copy(model).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:])
    sampled = make_pipeline(SMOTE(random_state=0), copy.copy(model)).fit(X[:1500], y[:1500])
    assert sure_recall(sampled, X[1500:], y[1500:]) > 0.8
    assert sampled.score(X[1500:], y[1500:]) > alone - 0.03 or isinstance(model, CostSensitiveSVC)


@pytest.mark.parametrize("copied", ["exactly", "as retweets", "with other amounts"])
def test_copies_of_a_text_stay_together(copied):
    (X, y), (new, truth) = payments(1200, 0, text=True), payments(5000, 1, text=True)
    columns = ["text", "x0"] if copied == "with other amounts" else ["text"]
    X, y = X.loc[X.index.repeat(3), columns].reset_index(drop=True), y.repeat(3)
    if copied == "as retweets":
        X["text"] = [f"RT @user{i}: {text} http://t.co/{i}" for i, text in enumerate(X.text)]
    if copied == "with other amounts":
        X["x0"] = np.random.default_rng(0).normal(size=len(X))
    assert sure_recall(DCLClassifier(random_state=0).fit(X, y), new[columns], truth) > 0.8


@pytest.mark.parametrize("as_text", [False, True])
def test_columns_learn_from_earlier_rows_only(as_text):
    rng = np.random.default_rng(0)
    merchant, spell = rng.integers(200, size=6000), np.arange(6000) // 1200
    # Which merchants are risky is drawn anew halfway through each split.
    risky = rng.random((6, 200)) < 0.15
    y = (rng.random(6000) < 0.02 + 0.5 * risky[(np.arange(6000) + 1000) // 1200, merchant]) * 1
    names = WORDS[merchant]
    if as_text:
        names = [f"{name} {text}" for name, text in zip(names, sentences(y < 0, rng), strict=True)]
    X = pd.DataFrame({"merchant": names, "amount": rng.normal(size=6000)})
    outside, short = np.full(6000, np.nan), quick(n_members=4)
    for k in range(1, 5):
        model = clone(short).fit(X[spell < k], y[spell < k])
        outside[spell == k] = model.decision_function(X[spell == k])
    model = short.set_params(cv=TimeSeriesSplit(4)).fit(X, y)
    assert held_out_auc(model, y) < roc_auc_score(y[1200:], outside[1200:]) + 0.04


class CountEpochs(Callback):
    def on_epoch_end(self, net, **kwargs):
        net.module_.n_epochs_seen = len(net.history)


def test_the_model_that_serves_after_a_time_splitter_is_trained_as_the_tested_ones_are():
    X, y = payments(600, 0)
    model = quick(cv=TimeSeriesSplit(3), max_epochs=3, callbacks=[CountEpochs()]).fit(X, y)
    assert model.net_.module_.n_epochs_seen == 3
    module = torch.nn.Linear(4, 8)
    model = quick(cv=TimeSeriesSplit(3), backbone=module, freeze_epochs=2).fit(X > 0, y)
    assert all(torch.equal(own.weight, module.weight) for own in model.net_.module_.backbone)
    staged = quick(TripletFeatureExtractor, cv=TimeSeriesSplit(3), pretrain_epochs=1).fit(X, y)
    assert [loss > 0 for loss in staged.history_[:, "triplet_loss"]] == [False, True]
    assert staged.transform(X).shape == (600, 64)


@pytest.mark.parametrize(
    "merchants, settings",
    [
        (0, {}),
        (1500, {}),
        (0, {"n_members": 1, "validation_fraction": 0.3}),
        (0, {"cv": TimeSeriesSplit(3)}),
    ],
)
def test_a_calibrated_svm_behind_triplets_meets_its_recall(merchants, settings):
    (X, y), new = payments(3000, 0, merchants=merchants), payments(8000, 1, merchants=merchants)
    features = TripletFeatureExtractor(random_state=0, **settings)
    assert (
        sure_recall(make_pipeline(features, CostSensitiveSVC(calibration=True)).fit(X, y), *new)
        > 0.77
    )


@pytest.mark.parametrize("seed", range(16))
def test_five_rare_texts_are_never_learned_upside_down(seed):
    rng, y = np.random.default_rng(seed), np.arange(600) < 5
    texts = sentences(y, rng, share=0.3)
    assert roc_auc_score(y, quick(random_state=seed).fit(texts, y).decision_function(texts)) > 0.95


def test_held_out_images_are_scored_with_their_views():
    (X, y), (X_val, y_val) = (pictures((60, 30), (16, 16, 3), seed) for seed in (0, 1))
    model = quick(n_members=1).fit(X, y, X_val=X_val, y_val=y_val)
    assert model.config_.views
    # A threshold lies midway between two held-out scores.
    scores = np.sort(model.set_params(operating_point={"alert_rate": 0.2}).decision_function(X_val))
    assert_array_equal(scores > 0, np.arange(90) >= 72)
    assert_allclose(scores[71], -scores[72], rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("model", [quick(), CostSensitiveSVC(calibration=True)])
def test_held_out_probabilities_are_in_the_order_given(model):
    X, y = blobs((200, 40, 2), apart=6)
    order, weights = np.random.default_rng(0).permutation(242), np.r_[0, np.ones(241)]
    proba = model.fit(X[order], y[order], weights).held_out_proba_
    never = (y[order] == 2) | (weights == 0)
    assert_array_equal(np.isnan(proba).any(axis=1), never)
    assert (proba[~never].argmax(axis=1) == y[order][~never]).mean() > 0.97


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_smote_on_small_integers_is_found(order):
    X, y = payments(9500, 1)
    X = (3 * X.join(payments(9500, 2)[0].add_suffix("noise"))).round().astype(int)
    rows = np.argsort(y[:1500], kind="stable") if order == "sorted" else np.arange(1500)
    sampler = SMOTE(sampling_strategy=1.0 if order == "sorted" else 0.4, random_state=0)
    model = make_pipeline(sampler, DCLClassifier(random_state=0)).fit(X.iloc[rows], y[rows])
    assert sure_recall(model, X[1500:], y[1500:]) > 0.8


def test_a_step_that_bends_smotes_lines_does_not_hide_them():
    (X, y), new = payments(1500, 1), payments(8000, 2)
    steps = (
        SMOTE(sampling_strategy=0.4, random_state=0),
        Normalizer(),
        DCLClassifier(random_state=0),
    )
    assert sure_recall(make_pipeline(*steps).fit(X, y), *new) > 0.8


def test_validation_rows_that_train_set_no_threshold():
    (X, y), (X_val, y_val), new = payments(1500, 1), payments(1500, 2), payments(8000, 3)
    mixed = {"X_val": pd.concat([X, X_val]), "y_val": np.r_[y, y_val]}
    assert sure_recall(DCLClassifier(random_state=0).fit(X, y, **mixed), *new) > 0.8
    with pytest.raises(ValueError, match="not trained on before"):
        quick(operating_point=SURE).fit(X, y, X_val=X[:400], y_val=y[:400])
