"""Looking at training images, and readying a backbone for them."""

import warnings

import numpy as np
from torch import nn

from skimbal._inputs import ImageReader
from skimbal._training import Rows
from skimbal.backbones import NamedBackbone


def warn_if_shrunk(reader: ImageReader, backbone: nn.Module) -> None:
    """Warn if a pretrained network sees photographs at under a quarter of their size."""
    sides = [part.size for part in backbone.children() if isinstance(part, NamedBackbone)]
    seen = min([reader.shape[1:], *sides], key=max)
    if max(reader.found_shape[1:]) > 4 * max(seen) and reader.row_shape is None:
        warnings.warn(
            "Images of {} x {} pixels are shrunk to {} x {}, which erases small details. If those "
            "matter, crop the images, or raise input_shape and the backbone's size.".format(
                *reader.found_shape[1:], *seen
            ),
            stacklevel=2,
        )


def mirror_keeps_classes(rows: Rows) -> bool:
    """Say whether no class, like a left arrow, looks like the opposite of its mirror image.

    That shows in what sets a class's mean image apart: it would be mostly antisymmetric.
    """
    rows = rows[np.arange(min(len(rows), 2000))]  # rows are in the order of their hashes
    step = max(1, min(rows.source.shape[1:]) // 16)
    halves = []
    for chunk in rows.source.chunks(rows.index):
        strips = chunk[:, :, ::step].float()
        pair = [side[..., ::step].flatten(1) for side in (strips, strips.flip(3))]
        halves.append(np.stack([(pair[0] + s * pair[1]).numpy(force=True) for s in (1, -1)]))
    parts = np.concatenate(halves, axis=1)  # symmetric and antisymmetric, (2, rows, pixels)
    parts -= parts.mean(axis=1, keepdims=True)
    for column in rows.codes.T:
        for label in np.flatnonzero(np.bincount(column + 1)[1:] > 1):
            own = parts[:, column == label]
            noise = own.var(axis=1, ddof=1).sum(axis=1) / own.shape[1]
            even, odd = np.square(own.mean(axis=1)).sum(axis=1) - noise
            if odd > max(even, 3 * noise[1]):
                return False
    return True
