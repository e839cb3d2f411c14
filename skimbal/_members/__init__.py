"""A second family of models, whose logits are blended with the networks'."""

from skimbal._members._discriminant import Discriminant
from skimbal._members._forest import Forest
from skimbal._members._weights import blend_weights

#: The names that ``blend`` takes.
FAMILIES: dict[str, type[Forest | Discriminant]] = {"trees": Forest, "discriminant": Discriminant}

__all__ = ["FAMILIES", "Discriminant", "Forest", "blend_weights"]
