"""Displays show the right numbers, and users' names as plain text."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import blobs, described, quick
from sklearn.dummy import DummyClassifier
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skimbal import ABNZeroShotClassifier, metrics, plots, presets

# The first is broken mathematics to matplotlib, and the second would be left out of a legend.
NAMES = np.array([r"$\nosuch{$", "_rare"])
X, CODES = blobs()
Y = NAMES[CODES]


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return make_pipeline(StandardScaler(), presets.dcl(max_epochs=20, random_state=0)).fit(X, Y)


def test_curriculum(model):
    _, ax = plt.subplots()
    display = plots.CurriculumDisplay.from_estimator(model, ax=ax)
    assert display.ax_ is ax
    assert_allclose(ax.lines[0].get_ydata(), model[-1].history_[:, "train_loss"])
    assert_allclose(display.curriculum_ax_.lines[0].get_ydata()[[0, -1]], [1, 0], atol=1e-9)


def test_gain_by_class_and_by_attribute(model):
    display = plots.GainDisplay.from_estimator(model, X, Y, baseline=DummyClassifier().fit(X, Y))
    assert_allclose(display.imbalance, [1, 5])
    assert_allclose(display.gain, 100 * (recall_score(Y, model.predict(X), average=None) - [1, 0]))
    y = pd.DataFrame(X[:, 1:3] > 1, columns=NAMES)
    several = quick().fit(X, y)
    display = plots.GainDisplay.from_estimator(several, X, y, baseline=DummyClassifier().fit(X, y))
    assert display.gain.mean() == pytest.approx(100 * several.score(X, y) - 50)


def test_embedding(model):
    legend = plots.EmbeddingDisplay.from_estimator(model, X, Y).ax_.get_legend()
    assert [text.get_text() for text in legend.texts] == [r"\$\nosuch{\$ (100)", "_rare (20)"]


def test_cost_curve(model):
    display = plots.CostCurveDisplay.from_estimator(model, X, Y, ratios=[1, 7])
    assert display.costs["predict"][1] == pytest.approx(
        metrics.expected_cost(Y, model.predict(X), cost=[[0, 1], [7, 0]])
    )
    assert display.costs["cheapest decision"][1] < display.costs["no model"][1]
    assert model[-1].prior is None


def test_zero_shot():
    X, y, table = described(noise=1.5)
    table = pd.DataFrame(table, columns=[*NAMES, *"cdef"])
    model = ABNZeroShotClassifier(class_attributes=table, random_state=0).fit(X[y > 3], y[y > 3])
    curve = plots.SeenUnseenDisplay.from_estimator(model, X, y)
    expected = metrics.generalized_accuracy(y, model.predict(X), unseen_classes=range(4))
    assert (curve.seen[curve.chosen], curve.unseen[curve.chosen]) == pytest.approx(expected[:2])
    bars = plots.AttributeDisplay.from_estimator(model, X, row=5).ax_.patches
    assert_allclose([bar.get_width() for bar in bars], np.sort(model.explain(X[5:6])[0]))
