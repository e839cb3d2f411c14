"""Training: exact lengths, repeatability, callbacks and failures."""

import copy
import random
import traceback

import numpy as np
import pytest
import skorch
import torch
from imblearn.over_sampling import RandomOverSampler
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, each_estimator, each_neural, output, pictures, quick, small_module
from skorch import callbacks
from torch import nn

from skimbal import DCLClassifier, presets
from skimbal._training import Net
from skimbal._training._augment import get_augmentation
from skimbal._training._batches import iterate, to_device
from skimbal.losses import BalancedSoftmax


class Spy(callbacks.Callback):
    """Calls a function, which survives the copying of callbacks."""

    def __init__(self, function):
        self.function = function

    def on_epoch_end(self, net, **details):
        self.function(net, **details)


def test_full_batch_training_matches_a_plain_torch_loop():
    X, y = blobs()
    start = []

    class Snapshot(callbacks.Callback):
        def on_train_begin(self, net, **_):
            start.append(copy.deepcopy(net.module_))

    settings = {"optimizer": "sgd", "lr": 0.1, "lr_scheduler": None, "weight_decay": 0}
    model = presets.cross_entropy(
        backbone=small_module(), batch_size=120, max_epochs=5, standardize=False, **settings
    )
    model.set_params(callbacks=[Snapshot()]).fit(X, y)
    optimizer = torch.optim.SGD(start[0].parameters(), lr=0.1, momentum=0.9)
    for expected in model.history_[:, "train_loss"]:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(start[0](torch.tensor(X))[0][:, 0, 0], torch.tensor(y))
        loss.backward()
        optimizer.step()
        assert loss.item() == pytest.approx(expected, rel=1e-5)
    plain = start[0](torch.tensor(X))[0][:, 0, 0].softmax(1).detach()
    assert_allclose(model.predict_proba(X), plain, atol=1e-5)


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_fused_adam_matches_plain_adam(name):
    ours = quick(optimizer=name, max_epochs=6, freeze_epochs=2, batch_size=16, lr=0.01)
    plain = copy.deepcopy(ours).set_params(optimizer__fused=False)
    X, y = blobs()
    assert_allclose(output(ours.fit(X, y), X), output(plain.fit(X, y), X), atol=1e-3)


@each_neural
@pytest.mark.parametrize("n_rows, n_batches", [(33, 1), (5, 1), (70, 3)])
def test_numbers_are_obeyed_and_batch_norm_trains(cls, n_rows, n_batches):
    X, y = blobs((n_rows - 2, 2))
    model = quick(cls, backbone=small_module(norm=True), batch_size=32, max_epochs=3)
    model.set_params(validation_fraction=0).fit(X, y)
    assert isinstance(model.net_, skorch.NeuralNet)
    assert model.history_[:, "train_batch_count"] == [n_batches] * 3
    assert model.net_.optimizer_.defaults["fused"]


@each_estimator
@pytest.mark.parametrize("data", [blobs, pictures])
def test_fits_repeat_and_leave_global_state_alone(cls, data):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        return *generators, random.getstate(), torch.get_num_threads(), torch.is_grad_enabled()

    X, y = data()
    before = state()
    first = output(quick(cls).fit(X, y), X)
    assert state() == before
    order = np.random.default_rng(0).permutation(len(y))
    with torch.no_grad():
        assert_allclose(output(quick(cls).fit(X[order], y[order]), X), first, rtol=0, atol=1e-12)


@each_neural
def test_a_users_module_and_callbacks_are_never_changed(cls):
    X, y = blobs()
    module, stopper = small_module(norm=True), callbacks.EarlyStopping()
    before = copy.deepcopy((module.state_dict(), vars(stopper)))
    model = quick(cls, backbone=module, callbacks=[stopper])
    assert_array_equal(output(model.fit(X, y), X), output(model.fit(X, y), X))
    torch.testing.assert_close(module.state_dict(), before[0])
    assert module.training and vars(stopper) == before[1]


