"""Stratified folds and hold-outs, for any number of attributes."""

import numpy as np
from numpy.typing import NDArray

# A class with fewer rows than this is never held out.
_SMALLEST_HELD_OUT = 3


def rarest_labels(codes: NDArray) -> tuple[NDArray, NDArray]:
    """Return a number for each row's rarest label, and how many rows have that label."""
    labels = codes + 1 + np.arange(codes.shape[1]) * (codes.max() + 2)
    sizes = np.where(codes < 0, len(codes) + 1, np.bincount(labels.ravel())[labels])
    return labels[np.arange(len(codes)), sizes.argmin(axis=1)], sizes.min(axis=1)


def is_common(codes: NDArray) -> NDArray:
    """Mark the rows of the commonest classes, which together fill at least half of all."""
    sizes = rarest_labels(codes)[1]
    return sizes >= np.quantile(sizes, 0.5, method="higher")


def _stratified_order(codes: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    """Shuffle rows within their rarest label; return the order, places in it and its sizes."""
    rarest, sizes = rarest_labels(codes)
    order = np.lexsort((rng.random(len(codes)), rarest))
    place = np.arange(len(codes)) - np.searchsorted(rarest[order], rarest[order])
    return order, place, sizes[order]


def assign_folds(
    codes: NDArray, n_folds: int, rng: np.random.Generator, smallest: int = _SMALLEST_HELD_OUT
) -> NDArray:
    """Give each row a stratified fold, or -1 if its class has fewer than ``smallest`` rows."""
    order, _, size = _stratified_order(codes, rng)
    folds = np.empty(len(codes), dtype=np.int64)
    folds[order] = np.where(size < smallest, -1, np.arange(len(codes)) % n_folds)
    return folds


def hold_out(codes: NDArray, fraction: float, rng: np.random.Generator) -> NDArray:
    """Mark a stratified share of the rows, leaving every class at least one."""
    order, place, size = _stratified_order(codes, rng)
    crosses = np.floor((place + 1) * fraction + 0.5) > np.floor(place * fraction + 0.5)
    held = np.empty(len(codes), dtype=bool)
    held[order] = crosses & (place > 0) & (size >= _SMALLEST_HELD_OUT)
    return held
