"""What every "auto" becomes: one pure function of a summary of the data and the parameters."""

from skimbal._defaults._choices import defaults, head_recipe, suits_pretrained, with_learning_rate
from skimbal._defaults._facts import Request, Summary

__all__ = [
    "Request",
    "Summary",
    "defaults",
    "head_recipe",
    "suits_pretrained",
    "with_learning_rate",
]
