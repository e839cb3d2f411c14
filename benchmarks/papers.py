"""The experiments of the DCL and Triplet-CSSVM papers, at the scale of this data."""

import numpy as np
from data import celeba, fashion, header, row, run
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from skimbal import CostSensitiveSVC, presets

DEEPID2 = {
    "backbone": "deepid2",
    "embedding_size": 64,
    "batch_size": 512,
    "augment": "flip",
    "lr": 0.003,
    "lr_scheduler": "one_cycle",
    "random_state": 0,
}


def ablation(args):
    X, Y, X_test, Y_test, _ = celeba(args.data, args.validation)
    header("method", "mean balanced accuracy", "average precision")

    def report(name, model):
        precision = average_precision_score(Y_test, model.decision_function(X_test))
        row(name, 100 * model.score(X_test, Y_test), 100 * precision)

    plain = presets.cross_entropy(**DEEPID2, max_epochs=10).fit(X, Y)
    report("cross-entropy", plain)
    report("cross-entropy, threshold at the prior", plain.set_params(prior="balanced"))
    variants = {
        "convex sampling": {"loss_scheduler": None},
        "convex sampling + triplets at a constant 0.1": {"loss_scheduler": 0.1},
        "convex sampling + triplets + loss schedule (DCL)": {},
        **{
            f"{name} sampling": {"sampling_scheduler": name, "loss_scheduler": None}
            for name in ("linear", "concave", "composite")
        },
    }
    for name, settings in variants.items():
        report(name, presets.dcl(**DEEPID2, **settings, max_epochs=10).fit(X, Y))


def overhead(args):
    X, Y, *_ = celeba(args.data, args.validation)
    models = presets.cross_entropy(**DEEPID2, max_epochs=2), presets.dcl(**DEEPID2, max_epochs=2)
    epochs = [[min(m.fit(X[:5120], Y[:5120]).history_[:, "dur"]) for m in models] for _ in range(3)]
    plain, dcl = np.min(epochs, axis=0) * 100
    header("cross-entropy step (ms)", "DCL step (ms)", "added")
    row(plain, dcl, f"{dcl / plain - 1:.1%}")


def pairs(args):
    X, y, X_test, y_test = *fashion(), *fashion("t10k")
    keep, keep_test = np.isin(y, (0, 6)), np.isin(y_test, (0, 6))
    yield "shirt against T-shirt", X[keep], y[keep] == 6, X_test[keep_test], y_test[keep_test] == 6
    X, Y, X_test, Y_test, names = celeba(args.data, args.validation)
    smiling = names.tolist().index("Smiling")
    X, X_test = (
        x.reshape(-1, 32, 2, 32, 2, 3).mean((2, 4)).astype(np.uint8) for x in (X, X_test[:2000])
    )
    yield "smiling", X, Y[:, smiling] == 1, X_test, Y_test[:2000, smiling] == 1


def four_ways(X, y, X_test, y_test, ratio, seed):
    """Return the minority's precision, recall and F1 for two networks, each with two SVMs."""
    rng = np.random.default_rng(seed)
    rows = np.r_[
        rng.permutation(np.flatnonzero(~y))[:900],
        rng.permutation(np.flatnonzero(y))[: 900 // ratio],
    ]
    common = {"backbone": "cnn", "backbone__width": 16, "max_epochs": 8, "random_state": seed}
    results = []
    for network in presets.cross_entropy(**common), presets.triplet_cssvm(**common)["feat"]:
        features, test = network.fit_transform(X[rows], y[rows]), network.transform(X_test)
        for class_weight in (None, "auto"):
            predicted = (
                CostSensitiveSVC(class_weight=class_weight).fit(features, y[rows]).predict(test)
            )
            results.append(
                precision_recall_fscore_support(
                    y_test, predicted, average="binary", zero_division=0
                )[:3]
            )
    return results


def triplets(args):
    header("data", "ratio", "softmax, SVM", "softmax, CSSVM", "triplet, SVM", "triplet, CSSVM")
    for name, *data in pairs(args):
        for ratio in (1, 3, 5, 7, 9):
            results = 100 * np.mean([four_ways(*data, ratio, seed) for seed in range(3)], axis=0)
            row(
                name,
                f"1:{ratio}",
                *(" / ".join(f"{value:.0f}" for value in cell) for cell in results),
            )


if __name__ == "__main__":
    run(__doc__, ablation, overhead, triplets)
