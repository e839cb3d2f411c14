"""Classes that are described in words, and texts as pretrained features."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, pictures, quick
from sentence_models import WORDS
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV

import skimbal
from skimbal import ABNZeroShotClassifier, PretrainedFeatures
from skimbal.backbones import SentenceEncoder
from skimbal.model_selection import ZeroShotSplit

SUBJECTS, FILLERS = WORDS[:6], WORDS[6:]
NAMES = ["_".join(pair) for pair in combinations(SUBJECTS, 2)]
TABLE, NEW = {name: name.replace("_", " ") for name in NAMES}, NAMES[1::5]
FOUR = dict(enumerate(list(TABLE.values())[:4]))


def questions(n_fillers=3, seed=0):
    """Each text has its class's two words, among others."""
    rng, y = np.random.default_rng(seed), np.repeat(NAMES, 12)
    words = ([*label.split("_"), *rng.choice(FILLERS, n_fillers)] for label in y)
    return np.array([" ".join(rng.permutation(own)) for own in words], dtype=object), y


X, Y = questions()
SEEN = ~np.isin(Y, NEW)


@pytest.fixture(scope="module")
def described(tiny_encoder):
    def make(table=TABLE, **params):
        params = {"text_encoder": tiny_encoder, "precision": "float32", "random_state": 0} | params
        return ABNZeroShotClassifier(class_attributes=table, **params)

    return make


@pytest.fixture(scope="module")
def model(described):
    return described().fit(X[SEEN], Y[SEEN])


def test_texts_of_unseen_classes_are_named(model):
    assert model.unseen_classes_.tolist() == sorted(NEW)
    assert model.score(*questions(seed=1)) > 0.7
    n_attributes = len(model.get_feature_names_out())
    assert model.transform(X[:3]).shape == model.explain(X[:3]).shape == (3, n_attributes)
    logits = model.class_scores(X[:3])[:, model.classes_.tolist().index(NAMES[0])]
    assert_allclose(model.explain(X[:3], NAMES[0]).sum(axis=1), logits, atol=1e-6)


@pytest.mark.parametrize("with_amounts", [False, True])
def test_texts_of_three_words_are_read_by_their_meaning(described, with_amounts):
    frame = pd.DataFrame({"text": questions(n_fillers=1)[0]})
    if with_amounts:
        frame["amount"] = np.random.default_rng(0).normal(size=len(Y)) * 1000
    model = described().fit(frame[SEEN], Y[SEEN])
    assert "their meaning" in model.columns_.note["text"]
    assert model.set_params(candidates="unseen").score(frame[~SEEN], Y[~SEEN]) > 0.7


@pytest.mark.parametrize(
    "table",
    [
        pd.Series(FOUR)[::-1],
        pd.DataFrame({"text": FOUR})[::-1],
        pd.DataFrame({"fault": list(FOUR), "text": list(FOUR.values())})[::-1],
        pl.DataFrame({"text": list(FOUR.values()), "class": list(FOUR)})[::-1],
        {label: text.replace(" ", "_") for label, text in FOUR.items()},
    ],
)
def test_every_form_of_table_gives_the_same_model(described, table):
    rows, y = blobs((20, 20, 20))
    expected = described(FOUR).fit(rows, y).predict_proba(rows)
    fitted = described(table).fit(rows, y)
    assert_array_equal(fitted.predict_proba(rows), expected)
    assert_array_equal(fitted.with_classes(table).predict_proba(rows), expected)


@pytest.mark.parametrize("rows", ["texts", "numbers"])
def test_a_saved_model_takes_new_classes_with_one_encoder(described, rows, tiny_encoder, tmp_path):
    data = X if rows == "texts" else np.random.default_rng(0).normal(size=(len(Y), 4))
    first = described({name: TABLE[name] for name in Y[SEEN]}).fit(data[SEEN], Y[SEEN])
    expected = described().fit(data[SEEN], Y[SEEN]).predict_proba(data)
    skimbal.save(first, tmp_path / "model")
    for same in skimbal.load(tmp_path / "model"), pickle.loads(pickle.dumps(first)):
        later = same.set_params(text_encoder="no/such-model").with_classes(pd.Series(TABLE)[NEW])
        assert_allclose(later.predict_proba(data), expected, atol=1e-3)
        assert clone(later).class_attributes == TABLE
    encoder = SentenceEncoder.load(tiny_encoder)
    assert pickle.dumps(first).count(encoder.tokenizer_json.encode()) == 1


def test_a_short_example_moves_its_class(model):
    text, label = " ".join(FILLERS[:2]), NEW[0]
    place = model.classes_.tolist().index(label)
    taught = model.with_classes(None, [text], [label])
    assert taught.predict_proba([text])[0, place] > model.predict_proba([text])[0, place]
    assert taught.predict([text]).tolist() == [label]


