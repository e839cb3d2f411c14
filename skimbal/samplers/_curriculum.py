"""The class distribution of dynamic curriculum learning, for any classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
from imblearn.base import BaseSampler
from imblearn.over_sampling import RandomOverSampler
from numpy.typing import NDArray
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval

from skimbal._inputs import curriculum_weights
from skimbal._params import PartsEstimator
from skimbal._typing import Seed
from skimbal.samplers._base import RowChooser
from skimbal.schedulers import SchedulerLike, get_scheduler


@dataclass(kw_only=True, repr=False, eq=False)
class CurriculumSampler(RowChooser, PartsEstimator, BaseSampler):
    """Resample so that class sizes are in the ratio ``size ** scheduler(progress)``.

    The number of rows stays about the same. It takes all that :class:`RandomOverSampler` does.

    Parameters
    ----------
    progress : float, default=1.0
        From 0, where the classes are natural, to 1, where they are balanced.
    scheduler : str, float or callable, default="convex"
        See :mod:`skimbal.schedulers`.
    multi_attribute : bool, default=False
        Whether a 2-D ``y`` has a column for each target, rather than for each class of one.
    random_state : int, RandomState or None, default=None
        Seeds the choice.

    Attributes
    ----------
    sample_indices_ : ndarray
        The numbers of the chosen rows.
    sampling_strategy_ : dict
        How many rows each class got.

    Examples
    --------
    >>> y = np.repeat([0, 1], [90, 10])
    >>> sampler = CurriculumSampler(progress=0.5, scheduler="linear")
    >>> np.bincount(sampler.fit_resample(y[:, None], y)[1])
    array([75, 25])
    """

    progress: float = 1.0
    scheduler: SchedulerLike = "convex"
    multi_attribute: bool = False
    random_state: Seed = None

    sampling_strategy: ClassVar[str] = "auto"
    _sampling_type: ClassVar[str] = "bypass"  # so that ensembles set no strategy on it
    _parts: ClassVar[dict[str, Callable[..., object]]] = {"scheduler": get_scheduler}
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "progress": [Interval(Real, 0, 1, closed="both")],
        "scheduler": [str, Real, callable],
        "multi_attribute": ["boolean"],
        "random_state": ["random_state"],
    }

    def _copies(self, codes: NDArray) -> NDArray:
        exponent = get_scheduler(self.scheduler)(self.progress)
        return curriculum_weights(codes, np.ones(len(codes)), exponent)

    def _fit_resample(self, X: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        classes, codes = np.unique(y, return_inverse=True)
        sizes = np.bincount(codes, self._copies(codes[:, None])).round().clip(1).astype(int)
        self.sampling_strategy_ = dict(zip(classes.tolist(), sizes.tolist(), strict=True))
        rng = check_random_state(self.random_state)
        members = (rng.permutation(np.flatnonzero(codes == c)) for c in range(len(classes)))
        self.sample_indices_ = np.sort(np.concatenate(list(map(np.resize, members, sizes))))
        return X[self.sample_indices_], y[self.sample_indices_]

    def __sklearn_tags__(self) -> Tags:
        return RandomOverSampler().__sklearn_tags__()
