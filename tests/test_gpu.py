"""Every estimator and kind of input gives on a GPU what it gives on the CPU.

The ``card`` is the real one if there is one, and otherwise that of ``pretend_gpu.py``.
"""

import io
import multiprocessing
import pickle
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from samples import as_files, blobs, described, output, pictures, quick, small_module
from scipy import sparse
from sentence_models import prose
from sklearn.base import clone
from skorch.callbacks import EarlyStopping, EpochScoring, GradientNormClipping
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR
from torch.overrides import TorchFunctionMode
from torch.utils.data import TensorDataset

import skimbal
from skimbal import (
    ABNZeroShotClassifier,
    CostSensitiveSVC,
    DCLClassifier,
    NoveltyDetector,
    PretrainedFeatures,
    TripletFeatureExtractor,
    presets,
)

pytestmark = pytest.mark.usefixtures("card", "small_vit")

MEMBERS = ["trees", "boosting", "discriminant"]


def table(folder):
    return blobs((90, 30, 20))


def wide_table(folder):
    return blobs((90, 30), width=80, apart=5)


def sparse_table(folder):
    X, y = blobs((90, 30), width=80, apart=6)
    return sparse.csr_array(X * (X > 1.5)), y


def many_rows(folder, width):
    return blobs((600, 150), width=width)


def kernel_matrix(folder):
    X, y = table(folder)
    return X @ X.T, y


def attributes(folder):
    X, y = table(folder)
    return X, np.c_[y, y == 1, np.where(X[:, 4] > 1, np.nan, X[:, 3] > 0)]


def identities(folder):
    return blobs((4,) * 60, width=20, apart=6)


def token_ids(folder):
    y = np.arange(60) % 3 // 2
    return np.random.default_rng(0).integers(0, 6, (60, 7)) + 4 * y[:, None], y


def texts(folder):
    y = (np.arange(100) % 4 == 0) * 1
    return [prose(8, i) + " lost bag" * rare for i, rare in enumerate(y)], y


def frame(folder):
    notes, y = texts(folder)
    rng = np.random.default_rng(0)
    columns = {
        "amount": np.where(rng.random(100) < 0.1, np.nan, rng.normal(2 * y)),
        "country": rng.choice(["fr", "de", "it"], 100),
        "day": pd.date_range("2020", periods=100, freq="31h")[rng.permutation(100)],
        "note": notes,
    }
    return pd.DataFrame(columns), y


def images(folder):
    return pictures((24, 12), (28, 28, 3))


def image_files(folder):
    X, y = images(folder)
    return as_files(X, folder), y


def image_dataset(folder):
    X, y = images(folder)
    return TensorDataset(torch.tensor(X).permute(0, 3, 1, 2) / 255, torch.tensor(y)), y


def photo_column(folder):
    X, y = images(folder)
    X[y == 1] //= np.array([1, 2, 2], dtype=np.uint8)
    photos = [None, *as_files(X, folder)[1:]]
    return pd.DataFrame({"gauge": np.random.default_rng(0).normal(y), "photo": photos}), y


def described_rows(folder):
    X, y, _ = described(n_classes=12, n_each=12)
    return X[y < 9], y[y < 9]


