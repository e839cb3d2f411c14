"""A support vector machine that pays more for rare or costly classes."""

from skimbal._svm._estimator import CostSensitiveSVC

__all__ = ["CostSensitiveSVC"]
