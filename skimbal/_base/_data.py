"""From the arguments of ``fit`` to checked, merged rows, and their split."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs import (
    Labels,
    Reader,
    Source,
    assign_folds,
    draw_rows,
    epoch_length,
    hold_out,
    merge_rows,
    read_targets,
)
from skimbal._training import Rows

# Members of an ensemble each leave out one of at least this many folds.
_FEWEST_FOLDS = 4


@dataclass
class TrainingData:
    """The distinct rows of a fit, in the order of their hashes."""

    reader: Reader
    rows: Rows
    labels: Labels
    keys: NDArray
    #: The user's ``X_val`` and ``y_val``.
    valid: Rows | None = None

    def identity(self) -> list[Any]:
        """Return all that tells this data from other data."""
        parts = [self.keys, self.rows.codes, self.rows.weights, self.labels, self.reader]
        if (valid := self.valid) is not None:
            parts += [copy.copy(self.reader).survey(valid.source.chunks(valid.index)), valid.codes]
        return parts

    def split(self, n_members: int, fraction: float, seed: int) -> tuple[Rows, Rows | None]:
        """Return training rows, and held-out rows if ``fraction`` is not 0 or some were given.

        An ensemble loses no rows: each is held out from one member and trains the others.
        """
        rows, rng = self.rows, np.random.default_rng(seed)
        if self.valid is not None or not fraction:
            return replace(rows, members=np.ones((len(rows), n_members), dtype=bool)), self.valid
        if n_members > 1:
            folds = assign_folds(rows.codes, max(n_members, _FEWEST_FOLDS), rng)
            held = folds[:, None] == np.arange(n_members)
        else:
            held = hold_out(rows.codes, fraction, rng)[:, None]
        train, valid = (replace(rows, members=mask)[mask.any(axis=1)] for mask in (~held, held))
        return train, (valid if len(valid) else None)


def read_training_data(
    reader: Reader, source: Source, y: Any, weights: NDArray, multi: bool, learn: bool, verbose: Any
) -> TrainingData:
    """Merge equal rows; and with ``learn``, fit the reader to them."""
    used, labels, codes = read_targets(y, weights, multi)
    keys = (reader if learn else copy.copy(reader)).survey(source.chunks(used, verbose))
    kept, weights = merge_rows(keys, codes, weights[used])
    rows = replace(Rows.of(reader, source)[used[kept]], codes=codes[kept], weights=weights)
    if learn:
        size = min(8192, epoch_length(weights), max(256, 2**23 // int(np.prod(source.shape))))
        reader.learn(source, rows.index[draw_rows(weights, size, np.random.default_rng(0))])
    return TrainingData(reader, rows, labels, keys[kept])
