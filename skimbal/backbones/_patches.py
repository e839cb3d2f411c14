"""How far an image's patches are from those of ordinary images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._scatter import class_means

_N_BANKS, _N_CENTRES, _N_STEPS = 8, 64, 3
# A defect is judged by this many patches.
_N_FURTHEST = 3
# A centre is the mean of at least this many patches.
_FEWEST_PATCHES = 3


class PatchDistance(nn.Module):
    """The log cosine distance from the furthest patches, and from all, to the nearest centres.

    This is the idea of PatchCore (Roth et al. 2022), with centres in place of stored patches. Each
    bank of centres comes from images of its own. The bank that is kindest to an image is left out,
    so an image that helped to make the centres is judged as a new one is.
    """

    width = 2
    centres: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, n_channels: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(_N_BANKS, _N_CENTRES, n_channels))
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("spread", torch.ones(self.width))

    def fit(self, maps: list[Tensor], groups: Tensor) -> None:
        """Learn from ordinary images. Those of one group are related, and stay in one bank."""
        patches = _patches(maps)
        numbers = groups.unique(return_inverse=True)[1]
        n_banks = min(_N_BANKS, int(numbers.max()) + 1)
        banks = [_centres(patches[numbers % n_banks == bank]) for bank in range(n_banks)]
        self.centres = F.pad(torch.stack(banks), (0, 0, 0, 0, 0, _N_BANKS - n_banks))
        distances = torch.cat([self._measure(part)[0] for part in patches.split(16)])
        self.mean, self.spread = distances.mean(0), distances.std(0, correction=0) + 0.01

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the two standardised distances; and a map of each patch's own."""
        distances, by_patch = self._measure(_patches(maps))
        return (distances - self.mean) / self.spread, by_patch.unflatten(1, maps[0].shape[2:])

    @classmethod
    def furthest(cls, features: Tensor) -> Tensor:
        """Return a power of the furthest patches' distance, from features that end in ours."""
        return (features[:, -cls.width :][:, :1].float() / 4).exp()

    def _measure(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        cosines = (patches @ self.centres.flatten(0, 1).T).float()
        by_bank = cosines.unflatten(2, (_N_BANKS, _N_CENTRES)).amax(3)
        best, second = by_bank.topk(2).values.split(1, dim=2)
        without_bank = 1 - torch.where(by_bank == best, second, best)
        furthest = without_bank.topk(min(_N_FURTHEST, patches.shape[1]), dim=1).values
        distances = torch.stack([furthest.mean(1), without_bank.mean(1)], dim=1).amax(2)
        return (distances.clamp_min(0) + 0.01).log(), 1 - second[..., 0]


def on_grid(maps: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Resize maps. A convolutional network has a grid of its own at each depth."""
    return maps if maps.shape[2:] == grid else F.interpolate(maps, grid, mode="bilinear")


def _patches(maps: list[Tensor]) -> Tensor:
    """Return unit vectors of shape (images, patches, channels), on the first map's grid."""
    aligned = [on_grid(own, maps[0].shape[2:]) for own in maps]
    parts = [F.normalize(own.flatten(2).mT.float(), dim=2) for own in aligned]
    return torch.cat(parts, dim=2) / len(parts) ** 0.5


def _centres(patches: Tensor) -> Tensor:
    """Return the centres of spherical k-means. One that has too few patches is zero."""
    points = patches.flatten(0, 1)
    seeds = torch.randint(len(points), (_N_CENTRES,), generator=torch.Generator().manual_seed(0))
    centres, weights = points[seeds], points.new_ones(len(points))
    for _ in range(_N_STEPS):
        means, sizes = class_means(points, (points @ centres.T).argmax(1), weights, _N_CENTRES)
        centres = F.normalize(means) * (sizes >= _FEWEST_PATCHES)[:, None]
    return centres
