"""Dynamic curriculum learning (Wang, Gan, Yang, Wu and Yan, ICCV 2019)."""

from skimbal._dcl._estimator import DCLClassifier

__all__ = ["DCLClassifier"]
