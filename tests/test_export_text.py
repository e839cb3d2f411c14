"""ONNX graphs of texts, codes and photographs give what their models give."""

import sys
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from PIL import Image
from samples import as_files, output, pictures, quick
from sentence_models import prose
from sklearn.pipeline import make_pipeline
from tokenizers import Tokenizer

import skimbal
from skimbal import ABNZeroShotClassifier, CostSensitiveSVC, TripletFeatureExtractor
from skimbal._base._ensemble import Ensemble
from skimbal._inputs.columns import NGrams
from skimbal._inputs.columns._ngrams import N_BUCKETS
from skimbal._inputs.columns._values import Values
from skimbal.export._graph import Graph
from skimbal.export._ngrams import ngram_scores

ODD = [
    *("", " ", "a", "n/a", " NULL\u3000", "?", "#", "!!", "my bag", "  LOST\tbag\r\nlost BAG "),
    *("กระเป๋าของฉันหาย ค่ะ", "行李丢了", "👩\u200d👩\u200d👧 ✈️🇹🇭", "İSTANBUL Straße ǅ ẞ"),
    *("ΔΩΣ Σ ΩΣ. ΩΣ'Ω Ω'Σ ΣΩ", "a\xa0b\u2003c\x1cd\x85e\u200bf\ufeffg", "a\0b a\0c"),
    *("e\u0301 é", "snake_case", "\ufffd\uffff", "12 007 ๑๒ 123 a12b ²"),
    *("'; DROP TABLE x; -- \\ .* [SEP] <s>", "x" * 300, prose(100)),
]


def serve(model, path):
    skimbal.export_onnx(model, path)
    assert b"site-packages" not in path.read_bytes()
    return onnxruntime.InferenceSession(path)


def request(session, frame):
    """Return a frame's inputs, as a service makes them."""
    feed = {}
    for own in session.get_inputs():
        name, _, part = own.name.partition(".")
        column = frame[name]
        if part in ("input_ids", "attention_mask"):
            tokenizer = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"])
            rows = tokenizer.encode_batch([text.strip() for text in column.fillna("")])
            values = [row.ids if part == "input_ids" else row.attention_mask for row in rows]
            feed[own.name] = np.array(values, dtype=np.int64)
        elif part == "present":
            feed[own.name] = column.notna().to_numpy()[:, None]
        elif own.type == "tensor(uint8)":
            images = {path: np.asarray(Image.open(path)) for path in column.dropna()}
            blank = np.zeros_like(next(iter(images.values()), np.zeros((1, 1, 3), np.uint8)))
            feed[own.name] = np.stack([images.get(path, blank) for path in column])
        elif own.type == "tensor(string)":
            feed[own.name] = column.fillna("").to_numpy(object)[:, None]
        else:
            feed[own.name] = column.to_numpy(float)[:, None]
    return feed


def assert_same(model, session, frame, as_list=False):
    for rows in frame, frame[:1], frame[-1:]:
        X = rows["X"].tolist() if as_list else rows
        expected = model.predict_proba(X) if hasattr(model, "predict_proba") else output(model, X)
        assert_allclose(session.run(None, request(session, rows))[-1], expected, atol=1e-4)


def input_names(session):
    return [own.name for own in session.get_inputs()]


def messages(n_rows=120):
    y = np.arange(n_rows) % 4 == 0
    return [prose(8, i) + " lost bag" * int(rare) for i, rare in enumerate(y)], y


