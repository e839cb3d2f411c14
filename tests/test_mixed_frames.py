"""Sentences by their meaning, and photographs beside other columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import as_files, each_neural, output, pictures, quick
from sentence_models import prose
from sklearn.metrics import roc_auc_score

import skimbal
from skimbal import DCLClassifier
from skimbal.backbones import SentenceEncoder


@pytest.fixture
def encoded(monkeypatch):
    """Lists every text that goes through a sentence encoder."""
    encode, texts = SentenceEncoder.encode, []

    def noting(self, some, *args):
        texts.extend(some)
        return encode(self, some, *args)

    monkeypatch.setattr(SentenceEncoder, "encode", noting)
    return texts


def messages(n_rows, seed=0):
    y = np.arange(n_rows) % 5 == 0
    texts = [prose(8, seed * n_rows + i) + " lost bag" * 3 * int(rare) for i, rare in enumerate(y)]
    return pd.DataFrame(
        {"text": texts, "amount": np.random.default_rng(seed).normal(size=n_rows)}
    ), y


@pytest.mark.downloads
def test_a_few_examples_teach_their_meaning_in_other_words_and_languages():
    things = ["seat", "meal", "crew", "wifi", "lounge", "coffee", "movie", "landing"]
    common = [f"the {a} was {b} on this trip" for a in things for b in ("great", "poor", "okay")]
    rare = ["you lost my suitcase again", "my bag never showed up", "where is my missing luggage"]
    rare += ["they cannot find our baggage", "still waiting for my lost bags"]
    model = DCLClassifier(random_state=0).fit(common + rare, [0] * 24 + [1] * 5)
    new = ["mein Koffer ist verschwunden", "กระเป๋าของฉันหาย", "la comida estaba muy buena"]
    assert model.predict(new).tolist() == [1, 1, 0]


@each_neural
@pytest.mark.parametrize("columns", [["text"], ["text", "amount"]])
def test_text_is_learned_saved_and_encoded_once(cls, columns, tiny_encoder, encoded, tmp_path):
    (X, y), (new, _) = messages(200), messages(30, seed=1)
    X, y = pd.concat([X, X[:50]])[columns], np.r_[y, y[:50]]
    model = quick(cls, text_encoder=tiny_encoder, precision="float32").fit(X, y)
    assert sorted(encoded) == sorted(set(X.text))
    assert "their meaning" in model.columns_.note["text"]
    skimbal.save(model, tmp_path / "model")
    for same in skimbal.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        same.set_params(text_encoder="no/such-model")
        assert_array_equal(output(same, new[columns]), output(model, new[columns]))
    encoded.clear()
    model.set_params(warm_start=True).fit(X, y)
    assert sorted(encoded) == sorted(set(X.text))


def test_two_columns_share_one_stored_encoder(tiny_encoder, tmp_path):
    X, y = messages(100)
    sizes = []
    for frame in X, X.assign(again=X.text + " too"):
        model = quick(text_encoder=tiny_encoder, blend=None, backbone="linear").fit(frame, y)
        skimbal.save(model, tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] - sizes[0] < len(pickle.dumps(SentenceEncoder.load(tiny_encoder))) / 2


def test_codes_and_short_labels_need_no_encoder():
    y = np.arange(300) % 5 == 0
    frame = pd.DataFrame(
        {"code": [f"POS {'AB'[rare]}SHOP {i * 7919}" for i, rare in enumerate(y.tolist())]}
    )
    assert quick(text_encoder="no/such-model").fit(frame, y).score(frame, y) > 0.9


def test_a_missing_encoder_is_an_error_that_names_the_way_out(tmp_path):
    with pytest.raises(OSError, match="text_encoder=None"):
        quick(text_encoder=tmp_path).fit(*messages(50))


def test_a_large_table_is_encoded_for_all_rare_rows_and_a_sample(tiny_encoder, encoded):
    X, y = messages(7000)
    model = quick(text_encoder=tiny_encoder).fit(X, y)
    assert set(X.text[y]) <= set(encoded) and len(encoded) < 6000
    new, truth = messages(300, seed=50)
    assert model.score(new, truth) > 0.9


def test_a_column_that_earns_no_weight_costs_nothing(tiny_encoder, encoded):
    X, _ = messages(3000)
    model = DCLClassifier(text_encoder=tiny_encoder, random_state=0).fit(X, X.amount > 1)
    encoded.clear()
    assert model.score(X, X.amount > 1) > 0.95 and not encoded
    assert "earned no weight" in model.columns_.note["text"]


def inspections(folder, sizes=(60, 30), seed=0):
    """Half of the faults show in the photograph, and the other half in the gauge."""
    images, kind = pictures((sizes[0] + sizes[1] // 2, sizes[1] // 2), (36, 36, 3), seed)
    images[kind == 1] //= np.array([1, 2, 2], dtype=np.uint8)
    y = np.arange(len(kind)) >= sizes[0]
    gauge = np.random.default_rng(seed).normal(size=len(y)) + 5 * (y & (kind == 0))
    folder.mkdir(exist_ok=True)
    return pd.DataFrame({"gauge": gauge, "photo": as_files(images, folder)}), y


@each_neural
def test_a_frame_may_hold_photographs(cls, small_vit, tmp_path):
    X, y = inspections(tmp_path, (20, 10))
    X.loc[::7, "photo"] = None
    model = quick(cls, precision="float32").fit(X, y)
    assert model.columns_.type["photo"] == "image"
    skimbal.save(model, tmp_path / "model")
    assert_allclose(output(skimbal.load(tmp_path / "model"), X), output(model, X))
    assert small_vit == [True, False]


def test_photographs_add_to_the_columns_and_a_row_without_one_is_decided_by_the_rest(
    small_vit, tmp_path
):
    (X, y), (new, truth) = inspections(tmp_path / "a"), inspections(tmp_path / "b", seed=1)
    model = DCLClassifier(random_state=0).fit(X, y)
    assert roc_auc_score(truth, model.decision_function(new)) > 0.95
    without = model.decision_function(pd.DataFrame({"gauge": [0, 5], "photo": [None, ""]}))
    assert without[0] < 0 < without[1]
    assert model.explain(new[-5:]).mean(axis=0).argmax() == 1


def test_a_missing_file_is_named_before_any_network_is_loaded(small_vit, tmp_path):
    X, y = inspections(tmp_path, (8, 4))
    X.loc[3, "photo"] = tmp_path / "gone.png"
    with pytest.raises(FileNotFoundError, match=r"'photo' names the image .*gone\.png"):
        quick().fit(X, y)
    X.loc[3, "photo"] = "no photo"
    with pytest.raises(FileNotFoundError, match="'photo' names the image 'no photo'"):
        quick().fit(X, y)
    assert not small_vit


def test_rows_that_share_a_photograph_stay_together(small_vit, tmp_path):
    X, _ = inspections(tmp_path, (60, 20))
    y = (np.random.default_rng(0).random(80) < 0.4).repeat(4)
    X = X.loc[X.index.repeat(4)].assign(gauge=np.random.default_rng(1).normal(size=320))
    assert roc_auc_score(y, quick().fit(X, y).held_out_proba_[:, 1]) < 0.7
