"""The distinct rows of a fit, and the splits that keep related ones on one side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skimbal._inputs import count_copies, distinct_rows, real_class_counts
from skimbal._validation._appended import count_real_rows
from skimbal._validation._relatives import find_relatives, recur_by_nature, within
from skimbal._validation._sample import Sample
from skimbal._validation._splitters import (
    TESTS,
    TRAINS,
    CrossValidation,
    keep_together,
    read_groups,
    read_roles,
)
from skimbal._validation._stratify import assign_folds, hold_out, rarest_labels

# With this many networks, each row is held out from one. Fewer hold out a fraction each.
_FEWEST_FOLDS = 4
# A row that recurs by nature is dealt to the folds in up to this many parts.
_MOST_PARTS = 32


class Split(NamedTuple):
    """Which rows each model trains on, and which it is tested on: both are (rows, models)."""

    trains: NDArray
    tests: NDArray


@dataclass(kw_only=True)
class Folds:
    """The one owner of groups, time order, copies and synthetic rows.

    Its rows are a sample's distinct ones, in the order of their hashes. So a fit does not depend
    on the order of its rows, and a whole weight equals that many copies.
    """

    #: Each row's place in the sample; and each of the sample's rows' place among these.
    index: NDArray
    places: NDArray
    keys: NDArray
    codes: NDArray
    weights: NDArray
    #: A number that related rows share, which stay on one side of any split.
    groups: NDArray
    #: One that rows share if they count as a single piece of evidence.
    units: NDArray
    #: Rows that a sampler made up are never tested, nor trained on without both of their parents.
    synthetic: NDArray
    parents: NDArray
    #: Whether new data will have the very same row again, so that a copy of it gives nothing away.
    recurs: NDArray
    #: Each row's role in each split of the user's ``cv``, if there is one.
    roles: NDArray | None
    #: How many rows are left when near-copies count as one.
    n_independent: int
    #: The classes' sizes before any sampler or class weights, as (attributes, classes).
    real_counts: NDArray

    @classmethod
    def of(cls, sample: Sample, groups: ArrayLike | None, cv: CrossValidation) -> Self:
        """Merge a sample's equal rows, and find related ones."""
        n_real = count_real_rows(sample)
        n_given_real = int(np.r_[sample.used, sample.n_given][n_real])
        group_numbers = read_groups(groups, sample.n_given, n_given_real)
        roles = read_roles(cv, sample, group_numbers, n_given_real)
        # An appended copy takes the group and the roles of the row that it copies.
        index, places = distinct_rows(sample.keys, sample.codes)
        originals = np.r_[np.arange(n_real), index[places[n_real:]]]
        group_numbers, roles = (
            None if part is None else part[sample.used[originals]]
            for part in (group_numbers, roles)
        )
        if told := [part for part in (group_numbers, roles) if part is not None]:
            index, places = distinct_rows(sample.keys, np.column_stack([sample.codes, *told]))

        relatives = find_relatives(sample, index, n_real)
        given = np.arange(len(sample)) < n_real
        n_copies = count_copies(np.bincount(places, count_copies(sample.weights) * given))
        recurs = recur_by_nature(sample, index, n_copies) & ~relatives.synthetic
        divisible = recurs & (groups is None and cv is None)
        n_parts = np.where(divisible, n_copies.clip(1, _MOST_PARTS), 1).astype(int)
        whole = np.repeat(np.arange(len(index)), n_parts)  # the distinct row of each part
        first_part = np.cumsum(n_parts) - n_parts

        def by_part(related: NDArray) -> NDArray:
            apart = related.max() + 1 + np.arange(len(whole))
            related = np.where(recurs[whole], apart, related[whole])
            return related if group_numbers is None else within(group_numbers[index], related)

        related, synthetic = by_part(relatives.suspects), relatives.synthetic[whole]
        if roles is not None:
            roles = keep_together(roles[index] * ~synthetic[:, None], related)
        n_originals = len(np.unique(relatives.copies))
        copied = n_originals < len(np.unique(sample.keys)) / 2
        real = ~relatives.synthetic[places] & given
        return cls(
            index=index[whole],
            places=first_part[places],
            keys=sample.keys[index[whole]],
            codes=sample.codes[index[whole]],
            weights=(np.bincount(places, sample.weights) / n_parts)[whole],
            groups=related,
            units=by_part(relatives.copies),
            synthetic=synthetic,
            parents=first_part[relatives.parents[whole]],
            recurs=recurs[whole],
            roles=roles,
            n_independent=n_originals if copied else len(whole),
            real_counts=real_class_counts(sample.codes[real], sample.weights[real]),
        )

    def __len__(self) -> int:
        return len(self.index)

    @property
    def n_splits(self) -> int:
        """How many splits the user's ``cv`` has; 0 without one."""
        return 0 if self.roles is None else self.roles.shape[1]

    @property
    def n_splits_to_train_all(self) -> float:
        """How many of the last splits it takes for every group to train, which may be infinity."""
        if self.roles is None:
            return 0
        trained = self._for_whole_groups(self.roles[:, ::-1] == TRAINS)[~self.synthetic]
        return trained.argmax(axis=1).max() + 1 if trained.any(axis=1).all() else np.inf

    @property
    def periods(self) -> NDArray:
        """The number of the split that tests each row, if ``cv`` goes forward in time; else 0.

        It does if no two splits both train on rows that the other tests.
        """
        if self.roles is not None:
            trains, tests = self.roles == TRAINS, self.roles == TESTS
            knows = trains.T.astype(np.float32) @ tests.astype(np.float32) > 0
            if not (knows & knows.T).any():
                return tests.argmax(axis=1)
        return np.zeros(len(self), dtype=int)

    def by_class(self) -> Self:
        """Return folds that hold out whole classes."""
        return replace(self, groups=self.codes[:, 0], codes=np.zeros_like(self.codes))

    def split(
        self,
        n_models: int,
        fraction: float,
        rng: np.random.Generator,
        trained: NDArray | None = None,
    ) -> Split:
        """Return a split for each model. None is tested on a row that it has ``trained`` on.

        Without the user's ``cv``, an ensemble loses no rows: each tests one model and trains the
        others. A single model is tested on a ``fraction``.
        """
        if trained is None:
            trained = np.zeros((len(self), n_models), dtype=bool)
        trained = self._for_whole_groups(trained)
        if self.roles is None:
            tests = self._held_out(n_models, fraction, rng)
            # A group that has trained stays in the fold that it had.
            tests = np.where(trained.any(axis=1, keepdims=True), ~trained, tests)
            return self._with_synthetic(~tests, tests)
        roles = self.roles[:, np.arange(-n_models, 0) % self.n_splits]
        trains, tests = roles == TRAINS, (roles == TESTS) & ~trained
        if self.codes.shape[1] == 1:  # a model is tested only on classes that it has met
            for own, tested in zip(trains.T, tests.T, strict=True):
                tested &= np.isin(self.codes[:, 0], self.codes[own, 0])
        return self._with_synthetic(trains, tests)

    def cross_fit(self, n_folds: int) -> Split:
        """Return splits that test every row, each on a model of real rows that may precede it."""
        folds = self._by_group(
            lambda codes: assign_folds(codes, n_folds, np.random.default_rng(0), smallest=1), -1
        )
        tests = folds[:, None] == np.arange(n_folds)
        trains = ~tests
        if self.roles is not None:  # rows that no split tests, as the earliest, test each other
            untested = ~(self.roles == TESTS).any(axis=1, keepdims=True)
            teach = untested & (self.roles == TRAINS).any(axis=1, keepdims=True)
            trains = np.c_[self.roles == TRAINS, trains & teach]
            tests = np.c_[self.roles == TESTS, tests & untested]
        tests = np.where(self.synthetic[:, None], tests[self.parents[:, 0]], tests)
        in_use = tests.any(axis=0)
        return Split((trains & ~self.synthetic[:, None])[:, in_use], tests[:, in_use])

    def _held_out(self, n_models: int, fraction: float, rng: np.random.Generator) -> NDArray:
        if n_models == 1:
            return self._by_group(lambda codes: hold_out(codes, fraction, rng), False)[:, None]
        n_folds = n_models
        if n_models < _FEWEST_FOLDS:
            n_folds = max(_FEWEST_FOLDS, round(1 / fraction))
        folds = self._by_group(lambda codes: assign_folds(codes, n_folds, rng), -1)
        return folds[:, None] == np.arange(n_models)

    def _with_synthetic(self, trains: NDArray, tests: NDArray) -> Split:
        synthetic = self.synthetic[:, None]
        with_parents = trains[self.parents].all(axis=1)
        return Split(np.where(synthetic, with_parents, trains), tests & ~synthetic)

    def _for_whole_groups(self, marks: NDArray) -> NDArray:
        """Give each row every mark that some row of its group has."""
        _, groups = np.unique(self.groups, return_inverse=True)
        return np.stack([np.bincount(groups, column)[groups] > 0 for column in marks.T], axis=1)

    def _by_group(self, assign: Callable[[NDArray], NDArray], otherwise: int) -> NDArray:
        """Give each group what ``assign`` gives the labels of its rarest row."""
        real = np.flatnonzero(~self.synthetic)
        real = real[np.argsort(rarest_labels(self.codes[real])[1], kind="stable")]
        _, first, inverse = np.unique(self.groups[real], return_index=True, return_inverse=True)
        order = np.argsort(real[first])  # so that the groups' names play no part
        assigned = assign(self.codes[real[first[order]]])[np.argsort(order)]
        result = np.full(len(self), otherwise, dtype=assigned.dtype)
        result[real] = assigned[inverse]
        return result
