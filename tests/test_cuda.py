"""What only a real GPU can show. Everything here is skipped without one; see test_gpu.py."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from samples import blobs, each_estimator, each_neural, output, pictures, quick
from sklearn.pipeline import make_pipeline

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal._training import Net

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@each_neural
@pytest.mark.parametrize("data", [blobs, pictures])
def test_it_learns_what_the_cpu_learns(cls, data):
    def score(device):
        model = cls(device=device, random_state=0)
        model = (
            make_pipeline(model, CostSensitiveSVC()) if cls is TripletFeatureExtractor else model
        )
        return model.fit(*data((200, 50))).score(*data((200, 200), seed=1))

    assert score("cuda") == pytest.approx(score("cpu"), abs=0.04)


@pytest.mark.parametrize("solver", ["smo", "sgd"])
@pytest.mark.parametrize("width", [5, 200])
def test_the_svm_agrees_with_the_cpu(solver, width):
    X, y = blobs((3000, 600, 200), width=width, apart=2)
    settings = {"solver": solver, "random_state": 0, "decision_function_shape": "ovo"}
    cpu, cuda = (
        CostSensitiveSVC(device=d, **settings).fit(X, y).decision_function(X)
        for d in ("cpu", "cuda")
    )
    assert_allclose(cuda, cpu, atol=0.02 if solver == "smo" else 0.3)


@each_estimator
def test_a_model_from_the_gpu_loads_with_cuda_hidden(cls, tmp_path):
    X, y = blobs()
    model = quick(cls, device="cuda").fit(X, y)
    skimbal.save(model, tmp_path / "saved")
    (tmp_path / "pickled").write_bytes(pickle.dumps((model, X, output(model, X))))
    script = """
import pickle, numpy, skimbal
model, X, expected = pickle.load(open("pickled", "rb"))
for m in model, skimbal.load("saved"):
    method = getattr(m, "decision_function", None) or m.transform
    numpy.testing.assert_allclose(method(X), expected, atol=1e-4)
"""
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=hidden, check=True)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@each_neural
def test_a_step_never_waits_for_the_device(cls, monkeypatch):
    step = Net.train_step

    def strict(*args, **options):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*args, **options)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Net, "train_step", strict)
    paper = {"sampling": "select", "loss_scheduler": "composite"} if cls is DCLClassifier else {}
    assert np.isfinite(
        output(quick(cls, device="cuda", **paper).fit(*pictures()), pictures()[0])
    ).all()


@each_estimator
def test_memory_is_flat_over_repeated_fits(cls):
    used = []
    for _ in range(4):
        quick(cls, device="cuda").fit(*blobs((3000, 300)))
        gc.collect()
        used.append(torch.cuda.memory_allocated())
    assert used[-1] <= used[1]
