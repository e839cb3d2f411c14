"""Which of a fit's distinct rows would give each other away."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._validation._appended import Lineage
from skimbal._validation._interpolations import interpolations
from skimbal._validation._near_copies import MOST_COPIES, near_copies, sketch, without_whole_classes
from skimbal._validation._neighbours import unite
from skimbal._validation._sample import Sample
from skimbal._validation._stratify import rarest_labels
from skimbal._validation._text_copies import text_copies


class Relatives(NamedTuple):
    """Each array has an entry for each distinct row."""

    #: A number that rows share if they are copies or near-copies beyond doubt.
    copies: NDArray
    #: One that they also share if their amounts are only suspiciously close.
    suspects: NDArray
    #: Whether a sampler made the row up, and if so from which two.
    synthetic: NDArray
    parents: NDArray


def find_relatives(sample: Sample, rows: NDArray, n_real: int) -> Relatives:
    """Relate some rows of a sample, whose rows from ``n_real`` on were appended by a sampler."""
    codes = sample.codes[rows]
    # Rows with equal values form a cell; they may differ in label, group or role.
    _, first, cells = np.unique(sample.keys[rows], return_index=True, return_inverse=True)
    points, exact = sketch(sample, rows[first])
    synthetic, parents = _synthetic(sample, rows, n_real, exact[cells])

    real = np.flatnonzero(np.bincount(cells, ~synthetic))
    real_codes = codes[first[real]]
    by_text = [text_copies(texts[rows[first[real]]]) for texts in sample.texts]
    by_file = [_same_file(files[rows[first[real]]]) for files in sample.files]
    copies = without_whole_classes(unite(np.arange(len(real)), *by_text, *by_file), real_codes)
    suspects = _unite_without_chains(copies, near_copies(points[real], real_codes))
    if _beyond_chance(suspects, points[real], real_codes):
        copies = suspects

    def for_all_rows(groups: NDArray) -> NDArray:
        by_cell = len(real) + groups.max() + np.arange(len(first))
        by_cell[real] = groups
        return by_cell[cells]

    return Relatives(for_all_rows(copies), for_all_rows(suspects), synthetic, parents)


def _synthetic(
    sample: Sample, rows: NDArray, n_real: int, exact: Tensor
) -> tuple[NDArray, NDArray]:
    labels, appended = sample.codes[rows, 0], rows >= n_real
    if sample.codes.shape[1] == 1 and n_real == len(sample):
        return interpolations(exact, labels)
    parents = np.full((len(rows), 2), -1)
    places = np.empty(len(sample), dtype=int)
    places[rows] = np.arange(len(rows))
    for label in np.unique(labels[appended]):
        made, real = appended & (labels == label), ~appended & (labels == label)
        parents[made] = places[Lineage(sample).parents(rows[made], rows[real])[0]]
    return appended, parents


def _same_file(files: NDArray) -> NDArray:
    """Group rows by their file, unless so many have it that it is a gap or a placeholder."""
    apart = (files < 0) | (np.bincount(files + 1)[files + 1] > MOST_COPIES)
    return np.where(apart, -1 - np.arange(len(files)), files)


def _unite_without_chains(copies: NDArray, near: NDArray) -> NDArray:
    """Unite two groupings; but where that chains many rows together, ``copies`` alone counts."""
    united = unite(copies, near)
    chained = (np.bincount(united)[united] > MOST_COPIES) & (np.bincount(copies)[copies] > 1)
    return unite(copies, np.where(chained, -1 - np.arange(len(near)), near))


def _beyond_chance(groups: NDArray, points: Tensor, codes: NDArray) -> bool:
    """Say whether some class of many rows has under half the groups that chance would leave it.

    Amounts with few values, such as ages, make unrelated rows look alike. Shuffling each column
    within each class leaves those as close, but parts real near-copies.
    """
    classes = rarest_labels(codes)[0]
    n_rows, n_groups = pd.Series(groups).groupby(classes).agg(["size", "nunique"]).to_numpy().T
    halved = (n_rows >= 20) & (n_groups < n_rows / 2)
    if not halved.any():
        return False
    shuffled, rng = points.numpy().copy(), np.random.default_rng(0)
    for rows in pd.Series(groups).groupby(classes).indices.values():
        shuffled[rows] = rng.permuted(shuffled[rows], axis=0)
    by_chance = pd.Series(near_copies(torch.from_numpy(shuffled), codes)).groupby(classes).nunique()
    return bool((halved & (n_groups < by_chance.to_numpy() / 2)).any())


def recur_by_nature(sample: Sample, rows: NDArray, n_copies: NDArray) -> NDArray:
    """Tell rows that new data will have again from ones that a sampler or a join has copied.

    The former have several labels, or are far commoner than the rest of their class, or come from
    columns with so few values that rows must repeat.
    """
    _, first, cells = np.unique(sample.keys[rows], return_index=True, return_inverse=True)
    total = np.bincount(cells, n_copies)[cells]
    if total.max() < 3:
        return np.zeros(len(rows), dtype=bool)
    labels = rarest_labels(sample.codes[rows])[0]
    usual = pd.Series(total).groupby(labels).transform("median").to_numpy()
    n_labels = pd.Series(labels).groupby(cells).transform("nunique").to_numpy()
    recurs = (n_labels > 1) | (total >= 20 * usual)
    if sample.texts or sample.files:  # these repeat because they are copied, but for stock ones
        return total >= np.maximum(20 * usual, 3)
    if sample.source.shape[0] <= 32:
        raw = sample.source.take(sample.source_rows[rows[first[:4096]]]).numpy()
        values = np.sort(np.nan_to_num(raw, nan=np.inf), axis=0)
        n_values = 1 + (values[1:] > values[:-1]).sum(axis=0)
        recurs = recurs | (np.log(n_values).sum() <= np.log(n_copies.sum() / 2))
    return recurs & (total >= 3)


def within(groups: NDArray, related: NDArray) -> NDArray:
    """Join the user's groups where related rows link them, unless that chains many together."""
    joined = unite(groups, related)
    return joined if len(np.unique(joined)) >= len(np.unique(groups)) / 2 else groups
