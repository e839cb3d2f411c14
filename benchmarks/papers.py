"""The experiments of the three papers, at the scale of this data; see docs/papers.md.

Each fit is scored on validation and test rows, and --validation chooses which are shown. If the
environment variable PAPERS_CACHE names a folder, each fit's figures are kept there and used again.
PAPERS_RECIPE=large replaces the small network by DeepID2 and ResNet-18, which need a GPU.
"""

import os
from argparse import Namespace
from contextlib import nullcontext
from functools import cache, wraps
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from data import celeba, fashion, header, row, run
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from torch import nn
from zero_shot import animals, awa_splits, fit_and_judge

from skimbal import ABNZeroShotClassifier, CostSensitiveSVC, TripletFeatureExtractor, presets

RECIPE = os.environ.get("PAPERS_RECIPE", "small")
RESNET = {"backbone": "resnet18.a1_in1k", "backbone__size": 96}
SMALL_SIZE, DEEPID2_SIZE = (28, 24), (55, 47)
N_VALIDATION = 2000


def small_network(seed, channels=3):
    """Return three convolutions and 96 features, for images of ``SMALL_SIZE``."""
    torch.manual_seed(seed)
    layers = []
    for n_in, n_out, kernel, stride in (channels, 16, 4, 2), (16, 32, 3, 2), (32, 48, 3, 1):
        convolution = nn.Conv2d(n_in, n_out, kernel, stride, bias=False)
        layers += [convolution, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 4 * 3, 96), nn.ReLU())


def resized(images, size):
    images = torch.from_numpy(images.reshape(*images.shape[:3], -1))
    images = F.interpolate(images.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)
    return images.permute(0, 2, 3, 1).contiguous().numpy()


def kept(fit):
    """Keep the array that a fit returns in PAPERS_CACHE, under the fit's settings."""

    @wraps(fit)
    def fit_or_load(data, **settings):
        if "PAPERS_CACHE" not in os.environ:
            return fit(data, **settings)
        words = (f"{name}={settings[name]}" for name in sorted(settings))
        path = Path(os.environ["PAPERS_CACHE"], f"{fit.__name__} {' '.join(words)}.npy")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, fit(data, **settings))
        return np.load(path)

    return cache(fit_or_load)


def spreads(by_seed):
    """Return each column's mean and standard deviation over the seeds, as text."""
    return [
        f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")
        for values in np.transpose(by_seed)
    ]


# Dynamic curriculum learning

# What each recipe changes in the paper's settings.
ADAMW = {"optimizer": "adamw", "lr": 0.01, "lr_scheduler": "one_cycle", "weight_decay": 0.1}
RECIPES = {"small": ADAMW | {"batch_size": 256}, "large": {"lr_scheduler": "cosine"}}
EPOCHS = {"small": 16, "large": 300}[RECIPE]

PLAIN, DCL = {"preset": "cross_entropy"}, {"preset": "dcl"}
SAMPLING = DCL | {"loss_scheduler": None}
TABLE_3 = {
    "cross-entropy": PLAIN,
    "+ sampling scheduler": SAMPLING,
    "+ triplets": DCL | {"loss_scheduler": 0.1},
    "+ loss scheduler (DCL)": DCL,
}
SPECIAL_CASES = {
    "Selective Learning": {"preset": "selective_learning"},
    "CRL": {"preset": "crl"},
}


def literal_weights(target, wanted):
    """Return the selective weights as the paper's formula has them: the minority's is always 1."""
    found = F.one_hot(target, 2).sum(0).clamp_min(1)
    wanted, found = (sizes / sizes.amin(-1, keepdim=True) for sizes in (wanted, found))
    ratio = (wanted / found).T.gather(0, target)
    return ratio.clamp_min(1) * (torch.rand_like(ratio) < ratio)


def euclidean_triplets(embedding, logits, target, *, margin, n_hard, anchors):
    """Return the easy-anchor loss of binary attributes, with plain distances of raw vectors."""
    rare = (2 * target.sum(0) <= len(target)).long()
    member = (target == rare).T
    odds = ((logits[..., 1] - logits[..., 0]) * (2 * rare - 1)).detach().T

    def top(score, allowed):
        rows = score.masked_fill(~allowed, -torch.inf).topk(n_hard).indices
        vectors = embedding.transpose(0, 1).take_along_dim(rows[..., None], 1)
        return rows, vectors.float(), allowed.gather(1, rows)

    a_row, anchor, a_ok = top(odds, member & (odds > 0))
    p_row, positive, p_ok = top(-odds, member)
    _, negative, n_ok = top(odds, ~member)
    pairs = a_ok[:, :, None] & p_ok[:, None] & (a_row[:, :, None] != p_row[:, None])
    triplets = pairs[..., None] & n_ok[:, None, None]
    gap = torch.cdist(anchor, positive)[..., None] - torch.cdist(anchor, negative)[:, :, None]
    total = ((margin + gap).relu() * triplets).sum((1, 2, 3))
    return (total / triplets.sum((1, 2, 3)).clamp_min(1)).sum()


