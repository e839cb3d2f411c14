"""From any model's held-out scores to calibration, priors, costs and decisions."""

from skimbal._decisions._calibration import Calibration, balanced_shares
from skimbal._decisions._operating_point import HeldOutCurve
from skimbal._decisions._priors import class_values
from skimbal._decisions._rule import DecisionRule, held_out_curves

__all__ = [
    "Calibration",
    "DecisionRule",
    "HeldOutCurve",
    "balanced_shares",
    "class_values",
    "held_out_curves",
]
