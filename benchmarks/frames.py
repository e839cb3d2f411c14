"""Raw frames, straight from read_csv, beside a regularised LightGBM that decides at the prior."""

import warnings
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd
from data import best, folds, header, row, run, timed, with_categories
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from skimbal import DCLClassifier
from skimbal._base._data import FitArguments


def regularised_lightgbm(seed):
    return LGBMClassifier(
        n_estimators=250,
        learning_rate=0.03,
        num_leaves=12,
        min_child_samples=30,
        colsample_bytree=0.5,
        subsample=0.8,
        subsample_freq=1,
        reg_lambda=5,
        cat_smooth=30,
        cat_l2=30,
        random_state=seed,
        verbose=-1,
    )


def each_frame(args):
    """Yield each frame with its splits: all of them under 6,000 rows, and otherwise the first."""
    for path in sorted((args.data / "frames").glob("*.csv.gz")):
        X = pd.read_csv(path)
        y = pd.factorize(X.pop("target"), sort=True)[0]
        splits = folds(y, args.validation)
        yield path.name.removesuffix(".csv.gz"), X, y, splits if len(y) < 6000 else splits[:1]


def judge(model, X, y, train, test):
    """Return average precision, balanced accuracy, and the seconds of the fit."""
    _, seconds = timed(model.fit, X.iloc[train], y[train])
    proba, truth = model.predict_proba(X.iloc[test]), y[test]
    predicted = model.classes_[(proba / np.bincount(y[train])[model.classes_]).argmax(axis=1)]
    scored = [1] if y.max() == 1 else np.flatnonzero(np.isin(model.classes_, truth))
    precision = [average_precision_score(truth == model.classes_[k], proba[:, k]) for k in scored]
    return 100 * np.mean(precision), 100 * balanced_accuracy_score(truth, predicted), seconds


def accuracy(args):
    measures = "average precision", "balanced accuracy", "fit (s)"
    header("frame", *measures, *(f"LightGBM: {name}" for name in measures))
    results = {"binary": [], "multi-class": []}
    for name, X, y, splits in each_frame(args):
        coded = with_categories(X).set_axis(range(X.shape[1]), axis=1)
        fits = [
            judge(DCLClassifier(random_state=seed), X, y, *split)
            + judge(regularised_lightgbm(seed), coded, y, *split)
            for seed, split in product(range(args.seeds), splits)
        ]
        results["binary" if y.max() == 1 else "multi-class"].append(np.mean(fits, axis=0))
        row(name, *np.mean(fits, axis=0))
    for kind, own in results.items():
        row(f"mean of {len(own)} {kind}", *(f"{value:.2f}" for value in np.mean(own, axis=0)))


def catboost_seconds(X, y):
    """Time default CatBoost, which gets the text columns as categories."""
    from catboost import CatBoostClassifier

    texts = list(X.select_dtypes(exclude="number"))
    X = X.assign(**{name: X[name].fillna("").astype(str) for name in texts})
    return best(
        CatBoostClassifier(cat_features=texts, verbose=0, allow_writing_files=False).fit, X, y
    )


def speed(args):
    """One fit on each frame. CatBoost, if installed, gets the binary ones; others take minutes."""
    header("frame", "fit (s)", "LightGBM (s)", "CatBoost (s)", "ours / LightGBM", "CatBoost / ours")

    def show(name, ours, lightgbm, catboost):
        cells = ours, lightgbm, catboost, ours / lightgbm, catboost / ours
        row(name, *("" if np.isnan(cell) else cell for cell in cells))

    results = {"binary": [], "multi-class": []}
    for name, X, y, [(train, _), *_] in each_frame(args):
        coded = with_categories(X).set_axis(range(X.shape[1]), axis=1).iloc[train]
        X, y, is_binary = X.iloc[train], y[train], y.max() == 1
        seconds = (
            best(DCLClassifier(random_state=0).fit, X, y),
            best(regularised_lightgbm(0).fit, coded, y),
            catboost_seconds(X, y) if is_binary and find_spec("catboost") else np.nan,
        )
        results["binary" if is_binary else "multi-class"].append(seconds)
        show(name, *seconds)
    for kind, own in results.items():
        show(f"mean of {len(own)} {kind}", *np.mean(own, axis=0))


def reading(args):
    """The time that it takes to choose and read the columns, as a share of the fit's."""
    seconds = []
    for _, X, y, [(train, _), *_] in each_frame(args):
        model, given = DCLClassifier(random_state=0), (X.iloc[train], y[train])
        seconds.append([timed(model._read, FitArguments(*given))[1], timed(model.fit, *given)[1]])
    reads, fits = np.transpose(seconds)
    header("reading's share of all fits", "its largest share of one")
    row(f"{reads.sum() / fits.sum():.1%}", f"{(reads / fits).max():.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # about ignored columns, and classes that a fold lacks
    DCLClassifier(max_epochs=1).fit(np.eye(8), [0, 1] * 4)  # imports are not a fit's time
    run(__doc__, accuracy, speed, reading)
