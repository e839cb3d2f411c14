"""Which network images get by default, and readying a frozen one."""

import warnings
from typing import Any

import numpy as np
import torch

from skimbal._device import autocast
from skimbal._inputs import ImageReader
from skimbal._params import Configured, unpack
from skimbal._training import Rows, iterate
from skimbal.backbones import FOUNDATION_MODEL, NamedBackbone, holds_resnet

# Pretrained networks have nothing to say about smaller images.
_SMALLEST_SIDE = 32
# With this many small images that are aligned like portraits, training beats frozen features.
_MANY, _ALIGNED, _SMALL_SIDE = 5000, 0.2, 96
_N_FITTING = 96


def automatic_image_backbone(
    backbone: Any, pretrained: Any, reader: ImageReader, n_rows: int
) -> tuple[Any, bool]:
    """Return what ``backbone`` stands for, and whether that is to stay frozen by default."""
    name, options = unpack(backbone)
    if not isinstance(name, str) or name != "auto":
        return backbone, False
    (channels, *sides), automatic = reader.shape, pretrained == "auto"
    if not pretrained or (automatic and (channels not in (1, 3) or min(sides) < _SMALLEST_SIDE)):
        return Configured("cnn", **options), False
    portraits = n_rows >= _MANY and reader.alignment > _ALIGNED and min(sides) <= _SMALL_SIDE
    if portraits and (automatic or holds_resnet(pretrained)):
        # The early, general filters stay. The last stage would see only 3 x 3 cells, and costs a
        # third of the time; keeping where features are, on a coarse grid, does better.
        options = {"frozen_levels": 2, "n_levels": 4, "grid": 3} | options
        return Configured("resnet18.a1_in1k", **options), False
    return Configured(FOUNDATION_MODEL, **options), True


def warn_if_shrunk(reader: ImageReader, backbone: Any) -> None:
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


@torch.no_grad()
def fit_pooling(backbone: Any, rows: Rows, device: torch.device, precision: str) -> None:
    """Fit a backbone's pooling, if it has any, to a sample of the rows."""
    for part in backbone.to(device).eval().children():
        if isinstance(part, NamedBackbone) and part.pooling is not None:
            sample = rows[np.unique(np.linspace(0, len(rows) - 1, _N_FITTING).astype(int))]
            with autocast(device, precision):
                outputs = [part.maps(x) for (x,) in iterate(sample, 16, device)]
            maps = [torch.cat(own).float() for own in zip(*(m for _, m in outputs), strict=True)]
            part.pooling.fit(torch.cat([summary for summary, _ in outputs]), maps)
