"""Explanations point at what a model went by."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import as_files, blobs, quick
from test_novelty import UNKNOWN, messages

from skimbal import ABNZeroShotClassifier
from skimbal.plots import AttributeDisplay, EvidenceDisplay


def spotted(n, seed=0):
    """Grey noise, in which every fourth image has a bright square; and where those are."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 4 == 0
    X, spots = rng.integers(60, 100, (n, 42, 42), dtype=np.uint8), np.zeros((n, 42, 42), bool)
    for spot in (spots[i] for i in np.flatnonzero(y)):
        top, left = rng.integers(2, 30, 2)
        spot[top : top + 10, left : left + 10] = True
    return np.where(spots, 255, X).astype(np.uint8), y, spots


@pytest.fixture(scope="module")
def reader():
    return quick().fit(*messages(150))


@pytest.mark.parametrize("backbone", ["auto", "cnn"])
def test_a_map_finds_the_spot(backbone, small_vit, tmp_path):
    small = {"backbone__width": 4, "max_epochs": 12, "batch_size": 16} if backbone == "cnn" else {}
    model = quick(backbone=backbone, **small).fit(*spotted(64)[:2])
    X, y, spots = spotted(16, seed=1)
    maps = model.explain(X[y])
    assert maps.shape == X[y].shape
    assert maps[spots[y]].mean() > 5 * np.abs(maps[~spots[y]].mean())
    assert_allclose(model.explain(X[y], label=False), -maps, atol=0.02 * maps.max())
    display = EvidenceDisplay.from_estimator(model, as_files(X[:5], tmp_path), row=4)
    assert_allclose(display.ax_.images[-1].get_array(), maps[1], atol=0.1 * maps.max())
    assert all(parameter.grad is None for parameter in model.net_.module_.backbone.parameters())
    plt.close("all")


def test_each_target_has_its_own_map():
    X, y, _ = spotted(16)
    model = quick(backbone="cnn", backbone__width=4).fit(X[..., ::2], np.c_[y, ~y, y])
    assert model.explain(X[:2, :, ::2]).shape == (2, 42, 21, 3)


def test_words_get_their_shapley_values(reader):
    words = ["meal", "so", "cold"]

    def log_odds(kept):
        scores = reader.decision_function([" ".join(w for w in words if w in kept)])[0]
        return scores[1] - np.logaddexp(scores[0], scores[2])

    gains = [
        [log_odds(order[: order.index(w) + 1]) - log_odds(order[: order.index(w)]) for w in words]
        for order in itertools.permutations(words)
    ]
    (found,) = reader.explain_words([" ".join(words)])
    assert found.index.tolist() == words and found.idxmin() == "so"
    assert_allclose(found, np.mean(gains, axis=0), atol=1e-5)


def test_words_of_odd_and_long_texts(reader):
    long = "Dear crew, please help: my “bag” is lost (again) and so is my bag, on monday 行李"
    empty, gap, found = reader.explain_words(["", None, long], label="bag")
    assert empty.empty and gap.empty
    assert found.index.is_unique and {"crew", "again", "行"} < set(found.index)
    assert found.idxmax() in ("bag", "lost", "is", "my")


@pytest.mark.parametrize("cls", [type(quick()), ABNZeroShotClassifier])
def test_words_beside_other_columns_add_up(cls, tiny_encoder):
    texts, labels = messages(90)
    X = pd.DataFrame({"fare": np.arange(90) % 7 * 1.5, "note": texts})
    model = quick(cls, text_encoder=tiny_encoder, precision="float32").fit(X, labels == "seat")
    expected = model.decision_function(X[:2]) - model.decision_function(X[:2].assign(note=""))
    assert_allclose([own.sum() for own in model.explain_words(X[:2])], expected, atol=1e-3)
    with pytest.raises(ValueError, match="needs a model that reads text"):
        quick(cls).fit(X[["fare"]], labels).explain_words(X[["fare"]])


def test_the_display_keeps_words_as_text_even_of_a_rejected_row(reader):
    text = r"quartz $\nosuch{$ sphinx"
    model = quick(reject=UNKNOWN).fit(*messages(150))
    assert model.predict([text]) == "unknown"
    display = EvidenceDisplay.from_estimator(model, [text])
    display.figure_.canvas.draw()
    assert display.label == reader.predict([text])[0] and len(display.ax_.patches) == 3
    plt.close("all")


@pytest.mark.parametrize("sizes", [(80, 20), (60, 30, 20)])
def test_a_tables_values_and_base_add_up_to_the_output(sizes):
    X, y = blobs(sizes)
    model, X = quick().fit(X, y), X[::12]
    values, base = model.explain(X, label=0, output="probability", return_base=True)
    assert_allclose(values.sum(axis=1) + base, model.predict_proba(X)[:, 0], atol=1e-5)
    values, base = model.explain(X, return_base=True)
    scores = model.decision_function(X).reshape(len(X), -1).max(axis=1)
    assert_allclose(values.sum(axis=1) + base, scores, atol=1e-4)
    drawn = AttributeDisplay.from_estimator(model, X, label=0).contributions
    assert_allclose(drawn, model.explain(X[:1], label=0)[0])
    plt.close("all")
