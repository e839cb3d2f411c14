"""The training engine, and the only importer of skorch."""

from skimbal._training._augment import VIEWS
from skimbal._training._batches import Rows, iterate
from skimbal._training._callbacks import (
    SAVABLE_CALLBACKS,
    history_as_json,
    needs_validation,
    sets_learning_rate,
)
from skimbal._training._checkpoints import fingerprint, remember_seed
from skimbal._training._config import TrainConfig
from skimbal._training._distributed import ProcessGroup
from skimbal._training._inference import collect, encode
from skimbal._training._net import History, Net
from skimbal._training._objective import Network, Objective
from skimbal._training._screening import column_relevance

__all__ = [
    "SAVABLE_CALLBACKS",
    "VIEWS",
    "History",
    "Net",
    "Network",
    "Objective",
    "ProcessGroup",
    "Rows",
    "TrainConfig",
    "collect",
    "column_relevance",
    "encode",
    "fingerprint",
    "history_as_json",
    "iterate",
    "needs_validation",
    "remember_seed",
    "sets_learning_rate",
]