# Readings of the paper that the library has no parameter for, and the function that each replaces.
READINGS = {
    "literal": ("skimbal._dcl._objective.selective_weights", literal_weights),
    "euclidean": ("skimbal._dcl._objective.easy_anchor_triplet_loss", euclidean_triplets),
}


@cache
def all_faces(data):
    """Return the images and labels of the training, validation and test parts, and the names."""
    X, Y, X_test, Y_test, names = celeba(data, validation=False)
    train, valid = slice(-N_VALIDATION), slice(-N_VALIDATION, None)
    return [(X[train], Y[train]), (X[valid], Y[valid]), (X_test, Y_test)], names.tolist()


@cache
def faces(data, recipe):
    """Return the three parts at the network's size, so that no step spends time on resizing."""
    size = SMALL_SIZE if recipe == "small" else DEEPID2_SIZE
    return [(resized(X, size), Y) for X, Y in all_faces(data)[0]]


def balanced_accuracies(Y, flagged):
    return (flagged.mean(0, where=Y == 1) + (~flagged).mean(0, where=Y == 0)) / 2


@kept
def face_figures(data, preset, recipe, reading=None, **settings):
    """Return balanced accuracy, the same at the prior, and AP, as (2 parts, 3, attributes)."""
    (X, Y), *parts = faces(data, recipe)
    if recipe == "small":
        settings["backbone"] = small_network(settings["random_state"])
    with patch(*READINGS[reading]) if reading else nullcontext():
        model = getattr(presets, preset)(**presets.DCL_PAPER | RECIPES[recipe] | settings).fit(X, Y)

    def judged(X, Y):
        scores = model.set_params(prior=None).decision_function(X)
        return [
            balanced_accuracies(Y, scores > 0),
            balanced_accuracies(Y, model.set_params(prior="balanced").decision_function(X) > 0),
            average_precision_score(Y, scores, average=None),
        ]

    return 100 * np.array([judged(*part) for part in parts])


def face_seeds(args, **settings):
    """Return those figures for the part that is shown, as (seeds, 3, attributes)."""
    settings = {"recipe": RECIPE, "max_epochs": EPOCHS} | settings
    figures = [face_figures(args.data, random_state=s, **settings) for s in range(args.seeds)]
    return np.array(figures)[:, 0 if args.validation else 1]


def face_table(args, methods, **shared):
    header("method", "balanced accuracy", "the same at the prior", "average precision")
    for name, settings in methods.items():
        row(name, *spreads(face_seeds(args, **shared | settings).mean(-1)))


def length(args):
    """When plain cross-entropy stops improving. Each length has its own learning-rate schedule."""
    lengths = {"small": (8, 16, 32), "large": (40, 80, 160, 300)}[RECIPE]
    face_table(args, {f"{n} epochs": {"max_epochs": n} for n in lengths}, **PLAIN)


def ablation(args):
    """Table 3, beside the special cases of table 1."""
    face_table(args, TABLE_3 | SPECIAL_CASES)


def longer(args):
    """Whether the triplets only need more time."""
    methods = {"cross-entropy": PLAIN, "sampling scheduler": SAMPLING, "DCL": DCL}
    face_table(args, methods, max_epochs=2 * EPOCHS)


def schedulers(args):
    """Table 4."""
    others = {name: {"sampling_scheduler": name} for name in ("linear", "concave", "composite")}
    face_table(args, {"convex": {}} | others, **SAMPLING)


def bands(args):
    """Figure 4: the gain over cross-entropy, by an attribute's imbalance."""
    share = all_faces(args.data)[0][0][1].mean(0)
    band = np.digitize(np.maximum(share, 1 - share) / np.minimum(share, 1 - share), [3, 9])
    names = ("under 1:3", "1:3 to 1:9", "over 1:9")
    header("method", *(f"{name} ({np.sum(band == i)})" for i, name in enumerate(names)))
    plain, at_prior, _ = face_seeds(args, **PLAIN).swapaxes(0, 1)
    values = {"cross-entropy itself": plain, "threshold at the prior": at_prior - plain}
    for name, settings in (SPECIAL_CASES | {"sampling scheduler": SAMPLING, "DCL": DCL}).items():
        values[name] = face_seeds(args, **settings)[:, 0] - plain
    for name, own in values.items():
        row(name, *spreads(np.transpose([own[:, band == i].mean(1) for i in range(len(names))])))


