"""The attribute-balance penalty of Wu and Wang (2018)."""

from torch import Tensor


def attribute_balance_penalty(weight: Tensor, attributes: Tensor) -> Tensor:
    """Return ``mean((W A)^2)``: the size of the classes' descriptions in feature space.

    Parameters
    ----------
    weight : Tensor of shape (..., features, attributes)
        The map from features to attribute scores.
    attributes : Tensor of shape (..., classes, attributes)
        The seen classes' descriptions.
    """
    return (weight @ attributes.mT).square().mean()
