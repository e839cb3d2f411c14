"""Class logits and attribute scores, as linear maps of an attribute network's hidden layer."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from torch import Tensor

from skimbal._zero_shot._examples import Examples
from skimbal._zero_shot._network import AttributeNetwork


class Scores:
    """The maps for some descriptions and examples, with all that is linear multiplied out."""

    def __init__(
        self, network: AttributeNetwork, descriptions: NDArray, examples: Examples | None
    ) -> None:
        weight = network.weight.numpy(force=True).astype(float)
        self.descriptions, centres = descriptions, descriptions @ weight.T
        self.offsets = np.zeros(descriptions.shape)
        self.bias, self.lift = np.zeros((2, len(descriptions)))
        if examples is not None:
            centres, self.lift = examples.centres(centres), examples.lift()
        if network.by_angle:
            trained = network.descriptions.numpy(force=True) @ weight.T
            centres = normalize(centres) * np.linalg.norm(trained, axis=1).mean()
        has_distances = network.feature_map is not None and not network.by_angle
        self.projection = network.projection.cpu() if has_distances else None
        both = np.c_[centres.T, weight]
        if network.feature_map is not None:  # a logit is minus half the squared distance
            self.offsets = descriptions @ weight.T @ weight / 2
            self.bias = -np.square(centres).sum(axis=1) / 2
            both = (network.projection.cpu().double() @ torch.from_numpy(both)).numpy()
        self.to_classes, self.to_attributes = (
            torch.tensor(part) for part in np.hsplit(both, [len(centres)])
        )

    def distances(self, hidden: Tensor) -> Tensor:
        """Return the mean squared distance from each centre, if classes have any; or -logits."""
        hidden = hidden.double()
        logits = hidden @ self.to_classes.to(hidden) + torch.tensor(self.bias).to(hidden)
        if self.projection is None:
            return -logits
        lengths = (hidden @ self.projection.to(hidden)).square().sum(1, keepdim=True)
        return (lengths - 2 * logits) / self.projection.shape[1]

    def contributions(self, hidden: Tensor, chosen: NDArray) -> NDArray:
        """Return what each attribute adds to the logit of each row's ``chosen`` class."""
        descriptions, hidden = self.descriptions[chosen], hidden.cpu().double()
        parts = ((hidden @ self.to_attributes).numpy() - self.offsets[chosen]) * descriptions
        logits = (hidden * self.to_classes.T[chosen]).sum(1).numpy() + self.bias[chosen]
        shares = descriptions**2 + 1e-12
        rest = (logits - parts.sum(axis=1)) / shares.sum(axis=1)
        return parts + rest[:, None] * shares
