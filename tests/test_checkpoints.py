"""Resuming a fit that was killed."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_array_equal
from samples import blobs, each_neural, output, pictures, quick, small_module
from sklearn.model_selection import cross_val_score
from skorch.callbacks import Checkpoint, EarlyStopping, LRScheduler

from skimbal import DCLClassifier
from skimbal._training import _net
from skimbal._training._checkpoints import read_checkpoint


def interrupted(model, data, monkeypatch, after):
    """Stop a fit after some checkpoints, fit again, and return the epochs of the second try."""
    write, epochs = _net.write_checkpoint, []

    def counting(path, state):
        write(path, state)
        epochs.append(state["state"]["epoch"])
        if len(epochs) == after:
            raise KeyboardInterrupt

    monkeypatch.setattr(_net, "write_checkpoint", counting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    model.fit(*data)
    return epochs[after:]


@each_neural
@pytest.mark.parametrize("data", [blobs(apart=1), pictures()])
def test_a_resumed_fit_equals_an_unbroken_one(cls, data, tmp_path, monkeypatch):
    settings = {"max_epochs": "auto" if data[0].ndim == 2 else 4}
    model, whole = (
        quick(cls, checkpoint_dir=tmp_path, **settings),
        quick(cls, **settings).fit(*data),
    )
    assert interrupted(model, data, monkeypatch, after=2)[0] == 3
    assert_array_equal(output(model, data[0]), output(whole, data[0]))
    assert model.history_[:, "train_loss"] == whole.history_[:, "train_loss"]


def test_callbacks_resume_too(tmp_path, monkeypatch):
    stopper = EarlyStopping(patience=4, threshold=10, threshold_mode="abs", load_best=True)
    settings = {"max_epochs": 9, "callbacks": [stopper, LRScheduler("StepLR", step_size=2)]}
    model, whole = quick(checkpoint_dir=tmp_path, **settings), quick(**settings).fit(*blobs())
    assert interrupted(model, blobs(), monkeypatch, after=3) == [4, 5]
    assert model.history_[:, "event_lr"] == whole.history_[:, "event_lr"]
    torch.testing.assert_close(model.net_.module_.state_dict(), whole.net_.module_.state_dict())


def test_a_fit_without_a_seed_resumes_with_its_first_one(tmp_path, monkeypatch):
    model = DCLClassifier(max_epochs=4, checkpoint_dir=tmp_path, device="cpu")
    assert interrupted(model, blobs(), monkeypatch, after=2) == [3, 4]
    assert str(model.config_.seed) == next(tmp_path.glob("*.seed")).read_text()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_sigkill_in_the_middle_of_a_write(tmp_path):
    script = """
import os, pickle, signal, sys, torch
from samples import blobs
save = torch.save
def dying(state, file):
    save(state, file)
    if state["state"]["epoch"] == 3:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = dying
pickle.load(sys.stdin.buffer).fit(*blobs())
"""
    settings = {"max_epochs": 5, "backbone": small_module(norm=True)}
    model = quick(checkpoint_dir=tmp_path, **settings)
    killed = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(model), cwd=Path(__file__).parent
    )
    assert killed.returncode == -signal.SIGKILL
    (checkpoint,) = tmp_path.glob("*.pt")
    assert read_checkpoint(checkpoint)["state"]["epoch"] == 2
    X, y = blobs()
    assert_array_equal(output(model.fit(X, y), X), output(quick(**settings).fit(X, y), X))
    assert list(tmp_path.glob("*.pt")) == [checkpoint]


def test_other_data_settings_and_folds_get_their_own_files(tmp_path):
    X, y = blobs()
    fits = [
        ({}, (X, y)),
        ({}, (X + 1, y)),
        ({}, (X, 1 - y)),
        ({}, (X, y, 1 + y)),
        ({"lr": 0.02}, (X, y)),
        ({"sampling_scheduler": lambda t: 0.3}, (X, y)),
        ({"sampling_scheduler": lambda t: 0.4}, (X, y)),
        ({"backbone": small_module()}, (X, y)),
        ({"backbone": small_module()}, (X, y)),
    ]
    for settings, data in fits:
        quick(checkpoint_dir=tmp_path, **settings).fit(*data)
    quick(checkpoint_dir=tmp_path).fit(X, y, X_val=X, y_val=y)
    cross_val_score(quick(checkpoint_dir=tmp_path), X, y, cv=3)
    assert len(list(tmp_path.glob("*.pt"))) == len(fits) + 4


def test_a_scheduler_counts_by_its_values(tmp_path):
    for rate in (0.1, 0.1, 0.2):
        scheduler = eval("lambda t: rate * t", {"rate": rate})
        quick(checkpoint_dir=tmp_path, sampling_scheduler=scheduler).fit(*blobs())
    assert len(list(tmp_path.glob("*.pt"))) == 2


@pytest.mark.parametrize("ours", [True, False])
def test_a_full_disk_raises_and_keeps_the_last_checkpoint(ours, tmp_path, monkeypatch):
    save, calls = torch.save, []

    def filling(state, file):
        calls.append(1)
        if len(calls) == 2:
            file.write(b"half") if hasattr(file, "write") else Path(file).write_bytes(b"half")
            raise OSError(28, os.strerror(28))
        save(state, file)

    monkeypatch.setattr(torch, "save", filling)
    theirs = Checkpoint(monitor=None, dirname=tmp_path, f_optimizer=None, f_criterion=None)
    with pytest.raises(OSError, match="No space"):
        quick(**{"checkpoint_dir": tmp_path} if ours else {"callbacks": [theirs]}).fit(*blobs())
    assert torch.load(next(tmp_path.glob("*.pt")))
    assert not list(tmp_path.glob(".*"))


def test_a_damaged_checkpoint_is_named(tmp_path):
    model = quick(checkpoint_dir=tmp_path).fit(*blobs())
    next(tmp_path.glob("*.pt")).write_bytes(b"junk")
    with pytest.raises(ValueError, match=r"\.pt' is damaged"):
        model.fit(*blobs())


def test_zeroed_weights_in_a_checkpoint_are_noticed(tmp_path):
    model = quick(checkpoint_dir=tmp_path).fit(*blobs())
    (path,) = tmp_path.glob("*.pt")
    data = path.read_bytes()
    path.write_bytes(data[:100_000] + bytes(40_000) + data[140_000:])
    with pytest.raises(ValueError, match="is damaged"):
        model.fit(*blobs())


def test_an_edited_forward_gets_no_stale_weights(tmp_path, monkeypatch):
    class Own(torch.nn.Linear):
        pass

    (X, y), module = blobs(), Own(5, 4)
    quick(backbone=module, checkpoint_dir=tmp_path).fit(X, y)
    monkeypatch.setattr(Own, "forward", lambda self, x: torch.nn.Linear.forward(self, -x))
    again = quick(backbone=module, checkpoint_dir=tmp_path).fit(X, y)
    assert_array_equal(output(again, X), output(quick(backbone=module).fit(X, y), X))


def test_a_fit_resumes_under_another_device_setting(tmp_path):
    for device in ("cpu", "auto", torch.device("cpu")):
        quick(checkpoint_dir=tmp_path, device=device).fit(*blobs())
    assert len(list(tmp_path.glob("*.pt"))) == 1
