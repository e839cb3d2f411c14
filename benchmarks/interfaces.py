"""Every estimator and input kind, small and large, beside a peer that does the same work.

The data is synthetic, in shapes that no default was tuned on.
"""

import copy
import ctypes
import io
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
from data import best, celeba_folder, header, row, run, timed
from engine import cnn, mlp, stock_skorch
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from lightgbm import LGBMClassifier
from PIL import Image
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from skorch import NeuralNet
from threadpoolctl import threadpool_limits
from torch.utils.data import Dataset, Subset, TensorDataset
from zero_shot import eszsl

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
from skimbal._device import thread_limit
from skimbal.datasets import load_celeba
from skimbal.metrics import mean_balanced_accuracy


def table(n_rows, n_columns=45):
    X, y = make_classification(n_rows, n_columns, n_informative=12, weights=[0.93], random_state=0)
    return X.astype(np.float32), y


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


class MembersLoss(torch.nn.CrossEntropyLoss):
    """The mean cross-entropy of an ensemble's members."""

    def forward(self, outputs, y):
        logits = outputs[0][:, :, 0].transpose(1, 2)
        return super().forward(logits, y[:, None].expand(-1, logits.shape[2]))


def in_stock_skorch(model, n_rows):
    """Return stock skorch with a fitted model's features and network, for as many rows."""
    net = model.net_
    n_seen = net.batch_size * sum(model.history_[:, "train_batch_count"])
    features = FunctionTransformer(lambda X: net.reader.transform(torch.tensor(X).double()))
    stock = NeuralNet(
        copy.deepcopy(net.module_),
        MembersLoss,
        optimizer=torch.optim.AdamW,
        batch_size=net.batch_size,
        max_epochs=max(1, round(n_seen / n_rows)),
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    )
    return make_pipeline(features, stock)


def against(model, peers, X, y):
    """Time a model once, and then each peer, which may be a function of the fitted model."""

    def seconds(model):
        fit = best(model.fit, X, y, repeats=2)
        method = getattr(model, "predict", None) or model.transform
        return fit, best(method, X, repeats=3), best(method, X[:1], repeats=50)

    ours = seconds(model)
    for name, peer in peers.items():
        theirs = seconds(peer if hasattr(peer, "fit") else peer(model, len(X)))
        ratios = (f"{a / b:.{3 if a > b else 2}g}" for a, b in zip(theirs, ours, strict=True))
        row(
            type(model).__name__ + " (no blend)" * (getattr(model, "blend", "") is None),
            len(X),
            "{:.0f} / {:.1f} / {:.2f}".format(*(1000 * s for s in ours)),
            name,
            *ratios,
        )


class ValidatedESZSL:
    """ESZSL with the best of its 25 settings, judged on five folds of held-out classes."""

    def __init__(self, attributes):
        self.attributes = attributes

    def fit(self, X, y):
        right = np.zeros(25)
        for held in np.array_split(np.unique(y), 5):
            test = np.isin(y, held)
            grid = eszsl(X[~test], y[~test], self.attributes, X[test])
            right += [(held[scores[:, held].argmax(1)] == y[test]).mean() for scores in grid]
        self.weights = list(eszsl(X, y, self.attributes, np.eye(X.shape[1])))[right.argmax()]

    def predict(self, X):
        return (X @ self.weights).argmax(1)


