"""The training engine, and the only importer of skorch."""

from skimbal._training._augment import get_augmentation
from skimbal._training._batches import Rows
from skimbal._training._callbacks import SAVABLE_CALLBACKS, needs_validation, sets_learning_rate
from skimbal._training._checkpoints import Checkpoints, fingerprint
from skimbal._training._course import Course, Objective
from skimbal._training._net import Net
from skimbal._training._team import Team

__all__ = [
    "SAVABLE_CALLBACKS",
    "Checkpoints",
    "Course",
    "Net",
    "Objective",
    "Rows",
    "Team",
    "fingerprint",
    "get_augmentation",
    "needs_validation",
    "sets_learning_rate",
]
