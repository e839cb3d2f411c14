"""Loaders for data in a local folder, and helpers for data that you already have.

Nothing is downloaded. Image loaders return paths, which the estimators read as they train.
"""

from skimbal.datasets._celeba import load_celeba
from skimbal.datasets._folders import load_image_folder
from skimbal.datasets._matlab import load_rap, load_xlsa17
from skimbal.datasets._rows import lazy_rows, make_long_tail

__all__ = [
    "lazy_rows",
    "load_celeba",
    "load_image_folder",
    "load_rap",
    "load_xlsa17",
    "make_long_tail",
]
