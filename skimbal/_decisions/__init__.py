"""From any model's held-out scores to calibration, priors, costs and decisions."""

from skimbal._decisions._calibration import Calibration
from skimbal._decisions._priors import class_values
from skimbal._decisions._rule import DecisionRule

__all__ = ["Calibration", "DecisionRule", "class_values"]
