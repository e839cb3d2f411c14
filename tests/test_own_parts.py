"""Torch's schedulers, a module's own kinds of input, and subclasses of the estimators."""

import copy
import gc
import pickle
import runpy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, each_estimator, each_neural, output, pictures, quick, small_module
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback
from torch import nn
from torch.optim import lr_scheduler as schedulers
from torch.utils.data import TensorDataset

import skimbal
from skimbal import DCLClassifier, presets
from skimbal.schedulers import Concave

X, y = blobs()
MODULE = small_module()


class Rates(Callback):
    """Records each step's learning rate, and crashes at the start of an epoch if told to."""

    crash_at = None

    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == Rates.crash_at:
            raise KeyboardInterrupt

    def on_grad_computed(self, net, **kwargs):
        net.history.record_batch("rate", net.optimizer_.param_groups[0]["lr"])


def scheduled(scheduler, cls=DCLClassifier, **options):
    """Return a model that takes 4 epochs of 3 steps."""
    model = quick(cls, backbone=MODULE, lr=0.1, max_epochs=4, batch_size=40)
    model.set_params(validation_fraction=0, callbacks=[Rates()], lr_scheduler=scheduler)
    return model.set_params(**{f"lr_scheduler__{name}": value for name, value in options.items()})


def rates_of(model):
    return np.concatenate(model.history_[:, "batches", :, "rate"])


