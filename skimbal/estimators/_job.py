"""The state of one call of ``fit``, which the fitted estimator does not keep."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from skimbal._inputs import Labels, assign_folds, hold_out
from skimbal._training import Checkpoints, Rows, Team

# Members of an ensemble each leave out one of at least this many folds.
_FEWEST_FOLDS = 4


@dataclass(kw_only=True)
class Job:
    """The data, place and randomness of a fit."""

    rows: Rows
    labels: Labels
    #: The user's ``X_val`` and ``y_val``.
    given_valid: Rows | None
    device: torch.device
    team: Team
    seed: int
    #: Where the fit's checkpoints go and what names them, if it writes any.
    checkpoint_stem: Path | None
    #: The net that a warm start continues.
    previous: Any

    def checkpoints(self, stage: str = "") -> Checkpoints | None:
        """Return the checkpoints of one stage of the fit."""
        stem = self.checkpoint_stem
        return None if stem is None else Checkpoints(Path(f"{stem}{stage}.pt"))

    @property
    def history(self) -> Any:
        """The epochs that came before this fit."""
        return None if self.previous is None else self.previous.history

    def split(self, n_members: int, fraction: float) -> tuple[Rows, Rows | None]:
        """Return training rows, and held-out rows if ``fraction`` is not 0 or some were given.

        An ensemble loses no rows: each is held out from one member and trains the others.
        """
        rows, rng = self.rows, np.random.default_rng(self.seed)
        if self.given_valid is not None or not fraction:
            return rows, self.given_valid
        if n_members > 1:
            train = rows[np.arange(len(rows))]
            train.folds = assign_folds(rows.codes, max(n_members, _FEWEST_FOLDS), rng)
            held = (train.folds >= 0) & (train.folds < n_members)
            return train, (train[held] if held.any() else None)
        held = hold_out(rows.codes, fraction, rng)
        return rows[~held], (rows[held] if held.any() else None)


def thin(rows: Rows, most: int) -> Rows:
    """Keep about ``most`` rows of each class, or of several attributes four times as many in all.

    Merged rows are in the order of their hashes, so the first ones are a random sample.
    """
    if rows.codes.shape[1] > 1:
        return rows[np.arange(min(len(rows), 4 * most))]
    order = np.argsort(rows.codes[:, 0], kind="stable")
    labels = rows.codes[order, 0]
    return rows[np.sort(order[np.arange(len(rows)) - np.searchsorted(labels, labels) < most])]
