"""ONNX graphs give what their models give."""

import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, described, pictures, quick, small_module
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from skimbal import (
    ABNZeroShotClassifier,
    CostSensitiveSVC,
    TripletFeatureExtractor,
    export_onnx,
)

TWO, THREE = blobs(), blobs((60, 30, 20))
ROWS, CLASSES, TABLE = described()
WIDE = blobs([3] * 140)
GATED = np.c_[TWO[0], np.random.default_rng(0).random((len(TWO[0]), 70))]


def assert_same(model, X, path, atol=1e-4):
    export_onnx(model, path)
    assert b"site-packages" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    methods = {"label": "predict", "probabilities": "predict_proba", "scores": "decision_function"}
    for rows in X, X[:1]:
        found = session.run(None, {"X": rows if rows.ndim > 2 else rows.astype(float)})
        for output, values in zip(session.get_outputs(), found, strict=True):
            expected = getattr(model, methods.get(output.name, "transform"))(rows)
            if output.name == "label":
                assert_array_equal(values, expected)
            elif isinstance(expected, list):  # attributes of several sizes, which ONNX pads
                for j, own in enumerate(expected):
                    assert_allclose(values[:, j, : own.shape[1]], own, atol=atol)
            else:
                assert_allclose(values, expected, atol=atol)


@pytest.mark.parametrize(
    "model, X, y",
    [
        (quick(operating_point={"recall": 0.9}), TWO[0], np.array(["ok", "bad"])[TWO[1]]),
        (quick(cost_matrix=np.tri(3).T * 4 + 1 - 5 * np.eye(3), n_members=1), *THREE),
        (quick(backbone=small_module(norm=True), loss_scheduler=0.1), TWO[0], TWO[1] > 0),
        (quick(), GATED, (GATED[:, :3] > 0.5).astype(int)),
        (quick(n_members=1), WIDE[0], np.c_[WIDE[0][:, 0] > 0, WIDE[1], WIDE[0][:, 1] > 1]),
        (quick(TripletFeatureExtractor, blend="discriminant"), *THREE),
        (make_pipeline(SMOTE(), quick(TripletFeatureExtractor), CostSensitiveSVC()), *TWO),
        (make_pipeline(StandardScaler(), CostSensitiveSVC(calibration=True)), *THREE),
        (CostSensitiveSVC(kernel="poly"), *THREE),
        (quick(ABNZeroShotClassifier, class_attributes=TABLE), ROWS[118:], CLASSES[118:]),
        (
            quick(ABNZeroShotClassifier, class_attributes=TABLE, candidates="unseen", hidden="rbf"),
            ROWS[120:],
            CLASSES[120:],
        ),
        (quick(precision="float32"), *pictures()),
        (CostSensitiveSVC(), *pictures()),
    ],
)
def test_arrays_and_images(model, X, y, tmp_path):
    assert_same(model.fit(X, y), X, tmp_path / "model.onnx")


def test_a_frozen_pretrained_network(small_vit, tmp_path):
    X, y = pictures(shape=(32, 40, 3))
    assert_same(quick(precision="float32").fit(X, y), X, tmp_path / "model.onnx", atol=1e-3)


def test_a_frame_serves_where_torch_cannot_be_imported(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(900) < 0.1, np.nan, 1e9 + rng.lognormal(0, 2, 900)),
            "shop": rng.choice([None, *(f" Shop {i}" for i in range(40))], 900),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, 900), "s"),
        }
    )
    y = frame.amount.isna() | (frame.shop == " Shop 3") | (frame["when"].dt.hour < 2)
    model = quick(max_epochs=5).fit(frame, y)
    export_onnx(model, tmp_path / "model.onnx")
    frame.loc[:2, "shop"] = ["never seen", "SHOP 3", None]
    feed = {
        "amount": frame[["amount"]].to_numpy(),
        "shop": frame[["shop"]].fillna("").to_numpy(object),
        "when": frame[["when"]].to_numpy("M8[s]").astype(float),
    }
    (tmp_path / "job").write_bytes(
        pickle.dumps((feed, model.predict(frame), model.predict_proba(frame)))
    )
    script = """
import pickle, sys
sys.modules["torch"] = None
import numpy, onnxruntime
feed, labels, expected = pickle.load(open("job", "rb"))
found = onnxruntime.InferenceSession("model.onnx").run(["label", "probabilities"], feed)
numpy.testing.assert_array_equal(found[0], labels)
numpy.testing.assert_allclose(found[1], expected, atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_what_cannot_be_exported_is_named(tmp_path):
    X, y = TWO
    clash = pd.DataFrame({"label": X[:, 0]})
    for match, model in {
        "'label' has the name of an output": quick().fit(clash, y),
        "cannot export a PCA": make_pipeline(PCA(2), CostSensitiveSVC()).fit(X, y),
        "callable kernel": CostSensitiveSVC(kernel=lambda a, b: a @ b.T).fit(X, y),
    }.items():
        with pytest.raises(ValueError, match=match):
            export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
