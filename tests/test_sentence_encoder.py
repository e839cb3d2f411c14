import copy
import json
import logging
import os
import pickle
import shutil
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sentence_models import WIDTH, WINDOW, prose, save_tiny_model
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling
from tokenizers import Tokenizer

from skimbal.backbones._sentence_network import ARCHITECTURES, WindowNetwork
from skimbal.backbones._sentences import DEFAULT_TEXT_ENCODER, SentenceEncoder
from skimbal.persistence._decode import Decoder
from skimbal.persistence._encode import Encoder

SHORT = ["My bag was LOST!", "a", "กระเป๋า 42", *(prose(n, n) for n in range(1, 28, 3))]
MIXED = [*SHORT, "", " ", "\0", *(prose(n, n) for n in (28, 29, 30, 31, 32, 60, 61, 200))]
ROUNDING = 1e-3  # of the table of tokens, to float16
DESIGNS = {
    "first token": lambda: {"architecture": "xlm-roberta", "head": [Pooling(WIDTH, "cls")]},
    "dense layers": lambda: {
        "head": [Pooling(WIDTH, ("max", "mean")), Dense(2 * WIDTH, 8), LayerNorm(8), Normalize()]
    },
    "prompt": lambda: {"prompt": "query: "},
    "unpooled prompt": lambda: {
        "prompt": "query: ",
        "head": [Pooling(WIDTH, include_prompt=False)],
    },
    "last token": lambda: {
        "architecture": "qwen3",
        "template": "$A [SEP]",
        "head": [Pooling(WIDTH, "lasttoken")],
    },
    "no special tokens": lambda: {"template": "$A", "head": [Pooling(WIDTH, "weightedmean")]},
    "fewer dimensions": lambda: {"truncate_dim": 8},
}


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return SentenceEncoder.load(tiny_encoder)


@pytest.fixture
def batches(monkeypatch):
    """Lists the attention mask of every batch that is encoded."""
    forward, masks = WindowNetwork.forward, []

    def listing(self, input_ids, attention_mask):
        masks.append(attention_mask)
        return forward(self, input_ids, attention_mask)

    monkeypatch.setattr(WindowNetwork, "forward", listing)
    return masks


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Gives a local hub that answers every request with its ``status``, and an empty cache."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.server.n_requests += 1
            self.send_error(self.server.status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.n_requests = 0
        url = f"http://127.0.0.1:{server.server_port}/config.json"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_: url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def stock(folder, texts):
    return SentenceTransformer(folder, device="cpu").encode(texts, normalize_embeddings=True)


def tokenize(encoder, texts):
    """Do as a service would."""
    found = Tokenizer.from_str(encoder.tokenizer_json).encode_batch(texts)
    return {
        "input_ids": np.array([text.ids for text in found], np.int64),
        "attention_mask": np.array([text.attention_mask for text in found], np.int64),
    }


def export(encoder):
    example = tuple(map(torch.tensor, tokenize(encoder, ["my bag", "was lost late"]).values()))
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            encoder.traceable(), example, dynamic_shapes=(axes, axes), opset_version=18
        )
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString())


def assert_agrees_with_twins(folder):
    encoder = SentenceEncoder.load(folder)
    found = encoder.encode(SHORT)
    assert (found.shape, found.dtype) == ((len(SHORT), encoder.width), np.float32)
    assert_allclose(found, stock(folder, SHORT), atol=ROUNDING)
    assert_allclose(encoder.encode(SHORT, precision="bfloat16"), found, atol=0.03)
    whole = encoder.traceable()(*map(torch.tensor, tokenize(encoder, MIXED).values()))
    assert_allclose(whole, encoder.encode(MIXED), atol=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_agrees_with_stock(architecture, tmp_path):
    assert_agrees_with_twins(save_tiny_model(tmp_path, architecture))


@pytest.mark.parametrize("design", DESIGNS)
def test_pooling_dense_layers_and_prompts_agree_with_stock(design, tmp_path):
    assert_agrees_with_twins(save_tiny_model(tmp_path, **DESIGNS[design]()))


@pytest.mark.parametrize("prompt", [None, "query: "])
def test_a_long_text_is_the_mean_of_its_windows(prompt, tmp_path):
    folder = save_tiny_model(tmp_path, prompt=prompt)
    thirds = [prose(WINDOW - 7, seed) for seed in range(3)]
    total = stock(folder, thirds).sum(axis=0)
    found = SentenceEncoder.load(folder).encode([" ".join(thirds)])
    assert_allclose(found[0], total / np.linalg.norm(total), atol=ROUNDING)


def test_blank_texts_are_zeros(encoder):
    norms = np.linalg.norm(encoder.encode(["", "bag", " \n", "\0"]), axis=1)
    assert_allclose(norms, [0, 1, 0, 0], atol=1e-6)
    assert encoder.encode([]).shape == (0, WIDTH)


def test_each_distinct_text_is_encoded_once(encoder, batches):
    found = encoder.encode(["my bag", "late", "my bag", "", "late"] * 50)
    assert sum(map(len, batches)) == 2
    assert_array_equal(found, np.tile(found[[0, 1, 0, 3, 1]], (50, 1)))


def test_batches_hold_little_padding(encoder, batches):
    encoder.encode([prose(1 + seed % 30, seed) for seed in range(1500)])
    assert torch.cat([mask.ravel() for mask in batches]).float().mean() > 0.95


def test_companions_and_threads_do_not_matter(encoder):
    fresh = SentenceEncoder.from_state(encoder.get_state())
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: fresh.encode([text])[0], MIXED))
    assert_allclose(alone, encoder.encode(MIXED), atol=1e-5)


