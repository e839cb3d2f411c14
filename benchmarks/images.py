"""Default estimators on images, beside a probe of the same frozen network."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from data import celeba, fashion_lt, header, row, run, timed
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor, presets
from skimbal._device import CPU, has_fast_bfloat16
from skimbal.backbones import FOUNDATION_MODEL
from skimbal.metrics import mean_balanced_accuracy

OURS = {
    "DCLClassifier": lambda: DCLClassifier(random_state=0),
    "Triplet + CostSensitiveSVC": lambda: make_pipeline(
        TripletFeatureExtractor(random_state=0), CostSensitiveSVC()
    ),
}


class Probe:
    """Frozen DINOv2 into logistic regression at the prior, with bicubic resizing and bfloat16."""

    def __init__(self, size, maximum=False):
        self.size, self.maximum = size, maximum

    @torch.inference_mode()
    def features(self, X):
        config, parts = self.network.pretrained_cfg, []
        mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
        for top in range(0, len(X), 32):
            images = X[top : top + 32]
            images = [[np.array(Image.open(path))] for path in images] if X.ndim == 1 else [images]
            batches = (torch.tensor(np.array(own)) / 255 for own in images)
            batches = (x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2) for x in batches)
            x = torch.cat(
                [
                    F.interpolate(x, (self.size,) * 2, mode="bicubic", antialias=True)
                    for x in batches
                ]
            )
            with torch.autocast("cpu", enabled=has_fast_bfloat16(CPU)):
                tokens = self.network.forward_features((x - mean) / std).float()
            pooled = [tokens[:, 0], tokens[:, 1:].mean(1), tokens[:, 1:].amax(1)]
            parts.append(torch.cat(pooled[: 2 + self.maximum], dim=1))
        return torch.cat(parts).numpy()

    def fit(self, X, y):
        self.network = timm.create_model(
            FOUNDATION_MODEL, pretrained=True, img_size=self.size
        ).eval()
        head = LogisticRegression(C=10, max_iter=300)
        head = head if y.ndim == 1 else MultiOutputClassifier(head)
        self.head = make_pipeline(StandardScaler(), Normalizer(), head).fit(self.features(X), y)
        self.prior = np.unique(y, return_counts=True)[1] if y.ndim == 1 else y.mean(axis=0)
        return self

    def predict(self, X):
        proba = self.head.predict_proba(self.features(X))
        if isinstance(proba, list):
            return (self.prior < np.array(proba)[..., 1].T) * 1
        return self.head.classes_[(proba / self.prior).argmax(axis=1)]


def compare(models, splits):
    header("model", "balanced accuracy", "fit (s)")
    for name, make in models.items():
        results = []
        for X, y, X_test, y_test in splits():
            model, seconds = timed(make().fit, X, y)
            results.append((100 * mean_balanced_accuracy(y_test, model.predict(X_test)), seconds))
        row(name, f"{np.mean(results, axis=0)[0]:.2f}", np.mean(results, axis=0)[1])


def cifar(args):
    data = np.load(args.data / "photos/cifar100_lt.npz")
    X, y, test = data["X"], data["y"], data["is_test"]
    if args.validation:
        X, y = X[~test], y[~test]
        test = pd.Series(y).groupby(y).cumcount().to_numpy() % 5 == 2
    compare(
        OURS | {"probe, 112 px": lambda: Probe(112)},
        lambda: [(X[~test], y[~test], X[test], y[test])],
    )


def tile_splits(args):
    """Yield three splits by tile. Only these know which photographs show one tile."""
    table = pd.read_csv(args.data / "photos/tiles.csv")
    folds = StratifiedGroupKFold(3, shuffle=True, random_state=0)
    if args.validation:
        table = table.iloc[next(folds.split(table, table.label, table.tile))[0]]
    with tempfile.TemporaryDirectory() as scratch:
        zipfile.ZipFile(args.data / "photos/tiles.zip").extractall(scratch)
        X = np.array([str(Path(scratch, file)) for file in table.file])
        y = table.label.to_numpy(str)
        for train, test in folds.split(X, y, table.tile):
            yield X[train], y[train], X[test], y[test]


def tiles(args):
    compare(OURS | {"probe, 224 px": lambda: Probe(224, maximum=True)}, lambda: tile_splits(args))


def clothes(args):
    plain = {"prior": "balanced", "augment": "auto", "random_state": 0}
    peers = {"one such CNN, plain training, at the prior": lambda: presets.cross_entropy(**plain)}
    compare(
        OURS | peers | {"probe, 112 px": lambda: Probe(112)}, lambda: [fashion_lt(args.validation)]
    )


def faces(args):
    models = {"DCLClassifier": OURS["DCLClassifier"], "probe, 112 px": lambda: Probe(112)}
    compare(models, lambda: [celeba(args.data, args.validation)[:4]])


if __name__ == "__main__":
    timm.create_model(FOUNDATION_MODEL, pretrained=True)  # a download is not a fit's time
    run(__doc__, cifar, tiles, clothes, faces)
