"""Saving fitted models in one file that holds data and no code."""

from skimbal.persistence._file import FORMAT_VERSION, load, save

__all__ = ["FORMAT_VERSION", "load", "save"]
