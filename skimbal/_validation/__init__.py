"""Who may see whom. Whatever learns from labels takes its rows from one :class:`Folds`."""

from skimbal._validation._folds import Folds, Split
from skimbal._validation._record import TrainingRecord
from skimbal._validation._sample import Sample
from skimbal._validation._splitters import CrossValidation
from skimbal._validation._stratify import hold_out, is_common, rarest_labels

__all__ = [
    "CrossValidation",
    "Folds",
    "Sample",
    "Split",
    "TrainingRecord",
    "hold_out",
    "is_common",
    "rarest_labels",
]
