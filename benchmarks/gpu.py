"""The GPU figures: default fits beside the CPU's, networks beside stock skorch, and the SVM.

The data is synthetic, so this needs no files. Without a GPU, ``--scale 0.02`` tries the script out.
"""

import argparse

import numpy as np
import timm
import torch
from data import header, row, split, timed
from engine import DEVICE, compare, heading, mlp
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from skimbal import CostSensitiveSVC, DCLClassifier, PretrainedFeatures
from skimbal.backbones import DeepID2


def table(n_rows, n_columns):
    X, y = make_classification(n_rows, n_columns, n_informative=20, weights=[0.9], random_state=0)
    return X.astype(np.float32), y


def pictures(n_rows, shape):
    """Noise over a faint pattern for each of ten classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 10, n_rows)
    patterns, noise = (rng.random((n, *shape), dtype=np.float32) for n in (10, n_rows))
    return 0.2 * patterns[y] + 0.8 * noise, y


def defaults(scale):
    header("model", "device", "fit (s)", "predict (s)", "balanced accuracy")
    for name, settings, data in [
        ("small table", {}, table(2000, 30)),
        ("table", {}, table(int(50_000 * scale), 60)),
        ("CNN", {"backbone": "cnn", "max_epochs": 10}, pictures(int(8000 * scale), (3, 32, 32))),
    ]:
        X, y, X_test, y_test = split(*data)
        for device in dict.fromkeys([DEVICE, "cpu"]):
            model = DCLClassifier(device=device, random_state=0).set_params(**settings)
            clone(model).fit(X[:300], y[:300])  # compile and load the kernels before any timing
            _, fitting = timed(model.fit, X, y)
            score, predicting = timed(model.score, X_test, y_test)
            row(name, device, fitting, predicting, 100 * score)


def features(scale):
    """Time the default network of photographs. Its weights are random, which costs the same."""
    header("device", "images a second")
    X, _ = pictures(max(8, int(1000 * scale)), (3, 224, 224))
    model = PretrainedFeatures(pretrained=False).fit(X[:8])
    for device in dict.fromkeys([DEVICE, "cpu"]):
        model.set_params(device=device).transform(X[:100])
        row(device, len(X) / timed(model.transform, X)[1])


def networks(scale):
    heading()
    for width, batch_size in (64, 128), (256, 256):
        data = split(*table(int(50_000 * scale), 60))
        compare(f"MLP {width}-{width}", mlp(60, width), *data, batch_size=batch_size, max_epochs=10)
    for name, module, shape in [
        ("DeepID2", DeepID2((3, 55, 47)), (3, 55, 47)),
        ("ResNet-18", timm.create_model("resnet18", num_classes=0), (3, 32, 32)),
    ]:
        data = split(*pictures(int(16_000 * scale), shape))
        compare(name, module, *data, batch_size=128, max_epochs=5, repeats=2)


def svm(scale):
    header("shape", "fit (s)", "SVC / ours", "largest difference")
    CostSensitiveSVC().fit(*table(5000, 60))  # compile before any timing
    for n_columns in (60, 256):
        X, y = table(int(50_000 * scale), n_columns)
        ours, seconds = timed(CostSensitiveSVC(solver="smo", class_weight="balanced").fit, X, y)
        theirs, libsvm = timed(SVC(class_weight="balanced").fit, X, y)
        a, b = (model.decision_function(X[:1000]) for model in (ours, theirs))
        row("{} x {}".format(*X.shape), seconds, libsvm / seconds, f"{np.abs(a - b).max():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (networks, defaults, features, svm)}
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows")
    args = parser.parse_args()
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU: this is the CPU.", "\n")
    torch.manual_seed(0)
    for name in args.parts or parts:
        parts[name](args.scale)
        print()
