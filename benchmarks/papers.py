"""The experiments of the three papers, at the scale of this data; see docs/papers.md.

Each fit is scored on validation and test rows, and --validation chooses which are shown. If the
environment variable PAPERS_CACHE names a folder, each fit's figures are kept there and used again.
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
from zero_shot import animals, awa_splits, fit_and_judge

from skimbal import ABNZeroShotClassifier, CostSensitiveSVC, TripletFeatureExtractor, presets

CNN = {"backbone": "cnn", "backbone__width": 16}
RESNET = {"backbone": "resnet18.a1_in1k", "backbone__size": 96}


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

N_VALIDATION = 2000
# What each recipe changes in the paper's settings, and the length that `length` finds for it.
RECIPES = {
    "sgd": {"lr_scheduler": "cosine"},
    "constant": {"lr_scheduler": None},
    "adamw": {"lr_scheduler": "one_cycle", "optimizer": "adamw", "weight_decay": 0.1},
}
EPOCHS = {"sgd": 80, "constant": 80, "adamw": 20}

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


def linear_counts(counts, share):
    """Return class sizes whose excess over the smallest falls in proportion, not by a power."""
    return torch.lerp(counts.amin(-1, keepdim=True), counts, share)


# Readings of the paper that the library has no parameter for, and the function that each replaces.
READINGS = {
    "literal": ("skimbal._dcl._objective.selective_weights", literal_weights),
    "euclidean": ("skimbal._dcl._objective.easy_anchor_triplet_loss", euclidean_triplets),
    "linear_counts": ("skimbal._dcl._objective.target_counts", linear_counts),
}


@cache
def all_faces(data):
    """Return the images and labels of the training, validation and test parts, and the names."""
    X, Y, X_test, Y_test, names = celeba(data, validation=False)
    train, valid = slice(-N_VALIDATION), slice(-N_VALIDATION, None)
    return [(X[train], Y[train]), (X[valid], Y[valid]), (X_test, Y_test)], names.tolist()


@cache
def faces(data):
    """Return the three parts at DeepID2's size, so that no step spends time on resizing."""

    def resized(images):
        images = torch.from_numpy(images).permute(0, 3, 1, 2)
        images = F.interpolate(images, (55, 47), mode="bilinear", antialias=True)
        return images.permute(0, 2, 3, 1).contiguous().numpy()

    return [(resized(X), Y) for X, Y in all_faces(data)[0]]


def balanced_accuracies(Y, flagged):
    return (flagged.mean(0, where=Y == 1) + (~flagged).mean(0, where=Y == 0)) / 2


@kept
def face_figures(data, preset, recipe, reading=None, **settings):
    """Return balanced accuracy, the same at the prior, and AP, as (2 parts, 3, attributes)."""
    (X, Y), *parts = faces(data)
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


def face_seeds(args, recipe="sgd", **settings):
    """Return those figures for the part that is shown, as (seeds, 3, attributes)."""
    settings = {"recipe": recipe, "max_epochs": EPOCHS[recipe]} | settings
    figures = [face_figures(args.data, random_state=s, **settings) for s in range(args.seeds)]
    return np.array(figures)[:, 0 if args.validation else 1]


def face_table(args, methods, **shared):
    header("method", "balanced accuracy", "the same at the prior", "average precision")
    for name, settings in methods.items():
        row(name, *spreads(face_seeds(args, **shared | settings).mean(-1)))


def length(args):
    """When plain cross-entropy stops improving. Each length has its own learning-rate schedule."""
    lengths = {"sgd": (20, 40, 80, 160, 300), "adamw": (10, 20, 40, 80)}
    methods = {
        f"{recipe}, {epochs} epochs": {"recipe": recipe, "max_epochs": epochs}
        for recipe in lengths
        for epochs in lengths[recipe]
    }
    face_table(args, methods, **PLAIN)


def ablation(args):
    """Table 3, beside the special cases of table 1 and the library's own loss."""
    own = {"balanced softmax": PLAIN | {"loss": "balanced_softmax"}}
    face_table(args, TABLE_3 | SPECIAL_CASES | own)


def ablation_300(args):
    """Table 3 with the paper's number of epochs."""
    face_table(args, TABLE_3, max_epochs=300)


def ablation_adamw(args):
    """Table 3 with the library's optimizer."""
    face_table(args, TABLE_3, recipe="adamw")


def schedulers(args):
    """Table 4."""
    others = {name: {"sampling_scheduler": name} for name in ("linear", "concave", "composite")}
    last = {"linear in the sizes": others["linear"] | {"reading": "linear_counts"}}
    face_table(args, {"convex": {}} | others | last, **SAMPLING)


def bands(args):
    """Figure 4: the gain over cross-entropy, by an attribute's imbalance."""
    share = faces(args.data)[0][1].mean(0)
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
    """What the paper leaves open."""
    methods = {
        "no triplets": SAMPLING,
        "the preset": DCL,
        "eps = 0.01": {"loss_scheduler__eps": 0.01},
        "eps = 1": {"loss_scheduler__eps": 1.0},
        "plain distances of raw vectors": {"reading": "euclidean"},
        "weights by the letter of the formula": {"reading": "literal"},
        "a constant learning rate": {"recipe": "constant"},
    }
    face_table(args, methods, **DCL)


def overhead(args):
    """The time that DCL adds to a step of the paper's size."""
    X, Y = faces(args.data)[0]
    settings = presets.DCL_PAPER | {"max_epochs": 2, "random_state": 0}
    models = presets.cross_entropy(**settings), presets.dcl(**settings)
    epochs = [[min(m.fit(X[:5120], Y[:5120]).history_[:, "dur"]) for m in models] for _ in range(3)]
    plain, dcl = np.min(epochs, axis=0) * 100
    header("cross-entropy step (ms)", "DCL step (ms)", "added")
    row(plain, dcl, f"{dcl / plain - 1:.1%}")