@cache
def ngrams_and_graph(shared_numbers):
    """Return n-grams in which three hashes of four have a random weight, and their graph."""
    rng = np.random.default_rng(0)
    buckets = np.flatnonzero(rng.random(2 * N_BUCKETS) < 0.75).astype(np.int32)
    ngrams = NGrams(
        shared_numbers=None if shared_numbers is None else list(shared_numbers),
        buckets=buckets,
        idf=1 + rng.random(len(buckets), np.float32),
        coef=rng.standard_normal((len(buckets), 2), np.float32),
        intercept=np.array([0.5, -1]),
    )
    graph = Graph()
    scores = ngram_scores(graph, graph.add_input("text", TensorProto.STRING, 1), None, ngrams)
    graph.outputs.append(helper.make_tensor_value_info(scores, TensorProto.DOUBLE, None))
    empty = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 20)])
    return ngrams, onnxruntime.InferenceSession(graph.to_model(empty).SerializeToString())


def assert_same_scores(texts, shared_numbers=None):
    ngrams, session = ngrams_and_graph(shared_numbers)
    values = Values("text", pd.Series(texts, dtype=object), np.arange(len(texts)))
    [found] = session.run(None, {"text": np.array(texts, dtype=object)[:, None]})
    assert_allclose(found, ngrams.score(values, np.ones(len(texts), bool)), atol=1e-4)


TEXTS = st.text() | st.text("aAΣςİ'.\u0301ʰ_ \t\xa0ก่😀0127๑") | st.sampled_from(ODD)


@pytest.mark.parametrize("shared_numbers", [None, ("007", "12")])
@settings(max_examples=50)
@example(texts=ODD)
@example(texts=[""])
@given(texts=st.lists(TEXTS, min_size=1, max_size=4))
def test_any_texts_have_the_same_ngrams(shared_numbers, texts):
    assert_same_scores(texts, shared_numbers)


def test_every_printable_character_is_read_alike():
    every = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isprintable() or c.isspace()]
    assert_same_scores(["".join(every[i : i + 40]) for i in range(0, len(every), 40)])


def test_a_list_of_texts_needs_no_tokenizer_and_no_text_is_stored(tmp_path):
    texts, y = messages()
    texts[0] += " Wilhelmina"
    model = quick().fit(texts, y)
    session = serve(model, tmp_path / "model.onnx")
    assert input_names(session) == ["X"] and not session.get_modelmeta().custom_metadata_map
    assert b"ilhelm" not in (tmp_path / "model.onnx").read_bytes()
    assert_same(model, session, pd.DataFrame({"X": ODD + texts}), as_list=True)


@pytest.mark.parametrize("dtype", [object, "string[python]"])
def test_texts_that_differ_only_after_a_nul_stay_apart(dtype):
    texts, y = messages()
    frame = pd.DataFrame({"note": [f"a\0 {text}" for text in texts]}, dtype=dtype)
    assert quick().fit(frame, y).score(frame, y) > 0.9


