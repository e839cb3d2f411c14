"""Samplers in imbalanced-learn's style, for the inputs and targets that it refuses."""

from skimbal.samplers._curriculum import CurriculumSampler
from skimbal.samplers._images import ImageSampler
from skimbal.samplers._random import RandomOverSampler, RandomUnderSampler

__all__ = ["CurriculumSampler", "ImageSampler", "RandomOverSampler", "RandomUnderSampler"]
