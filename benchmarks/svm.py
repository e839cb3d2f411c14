"""CostSensitiveSVC beside scikit-learn's SVC and scikit-learn-intelex's."""

import numpy as np
from data import fashion, header, row, run, timed
from scipy.stats import gmean
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from skimbal import CostSensitiveSVC


def table(args, name, n_rows=None):
    data = np.load(args.data / f"{name}.npz")
    order = np.random.default_rng(0).permutation(len(data["y"]))[:n_rows]
    return scale(data["X"][order].astype(float)), data["y"][order]


def problems(args):
    X, y = fashion()
    X = X.reshape(len(X), -1) / 255
    yield "pixels, shirt against the rest", X[:10_000], y[:10_000] == 6
    yield "pixels, 10 classes", X[:10_000], y[:10_000]
    data = np.load(args.data / "zero_shot/awa1.npz")
    order = np.random.default_rng(0).permutation(len(data["y"]))
    X, y = data["X"][order].astype(float), np.unique(data["y"], return_inverse=True)[1][order]
    yield "embeddings, 5 animals against the rest", X[:12_000], y[:12_000] < 5
    yield "embeddings, 10 groups", X[:10_000], y[:10_000] % 10
    yield "letter", *table(args, "binary/letter_img")
    yield "bankmarketing", *table(args, "costs/bankmarketing", 25_000)
    yield "kr-vs-k, 18 classes", *table(args, "multiclass/kr-vs-k")
    yield "cover", *table(args, "large/cover", 50_000)


def settings(X, y):
    classes, counts = np.unique(y, return_counts=True)
    weights = dict(zip(classes.tolist(), counts.max() / counts, strict=True))
    return {"class_weight": weights, "decision_function_shape": "ovo"}


def exact(args):
    from sklearnex.svm import SVC as IntelSVC

    for model in CostSensitiveSVC(), IntelSVC():  # compile and load before any timing
        model.fit(*table(args, "binary/satimage"))
    header(
        "data",
        "shape",
        "fit (s)",
        "SVC / ours",
        "intelex / ours",
        "predict: SVC / ours",
        "largest difference",
    )
    ratios = []
    for name, X, y in problems(args):
        y, options = y.astype(int), settings(X, y.astype(int))
        ours, seconds = timed(CostSensitiveSVC(solver="smo", **options).fit, X, y)
        intel = timed(IntelSVC(**options).fit, X, y)[1]
        theirs, libsvm = timed(SVC(**options).fit, X, y)
        (a, fast), (b, slow) = (timed(m.decision_function, X[:3000]) for m in (ours, theirs))
        ratios.append((libsvm / seconds, intel / seconds, slow / fast))
        row(name, "{} x {}".format(*X.shape), seconds, *ratios[-1], f"{np.abs(a - b).max():.3f}")
    row("geometric mean", "", "", *gmean(ratios), "")


def small(args):
    header("rows", "data", "ours (ms)", "SVC (ms)")
    for name in ("binary/satimage", "multiclass/kr-vs-k"):
        for n_rows in (100, 300, 1000, 3000):
            X, y = table(args, name, n_rows)
            models = CostSensitiveSVC(), SVC(**settings(X, y))
            row(
                n_rows, name, *(1000 * min(timed(m.fit, X, y)[1] for _ in range(5)) for m in models)
            )


def sgd(args):
    X, y = table(args, "large/cover")
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=50_000, stratify=y, random_state=0
    )
    header("rows", "solver", "fit (s)", "balanced accuracy on the other rows")
    for solver in ("smo", "sgd"):
        model, seconds = timed(
            CostSensitiveSVC(solver=solver, random_state=0).fit, X_train, y_train
        )
        row(50_000, solver, seconds, f"{100 * model.score(X_test, y_test):.2f}")
    row(len(X), "sgd", timed(CostSensitiveSVC(solver="sgd", random_state=0).fit, X, y)[1], "")


if __name__ == "__main__":
    run(__doc__, exact, small, sgd)
