"""Internal splits that keep related rows on one side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from skimbal._inputs._items import as_array
from skimbal._inputs._relatives import interpolations, join, near_copies, sketch
from skimbal._inputs._rows import count_copies, merge_rows
from skimbal._inputs._sources import Source

# A class with fewer groups of rows than this is never held out.
_SMALLEST_HELD_OUT = 3
# With this many members, each row is held out from one. Fewer hold out a fraction each.
_FEWEST_FOLDS = 4
# Only the last of a splitter's splits are used.
_MOST_SPLITS = 16
# A row that recurs by nature is dealt to the folds in up to this many parts.
_MOST_PARTS = 32
_TRAINS, _TESTS = 1, -1


@dataclass
class Splitter:
    """The distinct rows of a fit, in the order of their hashes, and how they may be split."""

    #: Positions among the rows that were given.
    index: NDArray
    codes: NDArray
    weights: NDArray
    #: A number that related rows share, which stay on one side of any split.
    groups: NDArray
    #: Interpolated rows are never held out, nor trained on without both of their parents.
    synthetic: NDArray
    parents: NDArray
    #: Each row's part in each split of the user's ``cv``, if there is one.
    roles: NDArray | None
    #: How many rows are left when near-copies count as one.
    n_independent: int
    #: Whether the groups were given or are many rows' near-copies, and not just a precaution.
    grouped: bool

    @classmethod
    def for_data(
        cls,
        keys: NDArray,
        codes: NDArray,
        weights: NDArray,
        source: Source,
        rows: NDArray,
        columns: NDArray,
        groups: NDArray | None,
        roles: NDArray | None,
    ) -> Self:
        """Merge equal rows and find related ones, by some ``columns`` of ``rows`` in ``source``."""
        told = [part.reshape(len(keys), -1) for part in (groups, roles) if part is not None]
        amounts = np.c_[weights, count_copies(weights)]
        index, amounts = merge_rows(keys, np.concatenate([codes, *told], axis=1), amounts)
        merged, copies = amounts[:, 0].copy(), count_copies(amounts[:, 1])
        _, first, cells = np.unique(keys[index], return_index=True, return_inverse=True)
        synthetic, parents = np.zeros(len(index), dtype=bool), np.full((len(index), 2), -1)
        if roles is not None:  # the user's splitter decides
            alone = np.arange(len(index)) if groups is None else groups[index]
            return cls(
                index,
                codes[index],
                merged,
                alone,
                synthetic,
                parents,
                roles[index],
                len(index),
                True,
            )

        points, exact = sketch(source, rows[index[first]], columns)
        if codes.shape[1] == 1:
            synthetic, parents = interpolations(exact[cells], codes[index, 0])
        real = ~synthetic[first]
        related = len(first) + np.arange(len(first))
        related[real] = near_copies(points[real], codes[index[first[real]]])
        n_independent, related = len(np.unique(related)), related[cells]

        recurs = _recurs_by_nature(cells, codes[index], copies, source, rows[index[first]])
        n_parts = np.where(recurs & (groups is None), np.minimum(copies, _MOST_PARTS), 1).astype(
            int
        )
        part_of = np.repeat(np.arange(len(index)), n_parts)
        related = np.where(
            recurs[part_of], related.max() + 1 + np.arange(len(part_of)), related[part_of]
        )
        parents = np.where(parents < 0, -1, (np.cumsum(n_parts) - 1)[parents])[part_of]
        index, merged = index[part_of], (merged / n_parts)[part_of]
        if groups is not None:
            related = _within(groups[index], related)
        copied = n_independent < len(first) / 2
        n_independent, grouped = (
            n_independent if copied else len(index),
            copied or groups is not None,
        )
        return cls(
            index,
            codes[index],
            merged,
            related,
            synthetic[part_of],
            parents,
            None,
            n_independent,
            grouped,
        )

    @property
    def n_splits(self) -> int:
        """How many splits the user's ``cv`` has; 0 without one."""
        return 0 if self.roles is None else self.roles.shape[1]

    def by_class(self) -> Self:
        """Return a splitter that holds out whole classes."""
        return replace(self, groups=self.codes[:, 0], codes=np.zeros_like(self.codes))

    def split(
        self, n_members: int, fraction: float, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """Return which rows each member trains on, and which it is judged by.

        An ensemble loses no rows: each is held out from one member and trains the others.
        """
        if self.roles is not None:
            roles = self.roles[:, np.arange(-n_members, 0) % self.n_splits]
            trains, tests = roles == _TRAINS, roles == _TESTS
            for own, judged in (
                zip(trains.T, tests.T, strict=True) if self.codes.shape[1] == 1 else ()
            ):
                judged &= np.isin(
                    self.codes[:, 0], self.codes[own, 0]
                )  # only by classes it has met
            return trains, tests
        if n_members > 1:
            n_folds = (
                n_members if n_members >= _FEWEST_FOLDS else max(_FEWEST_FOLDS, round(1 / fraction))
            )
            held = self.folds(n_folds, rng)[:, None] == np.arange(n_members)
        else:
            held = self._by_group(lambda codes: hold_out(codes, fraction, rng), False)[:, None]
        orphaned = held[self.parents].any(axis=1) | (self.parents < 0).any(axis=1, keepdims=True)
        return ~np.where(self.synthetic[:, None], orphaned, held), held

    def folds(self, n_folds: int, rng: np.random.Generator) -> NDArray:
        """Give each row a fold, or -1 if it is not to be held out."""
        if self.roles is not None:
            tested = self.roles == _TESTS
            return np.where(tested.any(axis=1), tested.argmax(axis=1), -1)
        return self._by_group(lambda codes: assign_folds(codes, n_folds, rng), -1)

    def _by_group(self, assign: Callable[[NDArray], NDArray], otherwise: int) -> NDArray:
        """Give each group what ``assign`` gives the labels of its rarest row."""
        real = np.flatnonzero(~self.synthetic)
        real = real[np.argsort(_rarest_labels(self.codes[real])[1], kind="stable")]
        _, first, inverse = np.unique(self.groups[real], return_index=True, return_inverse=True)
        order = np.argsort(real[first])  # so that the groups' names play no part
        assigned = assign(self.codes[real[first[order]]])[np.argsort(order)]
        result = np.full(len(self.index), otherwise, dtype=assigned.dtype)
        result[real] = assigned[inverse]
        return result


def read_groups(groups: Any, n_rows: int) -> NDArray | None:
    """Return a number for each row's group. A row with no group is a group of its own."""
    if groups is None:
        return None
    groups = as_array(groups)
    if groups.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {groups.shape}, but X has {n_rows} rows.")
    numbers = pd.factorize(groups.ravel(), sort=True)[0]
    return np.where(numbers < 0, n_rows + np.arange(n_rows), numbers)


def read_roles(cv: Any, X: Any, y: Any, groups: NDArray | None, n_rows: int) -> NDArray | None:
    """Return whether each row trains or tests in each of a scikit-learn splitter's splits."""
    if cv is None:
        return None
    y = as_array(y)
    if isinstance(cv, int) and groups is not None and y.ndim == 1:
        cv = StratifiedGroupKFold(cv)
    X = X if hasattr(X, "shape") else np.empty((n_rows, 0))
    splits = list(check_cv(cv, y if y.ndim == 1 else None, classifier=True).split(X, y, groups))
    if not splits:
        raise ValueError("cv gave no splits. A generator serves only one fit: make it a list.")
    roles = np.zeros((n_rows, len(splits[-_MOST_SPLITS:])), dtype=np.int8)
    for column, (train, test) in zip(roles.T, splits[-_MOST_SPLITS:], strict=True):
        column[train], column[test] = _TRAINS, _TESTS
    return roles


def _recurs_by_nature(
    cells: NDArray, codes: NDArray, copies: NDArray, source: Source, distinct: NDArray
) -> NDArray:
    """Tell rows that new data will have again from ones that a sampler or a join has copied.

    The former have several labels, or are far commoner than the rest of their class, or come from
    columns with so few values that rows must repeat.
    """
    total = np.bincount(cells, copies)[cells]
    if total.max() < 3:
        return np.zeros(len(cells), dtype=bool)
    labels = _rarest_labels(codes)[0]
    usual = pd.Series(copies).groupby(labels).transform("median").to_numpy()
    recurs = (pd.Series(labels).groupby(cells).transform("nunique").to_numpy() > 1) | (
        copies >= 20 * usual
    )
    if source.shape[0] <= 32:
        values = np.sort(np.nan_to_num(source.take(distinct[:4096]).numpy(), nan=np.inf), axis=0)
        n_values = 1 + (values[1:] > values[:-1]).sum(axis=0)
        recurs = recurs | (np.log(n_values).sum() <= np.log(copies.sum() / 2))
    return recurs & (total >= 3)


def _within(groups: NDArray, related: NDArray) -> NDArray:
    """Join the user's groups where related rows link them, unless that chains many together."""
    rows, n = np.arange(len(groups)), len(groups)
    hubs = [np.unique(part, return_inverse=True)[1] for part in (groups, related)]
    joined = join(np.r_[rows, rows], np.r_[hubs[0] + n, hubs[1] + 2 * n], 3 * n)[:n]
    return joined if len(np.unique(joined)) >= 0.5 * (hubs[0].max() + 1) else groups


def _rarest_labels(codes: NDArray) -> tuple[NDArray, NDArray]:
    """Return a number for each row's rarest label, and how many rows have that label."""
    labels = codes + 1 + np.arange(codes.shape[1]) * (codes.max() + 2)
    sizes = np.where(codes < 0, len(codes) + 1, np.bincount(labels.ravel())[labels])
    return labels[np.arange(len(codes)), sizes.argmin(axis=1)], sizes.min(axis=1)


def _stratified_order(codes: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    """Shuffle rows within their rarest label; return the order, places in it and its sizes."""
    rarest, sizes = _rarest_labels(codes)
    order = np.lexsort((rng.random(len(codes)), rarest))
    place = np.arange(len(codes)) - np.searchsorted(rarest[order], rarest[order])
    return order, place, sizes[order]


def assign_folds(codes: NDArray, n_folds: int, rng: np.random.Generator) -> NDArray:
    """Give each row a stratified fold, or -1 if it is too rare to be left out of training."""
    order, _, size = _stratified_order(codes, rng)
    folds = np.empty(len(codes), dtype=np.int64)
    folds[order] = np.where(size < _SMALLEST_HELD_OUT, -1, np.arange(len(codes)) % n_folds)
    return folds


def hold_out(codes: NDArray, fraction: float, rng: np.random.Generator) -> NDArray:
    """Mark a stratified share of the rows, leaving every class at least one."""
    order, place, size = _stratified_order(codes, rng)
    crosses = np.floor((place + 1) * fraction + 0.5) > np.floor(place * fraction + 0.5)
    held = np.empty(len(codes), dtype=bool)
    held[order] = crosses & (place > 0) & (size >= _SMALLEST_HELD_OUT)
    return held
