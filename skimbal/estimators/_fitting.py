"""What every estimator's ``fit`` guarantees."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Check the parameters; and if the fit fails, leave the estimator as it was."""
    estimator._validate_params()
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def draw_seed(random_state: Any) -> int:
    """Return the one number from which all of a fit's randomness comes."""
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
