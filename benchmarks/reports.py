"""A fit's report on itself, its estimate of a prior, and its bound for rows in time order."""

import warnings
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from data import best, frame, header, row, run
from scipy.special import softmax
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from skimbal import CostSensitiveSVC, DCLClassifier

MEASURES = "recall", "precision", "average_precision"
# A class's figures on fewer test rows than this are too noisy to judge an interval by.
LARGE = 100


def each_set(data):
    for path in sorted((data / "frames").glob("*.csv.gz")):
        X = pd.read_csv(path)
        yield X, X.pop("target")
    for path in sorted((data / "binary").glob("*.npz")):
        yield pd.DataFrame(np.load(path)["X"]), pd.Series(np.load(path)["y"])


def halves(rows, y, seed=0):
    order = rows[np.argsort(y[rows] + np.random.default_rng(seed).random(len(rows)))]
    return np.sort(order[::2]), np.sort(order[1::2])


def training_rows(pool, y, seed):
    """Yield each way to thin the pool, with its name. Class 0 is the largest."""
    if y.max() > 1:
        yield "several classes", pool
        return
    rare, rng = pool[y[pool] == 1], np.random.default_rng(seed)
    for n in 20, 60:
        share = n / len(rare)
        yield (
            str(n),
            train_test_split(pool, train_size=share, stratify=y[pool], random_state=seed)[0],
        )
    yield "20, all common rows", np.setdiff1d(pool, rng.permutation(rare)[20:])
    yield "all", pool


def fits_of(X, labels, seed, validation):
    """Yield each fit's kind, model and class sizes, with test rows and their labels."""
    y = labels.value_counts().index.get_indexer(labels)
    pool, test = halves(np.arange(len(y)), y)
    if validation:
        pool, test = halves(pool, y, seed)
    if np.sum(y[test] == 1) < LARGE:
        return
    for kind, train in training_rows(pool, y, seed):
        model = DCLClassifier(random_state=seed).fit(X.iloc[train], y[train])
        known = test[y[test] <= model.classes_.max()]
        yield kind, model, np.bincount(y[train]), X.iloc[known], y[known]


@cache
def fits(data, seeds, validation):
    cases = product(each_set(data), range(seeds))
    return [fit for rows, seed in cases for fit in fits_of(*rows, seed, validation)]


def figures(positive, flagged, scores, weights):
    """Return recall, precision and average precision, for each row of ``weights``."""
    order = np.argsort(-scores)
    last_tied = np.searchsorted(-scores[order], -scores[order], side="right") - 1
    hits, ranked = (weights * positive)[:, order], weights[:, order]
    precision = (hits.cumsum(1) / np.maximum(ranked.cumsum(1), 1e-300))[:, last_tied]
    found, n_positive = weights @ (positive & flagged), hits.sum(1)
    sums = found, found, (hits * precision).sum(1)
    return np.divide(sums, [n_positive, weights @ flagged, n_positive]).T


def bootstrap_widths(columns, y, sizes, rng):
    """Return the widths of percentile intervals, on test rows as many as the training rows."""
    widths = []
    for _ in range(3):  # a width from 20 rare rows is itself noisy
        rows = np.concatenate([rng.choice(np.flatnonzero(y == c), n) for c, n in enumerate(sizes)])
        weights = rng.poisson(size=(200, len(rows))).astype(float)
        resampled = figures(*(column[rows] for column in columns), weights)
        widths.append(np.ptp(np.nanpercentile(resampled, [2.5, 97.5], axis=0), axis=0))
    return np.mean(widths, axis=0)


