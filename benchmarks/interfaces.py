"""Every estimator and input kind, small and large, beside a peer that does the same work.

The data is synthetic, in shapes that no default was tuned on.
"""

import copy
import multiprocessing
import pickle
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import torch
from data import celeba_folder, header, row, run, timed
from engine import cnn, mlp, stock_skorch
from PIL import Image
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from torch.utils.data import Dataset, TensorDataset
from zero_shot import eszsl

import skimbal
from skimbal import (
    ABNZeroShotClassifier,
    CostSensitiveSVC,
    DCLClassifier,
    TripletFeatureExtractor,
    presets,
)
from skimbal.datasets import load_celeba
from skimbal.metrics import mean_balanced_accuracy


def table(n_rows, n_columns=45):
    X, y = make_classification(n_rows, n_columns, n_informative=12, weights=[0.93], random_state=0)
    return X.astype(np.float32), y


def best(function, *args, repeats=1):
    return min(timed(function, *args)[1] for _ in range(repeats))


def compare(what, peer, ours, theirs):
    row(what, peer, f"{1000 * ours:.3g}" if ours < 1 else f"{1000 * ours:.0f}", theirs / ours)


def heading():
    header("work", "peer", "ours (ms)", "peer / ours")


def fit_and_predict(what, peer, models, inputs, y):
    fits = [best(model.fit, X, y) for model, X in zip(models, inputs, strict=True)]
    compare(f"{what}: fit", peer, *fits)
    methods = [getattr(model, "predict", None) or model.transform for model in models]
    compare(
        f"{what}: predict",
        peer,
        *(best(m, X, repeats=2) for m, X in zip(methods, inputs, strict=True)),
    )


def estimators(args):
    heading()
    DCLClassifier(max_epochs=1).fit(*table(100))
    CostSensitiveSVC().fit(*table(4000))
    for n_rows in (700, 12_000):
        X, y = table(n_rows)
        peer, svc = MLPClassifier(random_state=0), SVC(class_weight="balanced")
        for model, other in [
            (DCLClassifier(), peer),
            (TripletFeatureExtractor(), peer),
            (CostSensitiveSVC(), svc),
        ]:
            name = type(model).__name__
            fit_and_predict(
                f"{name}, {n_rows} rows", type(other).__name__, (model, other), (X, X), y
            )
            if n_rows == 700:
                methods = (getattr(m, "predict", None) or m.transform for m in (model, other))
                compare(
                    f"{name}, one row",
                    type(other).__name__,
                    *(best(m, X[:1], repeats=200) for m in methods),
                )
        rng = np.random.default_rng(0)
        attributes, y = pd.DataFrame(rng.random((30, 20))), rng.integers(0, 24, n_rows)
        X = X + attributes.to_numpy(np.float32)[y] @ rng.normal(size=(20, 45)).astype(np.float32)
        model = ABNZeroShotClassifier(class_attributes=attributes)
        grid = best(list, eszsl(X, y, attributes, X))
        compare(
            f"ABNZeroShotClassifier, {n_rows} rows: fit",
            "ESZSL, 25 settings",
            best(model.fit, X, y),
            grid,
        )
    row("ABNZeroShotClassifier, one row", "", 1000 * best(model.predict, X[:1], repeats=200), "")


class Pictures(Dataset):
    """How stock skorch is given files or PIL images."""

    def __init__(self, items, y):
        self.items, self.y = items, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        image = (
            self.items[i] if isinstance(self.items[i], Image.Image) else Image.open(self.items[i])
        )
        return np.asarray(image, dtype=np.float32)[None] / 255, self.y[i]


def inputs(args):
    heading()
    settings = {"batch_size": 128, "max_epochs": 3, "lr": 1e-3}

    def both(module, width):
        return presets.cross_entropy(backbone=module, **settings), stock_skorch(
            module, width, 2, **settings
        )

    with tempfile.TemporaryDirectory() as scratch:
        X, y = table(20_000)
        np.save(f"{scratch}/X.npy", X)
        mapped, dataset = (
            np.load(f"{scratch}/X.npy", "c"),
            TensorDataset(torch.tensor(X), torch.tensor(y)),
        )
        kinds = {
            "array": (X, X),
            "tensor": (torch.tensor(X),) * 2,
            "pandas": (pd.DataFrame(X), X),
            "polars": (pl.DataFrame(X), X),
            "sparse": (sparse.csr_array(X), X),
            "memory map": (mapped, mapped),
            "Dataset": (dataset, dataset),
        }
        for name, pair in kinds.items():
            fit_and_predict(f"table, {name}", "stock skorch", both(mlp(45, 96), 96), pair, y)
        X, y = np.random.default_rng(0).integers(0, 256, (1500, 28, 28), dtype=np.uint8), y[:1500]
        images, paths = (
            [Image.fromarray(x) for x in X],
            [f"{scratch}/{i}.png" for i in range(len(X))],
        )
        for image, path in zip(images, paths, strict=True):
            image.save(path)
        kinds = {
            "array": (X, X[:, None] / np.float32(255)),
            "PIL": (images, Pictures(images, y)),
            "files": (paths, Pictures(paths, y)),
            "Dataset": (Pictures(images, y),) * 2,
        }
        for name, pair in kinds.items():
            fit_and_predict(f"images, {name}", "stock skorch", both(cnn(), 128), pair, y)


