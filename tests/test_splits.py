"""Related rows must not fool early stopping or calibration."""

import numpy as np
import pytest
import sklearn
import torch
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import ADASYN, SMOTE, RandomOverSampler
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, each_neural, folds_of, pictures, quick
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from skorch.callbacks import Callback, EpochScoring

from skimbal import DCLClassifier
from skimbal._decisions import fit_weights
from skimbal._validation._interpolations import interpolations
from skimbal._validation._near_copies import near_copies
from skimbal._validation._neighbours import neighbours
from skimbal._validation._text_copies import minhash, text_copies


def sides(model, *data, **options):
    """Fit, and return the row numbers that each member trained on and was judged by."""
    found = []

    class Look(Callback):
        monitor = "valid_loss"

        def on_epoch_end(self, net, dataset_train, dataset_valid):
            pair = dataset_train, dataset_valid
            for member in np.flatnonzero(dataset_valid.members.any(axis=0)):
                found.append([rows.index[rows.members[:, member]] for rows in pair])

    model.set_params(callbacks=[Look()], max_epochs=1).fit(*data, **options)
    assert found
    return found


def test_few_distinct_rows_get_their_own_risks():
    rng = np.random.default_rng(0)
    x = rng.integers(10, size=(10_000, 1))
    model = DCLClassifier(random_state=0).fit(x, rng.random(10_000) < 0.01 + 0.05 * x[:, 0])
    grid = np.arange(10)[:, None]
    assert_allclose(model.predict_proba(grid)[:, 1], 0.01 + 0.05 * grid[:, 0], atol=0.04)
    assert model.predict(grid[[0, 2, 7, 9]]).tolist() == [False, False, True, True]


@pytest.mark.parametrize("seed", range(3))
def test_one_very_common_row_leaves_the_mean_risk_true(seed):
    X, y = blobs((1500, 90), apart=1.2)
    X, y = np.r_[X, np.full((1500, 5), -2.0)], np.r_[y, np.zeros(1500, dtype=int)]
    risk = DCLClassifier(random_state=seed).fit(X, y).predict_proba(X)[:, 1]
    assert risk.mean() == pytest.approx(y.mean(), rel=0.25)


def jittered(X, y, n=10):
    return X.repeat(n, 0) + np.random.default_rng(0).normal(
        0, 0.03, (n * len(X), X.shape[1])
    ), y.repeat(n)


def test_near_copies_cost_no_accuracy():
    data, test = blobs((400, 30), width=30, apart=1.5), blobs((500, 500), 30, apart=1.5, seed=1)
    alone, copied = (
        DCLClassifier(random_state=0).fit(*d).score(*test) for d in (data, jittered(*data))
    )
    assert copied > alone - 0.04


@each_neural
def test_near_copies_of_images_stay_on_one_side(cls):
    X, y = pictures((40, 20))
    copies = X.repeat(4, 0) + np.random.default_rng(0).integers(0, 9, (240, 12, 10, 3), np.uint8)
    for train, valid in sides(quick(cls, backbone="cnn"), copies, y.repeat(4)):
        assert len(valid) and not set(train // 4) & set(valid // 4)


def test_smote_costs_little():
    data, test = blobs((900, 40), width=20, apart=1.5), blobs((500, 500), 20, apart=1.5, seed=1)
    more = SMOTE(random_state=0).fit_resample(*data)
    alone, sampled = (DCLClassifier(random_state=0).fit(*d).score(*test) for d in (data, more))
    assert sampled > alone - 0.04


def test_interpolations_are_found_with_their_parents():
    X, y = blobs((600, 50), width=6)
    more, labels = SMOTE(random_state=0).fit_resample(X.astype(float), y)
    order = np.random.default_rng(0).permutation(len(labels))
    synthetic, parents = interpolations(torch.tensor(more[order]), labels[order])
    assert synthetic[order >= 650].mean() > 0.98 and not synthetic[order < 650].any()
    own, first, second = more[order][synthetic], *more[order][parents[synthetic].T]
    lengths = [
        np.linalg.norm(a - b, axis=1) for a, b in ((own, first), (own, second), (first, second))
    ]
    assert np.isclose(lengths[0] + lengths[1], lengths[2], rtol=1e-6).sum() > 500
    assert not interpolations(torch.tensor(X).double(), y)[0].any()


@given(n=st.integers(20, 400), k=st.integers(1, 9))
def test_neighbours_of_few_rows_match_all_distances(n, k):
    points = np.random.default_rng(n).normal(size=(n, 4))
    slow = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1 : k + 1]
    assert_array_equal(neighbours(torch.tensor(points), k, np.random.default_rng(0))[1], slow)


def test_near_copies_are_found_among_many_rows():
    X, y = jittered(*blobs((900, 100), width=12), n=5)
    groups = near_copies(torch.tensor(X), y[:, None]).reshape(-1, 5)
    assert (groups == groups[:, :1]).all(axis=1).mean() > 0.95 and len(np.unique(groups)) > 990


