"""ABNZeroShotClassifier beside ESZSL. With --validation, only seen classes are scored."""

import numpy as np
import pandas as pd
from data import header, row, run, timed
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import normalize

from skimbal import ABNZeroShotClassifier, PretrainedFeatures, metrics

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


def animals(data):
    return pd.read_csv(data / "zero_shot/awa_attributes.csv", index_col=0).sort_index()


def awa_splits(args):
    data, table = np.load(args.data / "zero_shot/awa1.npz"), animals(args.data)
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
    X, y, table = data["X"], data["y"], animals(args.data).loc[np.unique(data["y"])]
    unseen = np.sort(np.random.default_rng(0).permutation(table.index)[:5])
    print("Unseen:", ", ".join(unseen), "\n")
    header("unseen", "H", "H, best gamma", "area", "seconds")
    model = ABNZeroShotClassifier(class_attributes=table, random_state=0)
    row(*fit_and_judge(model, X, y, unseen, data["is_test"]))


def eastman_random(args):
    data = np.load(args.data / "zero_shot/tennessee_eastman.npz")
    X, y, table = data["X"], data["y"], pd.DataFrame(data["attributes"], index=range(1, 16))
    rng, results = np.random.default_rng(77 if args.validation else 0), []
    for unseen in (rng.choice(table.index, 3, replace=False) for _ in range(40)):
        test = np.isin(y, unseen)
        model = ABNZeroShotClassifier(class_attributes=table, candidates="unseen", random_state=0)
        attributes = table.loc[y[~test]].to_numpy()
        guesses = np.transpose(
            [GaussianNB().fit(X[~test], own).predict(X[test]) for own in attributes.T]
        )
        nearest = unseen[np.abs(guesses[:, None] - table.loc[unseen].to_numpy()).sum(2).argmin(1)]
        results.append(
            [model.fit(X[~test], y[~test]).score(X[test], y[test]), np.mean(nearest == y[test])]
        )
    header("default", "GaussianNB for each attribute", "standard error")
    row(*100 * np.mean(results, axis=0), 100 * np.std(results, axis=0)[0] / 40**0.5)


SHOTS = (0, 1, 2, 5)


def with_examples(table, X, y, X_test, y_test, new, n_seen, seed):
    """Yield for each number of examples H after a fit and after ``with_classes``, and the rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    X, y = X[order], y[order]
    place, is_new = pd.Series(y).groupby(y).cumcount().to_numpy(), np.isin(y, new)
    model, old = (
        ABNZeroShotClassifier(class_attributes=table, random_state=seed),
        ~is_new & (place < n_seen),
    )
    base = clone(model).fit(X[old], y[old])
    for shots in SHOTS:
        few = is_new & (place < shots)
        models = (
            model.fit(X[old | few], y[old | few]) if shots else base,
            base.with_classes(None, X[few], y[few]),
        )
        scores = [
            metrics.generalized_accuracy(y_test, m.predict(X_test), unseen_classes=new)
            for m in models
        ]
        yield [100 * score.harmonic_mean for score in scores], order[old | few]


def few_animals(args):
    *_, (_, X, y, table, new, spared) = awa_splits(args)
    header("H with examples", *SHOTS)
    test = np.where(np.isin(y, new), np.arange(len(y)) % 2 == 0, spared)
    data = table, X[~test], y[~test], X[test], y[test], new, 200
    means = np.mean(
        [[h for h, *_ in with_examples(*data, seed)] for seed in range(args.seeds)], axis=0
    )
    row("in the fit", *means[:, 0])
    row("through with_classes", *means[:, 1])


def prototype_scores(names, rows, labels, X_test):
    """Return cosines with the sum of each class's name and its examples."""
    members = sparse.csr_array(labels == np.arange(names.shape[0])[:, None], dtype=float)
    scores = X_test @ normalize(names + members @ rows).T
    return scores.toarray() if sparse.issparse(scores) else scores


def few_questions(args):
    """Banking77 from raw texts and the classes' names. Both sides have the default encoder."""
    data = pd.read_csv(args.data / "text/banking77.csv.gz")
    X, y, test = data.text.to_numpy(object), data.category.to_numpy(str), data.is_test.to_numpy()
    if args.validation:
        X, y, test = X[~test], y[~test], np.arange((~test).sum()) % 4 == 0
    (names, codes), train = np.unique(y, return_inverse=True), np.flatnonzero(~test)
    texts = np.r_[X, [name.replace("_", " ") for name in names]]
    vectors, results = PretrainedFeatures().fit_transform(texts), []
    for seed in range(args.seeds):
        new = np.random.default_rng(seed + 100 * args.validation).choice(names, 15, replace=False)
        split = X[train], y[train], X[test], y[test], new, 30, seed
        for ours, used in with_examples(dict(zip(names, names, strict=True)), *split):
            results.append(ours)
            rows = train[used]
            tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
            ngrams = tfidf.fit(np.r_[X[rows], texts[len(X) :]]).transform(texts)
            for features in vectors, sparse.hstack([vectors, ngrams], format="csr"):
                known = features[len(X) :], features[rows], codes[rows]
                scores = prototype_scores(*known, features[np.flatnonzero(test)])
                results[-1].extend(judge(y[test], scores, names, new)[1:3])
    header("H with examples", *SHOTS)
    labels = (
        "in the fit",
        "through with_classes",
        "prototype of name and examples",
        "the same, with the best lift on the test rows",
        "prototype, of vectors joined with TF-IDF",
        "the same, with the best lift on the test rows",
    )
    means = np.reshape(results, (-1, len(SHOTS), len(labels))).mean(axis=0)
    for label, values in zip(labels, means.T, strict=True):
        row(label, *values)


if __name__ == "__main__":
    run(__doc__, awa, eastman, eastman_random, cifar, few_animals, few_questions)
