"""Solving an attribute network's head in closed form, and choosing its hidden layer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._inputs import curriculum_weights, draw_rows, robust_statistics
from skimbal._params import or_auto
from skimbal._solvers._zero_shot import (
    Discriminant,
    centre_mixtures,
    class_folds,
    discriminant,
    nearest_centre_accuracy,
    ridge_map,
)
from skimbal._training import Rows
from skimbal.estimators._attribute_network import AttributeNetwork, View, ViewPlan
from skimbal.estimators._job import thin

HIDDEN = ("linear", "magnitude", "rbf")
# The ridge penalty, for descriptions of unit length.
_RIDGE = 0.4
_MOST_CENTRES, _ROWS_PER_CENTRE = 1024, 8
# With fewer seen classes, holding some out says nothing about the hidden layer.
_FEWEST_TO_CHOOSE = 6
# Trials that each hold out a fifth of the classes; with many classes, fewer say as much.
_MOST_TRIALS, _HELD_OUT_IN_ALL = 60, 1200
_MOST_CHOOSING = 40_000

#: From a mask of seen classes to every class's scaled description.
Describe = Callable[[NDArray], Tensor]


def solve_head(
    network: AttributeNetwork, features: Rows, descriptions: Tensor, plan: ViewPlan
) -> AttributeNetwork:
    """Return a network with the same backbone, and a head that is solved for these features."""
    view = _fit_view(plan, features)
    mean, projection, centres = _discriminant(view, features)
    solved = replace(network.plan, view=view.plan, rank=projection.shape[1]).build(network.backbone)
    weight = ridge_map(centres, descriptions[: len(centres)], _RIDGE)
    state = {"mean": mean, "projection": projection, "weight": weight, "descriptions": descriptions}
    solved.load_state_dict(state, strict=False)
    solved.view = view
    return solved


def choose_view(
    features: Rows, describe: Describe | None, hidden: str, rng: np.random.Generator
) -> ViewPlan:
    """Return the hidden layer and scaling under which held-out classes are told apart best."""
    n_classes = features.codes.max() + 1
    if describe is None or n_classes < _FEWEST_TO_CHOOSE:
        return ViewPlan(or_auto(hidden, "rbf" if describe is None else "linear"), per_column=True)
    plans = [
        ViewPlan(name, per_column)
        for name in (HIDDEN if hidden == "auto" else [hidden])
        for per_column in (False, True)
    ]
    n_trials = int(np.clip(_HELD_OUT_IN_ALL * 5 / n_classes, 5, _MOST_TRIALS))
    folds = class_folds(n_classes, n_trials, rng, least=2)
    held = np.stack([np.flatnonzero(fold) for fold in folds])
    mixtures = torch.stack([centre_mixtures(describe(~f)[:n_classes], f, _RIDGE) for f in folds])
    rows = thin(features, max(_MOST_CHOOSING // n_classes, 200))
    return max(plans, key=lambda plan: _unseen_accuracy(plan, rows, held, mixtures))


def _unseen_accuracy(plan: ViewPlan, rows: Rows, held: NDArray, mixtures: Tensor) -> float:
    view = _fit_view(plan, rows)
    # Some rows are fitted and others judged, or wide layers would seem better than they are.
    judged = np.zeros(len(rows), dtype=bool)
    judged[thin(replace(rows, index=np.arange(len(rows))), 100).index[::2]] = True
    judged &= np.isin(rows.codes[:, 0], rows.codes[~judged, 0])
    mean, projection, centres = _discriminant(view, rows[~judged])
    rows = rows[judged]
    if not len(rows):
        return 0.0
    chunks = map(view, rows.source.chunks(rows.index))
    points = (torch.cat(list(chunks)).cpu() - mean) @ projection
    return nearest_centre_accuracy(points, rows.codes[:, 0], held, mixtures @ centres)


def _discriminant(view: View, rows: Rows) -> Discriminant:
    metric = None
    if view.plan.hidden == "rbf":  # shrink in the kernel's own space, as a kernel machine does
        metric = view.nearness(view.centres.double()).cpu() + 1e-4 * torch.eye(view.n_out)
    codes, weights = torch.from_numpy(rows.codes[:, 0]), torch.from_numpy(rows.weights)
    return discriminant(map(view, rows.source.chunks(rows.index)), codes, weights, metric)


def _fit_view(plan: ViewPlan, rows: Rows) -> View:
    width = rows.source.shape[0]
    size = min(len(rows), _MOST_CENTRES * _ROWS_PER_CENTRE, max(256, 2**23 // width))
    weights = curriculum_weights(rows.codes, rows.weights, 0)
    rng = np.random.default_rng(0)
    sample = rows.source.take(rows.index[np.unique(draw_rows(weights, size, rng))])
    values = sample.numpy(force=True)
    median, spread, _ = robust_statistics(
        values[:: 1 + len(values) // 2048], np.ptp(values / 2, axis=0)
    )
    if not plan.per_column:
        spread[:] = np.sqrt(values.var(axis=0, dtype=np.float64).mean()) or 1
    view = View(ViewPlan(plan.hidden, plan.per_column), width)
    view.median, view.spread = torch.from_numpy(median), torch.from_numpy(spread)
    view.to(sample.device)
    if plan.hidden == "rbf":
        view.centres = _centres(view.scale(sample), rng)
        view.n_out = len(view.centres)
        view.plan = replace(view.plan, n_centres=view.n_out)
    return view


def _centres(sample: Tensor, rng: np.random.Generator) -> Tensor:
    """Return means of neighbouring rows. Each has several, so that no row is stored as it is."""
    n_centres = min(_MOST_CENTRES, max(len(sample) // 4, 1))
    seeds = sample[rng.permutation(len(sample))[:n_centres]]
    neighbours = torch.cdist(seeds, sample).topk(min(3, len(sample)), largest=False).indices
    return sample[neighbours].mean(1)
