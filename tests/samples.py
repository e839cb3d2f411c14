"""Small data sets and quick estimators for the tests."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

from skimbal import ABNZeroShotClassifier, CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal._base._data import FitArguments
from skimbal._validation import Folds

NEURAL = [DCLClassifier, TripletFeatureExtractor, ABNZeroShotClassifier]
ALL = [*NEURAL, CostSensitiveSVC]
each_neural = pytest.mark.parametrize("cls", NEURAL)
each_estimator = pytest.mark.parametrize("cls", ALL)


def quick(cls=DCLClassifier, **params):
    short = {} if cls is CostSensitiveSVC else {"max_epochs": 2}
    return cls(random_state=0, device="cpu", **short).set_params(**params)


def lean(**params):
    """One small network and no other member, which is enough to compare two readings of a table."""
    return quick(n_members=1, blend=None, **params)


def output(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.transform(X)


def folds_of(X, y, groups=None, cv=None):
    return Folds.of(DCLClassifier()._read(FitArguments(X, y)).sample, groups, cv)


def blobs(sizes=(100, 20), width=5, apart=3.0, seed=0):
    """Gaussian classes whose centres do not depend on the seed."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(seed).normal(size=(len(y), width))
    X[np.arange(len(y)), y % width] += apart * (1 + y // width)
    return X.astype(np.float32), y


def pictures(sizes=(24, 8), shape=(12, 10, 3), seed=0):
    """Noise in which each class has its own bright band."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(seed).integers(0, 120, (len(y), *shape), dtype=np.uint8)
    for image, label in zip(X, y, strict=True):
        image[3 * label : 3 * label + 3] += 120
    return X, y


def as_files(images, folder):
    paths = [folder / f"{i}.png" for i in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    return paths


def described(n_classes=20, n_attributes=6, n_each=40, noise=0.5, seed=0):
    """Rows that are a linear function of their class's attributes, and the table of those."""
    mixing = np.random.default_rng(1).normal(size=(n_attributes, 16))
    numbers = np.random.default_rng(2).permutation(2**n_attributes)[:n_classes]
    table = (numbers[:, None] >> np.arange(n_attributes)) & 1
    y = np.repeat(np.arange(n_classes), n_each)
    X = table[y] @ mixing + np.random.default_rng(seed).normal(0, noise, (len(y), 16))
    return X, y, table


def small_module(n_in=5, norm=False):
    return nn.Sequential(nn.Linear(n_in, 8), *[nn.BatchNorm1d(8)] * norm, nn.ReLU())
