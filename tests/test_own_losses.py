"""Any Torch loss trains as it does in skorch, and the priors stay right."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, quick, small_module
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import nn

import skimbal
from skimbal import presets
from skimbal.losses import CrossEntropy, Focal

X, y = blobs((100, 20))
X3, y3 = blobs((80, 30, 10))
SHORT = {"backbone": "linear", "max_epochs": 3, "lr": 0.05, "random_state": 0, "device": "cpu"}


class Plain(nn.Module):
    def forward(self, logits, target):
        return F.cross_entropy(logits, target)


class Offset(nn.Module):
    def __init__(self, start=0.0):
        super().__init__()
        self.offset = nn.Parameter(torch.tensor([0.0, start]))

    def forward(self, logits, target):
        return F.cross_entropy(logits + self.offset, target)


class OurOffset(CrossEntropy):
    def __init__(self):
        self.offset = nn.Parameter(torch.zeros(2))

    def adjust(self, logits, target, counts):
        return logits + self.offset

    def implied_prior(self, counts):
        return counts / self.offset.exp()


class Crash(Callback):
    armed = False

    def on_epoch_begin(self, net, **kwargs):
        if Crash.armed and len(net.history) == 3:
            raise KeyboardInterrupt


def offset_of(model):
    (offset,) = model.net_.criterion_.parameters()
    return offset.numpy(force=True)


def test_a_weighted_loss_takes_the_steps_that_skorch_takes():
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 9.0]), label_smoothing=0.1)
    settings = {"optimizer": torch.optim.SGD, "lr": 0.1, "batch_size": 120, "max_epochs": 4}
    ours = presets.cross_entropy(backbone="linear", standardize=False, weight_decay=0, **settings)
    ours.set_params(loss=loss, random_state=0, device="cpu")
    start = clone(ours).set_params(lr=1e-20).fit(X3, y3).net_.module_.heads[0].linear
    twin = nn.Linear(5, 3)
    twin.load_state_dict({"weight": start.weight.T, "bias": start.bias.flatten()})
    theirs = NeuralNet(twin, loss, train_split=None, verbose=0, **settings).fit(X3, y3)
    assert_allclose(ours.fit(X3, y3).decision_function(X3), theirs.forward(X3), atol=1e-5)


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss, nn.NLLLoss(), nn.BCEWithLogitsLoss])
@pytest.mark.parametrize("sampling", ["draw", "select"])
def test_other_spellings_of_cross_entropy_give_the_same_ensemble(loss, sampling):
    model = quick(sampling=sampling, n_members=3, blend=None, **SHORT)
    ours, theirs = (clone(model).set_params(loss=own).fit(X, y) for own in ("cross_entropy", loss))
    assert_allclose(theirs.predict_proba(X), ours.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize(
    "loss",
    [
        *(nn.MultiMarginLoss, nn.BCEWithLogitsLoss, nn.BCELoss, nn.MSELoss, nn.SoftMarginLoss),
        *(nn.MultiLabelSoftMarginLoss, nn.MultiLabelMarginLoss, Focal, Plain, F.cross_entropy),
        *(nn.KLDivLoss(reduction="batchmean"), partial(F.cross_entropy, reduction="none")),
    ],
)
def test_every_kind_of_loss_learns(loss):
    for data in (X, y), (X3, y3):
        model = presets.selective_learning(**SHORT | {"lr": 0.2}, batch_size=32, loss=loss)
        assert model.fit(*data).score(*data) > 0.85


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(torch.tensor([1.0, 20.0])),
        nn.CrossEntropyLoss(label_smoothing=0.3),
        nn.BCEWithLogitsLoss(pos_weight=torch.tensor(9.0)),
        *(Plain(), Offset(2.0), OurOffset()),
    ],
)
@pytest.mark.parametrize("sampling", ["draw", "select"])
def test_rows_that_tell_nothing_get_the_real_frequencies(loss, sampling):
    noise, labels = np.random.default_rng(0).normal(size=(600, 1)), np.arange(600) < 60
    model = quick(loss=loss, sampling=sampling, sampling_scheduler=0.5, calibration=False)
    model.set_params(**SHORT | {"max_epochs": 8, "lr": 0.15}, n_members=1).fit(noise, labels)
    assert model.predict_proba(noise)[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_attributes_may_differ_in_width_and_lack_labels():
    labels = np.c_[y3, y3 > 0].astype(float)
    labels[::3, 0] = np.nan
    model = quick(loss=nn.CrossEntropyLoss, loss__label_smoothing=0.1, n_members=2, batch_size=16)
    assert model.set_params(**SHORT).fit(X3, labels).score(X3, labels) > 0.85
    assert model.history_[-1, "train_loss"] < 3


def test_each_attribute_takes_its_own_positive_weight():
    noise = np.random.default_rng(0).normal(size=(400, 1))
    labels = np.stack([np.arange(400) % 5 == k for k in range(3)], axis=1)
    model = presets.cross_entropy(**SHORT | {"max_epochs": 20, "lr": 0.1}, batch_size=400)
    model.set_params(loss=nn.BCEWithLogitsLoss, loss__pos_weight=[1, 4, 1], optimizer="sgd", lr=1)
    model.set_params(optimizer__momentum=0.3).fit(noise, labels)
    assert_allclose(model.predict_proba(noise).mean(0), [0.2, 0.5, 0.2], atol=0.02)
    assert_allclose(model.set_params(prior="auto").predict_proba(noise).mean(0), 0.2, atol=0.02)


def test_options_survive_cloning_and_saving(tmp_path):
    given = nn.CrossEntropyLoss(label_smoothing=0.1)
    model = clone(quick(loss=given, loss__weight=torch.tensor([1.0, 3.0]), **SHORT)).fit(X, y)
    whole = nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]).double(), label_smoothing=0.1)
    skimbal.save(model, tmp_path / "model")
    for same in quick(loss=whole, **SHORT), skimbal.load(tmp_path / "model"):
        assert_array_equal(same.fit(X, y).predict_proba(X), model.predict_proba(X))
    assert given.weight is None


def test_a_search_over_torchs_losses_saves(tmp_path):
    grid = {"loss": [nn.CrossEntropyLoss, nn.NLLLoss()], "loss__weight": [torch.tensor([1.0, 3.0])]}
    search = GridSearchCV(presets.dcl(**SHORT), grid, cv=2, error_score="raise").fit(X, y)
    skimbal.save(search, tmp_path / "model")
    assert_array_equal(skimbal.load(tmp_path / "model").predict_proba(X), search.predict_proba(X))


class OffsetModule(OurOffset, nn.Module):
    def __init__(self):
        nn.Module.__init__(self)
        super().__init__()


@pytest.mark.parametrize("loss", [Offset(), OurOffset(), nn.CrossEntropyLoss(torch.tensor([1, 5]))])
def test_a_gpu_gives_the_same(loss, card):
    model = quick(loss=loss, n_members=2, precision="float32", **SHORT)
    on_card = clone(model).set_params(device="cuda").fit(X, y)
    assert_allclose(on_card.predict_proba(X), model.fit(X, y).predict_proba(X), atol=0.01)
    assert on_card.set_params(warm_start=True, sampling="select").fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("cls", [Offset, OurOffset, OffsetModule])
def test_parameters_train_in_a_copy_and_survive(cls, tmp_path):
    given = cls()
    model = quick(loss=given, callbacks=[Crash()], **SHORT | {"max_epochs": 4})
    learned = offset_of(model.fit(X, y))
    assert np.abs(learned).min() > 0.01
    assert not given.offset.any() and given.offset.grad is None

    resumed = clone(model).set_params(checkpoint_dir=tmp_path)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Crash, "armed", True)
        resumed.fit(X, y)
    assert_array_equal(offset_of(resumed.fit(X, y)), learned)
    assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))

    skimbal.save(model, tmp_path / "model")
    skimbal.save(skimbal.load(tmp_path / "model"), tmp_path / "model")
    for later in skimbal.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model:
        assert_array_equal(later.predict_proba(X), resumed.predict_proba(X))
        later.set_params(loss=cls(), callbacks=None, warm_start=True, lr=1e-9).fit(X, y)
        assert_allclose(offset_of(later), learned, atol=1e-6)


def test_losses_that_differ_in_an_option_have_their_own_checkpoints(tmp_path):
    for smoothing in 0.0, 0.2:
        loss = nn.CrossEntropyLoss(label_smoothing=smoothing)
        quick(loss=loss, backbone=small_module(), checkpoint_dir=tmp_path).fit(X, y)
    assert len(list(tmp_path.glob("*.pt"))) == 2


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (nn.CrossEntropyLoss(torch.ones(3)), r"shape \(n, 2\).*weight"),
        (nn.TripletMarginLoss, "TripletMarginLoss.*negative"),
        (nn.HingeEmbeddingLoss, "no loss for classification"),
        (F.nll_loss, "log_softmax"),
    ],
)
def test_a_loss_that_cannot_work_is_named(loss, cause):
    with pytest.raises(ValueError, match=cause):
        quick(loss=loss).fit(X, y)
