"""Fits and predictions inside other people's programs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from imblearn.ensemble import BalancedBaggingClassifier
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, each_estimator, each_neural, output, pictures, quick, small_module
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from skorch.callbacks import BatchScoring
from torch import nn

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor, _device, samplers
from skimbal._inputs import ArraySource
from skimbal._training import Rows, collect
from skimbal.backbones import build_backbone


@pytest.mark.parametrize("cls", [DCLClassifier, CostSensitiveSVC])
def test_a_wrapper_that_renumbers_y_is_named(cls):
    X, y = blobs()
    names = np.array(["bad", "good"])
    model = quick(cls, cost_matrix=pd.DataFrame([[0, 5], [1, 0]], names, names))
    for wrapper in VotingClassifier([("model", model)]), OneVsRestClassifier(model):
        with pytest.raises(ValueError, match="renumbered y"):
            wrapper.fit(X, names[y])
    with pytest.raises(ValueError, match="renumbered y"):
        cross_val_predict(model, X, names[y], method="decision_function")


@each_estimator
@pytest.mark.parametrize("sizes", [(40, 40, 40), (40, 40, 40, 40)])
def test_a_class_with_no_weight_stays(cls, sizes):
    X, y = blobs(sizes, apart=6)
    model = quick(cls, **{} if cls is CostSensitiveSVC else {"max_epochs": 10}).fit(X, y, y != 1)
    assert model.classes_.tolist() == list(range(len(sizes)))
    if cls is not TripletFeatureExtractor:
        assert model.decision_function(X).shape == (len(X), len(sizes))
        assert 1 not in model.predict(X) and model.score(X[y != 1], y[y != 1]) > 0.95


def test_bagging_survives_a_class_that_a_bag_lacks():
    X, y = blobs((60, 40, 1), apart=6)
    assert BaggingClassifier(quick(max_epochs=10), 6, random_state=0).fit(X, y).score(X, y) > 0.95


def test_two_binary_attributes_are_both_kept():
    X, _ = blobs((200, 1))
    y = (X[:, 1:3] > 0.5).astype(int)
    stack = StackingClassifier([("dcl", quick(max_epochs=10))], KNeighborsClassifier(), cv=2).fit(
        X, y
    )
    assert stack.transform(X).shape == (201, 2)
    assert cross_val_score(quick(max_epochs=10), X, y, cv=2, scoring="roc_auc").min() > 0.9


@pytest.mark.parametrize("sampler", [samplers.ImageSampler(), samplers.CurriculumSampler()])
def test_balanced_bagging_takes_our_samplers(sampler):
    model = BalancedBaggingClassifier(n_estimators=3, sampler=sampler, random_state=0)
    assert model.fit(*blobs()).score(*blobs(seed=1)) > 0.9


@pytest.mark.parametrize(
    "cls, name", [(DCLClassifier, "freeze_epochs"), (TripletFeatureExtractor, "pretrain_epochs")]
)
def test_sgd_takes_up_parameters_that_were_idle(cls, name):
    model = quick(cls, optimizer="sgd", max_epochs=8, batch_size=8, **{name: 1}).fit(*blobs())
    assert model.history_[-1, "classification_loss"] < model.history_[0, "classification_loss"]


def test_scoring_a_batch_leaves_training_mode_on():
    modes = []

    class Noting(nn.Linear):
        def forward(self, x):
            if torch.is_grad_enabled():
                modes.append(self.training)
            return super().forward(x)

    scoring = BatchScoring("accuracy", on_train=True, use_caching=False)
    quick(backbone=Noting(5, 4), batch_size=16, callbacks=[scoring]).fit(*blobs())
    assert len(modes) > 10 and all(modes)


@each_estimator
@pytest.mark.parametrize("data", [blobs, pictures])
def test_the_callers_default_dtype_plays_no_part(cls, data):
    X, y = data()
    paper = {"sampling": "select", "loss_scheduler": 0.1} if cls is DCLClassifier else {}
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            model = quick(cls, **paper).fit(X, y)
            inside = output(model, X)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert_allclose(output(model, X), inside, atol=1e-6)


@each_neural
def test_fits_in_threads_repeat_the_serial_fit(cls):
    X, y = blobs()
    module = nn.Sequential(small_module(), nn.Dropout())

    def fit(_):
        return output(quick(cls, backbone=module, max_epochs=20).fit(X, y), X)

    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        assert_allclose(list(pool.map(fit, range(2))), [fit(0)] * 2, atol=1e-4)
    assert torch.equal(torch.get_rng_state(), before)


def test_an_option_of_the_automatic_curriculum_changes_only_itself():
    plain, same, lifted = (
        quick(max_epochs=4, **options).fit(*blobs()).history_[:, "sampling_curriculum"]
        for options in ({}, {"sampling_scheduler__eps": 0}, {"sampling_scheduler__eps": 0.25})
    )
    assert plain == same == pytest.approx(np.array(lifted) - 0.25)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_saving_keeps_a_files_mode(tmp_path):
    (tmp_path / "model").touch(0o600)
    skimbal.save(quick().fit(*blobs()), tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_predicts(tmp_path):
    skimbal.save(quick(backbone="cnn").fit(*pictures()), tmp_path / "images")
    skimbal.save(quick().fit(*blobs()), tmp_path / "table")
    script = """