def test_codes_beside_categories_and_numbers(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(400) % 4 == 0
    serials = [f"{'AB'[rare]}X-{(12, 34)[rare]}-{1000 + i * 7919}" for i, rare in enumerate(y * 1)]
    frame = pd.DataFrame(
        {
            "serial": serials,
            "part": np.where(rng.random(400) < 0.5, rng.choice(["bolt", "nut"], 400), serials),
            "amount": rng.normal(size=400),
        }
    )
    model = quick(TripletFeatureExtractor).fit(frame, y)
    serial, part = model.net_.reader.readings(NGrams).values()
    assert serial.shared_numbers == ["12", "34"] and part.only_rest and part.is_live
    odd = pd.DataFrame({"serial": ODD, "part": [" BOLT", *ODD[1:]], "amount": np.nan})
    assert_same(model, serve(model, tmp_path / "model.onnx"), pd.concat([odd, frame]))


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: quick(**options),
        lambda **options: make_pipeline(
            quick(TripletFeatureExtractor, **options), CostSensitiveSVC(calibration=True)
        ),
    ],
    ids=["classifier", "pipeline"],
)
def test_two_columns_of_sentences_share_one_encoder(make, tiny_encoder, tmp_path):
    texts, y = messages()
    frame = pd.DataFrame({"subject": texts, "body": texts})
    for row in np.flatnonzero(y):  # characters that never recur, which only the encoder can learn
        frame.iloc[row] = prose(8, row)
        frame.iloc[row, row % 8 // 4] += "".join(chr(0x4E00 + 8 * row + i) for i in range(8))
    model = make(text_encoder=tiny_encoder, precision="float32").fit(frame, y * 1)
    skimbal.save(model, tmp_path / "model")
    session = serve(skimbal.load(tmp_path / "model"), tmp_path / "model.onnx")
    assert {"subject.input_ids", "body.attention_mask"} < set(input_names(session))
    odd = pd.DataFrame({"subject": [*ODD, None], "body": [None, *ODD[::-1]]})
    assert_same(model, session, pd.concat([odd, frame[:20]]))
    vocabulary = Tokenizer.from_file(f"{tiny_encoder}/tokenizer.json").get_vocab_size()
    weights = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert [list(own.dims) for own in weights].count([vocabulary, 32]) == 1


def inspections(folder):
    images, y = pictures((30, 15), (36, 36, 3))
    images[y == 1] //= np.array([1, 2, 2], dtype=np.uint8)
    gauge = np.random.default_rng(0).normal(size=len(y))
    frame = pd.DataFrame({"gauge": gauge, "photo": as_files(images, folder)})
    frame.loc[::7, "photo"] = None
    return frame, y


def test_photographs_of_any_size_or_none(small_vit, tmp_path):
    frame, y = inspections(tmp_path)
    model = quick(precision="float32").fit(frame, y)
    session = serve(model, tmp_path / "model.onnx")
    assert input_names(session) == ["gauge", "photo", "photo.present"]
    assert_same(model, session, frame)
    Image.open(frame.photo[44]).resize((90, 70)).save(tmp_path / "large.png")
    large = frame[-1:].assign(photo=str(tmp_path / "large.png"))
    [found] = session.run(["probabilities"], request(session, large))
    assert_allclose(found, model.predict_proba(large), atol=0.01)


def test_forgotten_columns_need_no_encoder(small_vit, tiny_encoder, monkeypatch, tmp_path):
    frame, y = inspections(tmp_path)
    frame["note"] = messages(len(y))[0]
    fit_stack = Ensemble.fit_stack

    def forgetting_all(self, members):
        fitted = fit_stack(self, members)
        for text in self.run.data.texts:
            text.rule.forget()
        return fitted

    monkeypatch.setattr(Ensemble, "fit_stack", forgetting_all)
    model = quick(text_encoder=tiny_encoder).fit(frame, y)
    session = serve(model, tmp_path / "model.onnx")
    assert input_names(session) == ["gauge", "photo", "note"]
    assert not onnx.load(tmp_path / "model.onnx").functions
    assert_same(model, session, frame.assign(photo="any", note="any"))


def test_an_encoder_too_large_for_the_file_is_named(tiny_encoder, monkeypatch, tmp_path):
    model = quick(ABNZeroShotClassifier, class_attributes=np.eye(2), text_encoder=tiny_encoder)
    texts, y = messages(40)
    monkeypatch.setattr("skimbal.export._embeddings.MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="of column 'X' cannot be exported"):
        skimbal.export_onnx(model.fit(texts, y * 1), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("described", [False, True])
def test_features_of_texts_and_classes_in_words(described, tiny_encoder, tmp_path):
    texts, y = messages()
    model = skimbal.PretrainedFeatures(text_encoder=tiny_encoder, precision="float32")
    if described:
        words = {0: "good flight", 1: "lost bag", 2: "late card"}
        model = quick(ABNZeroShotClassifier, class_attributes=words, precision="float32")
        model.set_params(text_encoder=tiny_encoder)
    session = serve(model.fit(texts, y * 1), tmp_path / "model.onnx")
    assert_same(model, session, pd.DataFrame({"X": [*texts[:9], ""]}), as_list=True)
