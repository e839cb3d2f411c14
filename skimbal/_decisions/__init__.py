"""From any model's held-out scores to calibration, priors, costs and decisions."""

from skimbal._decisions._calibration import Calibration, fit_weights
from skimbal._decisions._evidence import Decisions, HeldOut
from skimbal._decisions._operating_point import HeldOutCurve
from skimbal._decisions._priors import ByClass, class_values
from skimbal._decisions._rule import DecisionRule

__all__ = [
    "ByClass",
    "Calibration",
    "DecisionRule",
    "Decisions",
    "HeldOut",
    "HeldOutCurve",
    "class_values",
    "fit_weights",
]