import os, signal, numpy, skimbal, torch
torch.set_num_threads(2)
jobs = [(skimbal.load("images"), numpy.zeros((99, 12, 10, 3), "u1"))]
jobs += [(skimbal.load("table"), numpy.zeros((9999, 5)))]
before = [model.predict(X) for model, X in jobs]
if not os.fork():
    signal.alarm(60)
    os._exit(any((model.predict(X) != y).any() for (model, X), y in zip(jobs, before)))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


class OnDevice(torch.Tensor):
    """Stands in for a tensor on a GPU, which NumPy cannot read by itself."""

    def __array__(self, *args, **kwargs):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


@each_estimator
def test_labels_and_weights_may_be_on_the_device(cls):
    X, y = blobs()
    labels, weights = (torch.tensor(a).as_subclass(OnDevice) for a in (y, 1.0 + y))
    assert_array_equal(
        output(quick(cls).fit(X, labels, weights), X), output(quick(cls).fit(X, y, 1 + y), X)
    )


def test_batches_suit_the_enlarged_image_and_halve_when_memory_runs_out():
    backbone, sizes = build_backbone("test_resnet", (3, 8, 8), 1, {"size": 128}), []

    def tight(x):
        sizes.append(len(x))
        if len(x) > 3:
            raise torch.OutOfMemoryError
        return x.flatten(1)[:, 0]

    images = torch.arange(40.0).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    rows = Rows.of(None, ArraySource(images, (3, 8, 8), torch.clone))
    assert collect(tight, rows, backbone, _device.CPU, "float32").tolist() == list(range(40))
    assert 3 < max(sizes) <= 16


def test_an_unusable_or_absent_card_is_passed_over(monkeypatch):
    def no_kernel(*args, **kwargs):
        raise RuntimeError("no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "ones", no_kernel)
        assert not _device._cuda_works.__wrapped__()
    monkeypatch.setattr(_device, "_cuda_works", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert _device.prediction_device("cuda:1") == torch.device("cuda:0")


def test_rows_stream_when_they_cannot_be_copied_to_the_device(monkeypatch):
    def full(self, device):
        raise torch.OutOfMemoryError

    source = ArraySource(np.zeros((5, 2)), (2,), torch.tensor)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**30, 2**30))
    monkeypatch.setattr(torch.Tensor, "to", full)
    assert source.to(torch.device("cuda:0")) is source


def test_the_svm_ignores_a_lowered_precision_of_products():
    X, y = blobs((2500, 500), width=40, apart=1)
    model = CostSensitiveSVC().fit(X, y)
    expected, before = model.decision_function(X), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        assert_allclose(model.decision_function(X), expected, atol=1e-3)
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_scores_have_no_ties_in_either_precision(precision):
    X, y = pictures((400, 100), (6, 5, 3))
    model = quick(precision=precision).fit(X[::5], y[::5])
    assert len(np.unique(output(model, X))) > 495
