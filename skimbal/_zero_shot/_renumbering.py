"""Refusing labels that a wrapper has renumbered, and that would pick the wrong descriptions."""

import inspect

import numpy as np
from numpy.typing import NDArray

# The modules whose estimators fit their members on the labels 0, 1, ... in place of y's own.
_ENSEMBLES = ("sklearn.ensemble", "sklearn.multiclass", "imblearn.ensemble")
# cross_val_predict does the same for these methods.
_SCORING_METHODS = ("decision_function", "predict_log_proba", "predict_proba")


def check_own_labels(labels: NDArray, described: NDArray) -> None:
    """Raise if a wrapper that renumbers ``y`` gives 0, 1, ... and the table has further classes."""
    from_zero = np.array_equal(labels, np.arange(len(labels)))
    if from_zero and len(described) > len(labels) and _called_by_renumbering_wrapper():
        raise ValueError(
            "A wrapper such as VotingClassifier or cross_val_predict has renumbered y to "
            f"0, 1, ..., so its {len(labels)} classes cannot be matched with the {len(described)} "
            "in class_attributes. Fit the model directly, or in a Pipeline or a search."
        )


def _called_by_renumbering_wrapper() -> bool:
    """Look among the callers, since renumbered labels look like any others."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_ENSEMBLES):
            return True
        if (
            module.startswith("sklearn.model_selection")
            and frame.f_locals.get("method") in _SCORING_METHODS
        ):
            return True
        frame = frame.f_back
    return False
