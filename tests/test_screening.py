"""Wide tables, in which few columns matter."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import quick
from scipy import sparse
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal._inputs import TensorSource
from skimbal._training import Rows, column_relevance
from skimbal._training._screening import _tests
from skimbal.backbones import PackedMLP


def wide(n_rows, n_columns, n_telling=3, shift=1.5, seed=0):
    X, y = np.random.default_rng(seed).normal(size=(n_rows, n_columns)), np.arange(n_rows) % 10 == 0
    X[y, :n_telling] += shift
    return X, y * 1


def as_rows(X, y, n_members=2):
    rows = Rows.of(None, TensorSource(torch.tensor(X).float()), y[:, None])
    folds = np.random.default_rng(0).integers(0, 3, (len(y), 1))
    return replace(rows, members=folds != np.arange(n_members))


@pytest.mark.parametrize(
    "model",
    [
        DCLClassifier(random_state=0),
        DCLClassifier(blend=None, random_state=0),
        make_pipeline(TripletFeatureExtractor(random_state=0), CostSensitiveSVC()),
    ],
    ids=["default", "networks", "pipeline"],
)
def test_three_columns_are_found_among_hundreds(model):
    (X, y), (new, truth) = wide(600, 500), wide(2000, 500, seed=1)
    best = average_precision_score(truth, new[:, :3].sum(axis=1))
    assert average_precision_score(truth, model.fit(X, y).decision_function(new)) > best - 0.15


def test_noise_gives_no_confidence():
    (X, y), (new, _) = wide(400, 1000, 0), wide(500, 1000, 0, seed=1)
    risk = DCLClassifier(random_state=0).fit(X, y).predict_proba(new)[:, 1]
    assert risk.mean() == pytest.approx(0.1, abs=0.03) and risk.max() < 0.35


@given(n_classes=st.integers(2, 4), seed=st.integers(0, 99))
def test_the_statistics_match_a_loop(n_classes, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(300, 4)), rng.integers(-1, n_classes, 300)
    rows = as_rows(X, y)
    for (found, n_degrees), values in zip(_tests(rows, 0), (X, np.abs(X)), strict=True):
        assert n_degrees == n_classes - 1
        for member, column in np.ndindex(found.shape):
            own = rows.members[:, member] & (y >= 0)
            whole = values[own, column]
            parts = [whole[y[own] == c] for c in range(n_classes)]
            terms = [
                len(part) * (part.mean() - whole.mean()) ** 2 / max(part.var(), whole.var())
                for part in parts
            ]
            assert found[member, column] == pytest.approx(sum(terms), abs=1e-3)


def test_a_member_reads_no_row_that_judges_it():
    X, y = wide(300, 100)
    before = column_relevance(rows := as_rows(X, y))
    X[~rows.members[:, 0] & (y == 1), 50] += 5
    after = column_relevance(as_rows(X, y))
    assert_array_equal(after[0], before[0])
    assert after[1, 50] > 0.5 > before[1, 50]


def test_related_rows_count_once():
    X, y = wide(200, 100)
    rows = as_rows(X, y)
    assert_array_equal(column_relevance(rows[np.arange(200).repeat(5)]), column_relevance(rows))


@pytest.mark.parametrize("n_members", [1, 3])
def test_a_closed_gate_hides_a_column_and_its_periodic_features(n_members):
    network, x = PackedMLP(4, n_members, [1, 3], gated=True), torch.randn(20, 4)
    network.set_gates(torch.tensor([[1.0, 1, 1, 0]]))
    assert torch.equal(network(x), network(x + torch.tensor([0.0, 0, 0, 1])))
    assert not torch.allclose(network(x), network(x + torch.tensor([0.0, 1, 0, 0])))


@pytest.mark.parametrize("n_telling, shift", [(5, 1.5), (1100, 0.15)])
def test_thousands_of_columns_are_learned_whether_few_or_all_tell(n_telling, shift):
    (X, y), (new, truth) = (wide(500, 1100, n_telling, shift, seed) for seed in (0, 1))
    assert average_precision_score(truth, quick().fit(X, y).decision_function(new)) > 0.75


def test_there_is_no_cliff_in_width_for_columns_that_matter_only_together():
    X = np.random.default_rng(0).normal(size=(6000, 33))
    y = (X[:, 0] * X[:, 1] > 0.9) | (X[:, 2] > 2)
    narrower, wider = (
        average_precision_score(
            y[1500:],
            DCLClassifier(random_state=0)
            .fit(X[:1500, :n], y[:1500])
            .decision_function(X[1500:, :n]),
        )
        for n in (32, 33)
    )
    assert wider > narrower - 0.04


def test_a_named_backbone_and_narrow_tables_are_not_screened():
    for model, width in (quick(backbone="mlp"), 100), (quick(), 20):
        assert model.fit(*wide(100, width)).net_.module_.backbone.gates is None


def test_a_sparse_table_with_gaps_in_its_attributes_is_screened_and_saved(tmp_path):
    X, y = wide(400, 200, shift=3)
    X, Y = sparse.csr_array(X * (X > 1)), np.c_[y, np.where(X[:, 5] < -1, np.nan, X[:, 4] > 1)]
    model = DCLClassifier(random_state=0).fit(X, Y)
    assert (model.predict(X)[:, 0] == y).mean() > 0.95
    skimbal.save(model, tmp_path / "model")
    assert_allclose(skimbal.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
