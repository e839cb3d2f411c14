"""The only classes and functions that a file can name."""

from importlib import import_module
from types import ModuleType

import numpy as np
import torch

from skimbal import losses, metrics, model_selection, samplers, schedulers
from skimbal._dcl import DCLClassifier
from skimbal._detector import NoveltyDetector
from skimbal._features import PretrainedFeatures
from skimbal._params import Configured
from skimbal._svm import CostSensitiveSVC
from skimbal._training import SAVABLE_CALLBACKS
from skimbal._triplet import TripletFeatureExtractor
from skimbal._zero_shot import ABNZeroShotClassifier
from skimbal.persistence._format_2_backbones import Format1Backbone


class NotSaved:
    """Stands for a parameter that was code. It fails a refit's check of the parameters."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __repr__(self) -> str:
        return f"<{self.what}, which is code and was not saved; set it again to refit>"


def _exported(*modules: ModuleType) -> list[object]:
    return [getattr(module, name) for module in modules for name in module.__all__]


_ESTIMATORS = [
    ABNZeroShotClassifier,
    CostSensitiveSVC,
    DCLClassifier,
    NoveltyDetector,
    PretrainedFeatures,
    TripletFeatureExtractor,
]
_PARTS = [Configured, NotSaved, *_exported(losses, model_selection, samplers, schedulers)]
#: Classes whose instances are stored under their public names.
INSTANCES = {
    cls.__name__: cls
    for cls in [*_ESTIMATORS, *_PARTS, *SAVABLE_CALLBACKS]
    if isinstance(cls, type)
}
_NAMED = _exported(torch.optim, torch.optim.lr_scheduler, metrics)
# What selects columns, or is given as a dtype.
_TYPES = [bool, float, int, object, str, np.number, np.integer, np.floating, np.object_]
_TYPES += [np.float16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64, np.uint8]
_TYPES += [np.datetime64, np.timedelta64]
#: Classes and functions that are stored by name.
CONSTANTS = {
    thing.__name__: thing
    for thing in [*_NAMED, *_TYPES, Format1Backbone, print]
    if callable(thing) and hasattr(thing, "__name__")
}
# Where the classes and the functions that skops may build for us are defined.
_CLASSES = ("sklearn.", "imblearn.", "scipy.interpolate.", "scipy.stats.", "numpy.dtype")
_FUNCTIONS = ("sklearn.feature_selection.", "sklearn.metrics.")
_OTHERS = ("scipy._lib.array_api_compat.numpy._aliases.asarray",)  # a spline holds it


def is_trusted(name: str) -> bool:
    """Say whether a name in skops' data is one of scikit-learn's models, or a part of one."""
    module, _, short = name.rpartition(".")
    if not name.startswith(_CLASSES) or ".tests" in module or module.endswith("__main__"):
        return name in _OTHERS
    try:
        thing = getattr(import_module(module), short, None)
    except ImportError:  # a method, whose name continues its class's
        return False
    home = f"{getattr(thing, '__module__', '')}.{short}"
    return home.startswith(_CLASSES if isinstance(thing, type) else _FUNCTIONS)