def own_module(case):
    """Return the user's module of a case, which loading needs again."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return {
            "dcl-own-module": small_module(norm=True),
            "dcl-tokens": nn.EmbeddingBag(10, 8),
        }.get(case)


def neural(cls, **params):
    return quick(cls, precision="float32", **params)


dcl = partial(neural, DCLClassifier, n_members=2)
triplets = partial(neural, TripletFeatureExtractor, n_members=2, n_components=8)
zero_shot = partial(neural, ABNZeroShotClassifier, class_attributes=np.eye(2))
svm = partial(quick, CostSensitiveSVC)
features = partial(PretrainedFeatures, precision="float32")
detector = partial(NoveltyDetector, precision="float32", random_state=0)

ATTRIBUTES = described(n_classes=12)[2]
WORDS = {0: "good flight", 1: "lost bag", 2: "late card"}
FROZEN = {"backbone": "vit_small_patch14_dinov2", "backbone__size": 28, "freeze_epochs": 2}
SCRATCH = {"backbone": "cnn", "n_members": 1}
CALLBACKS = [EarlyStopping(), EpochScoring("balanced_accuracy"), GradientNormClipping(1)]

CASES = {
    "dcl-table": (dcl(blend=MEMBERS), table),
    "dcl-wide": (dcl(blend=MEMBERS), wide_table),
    "dcl-sparse": (dcl(), sparse_table),
    "dcl-attributes": (dcl(blend=MEMBERS, loss_scheduler="composite"), attributes),
    "dcl-frame": (dcl(operating_point={"recall": 0.8}), frame),
    "dcl-texts": (dcl(), texts),
    "dcl-photo-column": (dcl(), photo_column),
    "dcl-own-module": (
        dcl(backbone=own_module("dcl-own-module"), callbacks=CALLBACKS, cv=2),
        table,
    ),
    "dcl-frozen": (dcl(**FROZEN, blend=MEMBERS), image_files),
    "dcl-fine-tuned": (dcl(**FROZEN | {"freeze_epochs": 1, "n_members": 1}), images),
    "dcl-cnn": (dcl(**SCRATCH, augment="flip+shift+cutout"), images),
    "dcl-dataset": (dcl(**SCRATCH), image_dataset),
    "dcl-deepid2": (dcl(backbone="deepid2", n_members=1, input_shape=(3, 55, 47)), image_files),
    "dcl-torchvision": (dcl(backbone="torchvision/squeezenet1_1", pretrained=False), images),
    "dcl-tokens": (dcl(backbone=own_module("dcl-tokens")), token_ids),
    "triplets-table": (triplets(blend=MEMBERS), table),
    "triplets-frame": (triplets(mining="hard"), frame),
    "triplets-identities": (triplets(class_pull=0, n_members=1, max_epochs="auto"), identities),
    "triplets-frozen": (triplets(**FROZEN, mining="random"), images),
    "zero-shot-ridge": (zero_shot(class_attributes=ATTRIBUTES), described_rows),
    "zero-shot-rbf": (zero_shot(class_attributes=ATTRIBUTES, hidden="rbf"), described_rows),
    "zero-shot-mlp": (zero_shot(class_attributes=ATTRIBUTES, backbone="mlp"), described_rows),
    "zero-shot-words": (zero_shot(class_attributes=WORDS), texts),
    "zero-shot-frame": (zero_shot(), frame),
    "zero-shot-sparse": (zero_shot(), sparse_table),
    "zero-shot-frozen": (zero_shot(**FROZEN), image_files),
    "zero-shot-gradient": (zero_shot(backbone="cnn", solver="gradient"), images),
    "svm-calibrated": (svm(calibration=True), table),
    "svm-wide": (svm(cache_size=1), partial(many_rows, width=120)),
    "svm-shrinking": (svm(kernel="poly"), partial(many_rows, width=5)),
    "svm-many-classes": (svm(), lambda folder: blobs((9,) * 14)),
    "svm-linear": (svm(kernel="linear"), table),
    "svm-precomputed": (svm(kernel="precomputed"), kernel_matrix),
    "svm-sgd": (svm(solver="sgd", n_landmarks=64), table),
    "svm-sparse": (svm(), sparse_table),
    "svm-files": (svm(), image_files),
    "detector-frame": (detector(), frame),
    "detector-photo-column": (detector(), photo_column),
    "detector-thumbnails": (detector(), images),
    "detector-frozen": (detector(backbone=FROZEN["backbone"]), image_files),
    "features-images": (features(size=28), image_files),
    "features-texts": (features(), texts),
}


@pytest.fixture(autouse=True)
def same_choices(monkeypatch):
    """A card would see photographs larger, and libsvm would solve these small problems."""
    monkeypatch.setattr("skimbal._inputs._photos.pretrained_size", lambda shape, device: 28)
    monkeypatch.setattr("skimbal._svm._estimator._LIBSVM_WORK", 0)


@pytest.fixture
def make(tiny_encoder, tmp_path):
    """Gives a function from a case's name to its estimator and data."""

    def make(case):
        model, data = CASES[case]
        model = clone(model).set_params(device="cuda")
        if "text_encoder" in model.get_params():
            model.set_params(text_encoder=tiny_encoder)
        return model, *data(tmp_path)

    return make