def torch_rates(cls, n_steps, **options):
    optimizer = torch.optim.Adam([torch.zeros(1)], lr=0.1)
    scheduler, rates = cls(optimizer, **options), []
    for _ in range(n_steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize(
    ("cls", "given", "filled_in", "n_steps"),
    [
        (schedulers.StepLR, {"step_size": 2, "gamma": 0.5}, {}, 4),
        (schedulers.CosineAnnealingLR, {"T_max": 7}, {}, 4),
        (schedulers.CosineAnnealingLR, {}, {"T_max": 4}, 4),
        (schedulers.CosineAnnealingLR, {"step_every": "batch"}, {"T_max": 12}, 12),
        (schedulers.OneCycleLR, {}, {"max_lr": 0.1, "total_steps": 12}, 12),
        (schedulers.OneCycleLR, {"max_lr": 0.3, "epochs": 4, "steps_per_epoch": 3}, {}, 12),
        (schedulers.OneCycleLR, {"max_lr": 0.3, "total_steps": 4}, {}, 4),
        (schedulers.CyclicLR, {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2}, {}, 12),
    ],
)
def test_rates_are_those_of_torchs_scheduler(cls, given, filled_in, n_steps):
    options = {name: value for name, value in given.items() if name != "step_every"} | filled_in
    expected = np.repeat(torch_rates(cls, n_steps, **options), 12 // n_steps)
    assert_allclose(rates_of(clone(scheduled(cls, **given)).fit(X, y)), expected)


@each_neural
def test_every_estimator_takes_a_scheduler_and_saves_it(cls, tmp_path):
    model = scheduled(schedulers.ExponentialLR, cls, gamma=0.5).fit(X, y)
    assert_allclose(model.history_[:, "lr"], [0.1, 0.05, 0.025, 0.0125])
    skimbal.save(model, tmp_path / "model")
    later = skimbal.load(tmp_path / "model", backbone=small_module())
    later.set_params(callbacks=None, warm_start=True).fit(X, y)
    assert_allclose(later.history_[:, "lr"], [0.1, 0.05, 0.025, 0.0125] * 2)


def test_a_plateau_is_judged_by_rows_that_are_held_out_for_it():
    model = scheduled(schedulers.ReduceLROnPlateau, patience=0, threshold=0.99, factor=0.5)
    assert_allclose(model.fit(X, y).history_[:, "lr"], [0.1, 0.1, 0.05, 0.025])
    model.set_params(calibration=False, validation_fraction=0.2, lr_scheduler__monitor="valid_loss")
    assert "valid_loss" in model.fit(X, y).history_[-1]


@pytest.mark.parametrize(
    "scheduler",
    [
        schedulers.OneCycleLR,
        partial(schedulers.MultiStepLR, milestones=[1, 3]),
        partial(schedulers.ReduceLROnPlateau, patience=1, threshold=0.99),
    ],
)
def test_a_schedule_resumes(scheduler, tmp_path, monkeypatch):
    model = scheduled(scheduler).set_params(checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Rates, "crash_at", 3)
        model.fit(X, y)
    monkeypatch.setattr(Rates, "crash_at", 1)  # so it does not start afresh
    model.fit(X, y)
    monkeypatch.undo()
    assert_array_equal(output(model, X), output(scheduled(scheduler).fit(X, y), X))


def test_another_lambda_does_not_resume_the_first_ones_fit(tmp_path):
    for factor in 0.5, 0.1:
        model = scheduled(schedulers.LambdaLR, lr_lambda=lambda epoch, own=factor: own**epoch)
        model.set_params(checkpoint_dir=tmp_path).fit(X, y)
        assert model.history_[1, "lr"] == pytest.approx(0.1 * factor)


def test_a_curriculum_may_be_a_class_too():
    model = quick(sampling_scheduler=Concave, sampling_scheduler__final=0.3, blend=None).fit(X, y)
    assert model.history_[-1, "sampling_curriculum"] == pytest.approx(0.3)


def test_mistakes_with_schedulers_are_named():
    with pytest.raises(TypeError, match=r"step_size.*lr_scheduler__"):
        quick(lr_scheduler=schedulers.StepLR).fit(X, y)
    with pytest.raises(ValueError, match="sampling_scheduler must be a function of progress"):
        quick(sampling_scheduler=schedulers.StepLR).fit(X, y)


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8, padding_idx=0)

    def forward(self, ids):
        return self.embed(ids).sum(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 8, batch_first=True)

    def forward(self, x):
        return self.gru(x)[0].mean(1)


def tokens():
    ids = np.random.default_rng(0).integers(2, 50, (120, 6))
    ids[y == 1, 1:4] = 1
    return ids


def sequences():
    steps = np.random.default_rng(0).normal(size=(120, 7, 3))
    steps[y == 1, :, 0] += 2
    return steps.astype(np.float32)


each_input = pytest.mark.parametrize(("module", "make"), [(Words, tokens), (Recurrent, sequences)])


@each_neural
@each_input
def test_every_estimator_learns_from_tokens_and_sequences(cls, module, make, tmp_path):
    data = make()
    model = quick(cls, backbone=module, lr=0.05, batch_size=20, max_epochs=4).fit(data, y)
    features = output(model, data).reshape(len(y), -1)
    assert skimbal.CostSensitiveSVC().fit(features, y).score(features, y) > 0.9
    skimbal.save(model, tmp_path / "model")
    later = skimbal.load(tmp_path / "model", backbone=module)
    assert_array_equal(output(later, data), output(model, data))
    assert np.isfinite(output(later.set_params(warm_start=True).fit(data, y), data[:, :4])).all()


@each_input
def test_every_container_gives_the_same_model(module, make):
    data = make()
    expected = output(quick(backbone=module).fit(data, y), data)
    forms = [
        torch.tensor(data),
        data.tolist(),
        pd.Series(list(data), range(1, 121)),
        TensorDataset(torch.tensor(data)),
    ]
    for form in forms + [pd.DataFrame(own) for own in [data] if own.ndim == 2]:
        assert_array_equal(output(quick(backbone=module).fit(form, y), form), expected)
    with pytest.raises(ValueError, match=r"Row 119 .* Pad"):
        quick(backbone=module).fit([*data[:-1], data[-1, :2]], y)


@each_input
def test_tokens_and_sequences_stack_and_export(module, make, tmp_path):
    data = make()
    model = quick(backbone=module, blend="discriminant", precision="float32").fit(data, y)
    skimbal.export_onnx(model, tmp_path / "model.onnx")
    served = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": data})
    assert_allclose(served[1], model.predict_proba(data), atol=1e-4)


@each_neural
@pytest.mark.parametrize(("module", "make"), [(Words(), tokens), (nn.Conv1d(7, 2, 3), sequences)])
def test_a_gpu_gives_the_same(cls, module, make, card):
    model = quick(cls, backbone=module, lr_scheduler=schedulers.OneCycleLR, precision="float32")
    on_card = clone(model).set_params(device="cuda").fit(make(), y)
    assert_allclose(output(on_card, make()), output(model.fit(make(), y), make()), atol=0.02)


class Through(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def batch_for(module, data, **params):
    """Return what a module gets when a fitted model is asked about the first row."""
    model, batches = quick(backbone=module, max_epochs=1, **params).fit(data, y), []
    model.net_.module_.backbone[0].register_forward_pre_hook(lambda _, x: batches.extend(x))
    model.predict(data[:1])
    return batches[0].numpy()


@pytest.mark.parametrize(
    ("module", "data", "params"),
    [
        (Through(lambda x, embed: embed(x.long()).mean(1), nn.Embedding(50, 4)), tokens(), {}),
        (Through(lambda x: nn.functional.one_hot(x, 50).float().mean(1)), tokens(), {}),
        (Recurrent(), 1000 * np.abs(sequences()), {}),
        (Recurrent(), (1000 * sequences()).astype(np.int16), {}),
        (Through(lambda x, layer: layer(x).mean(1), nn.Linear(3, 4)), np.abs(sequences()), {}),
        (nn.Flatten(), 50 * sequences(), {}),
        (nn.Flatten(), 50 * np.abs(sequences()), {"input_shape": "as_given"}),
        (nn.Flatten(), X, {"input_shape": "as_given"}),
        (nn.Conv3d(1, 2, 1), sequences()[:, None, None], {}),
    ],
)
def test_a_module_gets_these_as_given(module, data, params):
    batch = batch_for(module, data, **params)
    assert batch.shape == data[:1].shape
    assert_array_equal(batch, data[:1])


@pytest.mark.parametrize(
    ("module", "convert"),
    [
        (nn.Flatten(), np.asarray),
        (nn.Flatten(), np.float32),
        (nn.Conv2d(1, 2, 3), np.float32),
        (Through(lambda x, gru: gru(x.squeeze(1))[0], nn.GRU(10, 2, batch_first=True)), np.asarray),
    ],
)
def test_grey_images_stay_images(module, convert):
    images = pictures((100, 20), shape=(12, 10))[0]
    assert_allclose(batch_for(module, convert(images)), images[:1, None] / 255, atol=0.004)


def test_a_table_of_integers_stays_a_table():
    def with_positions(x, embed):
        return x[..., None] * embed(torch.arange(6))

    for module in small_module(6), Through(with_positions, nn.Embedding(6, 2)):
        assert_array_equal(batch_for(module, tokens()), batch_for(module, tokens().astype(float)))


@each_estimator
def test_a_subclass_keeps_its_code_parameters_and_attributes(cls, tmp_path):
    class Mine(cls):
        def __init__(self, shift=0.0, **params):
            super().__init__(**params)
            self.shift, self._version = shift, 3

        def fit(self, X, y):
            self.mean_, self._largest = X.mean(0), X.max()
            return super().fit(X, y)

        def described(self):
            return [self.shift, *self.mean_, self._largest, self._version]

    model = copy.deepcopy(clone(Mine(shift=2.0, **quick(cls).get_params(deep=False)))).fit(X, y)
    skimbal.save(make_pipeline(model), tmp_path / "model")
    (later,) = skimbal.load(tmp_path / "model")
    assert type(later) is Mine
    assert later.described() == model.described()
    assert later.get_params() == model.get_params() == quick(cls).get_params() | {"shift": 2.0}
    assert_array_equal(output(later, X), output(model, X))


@dataclass(kw_only=True, repr=False, eq=False)
class Tempered(DCLClassifier):
    temperature: float = 1.0

    def decision_function(self, X):
        return super().decision_function(X) / self.temperature


def test_a_search_over_a_subclass_saves_and_pickles(tmp_path):
    model = make_pipeline(StandardScaler(), Tempered(max_epochs=1, blend=None))
    search = GridSearchCV(model, {"tempered__temperature": [2.0]}, cv=2).fit(X, y)
    skimbal.save(search, tmp_path / "model")
    for later in skimbal.load(tmp_path / "model"), pickle.loads(pickle.dumps(search)):
        assert_array_equal(output(later, X), output(search, X))
    search.best_estimator_[-1].head_ = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"Tempered\.head_"):
        skimbal.save(search, tmp_path / "model")


def test_an_undefined_subclass_is_asked_for_unless_it_adds_nothing(tmp_path):
    for name, members in ("Empty", {}), ("Gone", {"predict": lambda self, X: 0}):
        model = type(name, (DCLClassifier,), members)(max_epochs=1, blend=None).fit(X, y)
        skimbal.save(model, tmp_path / name)
    del model
    gc.collect()
    assert skimbal.load(tmp_path / "Empty").predict(X).shape == y.shape
    with pytest.raises(ValueError, match=r"Gone.*Import or define"):
        skimbal.load(tmp_path / "Gone")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in presets.__all__ if name.islower()])
def test_presets_fit_silently(name, capfd):
    getattr(presets, name)(backbone=small_module(), max_epochs=4).fit(X, y)
    assert capfd.readouterr() == ("", "")


def test_the_example_compares_new_parts_with_the_presets(capsys):
    names = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_parts.py"))
    scores = names["results"]["mean_test_score"]
    assert len(set(scores)) == len(scores) == 8  # so every part had an effect
    assert scores.min() > 0.7
    assert "dcl loss=TemperedLoss" in capsys.readouterr().out
