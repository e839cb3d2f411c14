"""What samplers that only choose rows have in common."""

from collections.abc import Sized
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skimbal._inputs import check_column_names, read_targets, take_rows
from skimbal._params import draw_seed
from skimbal._typing import Data, Seed


class RowChooser:
    """Runs an imbalanced-learn sampler on row numbers, so that ``X`` can be of any kind."""

    multi_attribute: bool
    random_state: Seed

    def fit(self, X: Data, y: ArrayLike) -> Self:
        """Choose rows, and keep their numbers in ``sample_indices_``."""
        numbers = np.arange(X.shape[0] if hasattr(X, "shape") else len(cast(Sized, X)))
        if self.multi_attribute and np.ndim(y) == 2:
            self._validate_params()  # type: ignore[attr-defined]
            labelled, _, codes = read_targets(y, np.ones(len(numbers)), multi=True)
            rng = np.random.default_rng(draw_seed(self.random_state))
            copies = self._copies(codes)
            self.sample_indices_ = labelled.repeat((copies + rng.random(len(copies))).astype(int))
        else:
            if np.ndim(y) == 2 and np.shape(y)[1] > 1 and not _is_one_hot(y):
                raise ValueError(
                    "Multilabel and multioutput targets are not supported unless "
                    "multi_attribute=True."
                )
            super().fit_resample(numbers[:, None], y)  # type: ignore[misc]
        vars(self).pop("n_features_in_", None)  # that of the row numbers
        if len(getattr(X, "shape", ())) == 2:
            check_column_names(self, X, reset=True)
        return self

    def fit_resample(self, X: Data, y: ArrayLike) -> tuple[Data, ArrayLike]:
        """Return the chosen rows of ``X`` and ``y``, each as the kind that it was."""
        rows = self.fit(X, y).sample_indices_
        return take_rows(X, rows), take_rows(y, rows)

    def _copies(self, codes: NDArray) -> NDArray:
        """Return the expected number of copies of each row of a ``y`` with several targets."""
        raise NotImplementedError


def _is_one_hot(y: ArrayLike) -> bool | np.bool:
    values = np.asarray(y)
    return (
        values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
    )
