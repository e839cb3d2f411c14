"""Default estimators on tables, beside the peers with their own defaults."""

import warnings

import numpy as np
import pandas as pd
from data import folds, header, row, run, timed
from imblearn.ensemble import BalancedRandomForestClassifier, EasyEnsembleClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import average_precision_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skimbal import CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor
from skimbal.costs import binary_costs, cheapest_decision
from skimbal.metrics import mean_balanced_accuracy, savings

MODELS = {
    "DCLClassifier": lambda: DCLClassifier(random_state=0),
    "BalancedRandomForest": lambda: BalancedRandomForestClassifier(random_state=0, n_jobs=-1),
    "balanced LightGBM": lambda: LGBMClassifier(
        class_weight="balanced", random_state=0, verbose=-1
    ),
    "Triplet + CostSensitiveSVC": lambda: make_pipeline(
        TripletFeatureExtractor(random_state=0), CostSensitiveSVC()
    ),
    "EasyEnsemble": lambda: EasyEnsembleClassifier(random_state=0),
    "scaled, balanced SVC": lambda: make_pipeline(StandardScaler(), SVC(class_weight="balanced")),
    "SMOTE + MLPClassifier": lambda: make_pipeline(
        StandardScaler(), SMOTE(random_state=0), MLPClassifier(random_state=0)
    ),
}
MAIN = list(MODELS)[:3]


def evaluate(name, X, y, splits):
    """Return mean balanced accuracy, mean average precision and total seconds of fitting."""
    results = []
    rows = X.iloc if hasattr(X, "iloc") else X
    for train, test in splits:
        model, seconds = timed(MODELS[name]().fit, rows[train], y[train])
        precision = np.nan
        if y.max() == 1:
            has_proba = hasattr(model, "predict_proba")
            scores = (
                model.predict_proba(rows[test])[:, 1]
                if has_proba
                else model.decision_function(rows[test])
            )
            precision = average_precision_score(y[test], scores)
        results.append(
            (mean_balanced_accuracy(y[test], model.predict(rows[test])), precision, seconds)
        )
    return np.mean(results, axis=0) * [100, 100, len(results)]


def sets(args, *folders):
    for path in (path for folder in folders for path in sorted((args.data / folder).glob("*.npz"))):
        yield path.stem, dict(np.load(path))


def binary(args):
    header("model", "balanced accuracy", "average precision", "total fit (s)")
    for name in MODELS:
        results = [
            evaluate(name, d["X"], d["y"], folds(d["y"], args.validation))
            for _, d in sets(args, "binary")
        ]
        row(
            name,
            *(f"{value:.2f}" for value in np.mean(results, axis=0)[:2]),
            np.sum(results, axis=0)[2],
        )


def cell(accuracy, seconds):
    return f"{accuracy:.2f} ({seconds:.1f} s)"


def larger(args):
    header("data", *MAIN)
    for name, d in sets(args, "multiclass", "large"):
        splits = folds(d["y"], args.validation)
        row(name, *(cell(*evaluate(model, d["X"], d["y"], splits)[::2]) for model in MAIN))


def multilabel(args):
    header("data", *MAIN)
    for name, d in sets(args, "multilabel"):
        X, Y, test = d["X"], d["Y"], d["is_test"]
        if args.validation:
            X, Y, test = X[~test], Y[~test], np.arange((~test).sum()) % 4 == 0
        model, seconds = timed(MODELS[MAIN[0]]().fit, X[~test], Y[~test])
        cells = [cell(100 * model.score(X[test], Y[test]), seconds)]
        for peer in MAIN[1:]:
            predicted, seconds = np.zeros_like(Y[test]), 0
            for j in np.flatnonzero(Y[~test].any(axis=0)):
                model, more = timed(MODELS[peer]().fit, X[~test], Y[~test, j])
                predicted[:, j], seconds = model.predict(X[test]), seconds + more
            cells.append(cell(100 * mean_balanced_accuracy(Y[test], predicted), seconds))
        row(name, *cells)


def costs(args):
    models = {
        'DCLClassifier(prior="empirical")': DCLClassifier(prior="empirical", random_state=0),
        "calibrated LightGBM": CalibratedClassifierCV(
            LGBMClassifier(random_state=0, verbose=-1), method="isotonic", cv=3
        ),
    }
    header("data", *models)
    for name, d in sets(args, "costs"):
        X, y = d["X"], d["y"]
        cost = binary_costs(**dict(zip(("fp", "fn", "tp", "tn"), d["cost"].T, strict=True)))
        saved = np.zeros(len(models))
        for train, test in (splits := folds(y, args.validation)):
            for i, model in enumerate(models.values()):
                decided = cheapest_decision(
                    model.fit(X[train], y[train]).predict_proba(X[test]), cost[test]
                )
                saved[i] += savings(y[test], decided, cost=cost[test]) / len(splits)
        row(name, *(f"{value:.3f}" for value in saved))


def adult(args):
    X = pd.read_csv(args.data / "mixed/adult.csv.gz")
    y = X.pop("income").str.contains(">").to_numpy(int)
    typed = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    header("model", "balanced accuracy", "average precision", "total fit (s)")
    for name, frame in ("DCLClassifier", X), ("balanced LightGBM", typed):
        row(
            name, *(f"{value:.2f}" for value in evaluate(name, frame, y, folds(y, args.validation)))
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # MLPClassifier's about convergence
    DCLClassifier(max_epochs=1).fit(np.eye(4), [0, 0, 1, 1])  # Torch's imports are not a fit's time
    run(__doc__, binary, larger, multilabel, costs, adult)