def intervals(args):
    """How often an interval covers the test half's figure, and its width over a bootstrap's."""
    results, rng = [], np.random.default_rng(0)
    for kind, model, sizes, X, y in fits(args.data, args.seeds, args.validation):
        report, predicted, proba = model.report(), model.predict(X), model.predict_proba(X)
        weights = (sizes / np.bincount(y))[y]  # so that classes are as common as in training
        for label in np.flatnonzero(np.bincount(y) >= LARGE):
            columns = y == label, predicted == label, proba[:, label]
            truths, widths = (
                figures(*columns, weights[None])[0],
                bootstrap_widths(columns, y, sizes, rng),
            )
            role = "each" if len(sizes) > 2 else ("common", "rare")[label]
            for measure, truth, width in zip(MEASURES, truths, widths, strict=True):
                low, high = report.loc[label, [f"{measure}_low", f"{measure}_high"]]
                covers = low - 1e-9 <= truth <= high + 1e-9
                results.append((role, kind, measure, covers, high - low, width))
    table = pd.DataFrame(results, columns=["role", "kind", "measure", "covers", "ours", "theirs"])
    names = product(MEASURES, ["covered (%)", "width"])
    header("class", "rare rows", "cases", *(f"{measure}: {what}" for measure, what in names))
    for (role, kind), part in table.groupby(["role", "kind"]):
        means = part.groupby("measure")[["covers", "ours", "theirs"]].mean().loc[list(MEASURES)]
        cells = np.c_[100 * means.covers, means.ours / means.theirs].ravel()
        row(role, kind, len(part) // len(MEASURES), *cells)


def expectation_maximisation(proba, start):
    estimate = start
    for _ in range(300):
        estimate = softmax(np.log(proba * estimate / start), axis=1).mean(axis=0)
    return estimate


def priors(args):
    """The median error, as a share of the truth, when the second largest class grows or shrinks."""
    results, rng = [], np.random.default_rng(0)
    for kind, model, sizes, X, y in fits(args.data, args.seeds, args.validation):
        start, own, others = sizes / sizes.sum(), np.flatnonzero(y == 1), np.flatnonzero(y != 1)
        for change, factor in ("tripled", 3), ("a third", 1 / 3):
            share = start[1] * factor
            n_rows = min(len(own) / share, len(others) / (1 - share))
            n_own, n_others = max(int(n_rows * share), 1), int(n_rows * (1 - share))
            new = X.iloc[np.r_[rng.permutation(own)[:n_own], rng.permutation(others)[:n_others]]]
            proba = model.predict_proba(new)
            found = model.estimate_prior(new), expectation_maximisation(proba, start), proba.mean(0)
            errors = [abs(estimate[1] * len(new) / n_own - 1) for estimate in found]
            results += [(kind, change, *errors), (kind, "both", *errors)]
    header("rare rows", "base rate", "estimate_prior (%)", "EM (%)", "mean probability (%)")
    for key, errors in pd.DataFrame(results).groupby([0, 1]).median().iterrows():
        row(*key, *100 * errors)


def flights(args):
    """A recall of 0.8, from October on; for validation, in the quarter after earlier dates."""
    X, y = frame(args.data, "mixed/flights", "cancelled")
    header("from", "seed", "recall", "alerts", "with confidence 0.95: recall", "alerts")
    starts = [f"2013-{month:02}-01" for month in range(4, 9)] if args.validation else ["2013-10-01"]
    for start, seed in product(starts, range(args.seeds)):
        end = min(str(pd.Timestamp(start) + pd.DateOffset(months=3)), "2013-10-01")
        past = X["when"] < start
        future = ~past & (X["when"] < (end if args.validation else "2015"))
        model = DCLClassifier(cv=TimeSeriesSplit(4), random_state=seed).fit(X[past], y[past])
        cells = []
        for point in {"recall": 0.8}, {"recall": 0.8, "confidence": 0.95}:
            flagged = model.set_params(operating_point=point).predict(X[future])
            cells += [100 * flagged[y[future] == 1].mean(), 100 * flagged.mean()]
        row(start, seed, *cells)


def million(args):
    """The time of ``report`` after a short fit on a million rows, of which 2% are rare."""
    rng = np.random.default_rng(0)
    y = rng.random(1_000_000) < 0.02
    X = rng.normal(size=(len(y), 4)) + y[:, None]
    header("model", "held-out rows", "report (s)")
    for model in (
        DCLClassifier(max_epochs=1, random_state=0),
        CostSensitiveSVC(calibration=True, solver="sgd", n_landmarks=16, random_state=0),
    ):
        model.fit(X, y)
        row(type(model).__name__, model.report()["held_out"].sum(), best(model.report, repeats=3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # about ignored columns
    run(__doc__, intervals, priors, flights, million)
