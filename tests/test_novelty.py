"""Rows of no known class are told apart, and known ones are rejected as often as the rate says."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from samples import as_files, blobs, described, pictures, quick
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.utils import estimator_checks as checks
from test_export_text import ODD, request

import skimbal
from skimbal import ABNZeroShotClassifier, DCLClassifier, NoveltyDetector
from skimbal._novelty import Surprise
from skimbal._novelty._centres import View, distances
from skimbal.backbones import NamedBackbone, PatchDistance, SentenceEncoder

UNKNOWN = {"rate": 0.05, "label": "unknown"}
MINUS_ONE = {"rate": 0.05, "label": -1}
OFF_TOPIC = ["quartz sphinx judges every vow", "กระเป๋าของฉันหาย ค่ะ", "jumpy wizards vex the zebu"]


def payments(n, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(["plain", "odd"], n, p=[0.9, 0.1])
    frame = pd.DataFrame(
        {
            "amount": rng.normal(50, 5, n) + 30 * (kind == "odd"),
            "shop": rng.choice(["bakery", "garage", "kiosk"], n),
            "version": 3.1,
            "when": pd.Timestamp(2020 + seed, 1, 1) + pd.to_timedelta(rng.random(n) * 28, "D"),
        }
    )
    return frame, kind


def messages(n, seed=0):
    rng = np.random.default_rng(seed)
    topics = ["my bag is lost again", "the seat was too narrow", "this meal arrived cold today"]
    fillers = ["please", "help", "really", "sadly", "dear", "crew", "flight", "monday", "so", "now"]
    y = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    texts = [" ".join(rng.permutation([*topics[c].split(), *rng.choice(fillers, 4)])) for c in y]
    return texts, np.array(["bag", "seat", "meal"])[y]


def broken_frames(shape):
    noise = np.random.default_rng(0).integers(256, size=shape)
    return np.array([np.full(shape, level) for level in (0, 255, noise)], dtype=np.uint8)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(*payments(600))


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("sampled", [False, True])
def test_the_rate_holds_for_common_and_rare_classes(width, sampled):
    model = quick()
    make_pipeline(*[SMOTE(random_state=0)] * sampled, model).fit(*blobs((1500, 60, 15), width, 6))
    X, y = blobs((1000, 1000, 1000), width, 6, seed=1)
    rejected = model.set_params(reject=MINUS_ONE).predict(X) == -1
    by_class = np.bincount(y, rejected) / 1000
    assert 0.02 < by_class[0] < 0.075 and by_class.max() < 0.12
    assert_array_equal(rejected, model.novelty(X) > 0.95)
    assert (model.predict(X[:9] - 6) == -1).all()


@pytest.mark.filterwarnings("ignore:Column . is far")
@pytest.mark.parametrize("n_rare", [1, 2, 5])
def test_a_few_rare_rows_make_a_known_class(n_rare):
    model = quick().fit(*blobs((500, n_rare), 10, 8))
    X, y = blobs((300, 300), 10, 8, seed=1)
    assert (model.novelty(X[y == 1]) > 0.95).mean() < 0.2


@pytest.mark.parametrize(
    "change",
    [{"amount": 5000.0}, {"amount": np.nan}, {"shop": "casino"}, {"version": 3.2}],
    ids=str,
)
def test_any_column_can_make_a_row_novel(fitted, change):
    assert (fitted.novelty(payments(5, seed=1)[0].assign(**change)) > 0.95).all()


def test_later_dates_are_not_novel(fitted):
    assert (fitted.novelty(payments(500, seed=5)[0]) > 0.95).mean() < 0.1


def test_reject_changes_only_the_novel_rows_of_predict(fitted):
    X = payments(12, seed=1)[0]
    X.loc[3, "amount"] = 900
    model = pickle.loads(pickle.dumps(fitted)).set_params(reject={"rate": 1e-3, "label": "x" * 30})
    assert_array_equal(model.predict(X), np.where(X.index == 3, "x" * 30, fitted.predict(X)))
    assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))
    assert_array_equal(model.set_params(reject=UNKNOWN | {"rate": 0}).predict(X), fitted.predict(X))


@pytest.mark.parametrize(
    "reject, classes, message",
    [
        ({"rate": 0.05}, [0, 1], 'needs a "rate" and a "label"'),
        ({"rate": 5, "label": -1}, [0, 1], "under 1"),
        ({"rate": 0.05, "label": 1}, [0, 1], "one of the classes"),
        (UNKNOWN, [0, 1], "whole numbers"),
        ({"rate": 0.05, "label": 0.5}, [0, 1], "whole numbers"),
        (MINUS_ONE, ["a", "b"], "strings"),
        (MINUS_ONE, [False, True], "astype"),
    ],
)
@pytest.mark.parametrize("cls", [DCLClassifier, ABNZeroShotClassifier])
def test_a_label_that_clashes_is_refused(cls, reject, classes, message):
    X, y = blobs((20, 10))
    with pytest.raises(ValueError, match=message):
        quick(cls, reject=reject).fit(X, np.array(classes)[y])


def test_several_targets_are_rejected_together():
    X, y = blobs((100, 30, 30))
    model = quick(reject=MINUS_ONE).fit(X, np.c_[y == 1, y == 2].astype(np.uint8))
    assert model.predict([[0, 5, 0, 0, 90]]).tolist() == [[-1, -1]]


@pytest.mark.parametrize("solver", ["ridge", "gradient"])
@pytest.mark.filterwarnings("ignore:Column .* is far")
def test_a_described_class_is_known(solver):
    (X, y, table), new = described(noise=0.3), described(noise=0.3, seed=1)[0]
    model = quick(ABNZeroShotClassifier, class_attributes=table[:18], solver=solver)
    model.set_params(reject=MINUS_ONE).fit(X[y < 15], y[y < 15])
    assert (model.predict(new[y < 18]) == -1).mean() < 0.05
    assert (model.with_classes(table).predict(new[y >= 18]) == -1).mean() < 0.05
    assert (model.predict(new[:9] + 12) == -1).all()
    if solver == "ridge":  # examples make a class known, however far they are from its description
        taught = model.with_classes(table, X[y == 19] + 12, y[y == 19])
        assert (taught.predict(new[y == 19] + 12) == 19).mean() > 0.9
    undescribed = quick(ABNZeroShotClassifier, class_attributes=table[:15], solver=solver)
    assert (undescribed.fit(X[y < 15], y[y < 15]).novelty(new[y >= 15]) > 0.95).mean() > 0.9


@pytest.mark.parametrize("model", [quick(), NoveltyDetector(random_state=0)], ids=type)
def test_off_topic_texts(model):
    model = clone(model).fit(*messages(300))
    assert (model.novelty([*OFF_TOPIC, ""]) > 0.99).all()
    assert (model.novelty(messages(300, seed=1)[0]) > 0.95).mean() < 0.1


@pytest.mark.parametrize("pretrained", [False, "auto"])
@pytest.mark.parametrize("model", [quick(), NoveltyDetector(random_state=0)], ids=type)
def test_broken_frames(model, pretrained, small_vit, tmp_path):
    shape = (32, 32, 3)
    model = clone(model).set_params(pretrained=pretrained).fit(*pictures((40, 10), shape))
    assert (model.novelty(broken_frames(shape)) > 0.95).all()
    new = pictures((30, 10), shape, seed=1)[0]
    assert (model.novelty(new) > 0.95).mean() < 0.2
    skimbal.save(model, tmp_path / "model")
    assert_array_equal(skimbal.load(tmp_path / "model").novelty(new), model.novelty(new))


def test_broken_frames_in_a_column(small_vit, tmp_path):
    shape = (32, 32, 3)
    paths = as_files(np.r_[pictures((40,), shape)[0], broken_frames(shape)[:2]], tmp_path)
    X = pd.DataFrame({"size": np.arange(43) % 5, "photo": [*map(str, paths), None]})
    assert (NoveltyDetector(random_state=0).fit(X[:40]).novelty(X[40:]) > 0.95).all()


def test_a_typo_in_training_does_not_blind_its_column():
    X = np.random.default_rng(0).normal(size=(600, 8))
    X[0, 0] = 1000
    assert (NoveltyDetector(random_state=0).fit(X).predict(X[1:9] + 30 * np.eye(8)[0]) < 0).all()


def test_rejecting_encodes_each_row_once(small_vit, tiny_encoder, monkeypatch):
    seen, encode, maps = [], SentenceEncoder.encode, NamedBackbone.maps
    monkeypatch.setattr(
        SentenceEncoder, "encode", lambda self, x, *rest: seen.extend(x) or encode(self, x, *rest)
    )
    texts, labels = messages(60)
    model = quick(ABNZeroShotClassifier, text_encoder=tiny_encoder, reject=UNKNOWN)
    model.fit(texts, labels).predict(OFF_TOPIC)
    assert sorted(seen) == sorted([*texts, *OFF_TOPIC])

    images, y = pictures(shape=(32, 32, 3))
    model, seen = quick(reject=MINUS_ONE).fit(images, y), []
    monkeypatch.setattr(NamedBackbone, "maps", lambda self, x: seen.append(len(x)) or maps(self, x))
    model.predict(images)
    assert sum(seen) == len(images)


def assert_served_alike(model, X, feed, folder):
    skimbal.save(model, folder / "model")
    skimbal.export_onnx(skimbal.load(folder / "model"), folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    labels, novelty = session.run(["label", "novelty"], feed(session))
    assert_allclose(novelty, model.novelty(X), atol=0.01)
    assert_array_equal(labels, model.predict(X))
    assert 0 < (labels == model.reject["label"]).mean() < 1


def test_a_frame_is_rejected_alike_when_served(tiny_encoder, small_vit, tmp_path):
    texts, labels = messages(120)
    paths = as_files(pictures((110, 10), (32, 32, 3))[0], tmp_path)
    X = payments(120)[0].drop(columns="when").assign(note=texts, photo=list(map(str, paths)))
    model = quick(ABNZeroShotClassifier, text_encoder=tiny_encoder, reject=UNKNOWN).fit(X, labels)
    new = X[: len(ODD) + 5].assign(note=[*ODD, *texts[:5]])
    assert_served_alike(model, new, lambda session: request(session, new), tmp_path)


def test_images_are_rejected_alike_when_served(small_vit, tmp_path):
    images, y = pictures(shape=(32, 32, 3))
    model = quick(reject=MINUS_ONE, precision="float32", blend=None).fit(images, y)
    new = np.r_[images[:4], broken_frames(images.shape[1:])]
    assert_served_alike(model, new, lambda _: {"X": new}, tmp_path)


def test_no_training_row_is_a_centre():
    X = np.random.default_rng(0).normal(size=(300, 30))
    state = NoveltyDetector(random_state=0).fit(X).__getstate__()["fitted"]["novelty"]
    layout, centres = state["views"]["scaling"], state["score"]["arrays"]["centres"]
    assert cdist(centres[:, :30] / layout["scales"] + layout["low"], X).min() > 1


def test_no_lone_row_or_person_is_a_centre():
    rng = np.random.default_rng(0)
    people, y = rng.normal(size=(60, 30)), np.r_[np.arange(59) % 2, 2].repeat(6)
    X = np.c_[people.repeat(6, axis=0), rng.normal(size=(360, 3))]
    state = quick().fit(X, y, groups=np.arange(360) // 6).__getstate__()["fitted"]["novelty"]
    scaling, centres = state["views"]["scaling"], state["score"]["arrays"]["centres"]
    values = centres[:, :33] / scaling["scales"] + scaling["low"]
    assert cdist(values[:, :30], people).min() > 0.5


def test_the_rate_holds_where_most_columns_are_rarely_filled():
    X = sparse.random_array((900, 1500), density=0.004, rng=0, format="csr")
    assert (NoveltyDetector(random_state=0).fit(X[:400]).predict(X[400:]) < 0).mean() < 0.1


def test_rows_that_cannot_be_held_out_are_an_error():
    X, y = blobs()
    with pytest.raises(ValueError, match="in different groups"):
        quick().fit(X, y, groups=y).novelty(X)


def test_an_alert_is_never_rejected(tmp_path):
    model = quick(operating_point={"recall": 0.8}).fit(*blobs((200, 40)))
    X = np.array([[0, 40, 0, 0, 0], [40, 0, 0, 0, 0], [3, 0, 0, 0, 0]], dtype=float)
    assert model.set_params(reject=MINUS_ONE).predict(X).tolist() == [1, -1, 0]
    assert_served_alike(model, X, lambda _: {"X": X}, tmp_path)


@pytest.mark.filterwarnings("default")
@checks.parametrize_with_checks([NoveltyDetector()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("copies", [1, 4])
def test_the_detector_flags_its_share_of_new_good_rows(copies):
    rng = np.random.default_rng(0)
    good, new = rng.normal(size=(2, 1500, 12))
    X = good.repeat(copies, axis=0) + rng.normal(0, 0.01, (1500 * copies, 12))
    model = NoveltyDetector(random_state=0).fit(X)
    for share in 0.02, 0.2:
        assert (model.set_params(contamination=share).predict(new) < 0).mean() == pytest.approx(
            share, rel=0.5
        )


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40), st.integers(-5, 35))
def test_surprise_is_minus_the_log_of_a_conformal_p_value(scores, new):
    p_value = (1 + sum(score > new for score in scores)) / (1 + len(scores))
    with_ties = (1 + sum(score >= new for score in scores)) / (1 + len(scores))
    curve = Surprise.fit(np.array(scores, dtype=float))
    found = float((-curve(torch.tensor(new).double())).exp())
    below = (1 + sum(score > new for score in [*scores, new + 1])) / (1 + len(scores))
    assert found <= max(with_ties, below) + 1e-9
    assert new > max(scores) or found >= p_value - 1 / (1 + len(scores)) - 1e-9


def test_distances_equal_their_twin():
    points, centres = torch.randn(2, 7, 6, generator=torch.Generator().manual_seed(0)).double()
    plain, given = distances(points, centres, [View(5, "euclidean", 1), View(1, "given", 1)])
    assert_allclose(plain, cdist(points[:, :5], centres[:, :5]), atol=1e-3)
    assert_array_equal(given, points[:, 5:])


def test_patch_distance_equals_its_twin():
    maps = torch.randn(20, 6, 4, 5, generator=torch.Generator().manual_seed(0))
    module = PatchDistance(6)
    module.fit([maps[:16]], torch.arange(16))
    for image, found in zip(maps, module([maps])[0] * module.spread + module.mean, strict=True):
        patches, by_bank = image.flatten(1).T.numpy(), []
        for left_out in range(len(module.centres)):
            centres = np.delete(module.centres.numpy(), left_out, axis=0).reshape(-1, 6)
            nearest = cdist(patches, centres[centres.any(axis=1)], "cosine").min(axis=1)
            by_bank.append([np.sort(nearest)[-3:].mean(), nearest.mean()])
        assert_allclose(found, np.log(np.max(by_bank, axis=0) + 0.01), atol=1e-4)
