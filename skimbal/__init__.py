"""scikit-learn estimators for classes that are rare or have no examples at all."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from skimbal._dcl import DCLClassifier
    from skimbal._detector import NoveltyDetector
    from skimbal._features import PretrainedFeatures
    from skimbal._svm import CostSensitiveSVC
    from skimbal._triplet import TripletFeatureExtractor
    from skimbal._zero_shot import ABNZeroShotClassifier
    from skimbal.export import export_onnx
    from skimbal.persistence import load, save

__all__ = [
    "ABNZeroShotClassifier",
    "CostSensitiveSVC",
    "DCLClassifier",
    "NoveltyDetector",
    "PretrainedFeatures",
    "TripletFeatureExtractor",
    "export_onnx",
    "load",
    "save",
]

# Torch takes seconds to import, so every name is fetched on first use.
_HOMES = {
    "ABNZeroShotClassifier": "_zero_shot",
    "CostSensitiveSVC": "_svm",
    "DCLClassifier": "_dcl",
    "TripletFeatureExtractor": "_triplet",
    "NoveltyDetector": "_detector",
    "PretrainedFeatures": "_features",
    "export_onnx": "export",
    "load": "persistence",
    "save": "persistence",
}
_MODULES = (
    "backbones",
    "costs",
    "datasets",
    "losses",
    "metrics",
    "model_selection",
    "plots",
    "presets",
    "samplers",
    "schedulers",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"skimbal.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"skimbal.{name}")
    raise AttributeError(f"module 'skimbal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES, "__version__"])
