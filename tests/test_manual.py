"""The README, the manual and the examples run as they are written."""

import re
import runpy
import sys
from itertools import combinations
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", flags=re.MULTILINE | re.DOTALL)
DOWNLOADING = {"few_examples.md", "messages.md", "photographs.md"}
PAGES = [
    pytest.param(p, marks=[pytest.mark.downloads] if p.name in DOWNLOADING else [])
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)
    plt.close("all")
    assert any(hasattr(value, "n_features_in_") for value in names.values())


@pytest.fixture
def example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))

    return run


def test_quick_start_beats_its_baseline(example):
    names = example("quick_start")
    plain, *ours = (
        model.predict(names["X_test"]) == names["y_test"] for model in names["models"].values()
    )
    assert all(right.mean() > plain.mean() for right in ours)


def test_costly_rare_event(example, capsys):
    example("costly_rare_event")
    flagged = [int(share) for share in re.findall(r"(\d+)% are flagged", capsys.readouterr().out)]
    assert flagged[0] < flagged[1] < flagged[2]


def test_scheduler_search(example):
    with joblib.parallel_config("sequential"):  # each worker would take seconds to start
        assert example("scheduler_search")["search"].best_score_ > 0.85


def test_unseen_class(example):
    names = example("unseen_class")
    assert names["model"].score(names["X"][names["unseen"]], names["y"][names["unseen"]]) > 0.8


def test_fraud_service(example, tmp_path):
    names = example("fraud_service", tmp_path / "fraud.onnx")
    assert 0.65 < names["recall"] < 0.97
    assert set(names["reasons"].index[:2]) == {"shop", "amount"}
    assert np.allclose(names["served"], names["model"].predict_proba(names["payment"]), atol=1e-4)


def test_described_by_names(example, tmp_path, monkeypatch, tiny_encoder):
    rng, words = np.random.default_rng(0), ["card", "fee", "lost", "cash", "pin", "late", "rate"]
    labels = np.repeat(["_".join(pair) for pair in combinations(words, 2)], 35)
    texts = [f"{label.replace('_', ' ')} {rng.choice(words)}" for label in labels]
    pd.DataFrame({"text": texts, "category": labels}).to_csv(tmp_path / "questions.csv")
    monkeypatch.setattr("skimbal._base._neural.DEFAULT_TEXT_ENCODER", tiny_encoder)
    names = example("described_by_names", tmp_path / "questions.csv")
    assert names["model"].score(names["X"][names["test"]], names["y"][names["test"]]) > 0.3


def digit_files(folder_for):
    digits = load_digits()
    for i in np.flatnonzero(digits.target < 4)[:120]:
        path = folder_for(digits.target[i]) / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[i] * 15).astype(np.uint8)).reduce(2).save(path)
        yield path.name, digits.target[i]


def test_image_folder(example, tmp_path, capsys):
    list(digit_files(lambda digit: tmp_path / "images" / ("other" if digit else "zero")))
    example("image_folder", tmp_path / "images", tmp_path / "model")
    assert re.search(r"zero +\d+ +1\.000", capsys.readouterr().out)


def test_face_attributes(example, tmp_path):
    files = list(digit_files(lambda digit: tmp_path))
    rows = "".join(
        f"{name} {1 if digit % 2 else -1} {1 if digit else -1}\n" for name, digit in files
    )
    (tmp_path / "list_attr_celeba.txt").write_text(f"{len(files)}\nOdd Positive\n{rows}")
    parts = "".join(f"{name} {2 * (i > 90)}\n" for i, (name, _) in enumerate(files))
    (tmp_path / "list_eval_partition.txt").write_text(parts)
    names = example("face_attributes", tmp_path)
    assert names["model"].score(names["test"].data, names["test"].target) > 0.9
