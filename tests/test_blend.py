"""The second family of models."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import blobs, quick, small_module
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeClassifier

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor, presets
from skimbal._inputs import TensorSource
from skimbal._members import Discriminant, Forest, blend_weights
from skimbal._members._forest import _flatten
from skimbal._training import Rows


def test_it_is_off_in_presets_and_with_a_users_backbone():
    X, y = blobs()
    assert quick().fit(X, y).config_.blend == "trees"
    for model in presets.dcl(max_epochs=1), quick(backbone=small_module()), quick(blend=None):
        assert model.fit(X, y).config_.blend is None is model.net_.module_.heads[0].blend


def test_trees_find_sharp_local_structure():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 6))
    y = (np.abs(X[:, 0] - 0.3) < 0.1) & (np.abs(X[:, 1] - 0.6) < 0.08)
    alone, blended = (
        average_precision_score(
            y[1000:], quick(blend=b).fit(X[:1000], y[:1000]).decision_function(X[1000:])
        )
        for b in (None, "trees")
    )
    assert blended > max(0.85, alone + 0.1)


def test_many_classes_are_learned_from_a_few_rows_each():
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(100, 20)), np.arange(2000) % 100
    X = centres[y] + rng.normal(size=(2000, 20)) * 0.8
    model = quick().fit(X[:1000], y[:1000])
    assert model.config_.blend == "discriminant" and model.score(X[1000:], y[1000:]) > 0.85


@given(n_rows=st.integers(1, 600), n_classes=st.integers(1, 4), seed=st.integers(0, 99))
def test_the_compiled_walk_matches_scikit_learns(n_rows, n_classes, seed):
    rng = np.random.default_rng(seed)
    X, new = (rng.normal(size=(n, 3)).astype("f4") for n in (80, n_rows))
    tree = ExtraTreeClassifier(min_samples_leaf=2, random_state=0).fit(X, np.arange(80) % n_classes)
    nodes, thresholds, leaves = map(torch.from_numpy, _flatten(tree, np.arange(3), n_classes))
    forest = Forest(
        roots=torch.zeros(1, 1, dtype=int), nodes=nodes, thresholds=thresholds, leaves=leaves
    )
    assert_allclose(forest._walk(torch.from_numpy(new), 0), tree.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("family", [Forest, Discriminant])
def test_held_out_logits_know_nothing_of_their_own_labels(family):
    rng = np.random.default_rng(0)
    y, held = rng.integers(2, size=(400, 1)), np.arange(400)[:, None] % 4 == np.arange(4)
    source = TensorSource(torch.from_numpy(rng.normal(size=(400, 100))).float())
    train, valid = Rows.of(None, source, y), Rows.of(None, source, y)
    train.members, valid.members = ~held, held
    model, logits = family.fit(train, valid, [2], [100], 0)
    assert (
        (logits.argmax(2).numpy() == y).mean()
        < 0.58
        < 0.66
        < (model(source.tensor).argmax(2).numpy() == y).mean()
    )


def test_blend_weights_find_the_model_that_knows():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(2000, 1))
    good = np.eye(2)[y] + rng.normal(size=(2000, 1, 2))  # calibrated at a factor of 1
    logits = [torch.tensor(good), torch.tensor(rng.normal(size=(2000, 1, 2)))]
    assert_allclose(
        blend_weights(logits, y, np.ones(2000), np.full(2, 0.5), 1.5), [1, 0], atol=0.12
    )


def test_the_pipeline_ranks_as_its_logits_do():
    data, (X, y) = blobs((1500, 80), apart=1.5), blobs((5000, 250), apart=1.5, seed=1)
    pipeline = make_pipeline(TripletFeatureExtractor(random_state=0), CostSensitiveSVC())
    ours, best = (
        average_precision_score(y, model.fit(*data).decision_function(X))
        for model in (pipeline, DCLClassifier(random_state=0))
    )
    assert ours > best - 0.02