def test_a_warm_start_reads_new_texts_as_before(model):
    again = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, text_encoder=None)
    again.fit(questions(seed=2)[0][SEEN], Y[SEEN])
    assert again.score(*questions(seed=1)) > 0.7


def test_a_search_holds_out_described_classes(described):
    search = GridSearchCV(described(), {"gamma": [1e-30, "auto"]}, cv=ZeroShotSplit(2))
    assert search.fit(X, Y).best_params_ == {"gamma": "auto"}


@pytest.mark.parametrize("rows", ["table", "images"])
def test_tables_and_images_are_exported(rows, tiny_encoder, tmp_path):
    import onnxruntime

    data, y = blobs((20, 20, 20)) if rows == "table" else pictures((12, 12, 12))
    settings = {"text_encoder": tiny_encoder, "backbone": "linear", "precision": "float32"}
    model = quick(ABNZeroShotClassifier, class_attributes=FOUR, **settings).fit(data, y)
    assert model.set_params(candidates="seen").score(data, y) > 0.8
    skimbal.export_onnx(model.set_params(candidates="all"), tmp_path / "model.onnx")
    inputs = {"X": data.astype(float) if rows == "table" else data}
    served = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], inputs)
    assert_allclose(served[0], model.predict_proba(data), atol=1e-3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FOUR | {3: [0.0, 1.0]}, "mixes words with numbers: class 3"),
        (
            pd.DataFrame({"class": range(4), "text": pd.Series(FOUR), "size": 1.5}),
            "mixes words with numbers",
        ),
        (FOUR | {3: " "}, "class 3 has an empty description"),
        (FOUR | {3: None}, "class 3 has an empty description"),
        (FOUR | {3: FOUR[0]}, "classes 0 and 3 have the same description"),
        (FOUR | {3: ["one text", "another"]}, "class 3 has 2 texts"),
    ],
)
def test_a_faulty_description_is_named(described, table, message):
    with pytest.raises(ValueError, match=message):
        described(table).fit(*blobs((20, 20, 20)))


def test_words_need_an_encoder_and_a_model_that_was_fitted_on_words(described, model):
    with pytest.raises(ValueError, match="needs a sentence encoder"):
        described(text_encoder=None).fit(X, Y)
    with pytest.raises(ValueError, match="fitted on descriptions in numbers"):
        described(np.eye(3)).fit(*blobs((20, 20, 20))).with_classes({3: "a lost bag"})
    with pytest.raises(ValueError, match="fitted on descriptions in words"):
        model.with_classes({"other": [1.0, 2.0]})
    with pytest.raises(ValueError, match="known already"):
        model.with_classes({NAMES[0]: "something else"})
    with pytest.raises(ValueError, match="same description"):
        model.with_classes({"other": TABLE[NAMES[0]]})


@pytest.mark.parametrize("form", [list, pd.Series, pd.DataFrame, pl.Series])
def test_pretrained_features_of_texts_are_the_encoders_vectors(form, tiny_encoder, monkeypatch):
    texts = [None, WORDS[0], X[0], "", None, None, None, WORDS[0]]
    expected = SentenceEncoder.load(tiny_encoder).encode([text or "" for text in texts])
    encode, encoded = SentenceEncoder.encode, []

    def noting(self, some, *args):
        encoded.extend(some)
        return encode(self, some, *args)

    monkeypatch.setattr(SentenceEncoder, "encode", noting)
    features = PretrainedFeatures(text_encoder=tiny_encoder, precision="float32")
    assert_allclose(features.fit_transform(form(texts)), expected, atol=1e-6)
    assert sorted(encoded) == sorted([WORDS[0], X[0]])
    assert not features.transform(form([None])).any()


@pytest.mark.parametrize("column", ["text", ["text"]])
def test_pretrained_features_of_a_column_are_named_and_saved(column, tiny_encoder, tmp_path):
    frame = pd.DataFrame({"text": X[:5], "amount": 1.0}, index=list("abcde"))
    step = "words", PretrainedFeatures(text_encoder=tiny_encoder), column
    columns = ColumnTransformer([step], remainder="passthrough").set_output(transform="pandas")
    result = columns.fit_transform(frame)
    assert result.shape == (5, 33) and result.index.equals(frame.index)
    skimbal.save(columns.named_transformers_["words"], tmp_path / "model")
    same = skimbal.load(tmp_path / "model").set_params(text_encoder="no/such-model")
    assert_array_equal(same.transform(frame[column]), result.iloc[:, :32])


def test_pretrained_features_of_texts_need_an_encoder():
    with pytest.raises(ValueError, match="need text_encoder"):
        PretrainedFeatures(text_encoder=None).fit(["a lost bag"])