def chores(args):
    heading()

    def fresh(code):
        return best(
            lambda: subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True),
            repeats=2,
        )

    compare("import skimbal", "import skorch", fresh("import skimbal"), fresh("import skorch"))
    data = "import numpy; X = numpy.random.rand(500, 9).astype('f4'); y = (X[:, 0] > 0.9) * 1"
    ours = f"{data}; import skimbal; skimbal.presets.cross_entropy(max_epochs=10).fit(X, y)"
    stock = "skorch.NeuralNetClassifier(skorch.toy.make_classifier(input_units=9), verbose=0)"
    theirs = f"{data}; import skorch.toy; {stock}.fit(X, y)"
    compare("first fit in a new process", "stock skorch", fresh(ours), fresh(theirs))

    X, y = table(3000)
    module, settings = mlp(45, 96), {"batch_size": 128, "max_epochs": 10, "lr": 1e-3}
    model, peer = (
        presets.cross_entropy(backbone=module, **settings).fit(X, y),
        stock_skorch(module, 96, 2, **settings).fit(X, y),
    )
    with tempfile.TemporaryDirectory() as scratch:
        path, other = Path(scratch, "ours"), Path(scratch, "theirs")
        saves = (
            best(skimbal.save, model, path, repeats=3),
            best(lambda: other.write_bytes(pickle.dumps(peer)), repeats=3),
        )
        compare("save", "skorch's pickle", *saves)
        loads = (
            best(lambda: skimbal.load(path, backbone=module), repeats=3),
            best(lambda: pickle.loads(other.read_bytes()), repeats=3),
        )
        compare("load", "skorch's pickle", *loads)
    labels = np.random.default_rng(0).integers(0, 10, (2, 1_000_000))
    times = (
        best(metric, *labels, repeats=3)
        for metric in (mean_balanced_accuracy, balanced_accuracy_score)
    )
    compare("balanced accuracy, a million rows", "scikit-learn", *times)
    grid = {"lr": np.geomspace(1e-4, 1e-2, 12).tolist()}
    searches = [
        GridSearchCV(copy.deepcopy(m), grid, cv=3, n_jobs=2, scoring="accuracy")
        for m in (model, peer)
    ]
    compare(
        "search of 12 candidates, n_jobs=2",
        "stock skorch",
        *(best(s.fit, X, y, repeats=2) for s in searches),
    )


def peak_and_seconds(make, argument):
    model, X, y = make(argument)
    seconds = timed(model.fit, X, y)[1]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, seconds


def in_new_process(make, argument):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(peak_and_seconds, (make, argument))


def big_table(n_rows):
    X = np.random.default_rng(0).standard_normal((n_rows, 45), dtype=np.float32)
    DCLClassifier(max_epochs=1).fit(X[:100], X[:100, 0] > 0)
    return DCLClassifier(random_state=0), X, X[:, 0] * X[:, 1] + X[:, 2] > 2.5


def scaling(args):
    header("rows", "data (MB)", "peak memory (MB)", "fit (s)")
    for n_rows in (50_000, 500_000):
        row(n_rows, n_rows * 45 * 4 / 2**20, *in_new_process(big_table, n_rows))


def some_faces(argument):
    folder, n_files = argument
    faces = load_celeba(folder)
    model = DCLClassifier(backbone="deepid2", max_epochs=1, cache_size=20)
    return model, faces.data[:n_files], faces.target[:n_files]


def files(args):
    with tempfile.TemporaryDirectory() as scratch:
        faces = load_celeba(celeba_folder(args.data, scratch), "train")
        pixels = np.stack([np.asarray(Image.open(path)) for path in faces.data])
        model = DCLClassifier(backbone="deepid2", random_state=0, max_epochs=1).fit(
            pixels[:99], faces.target[:99]
        )
        memory, paths = (
            best(model.set_params(max_epochs=5).fit, X, faces.target) for X in (pixels, faces.data)
        )
        header("from memory (s)", "from files (s)", "ratio")
        row(memory, paths, paths / memory)
        print()
        header("files, with a cache for 1,700", "peak memory (MB)")
        for n_files in (2200, 22_000):
            row(n_files, in_new_process(some_faces, (scratch, n_files))[0])


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # MLPClassifier's about convergence
    run(__doc__, estimators, inputs, chores, scaling, files)