def on_cpu(model):
    return clone(model).set_params(device="cpu")


def results(model, X):
    """Return what each of a model's ways of predicting gives, as a list of arrays."""
    methods = [
        getattr(model, name, None) for name in ("predict_proba", "transform", "class_scores")
    ]
    found = [output(model, X), *(method(X) for method in methods if method)]
    return [array for own in found for array in (own if isinstance(own, list) else [own])]


def assert_same(found, expected, atol=2e-3):
    for own, reference in zip(found, expected, strict=True):
        assert_allclose(own, reference, atol=atol, rtol=atol)


def assert_correlated(found, expected):
    assert np.corrcoef(found[0].ravel(), expected[0].ravel())[0, 1] > 0.95


class DrawsOnTheCpu(TorchFunctionMode):
    """Gives a card the CPU's random numbers."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in ("rand", "randn", "randint", "randperm") and kwargs.get("device"):
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if name in ("rand_like", "randn_like", "dropout"):
            return function(args[0].cpu(), *args[1:], **kwargs).to(args[0].device)
        return function(*args, **kwargs)


@pytest.fixture
def assert_learned_alike(card, monkeypatch):
    """Gives the check of two fits. A real card rounds differently, which training magnifies."""
    monkeypatch.setenv("SKIMBAL_CUDA_GRAPHS", "0")  # a graph cannot draw on the CPU
    with DrawsOnTheCpu():
        yield assert_correlated if card.is_real else assert_same


class CardFreePickler(pickle.Pickler):
    """Refuses what a host without a card could not load."""

    def persistent_id(self, value):
        assert not (isinstance(value, torch.Tensor) and value.is_cuda)


@pytest.mark.parametrize("case", CASES)
def test_a_card_fits_predicts_and_saves_as_the_cpu_does(case, make, assert_learned_alike, tmp_path):
    model, X, y = make(case)
    found = results(model.fit(X, y), X)
    assert_learned_alike(found, results(on_cpu(model).fit(X, y), X))

    CardFreePickler(io.BytesIO()).dump(model)
    skimbal.save(model, tmp_path / "model")
    loaded = skimbal.load(tmp_path / "model", backbone=own_module(case))
    for device in "cpu", "cuda", "cpu":
        assert_same(results(loaded.set_params(device=device), X), found)


@pytest.mark.parametrize(
    "case", ["dcl-wide", "dcl-frame", "dcl-frozen", "triplets-table", "zero-shot-ridge"]
)
def test_a_warm_start_goes_on_from_either_device_on_either(case, make, assert_learned_alike):
    model, X, y = make(case)
    first = pickle.dumps(model.fit(X, y).set_params(warm_start=True))
    expected = results(pickle.loads(first).set_params(device="cpu").fit(X, y), X)
    assert_learned_alike(results(model.fit(X, y), X), expected)
    for device in "cuda", "cpu":
        loaded = pickle.loads(first)
        output(loaded, X)  # which takes it to the card
        assert_learned_alike(results(loaded.set_params(device=device).fit(X, y), X), expected)


@pytest.mark.parametrize(
    "case", ["dcl-attributes", "dcl-wide", "dcl-frame", "dcl-frozen", "dcl-cnn", "zero-shot-ridge"]
)
def test_explanations(case, make):
    model, X, y = make(case)
    found = model.fit(X, y).explain(X[:3])
    assert_same([found], [model.set_params(device="cpu").explain(X[:3])])


@pytest.mark.parametrize("case", ["dcl-frame", "zero-shot-words"])
def test_explanations_of_words(case, make):
    model, X, y = make(case)
    found = model.fit(X, y).explain_words(X[:1])
    assert_same(found, model.set_params(device="cpu").explain_words(X[:1]))


@pytest.mark.parametrize(
    "case", ["dcl-frame", "dcl-frozen", "dcl-cnn", "zero-shot-ridge", "zero-shot-frozen"]
)
def test_novelty_and_rejection(case, make):
    model, X, y = make(case)
    reject = {"rate": 0.5, "label": -1}
    novelty = model.fit(X, y).novelty(X)
    assert_correlated([novelty], [on_cpu(model).fit(X, y).novelty(X)])
    predicted = model.set_params(reject=reject).predict(X)
    loaded = pickle.loads(pickle.dumps(model))
    for device in "cpu", "cuda":
        assert_same([loaded.set_params(device=device).novelty(X)], [novelty], atol=0.01)
        assert np.mean(loaded.predict(X) == predicted) > 0.95


@pytest.mark.parametrize("case", ["dcl-frozen", "detector-frame", "detector-photo-column"])
def test_a_cache_serves_both_devices(case, make, tmp_path):
    model, X, y = make(case)
    found = results(model.set_params(cache_dir=tmp_path / "cache").fit(X, y), X)
    assert list((tmp_path / "cache").iterdir())
    assert_same(results(model.fit(X, y), X), found)
    assert_same(results(model.set_params(device="cpu"), X), found)
    assert_same(results(model.set_params(device="cuda", cache_dir=None), X), found, atol=0.02)


@pytest.mark.parametrize("case", ["dcl-table", "dcl-cnn", "zero-shot-ridge", "svm-calibrated"])
def test_a_model_on_a_card_exports(case, make, tmp_path):
    model, X, y = make(case)
    X = X if X.dtype == np.uint8 else X.astype(float)
    loaded = pickle.loads(pickle.dumps(model.fit(X, y)))
    expected = loaded.predict_proba(X)
    skimbal.export_onnx(loaded, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_same(session.run(["probabilities"], {"X": X}), [expected])


@pytest.mark.parametrize("case", ["triplets-frame", "triplets-frozen"])
def test_cross_fitted_features(case, make, assert_learned_alike):
    model, X, y = make(case)
    assert_learned_alike([model.fit_transform(X, y)], [on_cpu(model).fit_transform(X, y)])


@pytest.mark.parametrize("case", ["dcl-frame", "triplets-frozen", "zero-shot-ridge"])
def test_validation_rows_and_groups(case, make, assert_learned_alike):
    model, X, y = make(case)
    held = np.arange(len(y)) % 3 == 0
    given = {"X_val": X[held], "y_val": y[held], "groups": np.flatnonzero(~held) // 2}
    found, expected = (
        results(own.fit(X[~held], y[~held], **given), X) for own in (model, on_cpu(model))
    )
    assert_learned_alike(found, expected)


def test_a_column_in_other_units_is_named():
    X, y = blobs((300, 100))
    model = dcl(device="cuda").fit(X, y)
    with pytest.warns(UserWarning, match="Column 0 is far outside"):
        model.predict(X + np.array([1e4, 0, 0, 0, 0]))


def test_a_zero_shot_model_takes_new_examples(make):
    model, X, y = make("zero-shot-ridge")
    new, labels, _ = described(n_classes=12, n_each=2, seed=1)
    found = results(model.fit(X, y).with_classes(X=new, y=labels), X)
    assert_same(found, results(model.set_params(device="cpu").with_classes(X=new, y=labels), X))


def short(preset, **params):
    return preset(max_epochs=2, random_state=0, precision="float32", **params)


class LearnedMargins(nn.Module):
    def __init__(self):
        super().__init__()
        self.margins = nn.Parameter(torch.zeros(3))

    def forward(self, logits, target):
        return nn.functional.cross_entropy(logits + self.margins, target)


RECIPES = {
    **{name: dcl(loss=name, blend=None) for name in ("focal", "ldam", "class_balanced")},
    **{name: short(getattr(presets, name)) for name in ("dcl", "crl", "cost_sensitive")},
    "whole-schedule": dcl(max_epochs="auto", blend=None, backbone__dropout=0.1),
    "torch-loss": dcl(loss=nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3])), sampling="select"),
    "learned-loss": dcl(loss=LearnedMargins, sampling="select"),
    "scheduler": dcl(lr_scheduler=CosineAnnealingLR, optimizer="sgd"),
    "abn": short(presets.abn, class_attributes=np.eye(3), backbone="mlp", freeze_epochs=1),
    "triplets": short(presets.triplet_cssvm)["feat"],
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_papers_and_a_researchers_own_parts(recipe, assert_learned_alike):
    (X, y), model = blobs((90, 30, 20)), RECIPES[recipe]
    found = results(clone(model).set_params(device="cuda").fit(X, y), X)
    assert_learned_alike(found, results(on_cpu(model).fit(X, y), X))


@pytest.fixture
def replays(card, monkeypatch):
    """Gives a list that grows with each replay of a CUDA graph, which even short epochs use."""
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    monkeypatch.setenv("SKIMBAL_CUDA_GRAPHS", "auto")
    monkeypatch.setattr("skimbal._training._graphs._FEWEST_STEPS", 2)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return replays


PORTRAITS = {"backbone": "resnet10t", "pretrained": False, "n_members": 1}
PORTRAITS |= {"backbone__n_levels": 2, "backbone__grid": 3, "optimizer": "sgd", "lr": 1e-4}
REPLAYED = {
    "table": (dcl(blend=None, backbone__dropout=0.1), table),
    "attributes": (dcl(blend=None, loss="ldam", loss_scheduler="composite"), attributes),
    "torch-layers": (dcl(backbone=small_module(norm=True), optimizer="adam", blend=None), table),
    "cnn": (dcl(**SCRATCH, backbone__width=4), images),
    "resnet": (dcl(**PORTRAITS), images),
    "triplets": (triplets(blend=None), table),
    "two-stages": (short(presets.triplet_cssvm)["feat"], table),
    "thawed": (RECIPES["abn"], table),
}


@pytest.mark.parametrize("case", REPLAYED)
def test_a_graph_trains_as_plain_steps_do(case, replays, monkeypatch, tmp_path):
    model, data = REPLAYED[case]
    (X, y), model = data(tmp_path), clone(model).set_params(device="cuda")
    found = results(model.set_params(batch_size=len(y) // 4 - 1).fit(X, y), X)
    assert replays
    replays.clear()
    monkeypatch.setenv("SKIMBAL_CUDA_GRAPHS", "0")
    assert_same(found, results(model.fit(X, y), X))
    assert not replays


class Doubling(nn.Module):
    def forward(self, x):
        return 2 * x


class OwnLoss(skimbal.losses.CrossEntropy):
    pass


def hooked(module):
    module.register_forward_hook(lambda module, inputs, output: None)
    return module


@pytest.mark.parametrize(
    "params",
    [
        {"backbone": nn.Sequential(small_module(), Doubling())},
        {"backbone": hooked(small_module())},
        {"backbone": nn.BatchNorm1d(5, momentum=None)},
        {"loss": OwnLoss()},
        {"optimizer": torch.optim.RMSprop},
        {"lr_scheduler": OneCycleLR},
        {"callbacks": [GradientNormClipping(1)]},
    ],
    ids=lambda params: next(iter(params)),
)
def test_a_step_that_may_need_python_is_not_replayed(params, replays):
    dcl(device="cuda", batch_size=32, blend=None, **params).fit(*blobs())
    assert not replays


def test_a_user_may_vouch_for_her_module(replays, monkeypatch):
    model = dcl(device="cuda", batch_size=32, blend=None, backbone=Doubling())
    monkeypatch.setenv("SKIMBAL_CUDA_GRAPHS", "1")
    model.fit(*blobs())
    assert replays
    monkeypatch.setenv("SKIMBAL_CUDA_GRAPHS", "yes")
    with pytest.raises(ValueError, match="SKIMBAL_CUDA_GRAPHS must be"):
        model.fit(*blobs())


@pytest.mark.parametrize("case", ["dcl-frame", "dcl-frozen", "dcl-dataset", "features-images"])
def test_bfloat16_is_near_float32(case, make):
    model, X, y = make(case)
    found = results(model.set_params(precision="bfloat16").fit(X, y), X)
    assert_correlated(found, results(model.set_params(precision="float32"), X))


@pytest.mark.parametrize("case", ["dcl-table", "dcl-deepid2", "zero-shot-ridge"])
def test_rows_that_do_not_fit_on_the_card_stream(case, make, assert_learned_alike, monkeypatch):
    model, X, y = make(case)
    expected = results(model.fit(X, y), X)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 2**34))
    monkeypatch.setattr("skimbal._training._batches.CHUNK_VALUES", 1)
    assert_learned_alike(results(model.fit(X, y), X), expected)


@pytest.mark.parametrize("case", ["dcl-table", "dcl-fine-tuned", "zero-shot-ridge", "svm-linear"])
def test_the_data_may_be_on_the_card_already(case, make, assert_learned_alike):
    model, X, y = make(case)
    given = [torch.tensor(array).cuda() for array in (X, y, 1.0 + y)]
    found = results(model.fit(*given), given[0])
    assert_learned_alike(found, results(model.fit(X, y, 1.0 + y), X))


def test_a_users_module_may_be_on_the_card_and_stays_there():
    (X, y), module = blobs(), small_module(norm=True)
    expected = results(dcl(backbone=module).fit(X, y), X)
    assert_same(results(dcl(backbone=module.cuda()).fit(X, y), X), expected)
    assert np.isfinite(output(dcl(backbone=module, device="cuda").fit(X, y), X)).all()
    assert all(weight.is_cuda for weight in module.parameters())


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_an_interrupted_fit_resumes(device, make, assert_learned_alike, tmp_path):
    def interrupt_once(batch):
        if list(tmp_path.glob("*.pt")) and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        return batch

    model, X, y = make("dcl-table")
    expected = results(model.set_params(augment=interrupt_once).fit(X, y), X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint_dir=tmp_path).fit(X, y)
    assert_learned_alike(results(model.set_params(device=device).fit(X, y), X), expected)


def test_a_float_file_among_8_bit_ones_leaves_the_others_in_range(monkeypatch, tmp_path):
    def watch(batch):
        brightest.append(float(batch.max()))
        return batch

    (X, y), brightest = pictures(shape=(12, 10)), []
    files = [*as_files(X[:-1], tmp_path), tmp_path / "float.tiff"]
    Image.fromarray(X[-1] / np.float32(255)).save(files[-1])
    monkeypatch.setattr("skimbal._inputs._sources.CHUNK_VALUES", 8 * X[0].size)
    dcl(**SCRATCH, device="cuda", augment=watch).fit(files, y)
    assert max(brightest) == pytest.approx(X.max() / 255)


class BytesReadBack(TorchFunctionMode):
    """Counts the bytes that come from the card."""

    total = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.__name__ in ("to", "cpu", "numpy") and args[0].is_cuda:
            self.total += 0 if getattr(result, "is_cuda", False) else result.nbytes
        return result


def test_a_prediction_reads_no_trees_back_from_the_card():
    X, y = blobs((300, 100), apart=1)
    model = pickle.loads(pickle.dumps(dcl(blend="trees", device="cuda").fit(X, y)))
    model.predict(X)
    with BytesReadBack() as read:
        model.predict(X[:1])
    assert 0 < read.total < 1000


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(
    "case",
    [
        *("dcl-frame", "dcl-photo-column", "triplets-frozen", "zero-shot-ridge", "svm-linear"),
        "detector-frozen",
    ],
)
def test_a_process_forked_after_a_prediction_predicts_and_saves_on_the_cpu(case, make):
    def serve():
        for own in model, loaded, pickle.loads(pickle.dumps(loaded)):
            assert_same(results(own, X), expected)

    model, X, y = make(case)
    loaded = pickle.loads(pickle.dumps(model.fit(X, y)))
    expected = results(loaded, X)
    child = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_same(results(model, X), expected)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda on_card, on_host: on_card + on_host,
        lambda on_card, on_host: on_host.sum().add_(on_card.sum()),
        lambda on_card, on_host: on_card * on_host.numpy(),
        lambda on_card, on_host: torch.cat([on_card, on_host]),
        lambda on_card, on_host: on_host[on_card > 0],
        lambda on_card, on_host: on_card.index_select(0, on_host.long()),
        lambda on_card, on_host: on_card.long() @ on_card.long(),
        lambda on_card, on_host: np.asarray(on_card[1:]),
        lambda on_card, on_host: torch.nn.Linear(3, 3).cuda()(on_host),
        lambda on_card, on_host: torch.rand(3, device="cuda", generator=torch.Generator()),
    ],
)
def test_the_card_refuses_what_cuda_refuses(mistake):
    with pytest.raises((RuntimeError, TypeError)):
        mistake(torch.ones(3, device="cuda"), torch.ones(3))


def test_a_copy_that_does_not_block_lands_late(card):
    copy = torch.ones(3, device="cuda").to("cpu", non_blocking=True)
    assert card.is_real or not copy.any()
    torch.cuda.synchronize()
    assert copy.all()
