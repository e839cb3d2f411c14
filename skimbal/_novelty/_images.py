"""The views of an image: its exposure, and a frozen network's features or else its thumbnail."""

import math
from collections.abc import Iterable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._device import autocast
from skimbal._inputs import ImageReader
from skimbal._novelty._centres import Metric, View
from skimbal._typing import State
from skimbal.backbones import PatchDistance, grid_means

_THUMBNAIL_SIDE = 16
_FEATURES_BESIDE_PATCHES = 0.3
EXPOSURE = View(3, Metric.EUCLIDEAN.value, 0.2)


class ImageViews(nn.Module):
    """From raw images, and their features if the backbone is frozen, to points.

    A network that trains is not used, since it has met all rows and would find every new one odd.
    """

    n_extras = 0

    def __init__(self, reader: ImageReader, n_features: int, has_patches: bool) -> None:
        """The first ``n_features`` of the backbone's sum an image up; 0 stands for no backbone."""
        super().__init__()
        self.reader, self.n_features, self.has_patches = reader, n_features, has_patches
        self.side = min(_THUMBNAIL_SIDE, *reader.shape[1:])
        self.views = [EXPOSURE]
        if not n_features:
            self.views.append(View(reader.shape[0] * self.side**2, Metric.EUCLIDEAN.value, 1.0))
        elif not has_patches:
            self.views.append(View(n_features, Metric.ANGULAR.value, 1.0))
        else:
            self.views.append(View(n_features, Metric.ANGULAR.value, _FEATURES_BESIDE_PATCHES))
            self.views.append(View(1, Metric.GIVEN.value, 1.0, common_only=True))

    @classmethod
    def of(cls, reader: ImageReader, frozen: nn.Module | None) -> Self:
        """Return the views that a frozen backbone, if there is one, allows."""
        if frozen is None:
            return cls(reader, 0, False)
        has_patches = any(isinstance(part, PatchDistance) for part in frozen.modules())
        return cls(reader, sum(frozen.blocks[:2]), has_patches)  # type: ignore[index]

    def forward(self, raw: Tensor, features: Tensor | None = None) -> Tensor:
        with autocast(raw.device, "float32"):
            x = self.reader.transform(raw)
            if features is None:
                return torch.cat([exposure(x), grid_means(x, self.side).flatten(1)], dim=1)
            parts = [exposure(x), F.normalize(features[:, : self.n_features].float())]
            if self.has_patches:
                parts.append(PatchDistance.furthest(features))
            return torch.cat(parts, dim=1)

    def in_chunks(self, chunks: Iterable[Tensor], features: Tensor | None) -> Tensor:
        """Return the points of many images, on the CPU."""
        parts, start = [], 0
        for raw in chunks:
            own = slice(start, start := start + len(raw))
            parts.append(self(raw.cpu(), None if features is None else features[own]))
        return torch.cat(parts)

    def get_state(self) -> State:
        return {"n_features": self.n_features, "has_patches": self.has_patches}

    @classmethod
    def from_state(cls, state: State, reader: ImageReader) -> Self:
        return cls(reader, **state)


def exposure(x: Tensor) -> Tensor:
    """Return brightness, contrast and grain, which give away a dead or dazzled camera."""
    brightness = x.mean((1, 2, 3))
    contrast = (x - x.mean((2, 3), keepdim=True)).abs().mean((1, 2, 3))
    steps = (x[..., 1:] - x[..., :-1]).abs().sum((1, 2, 3)) / math.prod(x.shape[1:])
    return torch.stack([4 * brightness, (contrast + 1e-3).log(), (steps + 1e-3).log()], dim=1)