# Triplet-CSSVM

N_MAJORITY = 900
BACKBONES = {"smiles": RESNET, "shirts": CNN}
TRIPLET_EPOCHS = {"smiles": 8, "shirts": 16}


@cache
def pair(data, name):
    """Return two classes' images and labels: to draw training rows from, to validate, to test."""
    if name == "smiles":
        parts, names = all_faces(data)
        return [(X, Y[:, names.index("Smiling")] == 1) for X, Y in parts]
    (X, y), test = (
        (images[np.isin(labels, (0, 6))], labels[np.isin(labels, (0, 6))] == 6)
        for images, labels in (fashion(), fashion("t10k"))
    )
    train, valid = slice(-N_VALIDATION), slice(-N_VALIDATION, None)
    return (X[train], y[train]), (X[valid], y[valid]), test


EXTRACTORS = {
    "softmax": presets.cross_entropy,
    "triplet": lambda: presets.triplet_cssvm()["feat"],
    "default": TripletFeatureExtractor,
}


@kept
def svm_figures(data, name, network, ratio, random_state, **settings):
    """Return the minority's precision, recall, F1 and AP, as (2 parts, 2 SVMs, 4)."""
    (X, y), *parts = pair(data, name)
    rng = np.random.default_rng(random_state)
    common, rare = (rng.permutation(np.flatnonzero(own)) for own in (~y, y))
    rows = np.r_[common[:N_MAJORITY], rare[: N_MAJORITY // ratio]]
    shared = {"batch_size": 64, "augment": None, "random_state": random_state}
    extractor = EXTRACTORS[network]().set_params(**BACKBONES[name], **shared, **settings)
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
    settings = {"name": name, "max_epochs": TRIPLET_EPOCHS[name]} | settings
    figures = [svm_figures(args.data, random_state=s, **settings) for s in range(args.seeds)]
    return np.array(figures)[:, 0 if args.validation else 1]


def triplet_length(args):
    """When the softmax network stops improving: the SVM's average precision at 1:3."""
    lengths = 4, 8, 16, 32
    header("data", *(f"{epochs} epochs" for epochs in lengths))
    for name in BACKBONES:
        fits = [svm_seeds(args, name, network="softmax", ratio=3, max_epochs=n) for n in lengths]
        row(name, *spreads(np.transpose([figures[:, 0, 3] for figures in fits])))


def triplets(args):
    """Table 2 at each ratio: the minority's F1, and its mean recall in brackets."""
    header("data", "ratio", "softmax, SVM", "softmax, CSSVM", "triplet, SVM", "triplet, CSSVM")
    for name in BACKBONES:
        for ratio in 1, 3, 6, 9:
            both = [svm_seeds(args, name, network=n, ratio=ratio) for n in ("softmax", "triplet")]
            figures = np.concatenate(both, axis=1)
            cells = zip(spreads(figures[..., 2]), figures[..., 1].mean(0), strict=True)
            row(name, f"1:{ratio}", *(f"{f1} ({recall:.0f})" for f1, recall in cells))


def triplet_choices(args):
    """Other readings of the paper, and the library's own recipe, on smiles at the paper's 1:3."""
    frozen = {"freeze_epochs": 1, "max_epochs": 1, "backbone__pooling": None}
    networks = {
        "ImageNet's, as they are": {"network": "softmax", **frozen},
        "softmax": {"network": "softmax"},
        "the preset": {"network": "triplet"},
        "triplets straight from ImageNet": {"network": "triplet", "pretrain_epochs": 0},
        "the preset with a margin of 0.2": {"network": "triplet", "margin": 0.2},
        "TripletFeatureExtractor's defaults": {"network": "default"},
    }
    header("features", "SVM: recall", "SVM: F1", "CSSVM: recall", "CSSVM: F1", "CSSVM: AP")
    for name, settings in networks.items():
        figures = svm_seeds(args, "smiles", ratio=3, **settings)
        row(name, *spreads(np.c_[figures[:, 0, 1:3], figures[:, 1, 1:]]))


# The attribute balancing network

WEIGHTS = 0, 0.1, 10, 100, 1000, 10000
# Twenty epochs of the head are about as many steps as three take on the paper's AwA2.
ABN_SCHEDULE = {"freeze_epochs": 20, "max_epochs": 25, "lr": 0.01}


@kept
def animal_figures(data, validation, random_state, **settings):
    """Return the four figures. Each seed draws five unseen classes, and three for validation."""
    arrays = np.load(data / "zero_shot/cifar_animals.npz")
    X, y, spared = arrays["X"], arrays["y"], arrays["is_test"]
    classes = np.random.default_rng(random_state).permutation(np.unique(y))
    unseen = classes[:5]
    if validation:
        rows = ~spared & ~np.isin(y, unseen)
        X, y, spared, unseen = X[rows], y[rows], np.arange(rows.sum()) % 5 == 0, classes[5:8]
    table = animals(data).loc[np.unique(y)]
    model = presets.abn(class_attributes=table, random_state=random_state, **RESNET, **settings)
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
    penalty_table(args, animal_figures, **ABN_SCHEDULE)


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
        *(length, ablation, ablation_300, ablation_adamw, schedulers, bands, dcl_choices, overhead),
        *(triplet_length, triplets, triplet_choices),
        *(penalty, penalty_awa, penalty_alone, penalty_default),
    )
