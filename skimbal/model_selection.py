"""Cross-validation in which whole classes are held out."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length

from skimbal._inputs import read_targets
from skimbal._params import draw_seed
from skimbal._typing import Data, Seed
from skimbal._validation import hold_out

__all__ = ["ZeroShotSplit"]


class ZeroShotSplit(BaseCrossValidator):
    """Folds whose test classes have no training rows. Each class is unseen in exactly one.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    generalized : bool, default=True
        Whether each test part also has rows of the seen classes, as the harmonic mean needs.
    seen_fraction : float, default=0.2
        The share of each seen class's rows that then goes to the test part.
    random_state : int, RandomState or None, default=0
        Shuffles classes and rows. The default gives the same folds at every call.

    Examples
    --------
    >>> y = np.repeat(list("abcd"), 5)
    >>> train, test = next(ZeroShotSplit(2, generalized=False).split(y, y))
    >>> set(y[train]) & set(y[test])
    set()
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        generalized: bool = True,
        seen_fraction: float = 0.2,
        random_state: Seed = 0,
    ) -> None:
        if n_splits < 2:
            raise ValueError(f"n_splits must be at least 2; got {n_splits}.")
        if not 0 < seen_fraction < 1:
            raise ValueError(f"seen_fraction must be between 0 and 1; got {seen_fraction}.")
        self.n_splits = n_splits
        self.generalized = generalized
        self.seen_fraction = seen_fraction
        self.random_state = random_state

    def get_n_splits(
        self, X: Data | None = None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(
        self, X: Data, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield the row numbers of each fold's training and test parts."""
        if y is None:
            raise ValueError("ZeroShotSplit needs y, to hold out whole classes.")
        check_consistent_length(X, y)
        rows, labels, codes = read_targets(y, np.ones(np.shape(y)[0]))
        n_classes = labels.sizes[0]
        if n_classes < self.n_splits or n_classes + n_classes // -self.n_splits < 2:
            raise ValueError(
                f"{n_classes} classes are too few for {self.n_splits} folds that each hold out "
                "one and train on two."
            )
        rng = np.random.default_rng(draw_seed(self.random_state))
        for unseen in np.array_split(rng.permutation(n_classes), self.n_splits):
            test = np.isin(codes[:, 0], unseen)
            if self.generalized:
                test |= hold_out(codes, self.seen_fraction, rng)
            yield rows[~test], rows[test]