@each_neural
def test_groups_stay_on_one_side(cls):
    X, y = blobs((300, 100))
    patient = np.array([f"p{i}" for i in np.arange(400) // 5])
    for train, valid in sides(quick(cls), X, y, groups=patient):
        assert len(valid) and not set(patient[train]) & set(patient[valid])
    with pytest.raises(ValueError, match="groups has shape"):
        quick(cls).fit(X, y, groups=patient[1:])


@each_neural
def test_a_splitter_keeps_time_order(cls):
    X, y = blobs((300, 100))
    order = np.random.default_rng(0).permutation(400)
    for train, valid in sides(quick(cls, cv=TimeSeriesSplit(3)), X[order], y[order]):
        assert train.max() < valid.min()


def test_the_latest_rows_are_learned_from_in_the_end():
    X, y = blobs((300, 60, 40), apart=5)
    order = np.r_[np.random.default_rng(0).permutation(360), 360:400]
    model = DCLClassifier(cv=TimeSeriesSplit(3), random_state=0).fit(X[order], y[order])
    assert model.score(*blobs((50, 50, 50), apart=5, seed=1)) > 0.9


def test_groups_are_routed_without_being_asked_for():
    X, y = blobs()
    groups, model = np.arange(120) // 3, quick(cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline([("model", model)])
        search = GridSearchCV(pipeline, {}, cv=GroupKFold(2)).fit(X, y, groups=groups)
    assert_array_equal(search.predict_proba(X), model.fit(X, y, groups=groups).predict_proba(X))


def test_scoring_callbacks_see_only_held_out_scores():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 40)), rng.random(400) < 0.3
    scoring = EpochScoring("roc_auc", lower_is_better=False, name="auc", use_caching=False)
    model = quick(max_epochs=30, augment=None, callbacks=[scoring]).fit(X, y)
    assert model.history_[-1, "auc"] < 0.6 < 0.9 < roc_auc_score(y, model.decision_function(X))


def test_held_out_scores_that_oppose_their_labels_leave_a_threshold_among_the_scores():
    codes = torch.arange(200)[:, None] % 2
    logits = torch.stack([torch.zeros(200, 1), 8 - 2.0 * codes], dim=2)
    scale, bias, *_ = fit_weights(
        logits[None], codes.numpy(), np.ones(200), torch.tensor([[100.0, 100]])
    )
    assert scale >= 0.05 - 1e-9 and 6 < float((bias[0, 0] - bias[0, 1]) / scale) < 8


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("sampler", [SMOTE, ADASYN, RandomOverSampler])
@pytest.mark.parametrize(
    "written",
    [lambda X: X, lambda X: X + np.float32(1000), lambda X: (100 * X).astype(int)],
    ids=["floats", "float32 near 1000", "integers"],
)
def test_a_samplers_rows_are_told_from_real_ones(written, sampler, shuffled):
    X, y = blobs((500, 30, 60), width=8, apart=1)
    order = np.random.default_rng(0).permutation(590) if shuffled else np.arange(590)
    X, y = written(X[order]), y[order]
    assert not folds_of(X, y).synthetic.any()
    folds = folds_of(*sampler(random_state=0).fit_resample(X, y))
    assert_allclose(folds.real_counts[0], [500, 30, 60], atol=1)


@pytest.mark.parametrize("n_values", [2, 5, 1000])
def test_real_rows_sorted_by_class_are_not_taken_for_a_samplers(n_values):
    X, y = np.random.default_rng(0).integers(n_values, size=(600, 3)), np.repeat([0, 1], 300)
    assert folds_of(X, y).real_counts.tolist() == [[300, 300]]


@given(seed=st.integers(0, 99), n_changed=st.integers(0, 40))
def test_minhash_estimates_the_share_of_common_shingles(seed, n_changed):
    letters = np.random.default_rng(seed).choice(list("abcdeกขค"), (2, 80))
    texts = ["".join(letters[0]), "".join([*letters[0, n_changed:], *letters[1, :n_changed]])]
    first, second = ({text[i : i + 8] for i in range(73)} for text in texts)
    signatures = minhash(["short", *texts])
    agreement = (signatures[1] == signatures[2]).mean()
    assert agreement == pytest.approx(len(first & second) / len(first | second), abs=0.3)
    assert_array_equal(signatures[2], minhash(texts[1:])[0])


def test_stock_phrases_and_empty_texts_are_no_copies():
    texts = ["Thanks a lot!"] * 60 + [""] * 3 + ["my bag is in Lima", "RT @a: My bag is in Lima"]
    groups = text_copies(np.array(texts, dtype=object))
    assert groups[-1] == groups[-2] and len(set(groups)) == 64