def dcl_choices(args):
    """What the paper leaves open, at half the length."""
    methods = {
        "no triplets": SAMPLING,
        "the preset": DCL,
        "eps = 0.01": {"loss_scheduler__eps": 0.01},
        "plain distances of raw vectors": {"reading": "euclidean"},
        "weights by the letter of the formula": {"reading": "literal"},
    }
    face_table(args, methods, max_epochs=EPOCHS // 2, **DCL)


def overhead(args):
    """The time that DCL adds to a step of the paper's size."""
    X, Y = faces(args.data, "large")[0]
    settings = presets.DCL_PAPER | {"max_epochs": 2, "random_state": 0}
    models = presets.cross_entropy(**settings), presets.dcl(**settings)
    epochs = [[min(m.fit(X[:5120], Y[:5120]).history_[:, "dur"]) for m in models] for _ in range(3)]
    plain, dcl = np.min(epochs, axis=0) * 100
    header("cross-entropy step (ms)", "DCL step (ms)", "added")
    row(plain, dcl, f"{dcl / plain - 1:.1%}")


# Triplet-CSSVM

N_MAJORITY = 900
TRIPLET_EPOCHS = 8


@cache
def pair(data, name, recipe):
    """Return two classes' images and labels: to draw training rows from, to validate, to test."""
    if name == "smiles":
        parts, names = all_faces(data)
        parts = [(X, Y[:, names.index("Smiling")] == 1) for X, Y in parts]
    else:
        (X, y), test = (
            (images[np.isin(labels, (0, 6))], labels[np.isin(labels, (0, 6))] == 6)
            for images, labels in (fashion(), fashion("t10k"))
        )
        train, valid = slice(-N_VALIDATION), slice(-N_VALIDATION, None)
        parts = (X[train], y[train]), (X[valid], y[valid]), test
    return [(resized(X, SMALL_SIZE) if recipe == "small" else X, y) for X, y in parts]


EXTRACTORS = {
    "softmax": presets.cross_entropy,
    "triplet": lambda: presets.triplet_cssvm()["feat"],
    "default": TripletFeatureExtractor,
}


@kept
def svm_figures(data, name, recipe, network, ratio, random_state, **settings):
    """Return the minority's precision, recall, F1 and AP, as (2 parts, 2 SVMs, 4)."""
    (X, y), *parts = pair(data, name, recipe)
    rng = np.random.default_rng(random_state)
    common, rare = (rng.permutation(np.flatnonzero(own)) for own in (~y, y))
    rows = np.r_[common[:N_MAJORITY], rare[: N_MAJORITY // ratio]]
    shared = {"batch_size": 64, "augment": None, "random_state": random_state}
    backbone = (
        {"backbone": small_network(random_state, X.shape[-1])} if recipe == "small" else RESNET
    )
    extractor = EXTRACTORS[network]().set_params(**backbone, **shared, **settings)
    features = extractor.fit_transform(X[rows], y[rows])
    svms = [CostSensitiveSVC(class_weight=own).fit(features, y[rows]) for own in (None, "auto")]

    def judged(svm, features, truth):
        predicted, scores = svm.predict(features), svm.decision_function(features)
        usual = precision_recall_fscore_support(truth, predicted, average="binary", zero_division=0)
        return *usual[:3], average_precision_score(truth, scores)

    held = [(extractor.transform(images), truth) for images, truth in parts]
    return 100 * np.array([[judged(svm, *part) for svm in svms] for part in held])


def svm_seeds(args, name, **settings):
    """Return those figures for the part that is shown, as (seeds, 2 SVMs, 4)."""
    settings = {"name": name, "recipe": RECIPE, "max_epochs": TRIPLET_EPOCHS} | settings
    figures = [svm_figures(args.data, random_state=s, **settings) for s in range(args.seeds)]
    return np.array(figures)[:, 0 if args.validation else 1]


def triplet_length(args):
    """When the softmax network stops improving: the SVM's average precision at 1:3."""
    lengths = 4, 8, 16
    header("data", *(f"{epochs} epochs" for epochs in lengths))
    for name in "smiles", "shirts":
        fits = [svm_seeds(args, name, network="softmax", ratio=3, max_epochs=n) for n in lengths]
        row(name, *spreads(np.transpose([figures[:, 0, 3] for figures in fits])))


def triplets(args):
    """Table 2 at each ratio: the minority's F1, and its mean recall in brackets."""
    header("data", "ratio", "softmax, SVM", "softmax, CSSVM", "triplet, SVM", "triplet, CSSVM")
    for name in "smiles", "shirts":
        for ratio in 1, 3, 6, 9:
            both = [svm_seeds(args, name, network=n, ratio=ratio) for n in ("softmax", "triplet")]
            figures = np.concatenate(both, axis=1)
            cells = zip(spreads(figures[..., 2]), figures[..., 1].mean(0), strict=True)
            row(name, f"1:{ratio}", *(f"{f1} ({recall:.0f})" for f1, recall in cells))


def triplet_choices(args):
    """The margin that the paper drops, and the library's own recipe, on smiles at 1:9."""
    networks = {
        "softmax": {"network": "softmax"},
        "the preset": {"network": "triplet"},
        "the preset with a margin of 0.2": {"network": "triplet", "margin": 0.2},
        "TripletFeatureExtractor's defaults": {"network": "default"},
    }
    header("features", "SVM: recall", "SVM: F1", "CSSVM: recall", "CSSVM: F1", "CSSVM: AP")
    for name, settings in networks.items():
        figures = svm_seeds(args, "smiles", ratio=9, **settings)
        row(name, *spreads(np.c_[figures[:, 0, 1:3], figures[:, 1, 1:]]))


# The attribute balancing network

WEIGHTS = 0, 0.1, 10, 100, 1000, 10000
ABN_SCHEDULES = {
    "small": {"freeze_epochs": 0, "max_epochs": 8, "lr": 0.03},
    # Twenty epochs of the head are about as many steps as three take on the paper's AwA2.
    "large": {"freeze_epochs": 20, "max_epochs": 25, "lr": 0.01, **RESNET},
}


@kept
def animal_figures(data, recipe, validation, random_state, **settings):
    """Return the four figures. Each seed draws five unseen classes, and three for validation."""
    arrays = np.load(data / "zero_shot/cifar_animals.npz")
    X, y, spared = arrays["X"], arrays["y"], arrays["is_test"]
    classes = np.random.default_rng(random_state).permutation(np.unique(y))
    unseen = classes[:5]
    if validation:
        rows = ~spared & ~np.isin(y, unseen)
        X, y, spared, unseen = X[rows], y[rows], np.arange(rows.sum()) % 5 == 0, classes[5:8]
    table = animals(data).loc[np.unique(y)]
    model = presets.abn(class_attributes=table, random_state=random_state, **settings)
    model.set_params(**ABN_SCHEDULES[recipe])
    if recipe == "small":
        X = resized(X, SMALL_SIZE)
        model.set_params(backbone=small_network(random_state))
    return fit_and_judge(model, X, y, unseen, spared)[:4]


@kept
def awa_figures(data, validation, default=False, **settings):
    """Return the four figures, as means over the splits."""
    figures = []
    for _, X, y, table, unseen, spared in awa_splits(Namespace(data=data, validation=validation)):
        model = ABNZeroShotClassifier() if default else presets.abn(max_epochs=6, lr=0.03)
        model.set_params(class_attributes=table, **settings)
        figures.append(fit_and_judge(model, X, y, unseen, spared)[:4])
    return np.mean(figures, axis=0)


def penalty_table(args, fit, weights=WEIGHTS, **shared):
    """Print the figures without the penalty, and what each weight adds, seed by seed."""

    def figures(weight):
        settings = shared | {"validation": args.validation, "attribute_balance": weight}
        return np.array([fit(args.data, random_state=s, **settings) for s in range(args.seeds)])

    header("attribute_balance", "unseen", "H", "H, best gamma", "area")
    row(0, *spreads(figures(0)))
    for weight in weights[1:]:
        row(f"{weight}, change", *spreads(figures(weight) - figures(0)))


def penalty(args):
    """The penalty's weight, with a backbone that trains."""
    penalty_table(args, animal_figures, weights=(0, 0.1, 10, 100, 1000), recipe=RECIPE)


def penalty_awa(args):
    """The penalty's weight on AwA's fixed features."""
    penalty_table(args, awa_figures)


def penalty_alone(args):
    """The same without the weight decay, which might hide the penalty."""
    penalty_table(args, awa_figures, weight_decay=0)


def penalty_default(args):
    """The same in the library's default model."""
    penalty_table(args, awa_figures, weights=(0, 0.1, 100, 10000), default=True)


if __name__ == "__main__":
    run(
        __doc__,
        *(length, ablation, longer, schedulers, bands, dcl_choices, overhead),
        *(triplet_length, triplets, triplet_choices),
        *(penalty, penalty_awa, penalty_alone, penalty_default),
    )
