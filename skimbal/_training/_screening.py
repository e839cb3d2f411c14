"""Which columns of a wide table tell about the classes, as each member's own rows show."""

import numpy as np
import torch
from numpy.typing import NDArray

from skimbal._device import CPU
from skimbal._training._batches import Rows, iterate

# Columns that show nothing by themselves may still interact, so together they count as this many.
_BENEFIT_OF_DOUBT = 4
# Among about this many features or fewer, the models find such interactions, and screening fades.
_FEW = 64
# A column's true effect, as a variance in units of its noise, and the effect that counts half.
_EFFECTS, _HALF = np.r_[0, 3.0 ** np.arange(-1, 7)], 8
_MOST_ROWS = 1000


def column_relevance(rows: Rows) -> NDArray:
    """Return (members, features) in (0, 1]. It is even where no column stands out from noise.

    A member reads no row that it is judged on, so held-out scores stay honest.
    """
    evidence = [_shrunk(*test) for j in range(rows.codes.shape[1]) for test in _tests(rows, j)]
    width = rows.shape[1]
    relevance = np.max(evidence, axis=0) + _BENEFIT_OF_DOUBT / width + (_FEW / width) ** 4
    return relevance / relevance.max(axis=1, keepdims=True)


def _tests(rows: Rows, attribute: int) -> list[tuple[NDArray, int]]:
    """Return chi-squares and their degrees of freedom, for the values and for their magnitudes."""
    labels = rows.codes[:, attribute]
    _, independent = np.unique(rows.groups * (labels.max() + 2) + labels, return_index=True)
    independent.sort()
    classes = range(max(labels.max() + 1, 2))
    kept = [independent[labels[independent] == c][:_MOST_ROWS] for c in classes]
    counts = np.stack([rows.members[own].sum(axis=0) for own in kept])[..., None]
    *sums, squares = np.stack([_moments(rows[own]) for own in kept], axis=1)
    sizes, total = counts.clip(1), counts.sum(axis=0).clip(1)
    tests = []
    for own in sums:
        means, overall = own / sizes, own.sum(axis=0) / total
        # The larger variance keeps one odd value in a rare class from passing for a pattern.
        variance = np.maximum(squares / sizes - means**2, squares.sum(axis=0) / total - overall**2)
        chi_squares = (counts * (means - overall) ** 2 / (variance + 1e-6)).sum(axis=0)
        tests.append((chi_squares, len(classes) - 1))
    return tests


def _moments(rows: Rows) -> NDArray:
    """Return each member's sums of the features, their magnitudes and their squares."""
    sums = torch.zeros(3, rows.members.shape[1], rows.shape[1], dtype=torch.float32)
    for x, members in iterate(rows, 256, CPU, rows.members):
        for total, values in zip(sums, (x, x.abs(), x.square()), strict=True):
            total += members.T.to(x) @ values
    return sums.numpy()


def _shrunk(chi_squares: NDArray, n_degrees: int) -> NDArray:
    """Return how much each column counts, by empirical Bayes: EM finds how common effects are."""
    result = []
    for own in chi_squares:
        likelihood = -(own[:, None] / (1 + _EFFECTS) + n_degrees * np.log1p(_EFFECTS)) / 2
        likelihood = np.exp(likelihood - likelihood.max(axis=1, keepdims=True))
        prior = np.ones(len(_EFFECTS))
        for _ in range(50):
            prior = prior * (1 / (likelihood @ prior) @ likelihood) / len(own) + 1e-9
        result.append(likelihood @ (prior * _EFFECTS / (_EFFECTS + _HALF)) / (likelihood @ prior))
    return np.array(result)
