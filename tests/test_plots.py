"""Displays show the right numbers, and users' names as plain text."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import blobs, described, pictures, quick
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
        assert all(ax.get_xlabel() and ax.get_ylabel() for ax in plt.figure(number).axes[:1])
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


def test_operating_point():
    data, y = blobs((900, 100), apart=1.5)
    model = quick(operating_point={"recall": 0.8}).fit(data, y)
    held_out = plots.OperatingPointDisplay.from_estimator(model)
    assert held_out.recall[held_out.chosen] == pytest.approx(0.8)
    for point in None, {"alert_rate": 0.1}:
        new = plots.OperatingPointDisplay.from_estimator(
            model.set_params(operating_point=point), data, y
        )
        assert new.alert_rate[new.chosen] == pytest.approx(model.predict(data).mean(), abs=0.002)


@pytest.mark.parametrize("params", [{}, {"prior": None}, {"prior": [0.7, 0.3]}], ids=str)
def test_the_operating_point_has_the_reports_intervals(params):
    model = quick(**params).fit(*blobs((450, 50), apart=1.5))
    display, line = plots.OperatingPointDisplay.from_estimator(model), model.report().loc[1]
    for name in "recall", "precision":
        curve, (low, high) = getattr(display, name), getattr(display, f"{name}_interval")
        shown = np.c_[curve, low, high][display.chosen]
        assert_allclose(shown, line[[name, f"{name}_low", f"{name}_high"]], rtol=1e-6)
        assert (low <= curve).all() and (curve <= high).all()
    assert len(display.ax_.collections) == 2


def test_the_columns_behind_a_row():
    frame = pd.DataFrame(X, columns=[*NAMES.tolist(), *"cde"])
    model = quick(max_epochs=10).fit(frame, Y)
    ax = plots.AttributeDisplay.from_estimator(model, frame, row=110).ax_
    assert_allclose(
        [bar.get_width() for bar in ax.patches], np.sort(model.explain(frame[110:111])[0])
    )
    assert f"_rare = {X[110, 1]:.6g}" in [text.get_text() for text in ax.get_yticklabels()]


def test_mistakes():
    images, y = pictures()
    model = quick(max_epochs=10, batch_size=8).fit(images, NAMES[y])
    assert not len(plots.MistakesDisplay.from_estimator(model, images, NAMES[y]).rows)
    wrong = np.where(np.isin(np.arange(32), [2, 5, 30]), 1 - y, y)
    display = plots.MistakesDisplay.from_estimator(model, images, NAMES[wrong], top=2)
    sureness = np.abs(model.decision_function(images))
    assert display.rows.tolist() == sorted([2, 5, 30], key=lambda row: -sureness[row])[:2]
    assert_allclose(display.images, images[display.rows] / 255, atol=1e-6)
