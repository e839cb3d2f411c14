"""From any model's held-out scores to calibration, priors, costs and decisions."""

from skimbal._decisions._calibration import Calibration, fit_weights
from skimbal._decisions._evidence import Decisions, HeldOut, NoHeldOutError
from skimbal._decisions._intervals import Evidence
from skimbal._decisions._operating_point import HeldOutCurve
from skimbal._decisions._prior_estimate import estimate_priors
from skimbal._decisions._priors import ByClass, class_values
from skimbal._decisions._report import held_out_report
from skimbal._decisions._rule import DecisionRule

__all__ = [
    "ByClass",
    "Calibration",
    "DecisionRule",
    "Decisions",
    "Evidence",
    "HeldOut",
    "HeldOutCurve",
    "NoHeldOutError",
    "class_values",
    "estimate_priors",
    "fit_weights",
    "held_out_report",
]
