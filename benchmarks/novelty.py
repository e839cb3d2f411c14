"""Rows of no known class, beside what a skilled user would put together."""

import time
import warnings
from collections import defaultdict
from functools import cache
from itertools import product
from string import punctuation
from unittest import mock

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from data import header, row, run, timed
from frames import each_frame
from images import tile_splits
from PIL import Image
from scipy.ndimage import gaussian_filter, median_filter
from scipy.special import logit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, normalize
from texts import read_texts, stock_encoder

from skimbal import DCLClassifier, NoveltyDetector
from skimbal._device import CPU, has_fast_bfloat16
from skimbal.backbones import FOUNDATION_MODEL

RATE = 0.05
# The size at which all the tiles together are read. With one size, all folds can share a cache.
TILE = (256, 214)


def means(results):
    for name, figures in results.items():
        row(name, *(100 * np.mean(figures, axis=0)))


def intents(args):
    """Validation has no requests out of scope, so there twenty intents stand in for them."""
    train, test = read_texts(args, "clinc150_lt")
    if args.validation:
        train = train[~train.intent.isin(np.unique(train.intent)[::8])]
    sizes = train.intent.value_counts()
    novel, rarest = ~test.intent.isin(sizes.index), test.intent.isin(sizes.index[-50:])
    results = defaultdict(list)

    def judge(name, scores, threshold):
        flagged = scores > threshold
        shares = (flagged[rows].mean() for rows in (novel, ~novel, rarest))
        results[name].append([roc_auc_score(novel, scores), *shares])

    for seed in range(args.seeds):
        model = DCLClassifier(random_state=seed, cache_dir=args.cache).fit(train.text, train.intent)
        judge("novelty", model.novelty(test.text), 1 - RATE)
    doubt = -model.predict_proba(test.text).max(axis=1)
    judge("top probability", doubt, np.quantile(doubt[~novel], 1 - RATE))
    vectors, new = (stock_encoder().encode(part.text.tolist()) for part in (train, test))
    centres = pd.DataFrame(normalize(vectors)).groupby(train.intent.to_numpy()).mean()
    distance = -(normalize(new) @ normalize(centres).T).max(axis=1)
    judge("nearest class mean", distance, np.quantile(distance[~novel], 1 - RATE))
    header("score", "AUC", "out of scope caught", "known rejected", "the 50 rarest rejected")
    means(results)


@cache
def stock_network():
    return timm.create_model(FOUNDATION_MODEL, pretrained=True, img_size=224).eval()


