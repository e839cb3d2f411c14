"""Default estimators on tables, beside the peers with their own defaults."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from data import fashion, folds, frame, header, row, run, timed, with_categories
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.neighbors import NearestNeighbors, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_union
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal.costs import binary_costs, cheapest_decision
from skimbal.metrics import mean_balanced_accuracy, savings


def lightgbm(seed, **settings):
    return LGBMClassifier(random_state=seed, verbose=-1, **settings)


MODELS = {
    "DCLClassifier": lambda seed: DCLClassifier(random_state=seed),
    "BalancedRandomForest": lambda seed: BalancedRandomForestClassifier(
        random_state=seed, n_jobs=-1
    ),
    "balanced LightGBM": lambda seed: lightgbm(seed, class_weight="balanced"),
    "CatBoost, at the prior": lambda seed: CatBoostClassifier(
        random_seed=seed, verbose=0, allow_writing_files=False
    ),
    "extra trees, at the prior": lambda seed: ExtraTreesClassifier(
        200,
        criterion="entropy",
        min_samples_leaf=2,
        max_features=0.35,
        random_state=seed,
        n_jobs=-1,
    ),
    "calibrated LightGBM, at the prior": lambda seed: CalibratedClassifierCV(lightgbm(seed), cv=5),
    "Triplet + CostSensitiveSVC": lambda seed: make_pipeline(
        TripletFeatureExtractor(random_state=seed), CostSensitiveSVC()
    ),
    "scaled, calibrated CostSensitiveSVC": lambda seed: make_pipeline(
        StandardScaler(), CostSensitiveSVC(calibration=True, random_state=seed)
    ),
    "scaled, balanced SVC": lambda seed: make_pipeline(
        StandardScaler(), SVC(class_weight="balanced")
    ),
}
MAIN = list(MODELS)[:3]
AFTER_SMOTE = "SMOTE + DCLClassifier"


def evaluate(name, X, y, splits, seeds=1):
    """Return balanced accuracy, average precision, a seed's seconds of fitting, and log loss."""
    results = []
    rows = X.iloc if hasattr(X, "iloc") else X
    for seed, (train, test) in product(range(seeds), splits):
        model = (
            MODELS[name](seed)
            if name in MODELS
            else make_pipeline(SMOTE(random_state=seed), MODELS[MAIN[0]](seed))
        )
        _, seconds = timed(model.fit, rows[train], y[train])
        predicted, precision, loss = model.predict(rows[test]), np.nan, np.nan
        if y.max() == 1 and hasattr(model, "predict_proba"):
            risk = model.predict_proba(rows[test])[:, 1]
            precision, loss = average_precision_score(y[test], risk), log_loss(y[test], risk)
            predicted = risk > y[train].mean() if name.endswith("at the prior") else predicted
        elif y.max() == 1:
            precision = average_precision_score(y[test], model.decision_function(rows[test]))
        results.append((mean_balanced_accuracy(y[test], predicted * 1), precision, seconds, loss))
    return np.mean(results, axis=0) * [100, 100, len(splits), 1]


def sets(args, *folders):
    for path in (path for folder in folders for path in sorted((args.data / folder).glob("*.npz"))):
        yield path.stem, dict(np.load(path))


def binary(args):
    header(
        "model",
        "balanced accuracy",
        "average precision",
        "total fit (s)",
        "log loss",
        "worst against a constant's",
    )
    data = [(d["X"], d["y"], folds(d["y"], args.validation)) for _, d in sets(args, "binary")]
    constant = np.array([log_loss(y, np.full(len(y), y.mean())) for _, y, _ in data])
    for name in MODELS:
        results = np.array([evaluate(name, *each, args.seeds) for each in data])
        accuracy, precision, _, loss = results.mean(axis=0)
        worst = (results[:, 3] / constant).max()
        row(
            name,
            f"{accuracy:.2f}",
            f"{precision:.2f}",
            results[:, 2].sum(),
            f"{loss:.4f}",
            f"{worst:.3f}",
        )


def with_stray_words(X, rng):
    return pd.DataFrame(X).astype(object).mask(rng.random(X.shape) < 0.002, "error")


DISGUISES = {
    "none": lambda X, rng: X,
    "an offset of 1e9": lambda X, rng: X + 1e9,
    "long tails": lambda X, rng: np.exp(3 * scale(X).clip(-8, 8)),
    "30% coded -999": lambda X, rng: np.where(rng.random(X.shape) < 0.3, -999, X),
    "two sizes of amount": lambda X, rng: X * np.where(np.median(X, axis=0) < X, 1e6, 1),
    "stray words": with_stray_words,
    "ten near-copies": lambda X, rng: (
        X.repeat(10, 0) + 0.01 * X.std(0) * rng.normal(size=(10 * len(X), X.shape[1]))
    ),
}


