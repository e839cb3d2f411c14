"""The attribute balancing network (Wu and Wang, 2018)."""

from skimbal._zero_shot._estimator import ABNZeroShotClassifier

__all__ = ["ABNZeroShotClassifier"]
