"""Features from a triplet loss (Tan, Zhu, Chen and Chang, 2018)."""

from skimbal._triplet._estimator import TripletFeatureExtractor

__all__ = ["TripletFeatureExtractor"]
