"""Architectures from timm and torchvision, with pretrained weights."""

import os
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._cache import from_disk, has_cache, network_name
from skimbal._device import autocast
from skimbal.backbones._hubs import create
from skimbal.backbones._pooling import Pooling, grid_means


class NamedBackbone(nn.Module):
    """A timm or torchvision network without its classifier, for images in [0, 1].

    It repeats a grey channel, resizes, and normalises as the pretrained weights expect.

    Parameters
    ----------
    name : str
        A timm name such as "resnet50.a1_in1k", which may start with "timm/" or "hf-hub:".
        torchvision serves the names that timm lacks, and those that start with "torchvision/".
    shape : tuple of int
        An image's (channels, height, width).
    pretrained : bool, str or path, default=True
        Whether to download weights; or a timm tag such as "tv_in1k"; or a local file.
    size : int, default=None
        The shorter side that images are resized to. By default they keep their size, or take
        the architecture's own. Transformers round it to whole patches, and a network whose
        weights fit only one size takes that.
    n_levels : int, default=None
        For timm networks: stop after this many of the levels that each halve the image.
    grid : int, default=1
        With ``n_levels``, features are averaged within ``grid`` x ``grid`` cells.
    frozen_levels : int, default=0
        For timm networks: how many of the first levels never train.
    normalise : bool, default=True
        False for images that are normalised already.
    pooling : {"summary", "details", "defects"}, default=None
        For frozen timm networks: standardised features of the summary and the mean patch; or also
        of the oddest patches, and of a coarse grid; or also of the patches' distance from others.
    **options
        Passed to the architecture's constructor.
    """

    mean: Tensor
    std: Tensor
    rows: Tensor
    columns: Tensor
    _interpolation = "bicubic"

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        pretrained: bool | str | os.PathLike = True,
        size: int | None = None,
        n_levels: int | None = None,
        grid: int = 1,
        frozen_levels: int = 0,
        normalise: bool = True,
        pooling: str | None = None,
        **options: object,
    ) -> None:
        super().__init__()
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(
                f"backbone={name!r} needs grey or RGB images, but a row of X has shape {shape}. "
                'Use input_shape for flat images, or backbone="mlp" or "cnn".'
            )
        ratio = (size or min(shape[1:])) / min(shape[1:])
        self.size = tuple(round(side * ratio) for side in shape[1:])
        if n_levels is not None:
            options = {**options, "features_only": True, "out_indices": (n_levels - 1,)}
        built = create(name, pretrained, self.size if size else None, options)
        self.network: Any = built.network  # each family has methods of its own
        self.size, self.grid = built.size or self.size, grid if n_levels else None
        #: A name that needs no download, and the options that go with it.
        self.name, self.options = built.name, built.options
        self.keeps_size = built.keeps_size
        self.channels_last = False
        self._expose_features()
        if frozen_levels:
            _freeze(self.network, frozen_levels)
        for key, neutral in ("mean", 0.0), ("std", 1.0):
            values = getattr(built, key) if normalise else [neutral] * 3
            self.register_buffer(key, torch.tensor(values).view(-1, 1, 1))
        # Products resize faster than Torch's own bicubic kernel, and ONNX computes them alike.
        for key, old, new in zip(("rows", "columns"), shape[1:], self.size, strict=True):
            mode, identity = self._interpolation, torch.eye(old)[None, None]
            weights = F.interpolate(identity, (old, new), mode=mode, antialias=True)[0, 0]
            self.register_buffer(key, weights, persistent=False)
        self.pooling = None
        if pooling and n_levels is None and hasattr(self.network, "forward_intermediates"):
            with torch.no_grad():
                summary, maps = self.eval()._compute_maps(torch.zeros(1, *shape))
            self.shapes = [own.shape[1:] for own in (summary, *maps)]
            self.pooling = Pooling([own.shape[1] for own in maps], summary.shape[1], pooling)

    def _expose_features(self) -> None:
        """Have the network end in features, and note on which axis they are."""
        from torchvision.models import SqueezeNet

        self.channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        if getattr(self.network, "norm", None) is False:  # a transformer that is cut short
            self.network.norm = True
        if isinstance(self.network, SqueezeNet):  # it classifies with a convolution
            self.network.classifier = nn.AdaptiveAvgPool2d(1)

    def forward(self, x: Tensor) -> Tensor:
        if self.pooling is not None:
            return self.pooling(*self.maps(x))
        output = self.network(self._prepare(x))
        output = output if isinstance(output, Tensor) else output[0]
        if self.grid is None:
            return output
        return grid_means(output.permute(0, 3, 1, 2) if self.channels_last else output, self.grid)

    def maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the network's own summary, and its patches at up to three depths."""
        if torch.is_grad_enabled() or not has_cache():
            return self._compute_maps(x)

        def encode(rows: list[int]) -> NDArray:
            summary, maps = self._compute_maps(x[rows])
            return torch.cat([m.flatten(1).float() for m in (summary, *maps)], 1).numpy(force=True)

        settings = self.name, self.size, x.shape[1:], self.mean.tolist(), self.std.tolist()
        rounds = torch.is_autocast_enabled(x.device.type)
        name = network_name(self.network.parameters(), *settings, rounds)
        images = [image.tobytes() for image in x.numpy(force=True)]
        values = torch.from_numpy(from_disk(name, images, encode, np.float16)).to(x)
        parts = values.split([shape.numel() for shape in self.shapes], dim=1)
        summary, *maps = (own.unflatten(1, s) for own, s in zip(parts, self.shapes, strict=True))
        return summary, maps

    def _compute_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        network = self.network
        depth = len(network.feature_info)
        levels = [depth // 2 - 1, 3 * depth // 4 - 1, depth - 1] if depth > 6 else range(depth)[-3:]
        last, maps = network.forward_intermediates(self._prepare(x), list(levels), norm=True)
        return network.forward_head(last, pre_logits=True), maps

    def _prepare(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            with autocast(x.device, "float32"):
                x = self.rows.T @ (x @ self.columns)
        return ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def _freeze(network: Any, n_levels: int) -> None:
    levels, parts = getattr(network, "feature_info", ()), dict(network.named_modules())
    if n_levels > len(levels):
        raise ValueError(f"frozen_levels={n_levels}, but this network lists {len(levels)} levels.")
    path = levels[n_levels - 1]["module"]
    paths = (
        path,
        path.replace(".", "_", 1),
        f"model.{path}",
    )  # as timm names them once it is cut short
    *_, final = next(parts[own] for own in paths if own in parts).modules()
    for layer in network.modules():
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
        if layer is final:
            break
