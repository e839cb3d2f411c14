"""Novelty where a class may be known by its description alone."""

import math

import numpy as np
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
    novelty: Novelty, distances: Tensor, described: NDArray, shown: NDArray, surprise: Surprise
) -> Tensor:
    """Lower the surprise of rows that fit a ``described`` class.

    They must also be no further from the fit's rows than a new class would be, unless the class has
    been ``shown`` by later examples, wherever those lay.
    """
    lowest = novelty.surprise
    for classes, least in (described & ~shown, novelty.of_new_class), (shown, 0 * lowest):
        if classes.any():
            nearest = distances[:, np.flatnonzero(classes).tolist()].amin(1)
            # Either test may fail a known row, so each gets half of the rate.
            lowest = lowest.minimum((surprise(nearest).maximum(least) - math.log(2)).relu())
    return lowest
