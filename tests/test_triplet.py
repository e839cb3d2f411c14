"""TripletFeatureExtractor."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from samples import blobs, folds_of, quick
from scipy.linalg import eigh
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from skimbal import CostSensitiveSVC, TripletFeatureExtractor, presets
from skimbal._triplet._retrieval import log_ranks


@pytest.mark.parametrize("n_components", [1, 2, 13, 64])
@pytest.mark.parametrize("mining", ["random", "semi-hard", "hard"])
def test_rows_have_unit_length(n_components, mining):
    X, y = blobs()
    features = quick(
        TripletFeatureExtractor, n_components=n_components, mining=mining
    ).fit_transform(X, y)
    assert features.shape == (len(X), n_components)
    assert_allclose(np.linalg.norm(features, axis=1), 1)


def test_the_pipeline_finds_new_rare_rows_despite_noise_columns():
    pipeline = make_pipeline(TripletFeatureExtractor(random_state=0), CostSensitiveSVC())
    pipeline.fit(*blobs((1000, 40), width=30, apart=2))
    X, y = blobs((1000, 1000), width=30, apart=2, seed=1)
    assert recall_score(y, pipeline.predict(X), average=None).min() > 0.7


def test_noisy_labels_do_not_collapse_the_embedding():
    X, y = blobs((300, 60))
    noisy = np.where(np.random.default_rng(0).random(len(y)) < 0.3, 1 - y, y)
    features = TripletFeatureExtractor(class_pull=0.0, random_state=0).fit_transform(X, noisy)
    assert features.var(axis=0).sum() > 0.02


def test_many_classes_in_small_batches_still_form_triplets():
    X, y = blobs([4] * 60, apart=1)
    model = quick(TripletFeatureExtractor, batch_size=4, max_epochs=1, n_members=1).fit(X, y)
    assert model.history_[0, "triplet_loss"] > 0.05


def test_the_papers_recipe_trains_the_softmax_and_then_triplets_alone():
    X, y = blobs()
    pipeline = presets.triplet_cssvm(
        max_epochs=8, pretrain_epochs=5, random_state=0, svm__C=2.0
    ).fit(X, y)
    history = pipeline["feat"].history_
    assert history[:5, "triplet_loss"] == [0] * 5
    assert history[5:, "train_loss"] == history[5:, "triplet_loss"]
    assert pipeline["svm"].n_features_in_ == 512 and pipeline["svm"].C == 2
    assert pipeline.score(*blobs(seed=1)) > 0.85


def identities(n, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n).repeat(2)
    traits = rng.normal(size=(n, 10))[y] + 0.2 * rng.normal(size=(2 * n, 10))
    return np.c_[traits, rng.normal(size=(2 * n, 10))] @ rng.normal(size=(20, 20)), y


def test_retrieval_stops_on_held_out_identities_and_finds_new_ones():
    X, y = identities(350)
    model = TripletFeatureExtractor(class_pull=0, random_state=0).fit(X[:400], y[:400])
    assert model.net_.state_.best_loss <= min(model.history_[:, "valid_loss"])
    ranks = [
        log_ranks(torch.tensor(own), torch.tensor(y[400:]))
        for own in (X[400:], model.transform(X[400:]))
    ]
    raw, learned = ((own == 0).float().mean() for own in ranks)
    assert raw < 0.3 and learned > 0.85


def test_retrieval_trains_on_where_no_linear_map_will_do():
    rng, y = np.random.default_rng(0), np.arange(500).repeat(4)
    X = (rng.normal(size=(500, 8))[y] + 0.1 * rng.normal(size=(2000, 8))) * rng.choice(
        [-1, 1], (2000, 8)
    )
    model = TripletFeatureExtractor(class_pull=0, random_state=0).fit(X[:1600], y[:1600])
    ranks = log_ranks(torch.tensor(model.transform(X[1600:])), torch.tensor(y[1600:]))
    assert model.net_.state_.best_epoch > 0 and (ranks == 0).float().mean() > 0.8


def test_an_identity_is_held_out_whole():
    X, y = identities(100)
    trains, tests = folds_of(X, y).by_class().split(2, 0.1, np.random.default_rng(0))
    labels = y[folds_of(X, y).index]
    for train, test in zip(trains.T, tests.T, strict=True):
        assert test.sum() == 20 and not set(labels[train]) & set(labels[test])


def test_log_ranks_match_a_sorted_search():
    rng = np.random.default_rng(0)
    unit, y = normalize(rng.normal(size=(40, 3))), rng.integers(0, 20, 40)
    expected = []
    for i in range(40):
        found = [y[j] for j in np.argsort(-unit @ unit[i]) if j != i]
        expected += [np.log(1 + found.index(y[i]))] if y[i] in found else []
    assert_allclose(log_ranks(torch.tensor(unit), torch.tensor(y)), expected, rtol=1e-6)


@pytest.mark.parametrize("backbone", ["mlp", "linear"])
def test_the_solved_start_is_discriminant_analysis(backbone):
    X, y = identities(300)
    model = quick(TripletFeatureExtractor, class_pull=0, backbone=backbone, lr=1e-9).fit(X, y)
    Z = model.net_.reader.transform(torch.tensor(X)).double().numpy()
    Z -= Z.mean(0)
    within = (Z[::2] - Z[1::2]).T @ (Z[::2] - Z[1::2]) / 600
    ridge = (0.05 + 40 / 300) * within.trace() / 40 * np.eye(40)
    ratios, axes = eigh(Z.T @ Z / 600 + ridge, within + ridge)
    expected = normalize(Z @ axes * (1 - 1 / np.maximum(ratios, 1.01)) ** 2)
    found = model.transform(X)
    assert_allclose(found @ found.T, expected @ expected.T, atol=0.02)
