"""From a frozen network's maps of patches to features that keep small details and layout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal.backbones._patches import PatchDistance, on_grid

# The oddest patches of an image that are averaged, and the side of the grid that keeps layout.
_N_ODD, _GRID = 4, 2


class OddPatches(nn.Module):
    """The mean of the patches that lie furthest from ordinary ones, by Mahalanobis distance.

    A defect of a few pixels is lost in the mean of all patches, and stands out here.
    """

    mean: Tensor
    whitening: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))

    def fit(self, maps: Tensor) -> None:
        """Learn what ordinary patches are like."""
        patches = maps.flatten(2).mT.flatten(0, 1).float()
        self.mean = patches.mean(0)
        covariance = ((patches - self.mean).T @ (patches - self.mean)).double() / len(patches)
        covariance.diagonal().add_(0.01 * covariance.trace() / len(covariance) + 1e-12)
        self.whitening = torch.linalg.cholesky(covariance).inverse().T.float().contiguous()

    def forward(self, maps: Tensor) -> Tensor:
        patches = maps.flatten(2).mT
        distances = ((patches - self.mean) @ self.whitening).square().sum(2).float()
        return _mean_of_highest(maps, distances, 2 * _N_ODD)


def _mean_of_highest(maps: Tensor, scores: Tensor, n_patches: int) -> Tensor:
    """Return the mean of the patches with the highest of the (images, patches) ``scores``."""
    patches, top = maps.flatten(2).mT, scores.topk(min(n_patches, scores.shape[1]))
    # Weights fade towards the next patch in rank, so that rounding cannot swap a whole patch.
    weights = F.normalize(top.values - top.values[:, -1:] + 1e-6, p=1, dim=1).detach()
    highest = patches.gather(1, top.indices[..., None].expand(-1, -1, patches.shape[2]))
    return (highest * weights[..., None]).sum(1)


class Pooling(nn.Module):
    """Blocks of standardised features, each of the same mean square.

    For the ``kind`` "summary", they are the network's own summary and the mean patch. "details"
    adds the odd patches of each map and a coarse grid of the last but one. "defects" finds those
    patches by their distance from the centres of ordinary ones, and adds that distance.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, widths: list[int], n_summary: int, kind: str) -> None:
        super().__init__()
        details = kind != "summary"
        self.odd = nn.ModuleList(OddPatches(width) for width in widths if kind == "details")
        self.blocks = [n_summary, widths[-1]]
        self.blocks += [*widths, widths[-2:][0] * _GRID**2] if details else []
        self.register_buffer("mean", torch.zeros(sum(self.blocks)))
        self.register_buffer("spread", torch.ones(sum(self.blocks)))
        self.distance = PatchDistance(sum(widths[-2:])) if kind == "defects" else None

    @property
    def all_blocks(self) -> list[int]:
        """The widths of the output's blocks."""
        return self.blocks if self.distance is None else [*self.blocks, self.distance.width]

    def fit(self, summary: Tensor, maps: list[Tensor], groups: Tensor) -> None:
        """Learn from some images. Related ones share a group, and that of a rare one is -1."""
        if self.distance is not None:
            self.distance.fit([own[groups >= 0] for own in maps[-2:]], groups[groups >= 0])
        for odd, own in zip(self.odd, maps, strict=False):
            odd.fit(own)  # type: ignore[operator]
        features = self._pool(summary, maps)[:, : len(self.mean)]
        self.mean, parts = features.mean(0), features.var(0, correction=0).split(self.blocks)
        self.spread = torch.cat([0.8 * part + 0.2 * part.mean() + 1e-12 for part in parts]).sqrt()

    def _pool(self, summary: Tensor, maps: list[Tensor]) -> Tensor:
        parts = [summary, maps[-1].float().mean((2, 3))]
        ends = [] if len(self.blocks) == 2 else [grid_means(maps[-2:][0].float(), _GRID).flatten(1)]
        parts += [odd(own) for odd, own in zip(self.odd, maps, strict=False)]
        if self.distance is not None:
            distances, by_patch = self.distance(maps[-2:])
            for own in maps:
                scores = on_grid(by_patch[:, None], own.shape[2:]).flatten(1)
                parts.append(_mean_of_highest(own, scores, _N_ODD + 1))
            ends.append(distances)
        return torch.cat([part.float() for part in parts + ends], dim=1)

    def forward(self, summary: Tensor, maps: list[Tensor]) -> Tensor:
        pooled, distances = self._pool(summary, maps).tensor_split([len(self.mean)], dim=1)
        blocks = ((pooled - self.mean) / self.spread).split(self.blocks, dim=1)
        parts = [F.normalize(block, eps=1e-6) * block.shape[1] ** 0.5 for block in blocks]
        return torch.cat([*parts, distances], dim=1)


def grid_means(maps: Tensor, grid: int) -> Tensor:
    """Return adaptive average pooling, as products, which ONNX has for any size."""
    identities = (torch.eye(n, dtype=maps.dtype, device=maps.device) for n in maps.shape[2:])
    rows, columns = (F.adaptive_avg_pool1d(identity, grid) for identity in identities)
    return rows.T @ maps @ columns