def estimators(args):
    header("estimator", "rows", "fit / predict / one row (ms)", "peer", "fit", "predict", "one row")
    for n_rows in (700, 12_000):
        X, y = table(n_rows)
        mlp_peer = {"MLPClassifier": MLPClassifier(random_state=0)}
        peers = {
            "LightGBM": LGBMClassifier(verbose=-1),
            "BalancedRandomForest": BalancedRandomForestClassifier(random_state=0),
        }
        against(DCLClassifier(random_state=0), peers | mlp_peer, X, y)
        against(
            DCLClassifier(blend=None, random_state=0),
            {"stock skorch, same network": in_stock_skorch},
            X,
            y,
        )
        against(TripletFeatureExtractor(random_state=0), mlp_peer, X, y)
        against(CostSensitiveSVC(), {"SVC": SVC(class_weight="balanced")}, X, y)
        rng = np.random.default_rng(0)
        attributes, y = pd.DataFrame(rng.random((30, 20))), rng.integers(0, 24, n_rows)
        X = X + attributes.to_numpy(np.float32)[y] @ rng.normal(size=(20, 45)).astype(np.float32)
        model = ABNZeroShotClassifier(class_attributes=attributes, random_state=0)
        against(model, {"validated ESZSL": ValidatedESZSL(attributes)}, X, y)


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
            "TensorDataset": (dataset, dataset),
            "Dataset": (Subset(dataset, range(len(y))),) * 2,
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


def many_classes(n_classes, n_rows, width=64):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    return 0.6 * rng.normal(size=(n_classes, width))[y] + rng.normal(size=(n_rows, width)), y


def peak_of_predicting(path):
    model = pickle.loads(Path(path).read_bytes())
    seconds = timed(model.predict, many_classes(1000, 500)[0])[1]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, seconds


def prediction(args):
    """Many rows of a narrow table, and one row of a wide one."""
    header("work", "ours (s)", "peer", "the peer's (s)", "ours / peer")
    X, y = table(100_000)
    ours, peer = (
        best(model.fit(X[:20_000], y[:20_000]).predict, X, repeats=5)
        for model in (DCLClassifier(random_state=0), LGBMClassifier(verbose=-1))
    )
    row("100,000 rows", f"{ours:.3f}", "LightGBM", f"{peer:.3f}", ours / peer)

    rng, y = np.random.default_rng(0), np.arange(60) % 4 == 0
    X, notes = rng.normal(size=(60, 20_000)), ["late again", "all is fine", "broken box"]
    frame = pd.DataFrame(X).add_prefix("x").assign(note=rng.choice(notes, len(X)))
    on_array, on_frame = (
        DCLClassifier(max_epochs=1, random_state=0).fit(own, y) for own in (X, frame)
    )
    peer = best(on_array.predict, X[:1], repeats=5)
    kinds = {
        "pandas": frame[:1],
        "from read_csv": pd.read_csv(io.StringIO(frame[:1].to_csv(index=False))),
        "polars": pl.from_pandas(frame[:1]),
    }
    for kind, one in kinds.items():
        ours = best(on_frame.predict, one, repeats=5)
        work = f"one row of 20,000 numbers and a text, {kind}"
        row(work, f"{ours:.3f}", "the numbers as an array", f"{peer:.3f}", ours / peer)


def large(args):
    header("work", "ours", "peer", "the peer's")
    X, y = many_classes(500, 15_000)
    with threadpool_limits(1), thread_limit(1):
        fits = [
            timed(m.fit, X[:10_000], y[:10_000])
            for m in (DCLClassifier(random_state=0), LinearDiscriminantAnalysis())
        ]
    ours, peer = (
        f"{100 * m.score(X[10_000:], y[10_000:]):.1f} in {seconds:.1f} s" for m, seconds in fits
    )
    row("accuracy on 500 classes, on one core", ours, "LDA", peer)
    X, wide = many_classes(2000, 6000)
    binary = (X[:, :20] > 1) * 1
    apart = sum(best(DCLClassifier(random_state=0).fit, X, own) for own in (wide, binary))
    together = best(DCLClassifier(random_state=0).fit, X, np.c_[wide, binary])
    row("fit 2,000 classes beside 20 binary attributes (s)", together, "fitted apart", apart)
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        for model in CostSensitiveSVC(), SVC():
            Path(scratch, "model").write_bytes(pickle.dumps(model.fit(*many_classes(1000, 3000))))
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                peaks.append(
                    "{:.0f} MB in {:.1f} s".format(
                        *pool.apply(peak_of_predicting, (f"{scratch}/model",))
                    )
                )
    row("SVM of 1,000 classes: predict 500 rows", peaks[0], "SVC", peaks[1])


