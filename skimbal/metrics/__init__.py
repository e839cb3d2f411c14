"""Metrics for rare classes, costs and unseen classes, each with a scorer for ``GridSearchCV``."""

from skimbal.metrics._balanced import (
    ClassReport,
    class_report,
    mean_balanced_accuracy,
    mean_balanced_accuracy_scorer,
    worst_recall_scorer,
)
from skimbal.metrics._costs import cost_scorer, expected_cost, savings, savings_scorer
from skimbal.metrics._zero_shot import (
    GeneralizedAccuracy,
    generalized_accuracy,
    harmonic_mean_scorer,
    seen_accuracy_scorer,
    seen_unseen_area,
    seen_unseen_area_scorer,
    seen_unseen_curve,
    unseen_accuracy,
    unseen_accuracy_scorer,
)

__all__ = [
    "ClassReport",
    "GeneralizedAccuracy",
    "class_report",
    "cost_scorer",
    "expected_cost",
    "generalized_accuracy",
    "harmonic_mean_scorer",
    "mean_balanced_accuracy",
    "mean_balanced_accuracy_scorer",
    "savings",
    "savings_scorer",
    "seen_accuracy_scorer",
    "seen_unseen_area",
    "seen_unseen_area_scorer",
    "seen_unseen_curve",
    "unseen_accuracy",
    "unseen_accuracy_scorer",
    "worst_recall_scorer",
]