@pytest.mark.parametrize("n_members", [1, 4])
def test_no_held_out_row_is_a_copy_of_one_that_its_member_trains_on(n_members):
    X, y = RandomOverSampler(random_state=0).fit_resample(*blobs())
    checked = []

    def check(net, dataset_train, dataset_valid):
        for row, members in zip(dataset_valid.index, dataset_valid.members, strict=True):
            targets = dataset_train.targets()[:, members.argmax()]
            assert not (X[dataset_train.index[targets >= 0]] == X[row]).all(axis=1).any()
            checked.append(y[row])

    quick(n_members=n_members, callbacks=[Spy(check)]).fit(X, y)
    assert set(checked) == {0, 1}


@each_neural
def test_freeze_epochs(cls):
    module, moved = small_module(), []

    def note(net, **_):
        moved.append(not torch.equal(net.module_.backbone[0][0].weight, module[0].weight))

    quick(cls, backbone=module, freeze_epochs=2, max_epochs=4, callbacks=[Spy(note)]).fit(*blobs())
    assert moved == [False, False, True, True]


@each_neural
def test_skorchs_callbacks_work_together(cls, tmp_path, capsys):
    model = quick(cls, max_epochs=30, lr=0.01, batch_size=8)
    model.callbacks = [
        callbacks.EpochScoring("balanced_accuracy", lower_is_better=False, name="valid_bacc"),
        callbacks.EpochScoring(
            "roc_auc", lower_is_better=False, name="valid_auc", use_caching=False
        ),
        ("on_train", callbacks.EpochScoring("accuracy", on_train=True, name="train_acc")),
        callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5),
        callbacks.GradientNormClipping(1.0),
        callbacks.Checkpoint(dirname=tmp_path, f_pickle="net.pkl"),
        callbacks.ProgressBar(),
        callbacks.EarlyStopping(patience=3, threshold=10, threshold_mode="abs"),
    ]
    history = model.fit(*blobs(apart=6)).history_
    assert history[:, "event_lr"] == pytest.approx([0.01, 0.005, 0.0025, 0.00125])
    assert history[-1, "valid_auc"] > 0.9
    assert history[-1, "valid_bacc"] > 0.9 and history[-1, "train_acc"] > 0.9
    assert {"params.pt", "history.json", "net.pkl"} <= {path.name for path in tmp_path.iterdir()}
    assert "%|" in capsys.readouterr().err


def test_clipping_bounds_the_steps():
    module = small_module()
    model = presets.cross_entropy(
        backbone=module, optimizer="sgd", lr=1, weight_decay=0, max_epochs=2
    )
    model.set_params(callbacks=[callbacks.GradientNormClipping(1e-6)]).fit(*blobs())
    assert 0 < (model.net_.module_.backbone[0][0].weight - module[0].weight).norm() < 1e-5


def test_load_best_restores_the_weights():
    X, y = blobs()
    stopper = callbacks.EarlyStopping(
        patience=2, threshold=10, threshold_mode="abs", load_best=True
    )
    common = {"lr_scheduler": None, "random_state": 0}
    stopped = presets.cross_entropy(max_epochs=9, callbacks=[stopper], **common).fit(
        X, y, X_val=X, y_val=y
    )
    assert_array_equal(
        output(stopped, X), output(presets.cross_entropy(max_epochs=1, **common).fit(X, y), X)
    )


@each_neural
def test_ctrl_c_raises(cls):
    def interrupt(net, **_):
        raise KeyboardInterrupt

    model = quick(cls, callbacks=[callbacks.EarlyStopping(), Spy(interrupt)])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs())
    assert not hasattr(model, "net_")


@each_neural
def test_divergence_is_an_error(cls):
    with pytest.raises(ValueError, match=r"diverged.*Lower lr"):
        quick(cls, backbone="mlp", optimizer="sgd", lr=1e20, max_epochs=5).fit(*blobs())


