"""Replayed steps against their twin: the same steps, run through Python each time."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, each_neural, pictures, quick, small_module
from skorch.callbacks import Callback
from torch import nn
from torch.autograd.graph import get_gradient_edge
from torch.testing import assert_close

from skimbal import DCLClassifier, TripletFeatureExtractor, presets
from skimbal._training import _capture, _loop
from skimbal._training._recording import Recording
from skimbal.losses import CrossEntropy

LENGTH = {"max_epochs": 6, "batch_size": 16, "random_state": 0}


@pytest.fixture
def replays(monkeypatch):
    """A list that grows by one with each replay."""
    seen, replay = [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda self: seen.append(replay(self)))
    return seen


def assert_same_without_capture(model, data, monkeypatch):
    captured = model.fit(*data).net_
    monkeypatch.setattr(_loop, "_WORTH_CAPTURING", float("inf"))
    plain = model.fit(*data).net_
    assert_close(captured.module_.state_dict(), plain.module_.state_dict(), rtol=0, atol=0)
    for name in plain.criterion_.loss_names:
        assert captured.history[:, name] == plain.history[:, name]


@each_neural
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"backbone": "mlp", "backbone__dropout": 0.2},
        {"backbone": small_module(norm=True), "freeze_epochs": 3},
        {"backbone": "mlp", "optimizer": "sgd", "lr": 0.01},
        {"backbone": "mlp", "precision": "bfloat16"},
    ],
)
def test_each_estimator(cls, settings, replays, monkeypatch):
    model = quick(cls, **LENGTH).set_params(**settings)
    assert_same_without_capture(model, blobs((90, 30, 13)), monkeypatch)
    assert replays


@pytest.mark.parametrize(
    "model",
    [
        presets.dcl(),
        presets.crl(n_members=3),
        presets.over_sampling(),
        presets.cost_sensitive(),
        DCLClassifier(loss="ldam", sampling_scheduler="convex"),
        DCLClassifier(loss="focal", loss_scheduler=lambda progress: 0.5 * (progress > 0.5)),
        TripletFeatureExtractor(mining="hard"),
        presets.triplet_cssvm()["feat"],
    ],
)
def test_losses_follow_their_schedules(model, replays, monkeypatch):
    assert_same_without_capture(model.set_params(**LENGTH), blobs((120, 40, 13)), monkeypatch)
    assert replays


@pytest.mark.parametrize("backbone", ["cnn", "deepid2", "resnet18"])
def test_image_networks_can_be_captured(backbone, replays, monkeypatch):
    """Only a GPU gains from it, but a CPU can show that each step runs the same kernels."""
    monkeypatch.setattr(_loop, "suits_capture", lambda *_: True)
    monkeypatch.setattr(_capture, "_most_bytes", lambda device: 2**31)
    model = presets.dcl(backbone=backbone, pretrained=False, **LENGTH).set_params(max_epochs=3)
    assert_same_without_capture(model, pictures((90, 22)), monkeypatch)
    assert replays


def test_a_step_that_needs_much_memory_is_not_kept(replays, monkeypatch):
    monkeypatch.setattr(_capture, "_most_bytes", lambda device: 10_000)
    assert_same_without_capture(DCLClassifier(**LENGTH), blobs(), monkeypatch)
    assert not replays


@each_neural
def test_no_autograd_node_outlives_its_step(cls, monkeypatch):
    """A gradient accumulator that lived on would tie a CUDA capture to an earlier stream."""
    step, stale = _loop.TrainingLoop.step, []

    def marking(loop, *batch):
        nodes = [get_gradient_edge(p).node for p in loop.stepper.parameters]
        stale.extend("used" in node.metadata for node in nodes)
        for node in nodes:
            node.metadata["used"] = True
        return step(loop, *batch)

    monkeypatch.setattr(_loop.TrainingLoop, "step", marking)
    quick(cls, **LENGTH).fit(*blobs())
    assert stale and not any(stale)


def test_a_recording_passes_over_operators_that_give_no_tensor():
    x = torch.zeros(2)
    with Recording(2**20) as recording:
        y = x + torch.ops.aten.is_same_size(x, x)
    x.fill_(2)
    recording.replay()
    assert y.tolist() == [3, 3]


def test_a_callback_may_change_the_network_between_epochs(replays, monkeypatch):
    class MoreDropout(Callback):
        def on_epoch_end(self, net, **_):
            net.module_.backbone.dropout += 0.1

    model = DCLClassifier(callbacks=[MoreDropout()], **LENGTH)
    assert_same_without_capture(model, blobs((350, 50)), monkeypatch)
    assert replays


class Sometimes(nn.Module):
    def forward(self, x):
        return x if random.random() < 0.5 else -x


class Moody(CrossEntropy):
    def reweigh(self, losses, target, counts):
        return losses * random.random()


class Rebinding(torch.optim.SGD):
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data = parameter.data - group["lr"] * parameter.grad


def hooked():
    module = small_module()
    module[0].register_forward_hook(lambda *_: None)
    return module


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone": nn.Sequential(small_module(), Sometimes())},
        {"backbone": hooked()},
        {"loss": Moody()},
        {"optimizer": Rebinding},
        # This batch norm reads its count of batches back into Python.
        {"backbone": nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4, momentum=None))},
    ],
)
def test_code_that_may_vary_runs_at_every_step(settings, replays):
    DCLClassifier(**settings, **LENGTH).fit(*blobs())
    assert not replays


LAYERS = [
    *(nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.ELU, nn.Mish, nn.PReLU, nn.RReLU, nn.LogSigmoid),
    *(nn.Softplus, nn.Hardswish, nn.Dropout, nn.AlphaDropout, lambda: nn.Softmax(1)),
    *(lambda: nn.Linear(8, 8), lambda: nn.LayerNorm(8), lambda: nn.RMSNorm(8)),
    *(lambda: nn.BatchNorm1d(8), lambda: nn.GroupNorm(2, 8)),
    *(
        lambda inner=inner: nn.Sequential(nn.Unflatten(1, (2, 4)), inner(), nn.Flatten())
        for inner in (
            lambda: nn.Conv1d(2, 2, 3, padding=1),
            lambda: nn.MaxPool1d(3, 1, 1),
            lambda: nn.InstanceNorm1d(2, track_running_stats=True),
            lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        )
    ),
]


@given(layers=st.lists(st.sampled_from(LAYERS), max_size=6), seed=st.integers(0, 99))
def test_a_recording_repeats_any_stack_of_torchs_layers(layers, seed):
    def gradients(replayed):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Linear(3, 8), *(layer() for layer in layers))
        x = torch.randn(5, 3)
        with Recording(2**20) as recording:
            network(x).square().sum().backward()
        x.normal_()
        if replayed:
            assert recording.repeatable
            recording.replay()
        else:
            network.zero_grad()
            network(x).square().sum().backward()
        return [parameter.grad for parameter in network.parameters()], list(network.buffers())

    assert_close(gradients(replayed=True), gradients(replayed=False))
