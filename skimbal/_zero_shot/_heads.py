"""Solving an attribute network's head in closed form, and choosing its hidden layer."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._inputs import curriculum_weights, draw_rows, robust_statistics
from skimbal._params import or_auto
from skimbal._training import Rows
from skimbal._zero_shot._closed_form import (
    SHRINKAGE,
    Discriminant,
    centre_mixtures,
    class_folds,
    discriminant,
    left_out_residuals,
    nearest_centre_accuracy,
    ridge_map,
)
from skimbal._zero_shot._network import AttributeNetwork, FeatureMap

HIDDEN = ("linear", "magnitude", "rbf")
# The ridge penalty, for descriptions of unit length.
_RIDGE = 0.4
# Texts of unseen classes vary in directions that the seen ones hardly use.
_TEXT_SHRINKAGE = 0.6
_MOST_CENTRES, _ROWS_PER_CENTRE = 1024, 8
# With fewer seen classes, holding some out says nothing about the hidden layer.
_FEWEST_TO_CHOOSE = 6
# Trials that each hold out a fifth of the classes; with many classes, fewer say as much.
_MOST_TRIALS, _HELD_OUT_IN_ALL = 60, 1200
_MOST_CHOOSING, _WIDEST_WHITENED = 40_000, 256

#: From a mask of seen classes to every class's scaled description.
Describe = Callable[[NDArray], Tensor]


def solve_head(
    backbone: nn.Module,
    features: Rows,
    descriptions: Tensor,
    described: bool,
    hidden: str,
    per_column: bool,
    shared: NDArray | None,
) -> AttributeNetwork:
    """Return a network whose head is solved for these features of its backbone.

    ``shared`` says which feature each attribute is, if that is known.
    """
    layer = _fit_feature_map(hidden, per_column, features)
    amount = SHRINKAGE if shared is None else _TEXT_SHRINKAGE
    mean, projection, centres = _discriminant(layer, features, described, amount)
    n_classes, n_attributes = descriptions.shape
    only_text = hidden == "linear" and shared is not None and len(shared) == layer.n_out
    if shared is None and described and n_attributes == layer.n_out:
        shared = np.arange(n_attributes)  # descriptions may be embeddings like the rows
    solved = AttributeNetwork(
        backbone, n_attributes, n_classes, layer.settings, projection.shape[1], by_angle=only_text
    )
    own, direct = (
        descriptions[: len(centres)],
        torch.zeros(solved.weight.shape, dtype=torch.float64),
    )
    if shared is not None and hidden == "linear":  # each description points at its class
        direct = (projection / layer.spread.cpu()[:, None])[shared].T
        wanted, offered = (left_out_residuals(t, own, _RIDGE) for t in (centres, own @ direct.T))
        direct *= ((wanted * offered).sum() / offered.square().sum().clamp_min(1e-30)).clamp_min(0)
    rest = centres - own @ direct.T
    state = {"mean": mean, "projection": projection, "descriptions": descriptions}
    solved.load_state_dict(state | {"weight": direct + ridge_map(rest, own, _RIDGE)}, strict=False)
    solved.feature_map, solved.centres = layer, centres
    if described:  # errors are largest where classes differ, so their mean would understate them
        solved.variance = 2 * float(left_out_residuals(rest, own, _RIDGE).square().mean()) + 1e-12
    return solved


def choose_feature_map(
    features: Rows,
    describe: Describe | None,
    hidden: str,
    rng: np.random.Generator,
    shared: NDArray | None,
) -> tuple[str, bool]:
    """Return the hidden layer and scaling under which classes are told apart best."""
    n_classes = features.codes.max() + 1
    if shared is not None and hidden in ("auto", "linear"):
        # Only this layer keeps texts where descriptions point. Other columns have other units.
        return "linear", len(shared) < features.shape[1]
    if describe is None or n_classes < _FEWEST_TO_CHOOSE:
        return or_auto(hidden, "rbf" if describe is None else "linear"), True
    if hidden == "auto" and _shares_their_space(features, describe(np.ones(n_classes, bool))):
        return "linear", False
    choices = product(HIDDEN if hidden == "auto" else [hidden], (False, True))
    n_trials = int(np.clip(_HELD_OUT_IN_ALL * 5 / n_classes, 5, _MOST_TRIALS))
    folds = class_folds(n_classes, n_trials, rng, least=2)
    held = np.stack([np.flatnonzero(fold) for fold in folds])
    mixtures = torch.stack([centre_mixtures(describe(~f)[:n_classes], f, _RIDGE) for f in folds])
    rows = features.subsample_per_class(max(_MOST_CHOOSING // n_classes, 200))
    return max(
        choices,
        key=lambda choice: _merit(
            _fit_feature_map(choice[0], choice[1], rows), rows, held, mixtures
        ),
    )


def _merit(layer: FeatureMap, rows: Rows, held: NDArray, mixtures: Tensor) -> float:
    """Return the sum of the accuracies among seen classes and among held-out ones.

    Where descriptions say little, the second alone could favour a layer that loses the first.
    """
    # Some rows are fitted and others judged, or wide layers would seem better than they are.
    judged = np.zeros(len(rows), dtype=bool)
    judged[replace(rows, index=np.arange(len(rows))).subsample_per_class(100).index[::2]] = True
    judged = np.isin(rows.groups, rows.groups[judged & _first_of_group(rows)])
    judged &= np.isin(rows.codes[:, 0], rows.codes[~judged, 0])
    mean, projection, centres = _discriminant(layer, rows[~judged])
    rows = rows[judged]
    if not len(rows):
        return 0.0
    chunks = map(layer, rows.source.chunks(rows.index))
    points = (torch.cat(list(chunks)).cpu() - mean) @ projection
    codes, everyone = rows.codes[:, 0], np.arange(len(centres))[None]
    seen = nearest_centre_accuracy(points, codes, everyone, centres[None])
    return seen + nearest_centre_accuracy(points, codes, held, mixtures @ centres)


def _shares_their_space(features: Rows, descriptions: Tensor) -> bool:
    """Say whether descriptions point the same way as their classes' rows."""
    if descriptions.shape[1] != features.shape[1]:
        return False
    sample = features.subsample_per_class(20)
    x = sample.features().double()
    cosines = torch.cosine_similarity(x - x.mean(0), descriptions[sample.y])
    return float(cosines.mean()) > 0.15