def test_running_out_of_memory_says_what_to_lower():
    def exhaust(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size"):
        quick(augment=exhaust).fit(*blobs())


def test_bfloat16_trains():
    X, y = pictures(shape=(6, 5, 3))
    model = quick(precision="bfloat16", n_members=1, max_epochs=10, batch_size=8).fit(X, y)
    assert model.config_.precision == "bfloat16" and model.score(X, y) > 0.9


def test_a_fit_is_silent_unless_asked(capsys):
    quick().fit(*blobs())
    assert capsys.readouterr() == ("", "")
    quick(verbose=True).fit(*blobs())
    assert "epoch 2.0/2" in capsys.readouterr().err


@each_neural
def test_warm_start_continues(cls):
    X, y = blobs()
    model = quick(cls, backbone="mlp", warm_start=True, max_epochs=10).fit(X, y)
    first = output(model, X)
    model.set_params(max_epochs=1, lr=1e-9).fit(X, y)
    assert model.history_[:, "epoch"] == list(range(1, 12))
    assert_allclose(output(model, X), first, atol=0.01)
    with pytest.raises(ValueError, match="warm_start needs the classes"):
        model.fit(X, y + 1)


@each_neural
@pytest.mark.parametrize("data", [blobs, pictures])
def test_a_whole_step_runs_on_meta_tensors(cls, data, monkeypatch):
    """A read-back, a shape that depends on the data or a stray CPU tensor would raise."""
    fit_loop, stepped = Net.fit_loop, []

    def also_on_meta(net, rows, **options):
        network = copy.deepcopy(net.module).to("meta").train()
        twin = Net(network, copy.deepcopy(net.criterion), config=net.config, device="meta")
        twin.initialize().criterion_.begin_epoch(network, rows, 0.1, 5)
        x, *labels = next(
            iterate(copy.deepcopy(rows), 16, torch.device("meta"), rows.targets(), rows.y)
        )
        augment = get_augmentation(net.config.augment, rows.shape[1:])
        stepped.extend(twin.train_step(augment(x, 0.1) if augment else x, *labels))
        return fit_loop(net, rows, **options)

    monkeypatch.setattr(Net, "fit_loop", also_on_meta)
    paper = {"sampling": "select", "loss_scheduler": "composite"} if cls is DCLClassifier else {}
    quick(cls, max_epochs=1, **paper).fit(*data())
    assert stepped and all(loss.is_meta for loss in stepped)


def test_fit_reaches_the_loss_through_skorchs_steps():
    stacks = []

    class Noting(BalancedSoftmax):
        def adjust(self, logits, target, counts):
            stacks.append([frame.name for frame in traceback.extract_stack()[:-1]])
            return super().adjust(logits, target, counts)

    quick(loss=Noting()).fit(*blobs())
    assert stacks[0][stacks[0].index("fit") :] == [
        *("fit", "_fit", "train_networks", "fit_loop", "run_single_epoch"),
        *("train_step", "get_loss", "forward", "__call__"),
    ]


def test_the_net_trains_on_by_itself():
    X, y = blobs()
    net = quick(n_members=1, sampling_scheduler=None).fit(X, y).net_
    losses = net.partial_fit(X, y, epochs=2).history[:, "train_loss"]
    assert len(losses) == 4 and losses[-1] < losses[0]


@each_neural
@pytest.mark.parametrize("data", [blobs, pictures])
def test_config_holds_what_auto_became(cls, data):
    model = quick(cls, batch_size=16).fit(*data())
    assert "auto" not in vars(model.config_).values()
    assert (model.config_.batch_size, model.config_.lr) == (16, model.net_.lr)
    with pytest.raises(AttributeError):
        model.config_.lr = 1


def test_a_copy_from_a_gpu_is_waited_for():
    class OnCard:
        device = torch.device("cuda")

        def to(self, device, non_blocking=False):
            return "not there yet" if non_blocking else "values"

    assert to_device(OnCard(), torch.device("cpu")) == "values"
