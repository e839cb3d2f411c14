"""The one way in which a column may learn from the labels."""

from typing import Protocol

from numpy.typing import NDArray
from scipy import sparse


class Teacher(Protocol):
    """Holds the training rows' labels and folds, which a column never sees.

    Each method ends its result with the training rows' held-out values: what they would get if
    they were new.
    """

    @property
    def sample(self) -> NDArray:
        """The rows that are worth a costly encoding: all rare ones, and enough of the others."""

    def dense_scores(self, vectors: NDArray, rows: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Like ``scores``, for the unit vectors of the rows in a mask. Other rows get zeros."""

    def effects(self, codes: NDArray, n_codes: int) -> tuple[NDArray, NDArray]:
        """Return what each category says about the labels, with a last row for the code -1."""

    def scores(self, ngrams: sparse.csr_array) -> tuple[NDArray, NDArray, NDArray]:
        """Return the weights and intercepts of a linear model from n-grams to the labels."""
