"""Attributes grouped by their numbers of classes, so that few logits are padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

#: The logit of a class that an attribute lacks.
ABSENT = -1e4
# Fewer logits of padding than this cost less than another band.
_MOST_PADDING = 256


class Band(NamedTuple):
    """Some attributes and their numbers of classes. Each is padded to the widest."""

    attributes: slice | list[int]
    sizes: list[int]

    def of(self, table: Any) -> Any:
        """Return this band's part of a table of shape (attributes, classes)."""
        return table[self.attributes, : max(self.sizes)]


def group_by_width(sizes: list[int]) -> list[list[int]] | None:
    """Return the attributes of each band, or None if one band will do."""
    order = sorted(range(len(sizes)), key=lambda j: -sizes[j])
    groups = [[order[0]]]
    for place, j in enumerate(order[1:], 1):
        width = sizes[groups[-1][0]]
        if 2 * sizes[j] < width and (len(sizes) - place) * (width - sizes[j]) > _MOST_PADDING:
            groups.append([])
        groups[-1].append(j)
    return groups if len(groups) > 1 else None


class Bands(list[Band]):
    """The layout of logits.

    One band's are (..., attributes, classes). Several bands' are flattened and put side by side,
    as (..., 1, logits).
    """

    def __init__(self, sizes: list[int], groups: list[list[int]] | None) -> None:
        bands = [Band(group, [sizes[j] for j in group]) for group in groups or ()]
        super().__init__(bands or [Band(slice(None), sizes)])
        self.sizes = sizes

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Put the bands' logits into one tensor."""
        if len(self) == 1:
            return parts[0]
        return torch.cat([part.flatten(-2) for part in parts], dim=-1).unsqueeze(-2)

    def split(self, logits: Tensor) -> list[Tensor]:
        """Undo ``join``."""
        if len(self) == 1:
            return [logits]
        shapes = [(len(band.sizes), max(band.sizes)) for band in self]
        parts = logits[..., 0, :].split([n * width for n, width in shapes], dim=-1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]

    def by_attribute(self, parts: Sequence[Tensor]) -> list[Tensor]:
        """Take (rows, attributes, ...) of each band apart, and leave the padding out."""
        columns: dict[int, Tensor] = {}
        for band, part in zip(self, parts, strict=True):
            numbers = range(len(self.sizes)) if len(self) == 1 else band.attributes
            columns.update(zip(numbers, part.unbind(1), strict=True))  # type: ignore[arg-type]
        return [
            columns[j] if columns[j].ndim == 1 else columns[j][:, :size]
            for j, size in enumerate(self.sizes)
        ]

    def pad(self, logits: Tensor, width: int | None = None) -> Tensor:
        """Return (rows, attributes, classes), for all classes or the first ``width``."""
        width = width or max(self.sizes)
        if len(self) == 1:
            return logits[..., :width]
        columns = (own[:, :width] for own in self.by_attribute(self.split(logits)))
        return torch.stack([F.pad(c, (0, width - c.shape[1]), value=ABSENT) for c in columns], 1)
