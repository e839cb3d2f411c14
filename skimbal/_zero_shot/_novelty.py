"""Novelty where a class may be known by its description alone."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._novelty import Novelty, Surprise
from skimbal._zero_shot._rehearsal import Rehearsal


def fit_surprise(rehearsals: list[Rehearsal]) -> Surprise:
    """Learn how far the rows of held-out classes lie from where their descriptions put them."""
    found, weights = [np.empty(0)], [np.empty(0)]
    for rehearsal in rehearsals:
        rows = np.flatnonzero(rehearsal.held[rehearsal.codes])
        codes = rehearsal.codes[rows]
        found.append(rehearsal.distances[rows, codes])
        weights.append(1 / np.bincount(codes)[codes])
    return Surprise.fit(np.concatenate(found), np.concatenate(weights))


def with_descriptions(
    novelty: Novelty, distances: Tensor, described: NDArray, surprise: Surprise
) -> Tensor:
    """Lower the surprise of rows that fit a ``described`` class and could be of a further one."""
    if not described.any():
        return novelty.surprise
    nearest = distances[:, np.flatnonzero(described).tolist()].amin(1)
    # Either test may fail a known row, so each gets half of the rate.
    as_described = torch.maximum(surprise(nearest), novelty.of_new_class) - math.log(2)
    return novelty.surprise.minimum(as_described.relu())