def disguises(args):
    """The first fold of each set. LightGBM gets stray words as gaps, as a skilled user would."""
    names, results = [MAIN[0], MAIN[2]], []
    header(
        "disguise",
        *(f"{name}: {what}" for name in names for what in ("average precision", "change")),
    )
    for disguise, change in DISGUISES.items():
        results.append([])
        for _, d in sets(args, "binary"):
            (train, test), X, y = (
                folds(d["y"], args.validation)[0],
                change(d["X"], np.random.default_rng(0)),
                d["y"],
            )
            if len(X) > len(y):
                train, test, y = (
                    (10 * train[:, None] + np.arange(10)).ravel(),
                    10 * test,
                    y.repeat(10),
                )
            numbers = X.apply(pd.to_numeric, errors="coerce") if hasattr(X, "iloc") else X
            pairs = zip(names, (X, numbers), strict=True)
            results[-1].append(
                [evaluate(name, own, y, [(train, test)], args.seeds)[1] for name, own in pairs]
            )
        now, clean = np.mean(results[-1], axis=0), np.mean(results[0], axis=0)
        row(disguise, *np.c_[now, now - clean].ravel())


def wide(args):
    """The first fold of each set, among shuffled copies of its columns, which tell nothing."""
    names, rng = [MAIN[0], MAIN[2], "extra trees, at the prior"], np.random.default_rng(0)
    header("columns", *names)
    for width in (300, 1000):
        results = []
        for _, d in sets(args, "binary"):
            X, y = d["X"], d["y"]
            noise = rng.permuted(X[:, np.arange(width - X.shape[1]) % X.shape[1]], axis=0)
            data = np.c_[X, noise], y, folds(y, args.validation)[:1], args.seeds
            results.append([evaluate(name, *data)[1:3] for name in names])
        row(width, *(cell(*own) for own in np.mean(results, axis=0)))


def smote(args):
    header("model", "balanced accuracy", "average precision")
    data = [(d["X"], d["y"], folds(d["y"], args.validation)[:1]) for _, d in sets(args, "binary")]
    for name in MAIN[0], AFTER_SMOTE:
        row(name, *np.mean([evaluate(name, *each, args.seeds)[:2] for each in data], axis=0))


def cell(accuracy, seconds):
    return f"{accuracy:.2f} ({seconds:.1f} s)"


def larger(args):
    header("data", *MAIN)
    for name, d in sets(args, "multiclass", "large"):
        splits = folds(d["y"], args.validation)
        row(name, *(cell(*evaluate(model, d["X"], d["y"], splits)[:3:2]) for model in MAIN))


def two_views(images, rng):
    """Return each image twice, shifted, dimmed and noisy, as flat rows of 14 x 14 pixels."""
    views = [np.roll(x, rng.integers(-2, 3, 2), (0, 1)) for x in images.repeat(2, 0) / 255]
    X = np.reshape(views, (-1, 14, 2, 14, 2)).mean((2, 4)).reshape(len(views), -1)
    return X * rng.uniform(0.6, 1.2, (len(X), 1)) + rng.normal(0, 0.03, X.shape)


def identities(args):
    """Yield two rows for each of 800 identities."""
    rng = np.random.default_rng(0 if args.validation else 1)
    traits = rng.normal(size=(800, 20)).repeat(2, 0) + rng.normal(0, 0.35, (1600, 20))
    mixing = np.linalg.qr(rng.normal(size=(40, 40)))[0]
    yield "20 traits mixed with 20 nuisances", np.c_[traits, rng.normal(0, 2, (1600, 20))] @ mixing
    images = fashion("train" if args.validation else "t10k")[0][:800]
    yield "two views of a garment", two_views(images, rng)


def retrieval(args):
    """Train on 500 identities, and search among 300 new ones."""
    y = np.arange(800).repeat(2)
    models = {
        "TripletFeatureExtractor": lambda s: TripletFeatureExtractor(class_pull=0, random_state=s),
        "LDA": lambda s: LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1, n_components=20),
        "NCA": lambda s: NeighborhoodComponentsAnalysis(20, random_state=s),
        "centred rows": lambda s: StandardScaler(with_std=False),
    }
    header("rank-1", *models)
    for name, X in identities(args):
        cells = []
        for make in models.values():
            fits = [timed(make(seed).fit, X[:1000], y[:1000]) for seed in range(args.seeds)]
            search = NearestNeighbors(n_neighbors=1, metric="cosine")
            found = [search.fit(m.transform(X[1000:])).kneighbors()[1][:, 0] for m, _ in fits]
            right = y[1000:][np.array(found)] == y[1000:]
            cells.append(cell(100 * right.mean(), np.mean([seconds for _, seconds in fits])))
        row(name, *cells)


