"""presets.cross_entropy beside stock skorch, with the same module, batch size and epochs.

Both sides use CUDA when there is one.
"""

import copy
from functools import cache

import numpy as np
import torch
from data import fashion_lt, header, row, run, split, timed
from sklearn.preprocessing import scale
from skorch import NeuralNetClassifier
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from skimbal import presets
from skimbal.backbones import DeepID2

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def mlp(n_in, width):
    return nn.Sequential(nn.Linear(n_in, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


def cnn():
    def block(n_in, n_out):
        return (
            nn.Conv2d(n_in, n_out, 3, padding=1),
            nn.BatchNorm2d(n_out),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    return nn.Sequential(
        *block(1, 32), *block(32, 64), nn.Flatten(), nn.Linear(3136, 128), nn.ReLU()
    )


def stock_skorch(module, width, n_classes, **settings):
    return NeuralNetClassifier(
        nn.Sequential(copy.deepcopy(module), nn.Linear(width, n_classes)),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.AdamW,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
        device=DEVICE,
        **settings,
    )


@cache
def peak_rate():
    """Return the arithmetic that large float32 products do in a second."""
    side = 8192 if DEVICE == "cuda" else 2048
    square = torch.rand(side, side, device=DEVICE)
    return 2 * side**3 / min(timed(lambda: (square @ square)[0, 0].item())[1] for _ in range(5))


def least_seconds(module, X, n_epochs):
    """Return how long the fit's products alone would take at that rate."""
    with FlopCounterMode(display=False) as counter:
        copy.deepcopy(module)(torch.tensor(X[:8])).sum().backward()
    return counter.get_total_flops() / 8 * len(X) * n_epochs / peak_rate()


def compare(name, module, X, y, X_test, y_test, *, repeats=3, **settings):
    """Print ratios of the best of a few runs, which take turns."""
    settings |= {"lr": 1e-3}
    with torch.no_grad():
        width = module.eval()(torch.tensor(X[:2])).shape[1]

    def stock():
        return stock_skorch(module, width, y.max() + 1, **settings)

    def ours():
        return presets.cross_entropy(backbone=module, random_state=0, **settings)

    results = np.zeros((repeats, 2, 4))
    for repeat, side in np.ndindex(repeats, 2):
        model, fit = timed((ours, stock)[side]().fit, X, y)
        predicted, predict = timed(model.predict, X_test)
        epoch = np.median(model.history_[:, "dur"])
        results[repeat, side] = fit, epoch, predict, 100 * (predicted == y_test).mean()
    seconds, accuracy = results[..., :3].min(axis=0), results[..., 3].mean(axis=0)
    ceiling = seconds[1, 0] / least_seconds(module, X, settings["max_epochs"])
    fit, epoch, predict = seconds[1] / seconds[0]
    row(name, settings["batch_size"], seconds[0, 0], fit, ceiling, epoch, predict, *accuracy)


def heading():
    header(
        "network",
        "batch",
        "fit (s)",
        "fit: stock / ours",
        "its ceiling",
        "epoch: stock / ours",
        "predict: stock / ours",
        "accuracy",
        "stock's",
    )


def tables(args):
    heading()
    for name, width, batch_size in [
        ("binary/letter_img", 64, 128),
        ("binary/satimage", 128, 128),
        ("multiclass/kr-vs-k", 256, 256),
    ]:
        data = np.load(args.data / f"{name}.npz")
        X, y = scale(data["X"].astype(float)).astype(np.float32), data["y"]
        label = f"MLP {width}-{width}, {name.split('/')[1]}"
        compare(label, mlp(X.shape[1], width), *split(X, y), batch_size=batch_size, max_epochs=10)


def images(args):
    heading()
    X, y, X_test, y_test = fashion_lt(validation=False)
    X, X_test = (images[:, None].astype(np.float32) / 255 for images in (X, X_test))
    compare(
        "two-layer CNN, Fashion-LT",
        cnn(),
        X,
        y,
        X_test,
        y_test,
        batch_size=128,
        max_epochs=3,
        repeats=2,
    )
    data = np.load(args.data / "zero_shot/cifar_animals.npz")
    X = np.ascontiguousarray(data["X"].transpose(0, 3, 1, 2), dtype=np.float32) / 255
    y, test = np.unique(data["y"], return_inverse=True)[1], data["is_test"]
    parts = X[~test], y[~test], X[test], y[test]
    compare(
        "DeepID2, CIFAR animals",
        DeepID2((3, 32, 32)),
        *parts,
        batch_size=128,
        max_epochs=3,
        repeats=2,
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    run(__doc__, tables, images)
