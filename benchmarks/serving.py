"""Operating points, explanations and exported models."""

import tempfile

import numpy as np
import onnxruntime
from data import best, frame, header, row, run, with_categories
from lightgbm import LGBMClassifier
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skimbal
from skimbal import CostSensitiveSVC, DCLClassifier


def thresholds(args):
    """Five splits of each binary set that has at least 100 rare training rows."""
    header(
        "model",
        "splits",
        "recall at 0.9",
        "with confidence 0.95: met",
        "its recall",
        "alerts at 5%",
        "their range over sets",
    )
    for final in DCLClassifier(random_state=0), CostSensitiveSVC(calibration=True):
        model, results = make_pipeline(StandardScaler(), final), []
        for path in sorted((args.data / "binary").glob("*.npz")):
            X, y = (np.load(path)[name] for name in "Xy")
            splits = StratifiedShuffleSplit(
                5, test_size=1 / 3, random_state=args.validation * 1
            ).split(X, y)
            for train, test in splits if y.sum() >= 150 else ():
                final.set_params(operating_point=None)
                model.fit(X[train], y[train])
                flagged = []
                for point in (
                    {"recall": 0.9},
                    {"recall": 0.9, "confidence": 0.95},
                    {"alert_rate": 0.05},
                ):
                    final.set_params(operating_point=point)
                    flagged.append(model.predict(X[test]))
                plain, sure = (own[y[test] == 1].mean() for own in flagged[:2])
                results.append((plain, sure >= 0.9, sure, flagged[2].mean()))
        by_set = 100 * np.reshape(results, (-1, 5, 4))[..., 3].mean(axis=1)
        row(
            type(final).__name__,
            len(results),
            *100 * np.mean(results, axis=0),
            f"{by_set.min():.1f} to {by_set.max():.1f}",
        )


def adult(args):
    X, y = frame(args.data, "mixed/adult", "income")
    model, typed = DCLClassifier(random_state=0).fit(X, y), with_categories(X)
    peer = LGBMClassifier(verbose=-1).fit(typed, y)
    header("work", "ms a row")
    row("explain", best(model.explain, X[:1000], repeats=2))
    row(
        "LightGBM's TreeSHAP",
        best(lambda: peer.predict(typed[:1000], pred_contrib=True), repeats=2),
    )
    row("predict_proba of one row", 1000 * best(model.predict_proba, X[:1], repeats=50))
    row("LightGBM's of one row", 1000 * best(peer.predict_proba, typed[:1], repeats=50))
    with tempfile.TemporaryDirectory() as scratch:
        skimbal.export_onnx(model, f"{scratch}/model.onnx")
        session = onnxruntime.InferenceSession(f"{scratch}/model.onnx")
    feed = {name: X[[name]].to_numpy(float if X[name].dtype.kind == "i" else object) for name in X}
    one = {name: values[:1] for name, values in feed.items()}
    times = [best(session.run, None, one) for _ in range(1000)]
    row("ONNX Runtime, one row (median)", f"{1000 * np.median(times):.3f}")
    difference = np.abs(session.run(["probabilities"], feed)[0] - model.predict_proba(X)).max()
    print(f"\nThe largest difference in a probability is {difference:.1e}.")


if __name__ == "__main__":
    run(__doc__, thresholds, adult)
