"""Raw text, and a frame with photographs, beside what a skilled user would put together."""

import resource
import tempfile
import zipfile
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from data import folds, header, row, run, timed
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.pipeline import make_union

from skimbal import DCLClassifier
from skimbal.backbones import DEFAULT_TEXT_ENCODER


def read_texts(args, name):
    """Return a file's training and test rows; for validation, a third of the training rows."""
    table = pd.read_csv(args.data / "text" / f"{name}.csv.gz")
    train, test = table[~table.is_test], table[table.is_test]
    if args.validation:
        held = np.arange(len(train)) % 3 == 0
        train, test = train[~held], train[held]
    return train, test


@cache
def stock_encoder():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(DEFAULT_TEXT_ENCODER, device="cpu")


class Peer:
    """Logistic regression on TF-IDF, and if ``vectors`` are given on those beside it."""

    def __init__(self, vectors=None):
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True, min_df=2)
        self.tfidf, self.vectors = make_union(words, runs), vectors
        self.model = LogisticRegression(C=10, class_weight="balanced", max_iter=300)

    def features(self, texts):
        parts = [self.tfidf.transform(texts)]
        if self.vectors is not None:
            parts.append(np.stack([self.vectors[text] for text in texts]))
        return sparse.hstack(parts, format="csr")

    def fit(self, texts, y):
        self.tfidf.fit(texts)
        self.model.fit(self.features(texts), y)
        return self

    def decision_function(self, texts):
        return self.model.decision_function(self.features(texts))

    def predict(self, texts):
        return self.model.predict(self.features(texts))


def models(train, test):
    """Return each model as a function of the seed. The peer's vectors are computed only once."""
    texts = list({*train.text, *test.text})
    vectors = stock_encoder().encode(texts, normalize_embeddings=True)
    return {
        "DCLClassifier": lambda seed: DCLClassifier(random_state=seed),
        "with text_encoder=None": lambda seed: DCLClassifier(text_encoder=None, random_state=seed),
        "TF-IDF": lambda seed: Peer(),
        "TF-IDF joined with the encoder": lambda seed: Peer(dict(zip(texts, vectors, strict=True))),
    }


def draw(y, n_rare, seed):
    """Return the numbers of some rare rows and 900 others; or with None, of all rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    return order if n_rare is None else np.r_[order[y[order]][:n_rare], order[~y[order]][:900]]


def few_rare(args):
    header("data", "model", "5 rare rows", "30", "all")
    tasks = {"airline_tweets": "lost_luggage == 1", "wisesight": "label == 'neg'"}
    means = {}
    for name, rare in tasks.items():
        train, test = read_texts(args, name)
        y, truth = (part.eval(rare).to_numpy() for part in (train, test))
        for model, make in models(train, test).items():
            scores = []
            for n_rare, seed in product([5, 30, None], range(args.seeds)):
                rows = draw(y, n_rare, seed)
                fitted = make(seed).fit(train.text.iloc[rows], y[rows])
                scores.append(
                    100 * average_precision_score(truth, fitted.decision_function(test.text))
                )
            row(name, model, *np.reshape(scores, (3, -1)).mean(axis=1))
            means.setdefault(model, []).extend(scores)
    for model, scores in means.items():
        row("mean of the six", model, np.mean(scores), "", "")


def intents(args):
    train, test = read_texts(args, "clinc150_lt")
    test = test[test.intent != "out_of_scope"]
    header("model", "balanced accuracy")
    for model, make in models(train, test).items():
        seeds = range(1 if model.startswith("TF-IDF") else args.seeds)  # the peers are not random
        fits = (make(seed).fit(train.text, train.intent) for seed in seeds)
        row(
            model,
            100
            * np.mean([balanced_accuracy_score(test.intent, m.predict(test.text)) for m in fits]),
        )


def houses(args):
    X = pd.read_csv(args.data / "photos" / "houses.csv")
    y = X.pop("expensive").to_numpy()
    header("columns", "average precision", "fit (s)")
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(args.data / "photos" / "houses.zip").extractall(folder)
        X["photo"] = folder + "/" + X.photo
        frames = {
            "four columns": X.drop(columns="photo"),
            "those and the photograph": X,
            "those and another house's photograph": X.assign(
                photo=np.random.default_rng(0).permutation(X.photo)
            ),
        }
        for name, frame in frames.items():
            results = []
            for seed, (train, test) in product(range(args.seeds), folds(y, args.validation)):
                model, seconds = timed(
                    DCLClassifier(random_state=seed).fit, frame.iloc[train], y[train]
                )
                scores = model.decision_function(frame.iloc[test])
                results.append((100 * average_precision_score(y[test], scores), seconds))
            row(name, *np.mean(results, axis=0))


def memory(args):
    """Run this part alone: the peak is that of the whole process."""
    train, _ = read_texts(args, "airline_tweets")
    rng, words = np.random.default_rng(0), train.text.str.split().explode().to_numpy()
    texts = [" ".join(rng.choice(words, 12)) for _ in range(200_000)]
    y = ["bag" in text for text in texts]
    _, seconds = timed(DCLClassifier(text_encoder=None, random_state=0).fit, texts, y)
    header("texts", "fit (s)", "peak memory (GB)")
    row(len(texts), seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)


if __name__ == "__main__":
    run(__doc__, memory, few_rare, intents, houses)
