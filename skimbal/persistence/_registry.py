"""The only classes that a file can name.

These names, and the attributes of these classes, are the file format. Changing one needs a new
format version with a migration.
"""

from functools import cache
from importlib import import_module

import numpy as np
import torch
from sklearn.base import BaseEstimator

from skimbal import losses, schedulers
from skimbal._inputs import ImageReader, Labels, TableReader
from skimbal._params import Configured
from skimbal._solvers._kernels import Kernel
from skimbal._training import SAVABLE_CALLBACKS
from skimbal.backbones import Blueprint
from skimbal.estimators._abn import ABNZeroShotClassifier
from skimbal.estimators._attribute_network import AttributePlan, ViewPlan
from skimbal.estimators._dcl import DCLClassifier
from skimbal.estimators._descriptions import Descriptions
from skimbal.estimators._network import ClassifierPlan
from skimbal.estimators._svc import CostSensitiveSVC
from skimbal.estimators._triplet import TripletFeatureExtractor


class NotSaved:
    """Stands for a parameter that was code. It fails a refit's check of the parameters."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __repr__(self) -> str:
        return f"<{self.what}, which is code and was not saved; set it again to refit>"


_OURS = [
    *(ABNZeroShotClassifier, CostSensitiveSVC, DCLClassifier, TripletFeatureExtractor),
    *(AttributePlan, Blueprint, ClassifierPlan, ViewPlan),
    *(Configured, Descriptions, ImageReader, Kernel, Labels, NotSaved, TableReader),
    *(getattr(module, name) for module in (losses, schedulers) for name in module.__all__),
]
_OPTIMIZERS = [getattr(torch.optim, name) for name in torch.optim.__all__]
_SCHEDULERS = [getattr(torch.optim.lr_scheduler, n) for n in torch.optim.lr_scheduler.__all__]

#: Classes whose instances are stored attribute by attribute.
INSTANCES = {cls.__name__: cls for cls in [*_OURS, *SAVABLE_CALLBACKS] if isinstance(cls, type)}
#: Objects that are stored by name, and that loading never calls.
CONSTANTS = {
    thing.__name__: thing
    for thing in [*_OPTIMIZERS, *_SCHEDULERS, np.float32, np.float64, np.int64, float, int, print]
    if callable(thing)
}
# Public modules whose estimators a pipeline may hold.
_PEERS = (
    *(f"sklearn.{name}" for name in ("pipeline", "compose", "preprocessing", "impute")),
    *(f"sklearn.{name}" for name in ("decomposition", "feature_selection", "linear_model")),
    *(f"sklearn.{name}" for name in ("feature_extraction.text", "random_projection", "neighbors")),
    *(f"imblearn.{name}" for name in ("pipeline", "over_sampling", "under_sampling", "combine")),
    "skimbal.samplers",
)


def peer_name(cls: type) -> str | None:
    """Return the public name of another library's estimator, if it may be stored."""
    for module in _PEERS:
        if cls.__module__.startswith(module) and peer_class(f"{module}.{cls.__name__}") is cls:
            return f"{module}.{cls.__name__}"
    return None


@cache
def peer_class(name: str) -> type | None:
    """Return the estimator of this public name, if it may be loaded."""
    module, _, short = name.rpartition(".")
    cls = getattr(import_module(module), short, None) if module in _PEERS else None
    return cls if isinstance(cls, type) and issubclass(cls, BaseEstimator) else None
