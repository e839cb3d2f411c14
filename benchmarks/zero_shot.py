"""ABNZeroShotClassifier beside ESZSL. With --validation, only seen classes are scored."""

import numpy as np
import pandas as pd
from data import header, row, run, timed

from skimbal import ABNZeroShotClassifier, metrics, presets

EASTMAN_GROUPS = {"A": [1, 6, 14], "B": [4, 7, 10], "C": [8, 11, 12], "D": [2, 3, 5]}


def eszsl(X, y, table, X_test):
    """Yield ESZSL's scores (Romera-Paredes and Torr 2015) for each of 25 pairs of penalties."""
    seen, attributes = np.unique(y), table.div(np.linalg.norm(table, axis=1), axis=0)
    A, X = attributes.loc[seen].to_numpy(), X.astype(float)
    gram, cross = X.T @ X, X.T @ (y[:, None] == seen) @ A
    for alpha in 10.0 ** np.arange(-1, 4):
        left = np.linalg.solve(gram + alpha * np.eye(len(gram)), cross)
        for beta in 10.0 ** np.arange(-3, 2):
            right = np.linalg.solve(A.T @ A + beta * np.eye(A.shape[1]), attributes.to_numpy().T)
            yield X_test @ left @ right


def judge(y, scores, classes, unseen):
    """Return unseen accuracy, H as scored, H at the best bonus, and the area, in per cent."""
    contest = {"classes": classes, "unseen_classes": unseen}
    seen_side, unseen_side, _ = metrics.seen_unseen_curve(y, scores, **contest)
    predicted = np.asarray(classes)[scores.argmax(axis=1)]
    return 100 * np.array(
        [
            metrics.unseen_accuracy(y, scores, **contest),
            metrics.generalized_accuracy(y, predicted, unseen_classes=unseen).harmonic_mean,
            (2 * seen_side * unseen_side / (seen_side + unseen_side + 1e-12)).max(),
            metrics.seen_unseen_area(y, scores, **contest),
        ]
    )


def fit_and_judge(model, X, y, unseen, spared):
    test = np.isin(y, unseen) | spared
    _, seconds = timed(model.fit, X[~test], y[~test])
    return np.r_[judge(y[test], model.class_scores(X[test]), model.classes_, unseen), seconds]


def animals(args):
    return pd.read_csv(args.data / "zero_shot/awa_attributes.csv", index_col=0).sort_index()


def awa_splits(args):
    data, table = np.load(args.data / "zero_shot/awa1.npz"), animals(args)
    X, y, spared = data["X"].astype(np.float32), data["y"], data["held_out"]
    splits = {name: data[f"unseen_{name}"] for name in ("standard", "proposed")}
    if args.validation:  # classes that are seen in both splits, and rows that neither tests
        table = table.drop(np.union1d(*splits.values()))
        kept = np.isin(y, table.index) & ~spared
        X, y, spared = X[kept], y[kept], np.arange(kept.sum()) % 5 == 0
        splits = {f"validation {i}": table.index[i::5].to_numpy() for i in range(3)}
    for name, unseen in splits.items():
        yield name, X, y, table, unseen, spared


def awa(args):
    header("split", "model", "unseen", "H", "H, best gamma", "area", "seconds")
    for name, X, y, table, unseen, spared in awa_splits(args):
        model = ABNZeroShotClassifier(class_attributes=table, random_state=0)
        result = fit_and_judge(model, X, y, unseen, spared)
        row(name, f"default ({model.hidden_})", *result)
        test = np.isin(y, unseen) | spared
        tried = eszsl(X[~test], y[~test], table, X[test])
        best = np.max([judge(y[test], scores, table.index, unseen) for scores in tried], axis=0)
        row(name, "ESZSL, each figure tuned on the test classes", *best, "")


def penalty(args):
    header("split", "attribute_balance", "unseen", "H", "H, best gamma", "area")
    for name, X, y, table, unseen, spared in awa_splits(args):
        for balance in (0.0, 0.1):
            models = (
                presets.abn(
                    class_attributes=table,
                    attribute_balance=balance,
                    max_epochs=6,
                    random_state=seed,
                )
                for seed in range(3)
            )
            results = np.array([fit_and_judge(m, X, y, unseen, spared)[:4] for m in models])
            row(name, balance, *(f"{r.mean():.1f} ± {r.std():.1f}" for r in results.T))


def eastman(args):
    data = np.load(args.data / "zero_shot/tennessee_eastman.npz")
    X, y, table = data["X"], data["y"], pd.DataFrame(data["attributes"], index=range(1, 16))
    header("group", "default", "ESZSL, tuned on the test classes", "hidden layer", "seconds")
    results = []
    for name, group in EASTMAN_GROUPS.items():
        seen = np.setdiff1d(table.index, group)
        unseen = seen[::4] if args.validation else group
        train, test = np.isin(y, np.setdiff1d(seen, unseen)), np.isin(y, unseen)
        model = ABNZeroShotClassifier(class_attributes=table, random_state=0)
        _, seconds = timed(model.fit, X[train], y[train])
        scaled = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        scores = [model.class_scores(X[test]), *eszsl(scaled[train], y[train], table, scaled[test])]
        contest = {"classes": table.index, "unseen_classes": unseen}
        ours, *peer = (100 * metrics.unseen_accuracy(y[test], s, **contest) for s in scores)
        results.append((ours, max(peer)))
        row(name, *results[-1], model.hidden_, seconds)
    row("mean", *np.mean(results, axis=0), "", "")


def cifar(args):
    data = np.load(args.data / "zero_shot/cifar_animals.npz")
    X, y, table = data["X"], data["y"], animals(args).loc[np.unique(data["y"])]
    unseen = np.sort(np.random.default_rng(0).permutation(table.index)[:5])
    print("Unseen:", ", ".join(unseen), "\n")
    header("backbone", "unseen", "H", "H, best gamma", "area", "seconds")
    small = {"backbone__size": 64}
    tuned = {**small, "freeze_epochs": 1, "max_epochs": 3}
    for name, settings in {
        "frozen (default)": {},
        "frozen, 64 px": small,
        "fine-tuned, 64 px": tuned,
    }.items():
        model = ABNZeroShotClassifier(class_attributes=table, random_state=0).set_params(**settings)
        row(name, *fit_and_judge(model, X, y, unseen, data["is_test"]))


if __name__ == "__main__":
    run(__doc__, awa, penalty, eastman, cifar)
