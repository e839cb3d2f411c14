"""Random over- and under-sampling of anything that has rows."""

from collections.abc import Callable, Hashable, Mapping
from typing import ClassVar

import imblearn.over_sampling
import imblearn.under_sampling
import numpy as np
from numpy.typing import NDArray

from skimbal._inputs import curriculum_weights
from skimbal._typing import Seed
from skimbal.samplers._base import RowChooser

SamplingStrategy = (
    str | float | Mapping[Hashable, int] | Callable[[NDArray], Mapping[Hashable, int]]
)


def _need(codes: NDArray, sampling_strategy: SamplingStrategy) -> NDArray:
    """Return how much more often than now each row would occur if all targets were balanced."""
    if not isinstance(sampling_strategy, str) or sampling_strategy != "auto":
        raise ValueError('With several targets, sampling_strategy must be "auto".')
    return curriculum_weights(codes, np.ones(len(codes)), 0)


class RandomOverSampler(RowChooser, imblearn.over_sampling.RandomOverSampler):
    """Repeat the rows of rare classes: tables, image arrays, tensors, paths or Datasets.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn.
    multi_attribute : bool, default=False
        Whether a 2-D ``y`` has a column for each target, rather than for each class of one.
        Repeating rows cannot balance all targets at once, so each row is repeated by the mean of
        what its labels ask for.
    random_state : int, RandomState or None, default=None
        Seeds the choice.

    Attributes
    ----------
    sample_indices_ : ndarray
        The numbers of the chosen rows.

    Examples
    --------
    >>> RandomOverSampler().fit_resample(["a.png", "b.png", "c.png"], [0, 0, 1])
    (['a.png', 'b.png', 'c.png', 'c.png'], [0, 0, 1, 1])
    """

    shrinkage: ClassVar[None] = None

    def __init__(
        self,
        *,
        sampling_strategy: SamplingStrategy = "auto",
        multi_attribute: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.multi_attribute = multi_attribute
        self.random_state = random_state

    def _copies(self, codes: NDArray) -> NDArray:
        need = _need(codes, self.sampling_strategy)
        return need / need.min()


class RandomUnderSampler(RowChooser, imblearn.under_sampling.RandomUnderSampler):
    """Drop rows of common classes. It takes all that :class:`RandomOverSampler` does.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn.
    multi_attribute : bool, default=False
        Whether a 2-D ``y`` has a column for each target. Rows whose labels are rarer than
        average are then all kept, and the others by how rare theirs are.
    random_state : int, RandomState or None, default=None
        Seeds the choice.

    Attributes
    ----------
    sample_indices_ : ndarray
        The numbers of the chosen rows.
    """

    replacement: ClassVar[bool] = False
    __init__ = RandomOverSampler.__init__

    def _copies(self, codes: NDArray) -> NDArray:
        need = _need(codes, self.sampling_strategy)
        return np.minimum(need / need[need >= need.mean() * (1 - 1e-9)].min(), 1)
