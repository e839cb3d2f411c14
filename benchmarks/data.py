"""The benchmark data sets, and the command line that every benchmark shares."""

import argparse
import gzip
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def arguments(description, parts):
    """Parse the data folder, which parts to run, and whether to keep away from the test rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder described in docs/benchmarks.md")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--validation", action="store_true", help="score on validation rows")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds to average over")
    parser.add_argument("--cache", type=Path, help="a cache_dir, for the parts that time nothing")
    args = parser.parse_args()
    args.parts = [parts[name] for name in args.parts or parts]
    return args


def run(description, *parts):
    """Run the parts that the command line names."""
    args = arguments(description, {part.__name__: part for part in parts})
    for part in args.parts:
        print(f"\n## {part.__name__}\n", flush=True)
        part(args)


def timed(function, *args, **kwargs):
    """Return a call's result and its seconds."""
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def row(*cells):
    """Print one row of a Markdown table."""
    texts = (
        f"{cell:.{2 if abs(cell) < 10 else 1}f}" if isinstance(cell, float) else str(cell)
        for cell in cells
    )
    print("| " + " | ".join(texts) + " |", flush=True)


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def folds(y, validation):
    """Return three stratified folds; for validation, folds within the first training part."""
    outer = list(StratifiedKFold(3, shuffle=True, random_state=0).split(y, y))
    if not validation:
        return outer
    part = outer[0][0]
    inner = StratifiedKFold(4, shuffle=True, random_state=1).split(part, y[part])
    return [(part[train], part[test]) for train, test in inner]


def split(X, y):
    """Return training rows and labels, and every fourth row and label for testing."""
    test = np.arange(len(y)) % 4 == 0
    return X[~test], y[~test], X[test], y[test]


def fashion(part="train"):
    """Return Fashion-MNIST's images and labels."""

    def read(kind, offset):
        with gzip.open(FASHION / f"{part}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=offset).copy()

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8).astype(int)


def fashion_lt(validation):
    """Return Fashion-LT at 100:1; its validation rows are training images that it leaves out."""
    X, y = fashion()
    members = [np.flatnonzero(y == c) for c in range(10)]
    train = np.concatenate([rows[: int(3000 * 0.01 ** (c / 9))] for c, rows in enumerate(members)])
    spare = np.concatenate([rows[-600:] for rows in members])
    return X[train], y[train], *((X[spare], y[spare]) if validation else fashion("t10k"))


def frame(data, name, label):
    """Return a CSV file as pandas reads it, and its label column."""
    X = pd.read_csv(data / f"{name}.csv.gz")
    return X, X.pop(label).to_numpy()


def with_categories(X):
    """Return a frame as LightGBM needs it."""
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def best(function, *args, repeats=1):
    """Return the seconds of the fastest of some calls."""
    return min(timed(function, *args)[1] for _ in range(repeats))


def celeba_folder(data, scratch):
    """Unpack the faces into ``scratch``, laid out as ``load_celeba`` expects."""
    with zipfile.ZipFile(data / "celeba" / "img_align_celeba.zip") as archive:
        archive.extractall(scratch)
    for name in ("list_attr_celeba.txt", "list_eval_partition.txt"):
        Path(scratch, name).write_bytes((data / "celeba" / name).read_bytes())
    return scratch


def celeba(data, validation):
    """Return the faces as arrays, and the attributes' names; validation is the last 2,000."""
    import tempfile

    from PIL import Image

    from skimbal.datasets import load_celeba

    with tempfile.TemporaryDirectory() as scratch:
        faces = load_celeba(celeba_folder(data, scratch))
        X = np.stack([np.asarray(Image.open(path)) for path in faces.data])
    train, test = np.flatnonzero(faces.partition == 0), np.flatnonzero(faces.partition == 2)
    if validation:
        train, test = train[:-2000], train[-2000:]
    return X[train], faces.target[train], X[test], faces.target[test], faces.attribute_names
