"""Random changes to whole batches, made on their device."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from skimbal._params import lookup


def shift(x: Tensor, share: float = 0.04, flip: bool = False) -> Tensor:
    """Move each image by up to a share of its side, repeating the edge; perhaps mirror it."""
    n, channels, height, width = x.shape

    def places(side: int) -> Tensor:
        reach = round(share * side)
        offsets = torch.randint(-reach, reach + 1, (n, 1), device=x.device)
        return (torch.arange(side, device=x.device) + offsets).clamp_(0, side - 1)

    rows, columns = places(height), places(width)
    if flip:
        columns = torch.where(torch.rand(n, 1, device=x.device) < 0.5, columns.flip(1), columns)
    pixels = (rows[:, :, None] * width + columns[:, None]).view(n, -1, 1).expand(-1, -1, channels)
    moved = x.permute(0, 2, 3, 1).reshape(n, -1, channels).gather(1, pixels)
    return moved.view(n, height, width, channels).permute(0, 3, 1, 2)


def cutout(x: Tensor, share: float = 0.33) -> Tensor:
    """Paint one random rectangle of each image with the batch's mean."""

    def inside(side: int) -> Tensor:
        centres = torch.randint(side, (len(x), 1), device=x.device)
        return (torch.arange(side, device=x.device) - centres).abs() < share * side / 2

    covered = inside(x.shape[2])[:, :, None] & inside(x.shape[3])[:, None]
    return torch.where(covered[..., None], x.mean(), x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def swap(x: Tensor, progress: float, share: float = 0.25) -> Tensor:
    """Replace a share of a table's values with those of the row before.

    The share falls to nothing as training goes on. Noisy data is best early, when it is high,
    and exact data at the end, so the choice of the best epoch also chooses the noise.
    """
    draws = torch.rand_like(x, dtype=torch.float32)  # x may hold token IDs
    return torch.where(draws < share * max(0, 1 - 1.5 * progress), x.roll(1, 0), x)


Augmentation = Callable[[Tensor, float], Tensor]
_FOR_IMAGES: dict[str, Augmentation] = {
    "flip": lambda x, progress: shift(x, share=0.0, flip=True),
    "shift": lambda x, progress: shift(x),
    "cutout": lambda x, progress: cutout(x),
}
_FOR_TABLES: dict[str, Augmentation] = {"swap": swap}


def get_augmentation(augment: Any, shape: tuple[int, ...]) -> Augmentation | None:
    """Turn a function of a batch, or names joined by "+", into one of a batch and progress."""
    if not isinstance(augment, str):
        return None if augment is None else lambda x, progress: augment(x)
    kind, choices = ("images", _FOR_IMAGES) if len(shape) == 3 else ("a table", _FOR_TABLES)
    steps = [lookup(f"For {kind}, augment", name, choices) for name in augment.split("+")]
    return lambda x, progress: reduce(lambda batch, step: step(batch, progress), steps, x)


#: Fixed changes to an image, over which a prediction may be averaged.
VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "flip": lambda x: x.flip(3),
    "down": lambda x: F.pad(x, (1, 0, 1, 0), mode="replicate")[:, :, :-1, :-1],
    "up": lambda x: F.pad(x, (0, 1, 0, 1), mode="replicate")[:, :, 1:, 1:],
}