@cache
@torch.inference_mode()
def patches(path):
    network = stock_network()
    mean, std = (torch.tensor(network.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    x = torch.tensor(np.array(Image.open(path)))[None, None] / 255
    x = F.interpolate(x, (224, 224), mode="bicubic", antialias=True)
    with torch.autocast("cpu", enabled=has_fast_bfloat16(CPU)):
        return F.normalize(network.forward_features((x - mean) / std)[0, 1:].float())


def patch_search(good, test, seeds):
    """Yield for each seed the mean of the three largest distances from 4,000 good patches."""
    known, new = torch.cat(list(map(patches, good))), list(map(patches, test))
    for seed in range(seeds):
        bank = known[np.random.default_rng(seed).permutation(len(known))[:4000]]
        yield [float((1 - (own @ bank.T).amax(1)).topk(3).values.mean()) for own in new]


def broken_frames(like):
    shape = np.array(Image.open(like)).shape
    noise = np.random.default_rng(0).integers(256, size=shape)
    return [np.full(shape, level, np.uint8) for level in (0, 255, noise)]


def good_tiles(args):
    results = defaultdict(list)
    for X, y, X_test, y_test in tile_splits(args):
        good, defective = X[y == "free"], y_test != "free"
        for seed in range(args.seeds):
            model = NoveltyDetector(input_shape=TILE, random_state=seed, cache_dir=args.cache).fit(
                good
            )
            scores, broken = -model.decision_function(X_test), model.predict(broken_frames(X[0]))
            shares = (scores[defective] > 0).mean(), (scores[~defective] > 0).mean()
            auc = roc_auc_score(defective, scores)
            results["NoveltyDetector"].append([auc, *shares, (broken < 0).mean()])
        for scores in patch_search(good, X_test, args.seeds):
            results["patch search"].append([roc_auc_score(defective, scores)])
    header("model", "AUC", "defects caught", "good rejected", "black, white and noise rejected")
    means(results)


def tile_classes(args):
    results = defaultdict(list)
    for X, y, X_test, y_test in tile_splits(args):
        for seed in range(args.seeds):
            model = DCLClassifier(input_shape=TILE, random_state=seed, cache_dir=args.cache)
            model.fit(X, y)
            rejected, broken = (model.novelty(x) > 1 - RATE for x in (X_test, broken_frames(X[0])))
            shares = rejected[y_test == "free"].mean(), rejected[y_test != "free"].mean()
            accuracy = balanced_accuracy_score(y_test, model.predict(X_test))
            results["DCLClassifier"].append([accuracy, *shares, broken.mean()])
    header("model", "balanced accuracy", "good rejected", "defects rejected", "broken rejected")
    means(results)


def new_defects(args):
    results = defaultdict(list)
    for X, y, X_test, y_test in tile_splits(args):
        for defect, seed in product(sorted(set(y) - {"free"}), range(args.seeds)):
            model = DCLClassifier(input_shape=TILE, random_state=seed, cache_dir=args.cache)
            model.fit(X[y != defect], y[y != defect])
            rows = X_test[y_test == defect]
            plain = model.predict(rows)
            screened = model.set_params(reject={"rate": RATE, "label": "unknown"}).predict(rows)
            results[defect].append([(plain == "free").mean(), (screened == "free").mean()])
    header("left out", "passes as good", "with reject")
    means(results | {"mean": np.concatenate(list(results.values()))})


def plain_features():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )


def frames(args):
    """Up to four classes of each frame are left out in turn, from its second largest down."""
    results = defaultdict(list)
    for name, X, y, [(train, test), *_] in each_frame(args):
        sizes = pd.Series(y[test]).value_counts()
        classes = sizes.index[sizes >= 5][1:]
        spaced = np.unique(np.linspace(0, len(classes) - 1, 4).astype(int))
        for left_out, seed in product(classes[spaced] if y.max() > 1 else (), range(args.seeds)):
            rows, novel = train[y[train] != left_out], y[test] == left_out
            model = DCLClassifier(random_state=seed).fit(X.iloc[rows], y[rows])
            scores = [model.novelty(X.iloc[test])]
            for peer in IsolationForest(random_state=seed), LocalOutlierFactor(novelty=True):
                peer = make_pipeline(plain_features(), peer).fit(X.iloc[rows])
                scores.append(-peer.score_samples(X.iloc[test]))
            rejected = pd.Series(scores[0] > 1 - RATE)[~novel]
            by_class = rejected.groupby(y[test][~novel]).mean().mean()
            aucs = [roc_auc_score(novel, own) for own in scores]
            results[name].append([*aucs, rejected.mean(), by_class])
    peers = "IsolationForest", "LocalOutlierFactor"
    header("frame", "AUC", *peers, "known rejected", "mean over classes")
    means(results | {"mean": [np.mean(own, axis=0) for own in results.values()]})


def masking(args):
    """How far a class's log odds fall when its best words or patches are masked, or random ones."""
    rng, results = np.random.default_rng(0), defaultdict(list)

    def fall(model, label, whole, *masked):
        proba = model.predict_proba([whole, *masked])[:, model.classes_.tolist().index(label)]
        return logit(proba[0]) - logit(proba[1:])

    train, test = read_texts(args, "clinc150_lt")
    model = DCLClassifier(random_state=0, cache_dir=args.cache).fit(train.text, train.intent)
    for text in test.text[test.intent != "out_of_scope"].sample(30, random_state=0):
        (values,), words = model.explain_words([text]), text.split()
        chosen = values.idxmax(), rng.choice(values.index)
        masked = [" ".join(w for w in words if w.strip(punctuation) != word) for word in chosen]
        results["one word of a request"].append(
            fall(model, model.predict([text])[0], text, *masked)
        )

    splits = tile_splits(args)
    X, y, X_test, y_test = next(splits)
    model = DCLClassifier(input_shape=TILE, random_state=0, cache_dir=args.cache).fit(X, y)
    found = np.flatnonzero((y_test != "free") & (model.predict(X_test) == y_test))
    for i in rng.permutation(found)[:30]:
        image = np.array(Image.open(X_test[i]).resize(TILE[::-1]))
        evidence = torch.from_numpy(model.explain(image[None], label=y_test[i]))
        cells = F.adaptive_avg_pool2d(evidence, (18, 15))[0].numpy()
        masked = [painted_over(image, own) for own in (cells, rng.random(cells.shape))]
        results["8 of a defective tile's 270 patches"].append(
            fall(model, y_test[i], image, *masked)
        )
    header("masked", "ranked first", "at random")
    for name, falls in results.items():
        row(name, *np.mean(falls, axis=0))


def painted_over(image, cells):
    """Blend the eight highest cells into the median of their surroundings."""
    highest = Image.fromarray(cells >= np.sort(cells, axis=None)[-8]).resize(image.shape[::-1])
    share = (2 * gaussian_filter(np.array(highest, dtype=float), 3)).clip(max=1)
    return (share * median_filter(image, 41) + (1 - share) * image).round().astype(np.uint8)


def cost(args):
    """The share of a fit that novelty takes. The patches' distance is a member of the stack too."""
    train, _ = read_texts(args, "clinc150_lt")
    fits = {
        "frames": [(X.iloc[s[0][0]], y[s[0][0]], "auto") for _, X, y, s in each_frame(args)],
        "text": [(train.text, train.intent, "auto")],
        "text, n-grams alone": [(train.text, train.intent, None)],
    }
    splits = tile_splits(args)
    fits["tiles"] = [(*next(splits)[:2], "auto")]
    fit_novelty, spent = DCLClassifier._fit_novelty, []

    def measured(*arguments):
        start = time.perf_counter()
        fit_novelty(*arguments)
        spent.append(time.perf_counter() - start)

    header("data", "added to all fits", "the most added to one")
    with mock.patch.object(DCLClassifier, "_fit_novelty", measured):
        for name, cases in fits.items():
            spent.clear()
            models = ((DCLClassifier(text_encoder=e, random_state=0), X, y) for X, y, e in cases)
            rest = np.array([timed(model.fit, X, y)[1] for model, X, y in models]) - spent
            row(name, f"{sum(spent) / rest.sum():.1%}", f"{(spent / rest).max():.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # about ignored columns, and classes that a fold lacks
    DCLClassifier(max_epochs=1).fit(np.eye(8), [0, 1] * 4)  # imports are not a fit's time
    run(__doc__, intents, good_tiles, tile_classes, new_defects, frames, masking, cost)