def texts(n_rows):
    """Return texts of 15 words, some of which tell the label, and the labels."""
    rng, words = (
        np.random.default_rng(0),
        [f"w{a}{b}" for a in "abcdefghijklmnop" for b in "qrstuvwxyz"],
    )
    drawn = rng.choice(words, (n_rows, 15))
    return [" ".join(own) for own in drawn], (drawn == words[0]).any(axis=1)


def seconds_and_memory(work, *args):
    """Return a call's seconds, and the most megabytes that it adds to the process, on Linux."""

    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would hide the call's
    Path("/proc/self/clear_refs").write_text("5")  # which resets this process's peak
    before = peak()
    return best(work, *args), peak() - before


def tenfold(jobs):
    """Measure jobs, each of which is a number of rows, what makes its input, and its work."""
    larger = "at ten times the rows", "ratio"
    header("feature", "rows", "seconds", *larger, "added memory (MB)", *larger)
    for name, (n, make, work) in jobs.items():
        work(*(small := make(n)))  # imports and compilation are not its cost
        few, many = seconds_and_memory(work, *small), seconds_and_memory(work, *make(10 * n))
        pairs = zip(few, many, strict=True)
        row(name, n, *(cell for a, b in pairs for cell in (a, b, b / max(a, 1e-3))))


def growth(args):
    """Fits, explanations and features, at some size and at ten times it."""
    rng = np.random.default_rng(0)
    model, explained = (
        DCLClassifier(random_state=0),
        DCLClassifier(random_state=0).fit(*table(2000, 14)),
    )
    pretrained = PretrainedFeatures().fit(np.zeros((2, 64, 64, 3), np.uint8))

    def near_copies(n):
        X, y = table(n // 10)
        return X.repeat(10, 0) + rng.normal(0, 0.01, (n, 45)), y.repeat(10)

    jobs = {
        "groups": (
            10_000,
            lambda n: (*table(n), np.arange(n) // 7),
            lambda X, y, g: model.fit(X, y, groups=g),
        ),
        "near-copies": (10_000, near_copies, model.fit),
        "after SMOTE": (5000, lambda n: SMOTE(random_state=0).fit_resample(*table(n)), model.fit),
        "text": (5000, texts, model.fit),
        "explain": (200, lambda n: table(n, 14)[:1], explained.explain),
        "pretrained features": (
            64,
            lambda n: [rng.integers(0, 256, (n, 64, 64, 3), np.uint8)],
            pretrained.transform,
        ),
    }
    tenfold(jobs)


def diagnostics(args):
    """Reports, novelty and explanations of words, at some size and at ten times it."""
    on_table = DCLClassifier(random_state=0).fit(*table(5000))
    on_texts = DCLClassifier(text_encoder=None, random_state=0).fit(*texts(2000))
    rejecting = copy.deepcopy(on_table).set_params(reject={"rate": 0.05, "label": -1})
    detector = NoveltyDetector(random_state=0)

    def fitted(n):
        return [DCLClassifier(max_epochs=1, blend=None, random_state=0).fit(*table(n))]

    def rows(n):
        return table(n)[:1]

    def messages(n):
        return texts(n)[:1]

    jobs = {
        "report": (4000, fitted, DCLClassifier.report),
        "estimate_prior": (20_000, rows, on_table.estimate_prior),
        "novelty": (20_000, rows, on_table.novelty),
        "novelty of texts": (2000, messages, on_texts.novelty),
        "predict with reject": (20_000, rows, rejecting.predict),
        "NoveltyDetector.fit": (20_000, rows, clone(detector).fit),
        "NoveltyDetector.score_samples": (20_000, rows, detector.fit(*rows(5000)).score_samples),
        "explain_words": (100, messages, on_texts.explain_words),
    }
    tenfold(jobs)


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
    run(__doc__, estimators, inputs, chores, prediction, large, growth, diagnostics, scaling, files)