def test_memory_grows_only_by_the_embeddings(encoder):
    def peak(n_texts):
        texts = [prose(100, seed) for seed in range(n_texts)]
        tracemalloc.start()
        encoder.encode(texts)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)  # builds the network
    bookkeeping = 400  # bytes a text; its tokens would take over twice that
    assert (peak(1500) - peak(500)) / 1000 < 4 * WIDTH + bookkeeping


def test_the_bar_counts_distinct_texts(encoder, capsys):
    encoder.encode(["bag", "bag", prose(99)], verbose=True)
    assert "2/2" in capsys.readouterr().err


def test_an_unknown_precision_is_refused(encoder):
    with pytest.raises(ValueError, match="precision must be"):
        encoder.encode(["bag"], precision="half")


def test_it_is_silent_and_leaves_the_process_as_it_was(tmp_path, capfd):
    def process():
        libraries = "huggingface_hub", "sentence_transformers", "transformers"
        return (
            [logging.getLogger(library).level for library in libraries],
            huggingface_hub.utils.are_progress_bars_disabled("huggingface_hub.http_get"),
            torch.get_rng_state().tolist(),
            (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
            dict(os.environ),
        )

    folder = save_tiny_model(tmp_path, prompt="query: ")
    capfd.readouterr()
    before = process()
    SentenceEncoder.load(folder).encode(MIXED)
    assert process() == before
    assert capfd.readouterr() == ("", "")


def test_the_callers_autocast_is_ignored(encoder):
    with torch.autocast("cpu"):
        within = encoder.encode(SHORT)
    assert_array_equal(within, encoder.encode(SHORT))


def test_loads_and_copies_share_an_encoder_until_its_folder_changes(tmp_path):
    first = SentenceEncoder.load(save_tiny_model(tmp_path))
    assert SentenceEncoder.load(tmp_path) is first
    assert copy.deepcopy([first])[0] is first
    assert SentenceEncoder.load(save_tiny_model(tmp_path, truncate_dim=8)).width == 8


def test_a_state_is_plain_and_needs_no_folder(tmp_path):
    folder = save_tiny_model(tmp_path, prompt="query: ", **DESIGNS["dense layers"]())
    encoder, writer = SentenceEncoder.load(folder), Encoder()
    shutil.rmtree(folder)
    description = json.dumps(writer.encode(encoder.get_state()))
    assert "skops" not in description
    assert tmp_path.name not in description + encoder.tokenizer_json
    state = Decoder(writer.arrays, None).decode(json.loads(description))
    for rebuilt in SentenceEncoder.from_state(state), pickle.loads(pickle.dumps(encoder)):
        assert_array_equal(rebuilt.encode(MIXED), encoder.encode(MIXED))


@pytest.mark.parametrize(
    "change",
    [
        {"transformer": {"model_type": "timm_backbone"}},
        {"head": [("Transformer", {})]},
        {"head": [("Dense", {"activation_function": "Module"})]},
    ],
)
def test_a_state_names_only_known_parts(encoder, change):
    with pytest.raises(ValueError, match="must be one of"):
        SentenceEncoder.from_state(encoder.get_state() | change)


def test_a_state_does_not_choose_the_code_of_attention(encoder):
    state = encoder.get_state()
    state["transformer"] |= {"attn_implementation": "other", "_attn_implementation": "other"}
    assert_array_equal(SentenceEncoder.from_state(state).encode(SHORT), encoder.encode(SHORT))


def test_a_folders_code_is_not_run(tiny_encoder, tmp_path):
    folder = Path(shutil.copytree(tiny_encoder, tmp_path / "model"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    layers = json.loads((folder / "modules.json").read_text())
    layers[1]["type"] = "own.Pooling"
    (folder / "modules.json").write_text(json.dumps(layers))
    with pytest.raises(OSError, match="text_encoder=None"):
        SentenceEncoder.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("status", "cause"), [(404, "has that name"), (503, "not serving")])
def test_a_refusal_is_explained_after_one_request(hub, status, cause):
    hub.status = status
    with pytest.raises(OSError, match=f"'some/model'.*{cause}.*folder.*text_encoder=None"):
        SentenceEncoder.load("some/model")
    assert hub.n_requests == 1


def test_offline_only_an_earlier_download_serves(hub, encoder, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match=r"not downloaded yet.*out of reach.*text_encoder=None"):
        SentenceEncoder.load("tiny")
    cached, commit = tmp_path / "models--sentence-transformers--tiny", "0" * 40
    shutil.copytree(tiny_encoder, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    assert_array_equal(SentenceEncoder.load("tiny").encode(SHORT), encoder.encode(SHORT))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(OSError, match=r"absent.*no such folder.*text_encoder=None"):
        SentenceEncoder.load(tmp_path / "absent")


def test_a_service_agrees_with_python(tmp_path):
    folder = save_tiny_model(tmp_path, **DESIGNS["unpooled prompt"]())
    encoder = SentenceEncoder.load(folder)
    session = export(encoder)
    for texts in MIXED, [""], ["bag"], [prose(500)]:
        (served,) = session.run(None, tokenize(encoder, texts))
        assert_allclose(served, encoder.encode(texts), atol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.03)])
def test_cuda_agrees_with_the_cpu(encoder, card, precision, tolerance):
    found = encoder.encode(MIXED, torch.device("cuda", 0), precision)
    assert_allclose(found, encoder.encode(MIXED), atol=tolerance)


@pytest.mark.downloads
def test_the_default_matches_meanings_across_languages():
    english = ["My suitcase is lost.", "The food was delicious."]
    others = ["Mein Koffer ist verloren.", "อาหารอร่อยมาก"]
    found = SentenceEncoder.load(DEFAULT_TEXT_ENCODER).encode(english + others)
    assert_array_equal(found[:2] @ found[2:].T > 0.6, np.eye(2))