def _first_of_group(rows: Rows) -> NDArray:
    return np.isin(np.arange(len(rows)), np.unique(rows.groups, return_index=True)[1])


def _discriminant(
    layer: FeatureMap, rows: Rows, whole: bool = False, amount: float = SHRINKAGE
) -> Discriminant:
    metric = None
    if layer.hidden == "rbf":  # shrink in the kernel's own space, as a kernel machine does
        metric = layer.nearness(layer.centres.double()).cpu() + 1e-4 * torch.eye(layer.n_out)
    codes, weights = torch.from_numpy(rows.codes[:, 0]), torch.from_numpy(rows.weights)
    chunks = map(layer, rows.source.chunks(rows.index))
    return discriminant(chunks, codes, weights, metric, whole, amount)


def _fit_feature_map(hidden: str, per_column: bool, rows: Rows) -> FeatureMap:
    width = rows.source.shape[0]
    size = min(len(rows), _MOST_CENTRES * _ROWS_PER_CENTRE, max(256, 2**23 // width))
    weights = curriculum_weights(rows.codes, rows.weights, 0)
    rng = np.random.default_rng(0)
    sample = rows.source.take(rows.index[np.unique(draw_rows(weights, size, rng))])
    values = sample.numpy(force=True)
    median, spread, _ = robust_statistics(
        np.sort(values[:: 1 + len(values) // 2048], axis=0), np.ptp(values / 2, axis=0)
    )
    if not per_column:
        spread[:] = np.sqrt(values.var(axis=0, dtype=np.float64).mean()) or 1
    n_centres = min(_MOST_CENTRES, max(len(sample) // 4, 1)) if hidden == "rbf" else 0
    whitens = hidden == "magnitude" and width <= _WIDEST_WHITENED
    layer = FeatureMap(width, hidden, per_column, n_centres, whitens).float()
    layer.median, layer.spread = torch.from_numpy(median), torch.from_numpy(spread)
    layer.to(sample.device)
    if n_centres:
        layer.centres = _centres(layer.scale(sample), n_centres, rng)
    if whitens:
        layer.whitening = _whitening(layer.scale(sample))
    return layer


def _whitening(sample: Tensor) -> Tensor:
    """Return the ZCA map, which leaves of each column what the others do not account for."""
    values, vectors = torch.linalg.eigh(torch.atleast_2d(sample.double().T.cov(correction=0)))
    floor = 0.01 * values.mean().clamp_min(1e-12)
    return ((vectors * (values.clamp_min(0) + floor).rsqrt()) @ vectors.T).float()


def _centres(sample: Tensor, n_centres: int, rng: np.random.Generator) -> Tensor:
    """Return means of neighbouring rows. Each has several, so that no row is stored as it is."""
    seeds = sample[rng.permutation(len(sample))[:n_centres]]
    neighbours = torch.cdist(seeds, sample).topk(min(3, len(sample)), largest=False).indices
    return sample[neighbours].mean(1)