def multilabel(args):
    header("data", *MAIN)
    for name, d in sets(args, "multilabel"):
        X, Y, test = d["X"], d["Y"], d["is_test"]
        if args.validation:
            X, Y, test = X[~test], Y[~test], np.arange((~test).sum()) % 4 == 0
        model, seconds = timed(MODELS[MAIN[0]](0).fit, X[~test], Y[~test])
        cells = [cell(100 * model.score(X[test], Y[test]), seconds)]
        for peer in MAIN[1:]:
            predicted, seconds = np.zeros_like(Y[test]), 0
            for j in np.flatnonzero(Y[~test].any(axis=0)):
                model, more = timed(MODELS[peer](0).fit, X[~test], Y[~test, j])
                predicted[:, j], seconds = model.predict(X[test]), seconds + more
            cells.append(cell(100 * mean_balanced_accuracy(Y[test], predicted), seconds))
        row(name, *cells)


def costs(args):
    models = {
        "DCLClassifier": DCLClassifier(random_state=0),
        "calibrated LightGBM": CalibratedClassifierCV(
            LGBMClassifier(random_state=0, verbose=-1), method="isotonic", cv=3
        ),
    }
    header("data", *models)
    for name, d in sets(args, "costs"):
        X, y = d["X"], d["y"]
        cost = binary_costs(**dict(zip(("fp", "fn", "tp", "tn"), d["cost"].T, strict=True)))
        saved = np.zeros(len(models))
        for seed, (train, test) in (
            fits := list(product(range(args.seeds), folds(y, args.validation)))
        ):
            models["DCLClassifier"].set_params(random_state=seed)
            for i, model in enumerate(models.values()):
                decided = cheapest_decision(
                    model.fit(X[train], y[train]).predict_proba(X[test]), cost[test]
                )
                saved[i] += savings(y[test], decided, cost=cost[test]) / len(fits)
        row(name, *(f"{value:.3f}" for value in saved))


def adult(args):
    X, y = frame(args.data, "mixed/adult", "income")
    y = np.char.find(y.astype(str), ">") >= 0
    header("model", "balanced accuracy", "average precision", "total fit (s)")
    for name, own in (MAIN[0], X), (MAIN[2], with_categories(X)):
        results = evaluate(name, own, y * 1, folds(y, args.validation), args.seeds)
        row(name, *(f"{value:.2f}" for value in results[:3]))


def rank(models, y, train, test, seeds):
    """Print each model's average precision, given a function of the seed and its own ``X``."""
    header("model", "average precision", "fit (s)")
    for name, (make, X) in models.items():
        fits = [timed(make(seed).fit, X[train], y[train]) for seed in range(seeds)]
        scores = [average_precision_score(y[test], m.predict_proba(X[test])[:, 1]) for m, _ in fits]
        row(name, f"{100 * np.mean(scores):.2f}", np.mean([seconds for _, seconds in fits]))


def flights(args):
    X, y = frame(args.data, "mixed/flights", "cancelled")
    start, end = ("2013-07-15", "2013-10-01") if args.validation else ("2013-10-01", "2015")
    plain = with_categories(X.drop(columns=["when", "flight", "tailnum"]))
    gentle = {
        "n_estimators": 300,
        "learning_rate": 0.03,
        "num_leaves": 15,
        "min_child_samples": 100,
    }
    gentle |= {"colsample_bytree": 0.5, "reg_lambda": 10}
    models = {
        "DCLClassifier, raw frame": (MODELS[MAIN[0]], X),
        "LightGBM, without the date and IDs": (lightgbm, plain),
        "the same, regularised": (lambda seed: lightgbm(seed, **gentle), plain),
    }
    rank(models, y, X["when"] < start, X["when"].between(start, end), args.seeds)


def tweets(args):
    X, y = frame(args.data, "text/airline_tweets", "lost_luggage")
    test = X.pop("is_test").to_numpy()
    train, test = (
        (~test & (X.index % 3 > 0), ~test & (X.index % 3 == 0))
        if args.validation
        else (~test, test)
    )

    def peer(seed):
        common = {"sublinear_tf": True, "min_df": 2}
        words = TfidfVectorizer(ngram_range=(1, 2), **common)
        runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **common)
        return make_pipeline(make_union(words, runs), LogisticRegression(C=10, solver="liblinear"))

    models = {
        "DCLClassifier, raw frame": (MODELS[MAIN[0]], X),
        "TF-IDF and logistic regression": (peer, X["text"]),
    }
    rank(models, y, train, test, args.seeds)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # about stray words, and LightGBM's about feature names
    DCLClassifier(max_epochs=1).fit(np.eye(8), [0, 1] * 4)  # imports are not a fit's time
    parts = (
        binary,
        disguises,
        wide,
        smote,
        larger,
        multilabel,
        costs,
        adult,
        flights,
        tweets,
        retrieval,
    )
    run(__doc__, *parts)
