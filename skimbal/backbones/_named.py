"""Architectures from timm and torchvision, with pretrained weights."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class NamedBackbone(nn.Module):
    """A timm or torchvision network without its classifier, for images in [0, 1].

    It repeats a grey channel, resizes, and normalises as the pretrained weights expect.

    Parameters
    ----------
    name : str
        A timm name such as "resnet18" or "resnet50.a1_in1k". torchvision serves the names that
        timm lacks, and those that start with "torchvision/".
    shape : tuple of int
        An image's (channels, height, width).
    pretrained : bool, str or path, default=True
        Whether to download weights; or a timm tag such as "tv_in1k"; or a local file.
    size : int, default=None
        The shorter side that images are resized to. By default they keep their size, unless
        the architecture has a fixed one.
    n_levels : int, default=None
        For timm networks: stop after this many of the levels that each halve the image.
    grid : int, default=1
        With ``n_levels``, features are averaged within ``grid`` x ``grid`` cells.
    frozen_levels : int, default=0
        For timm networks: how many of the first levels never train.
    normalise : bool, default=True
        False for images that are normalised already.
    **options
        Passed to the architecture's constructor.
    """

    mean: Tensor
    std: Tensor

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
        **options: Any,
    ) -> None:
        super().__init__()
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(
                f"backbone={name!r} needs grey or RGB images, but a row of X has shape {shape}. "
                'Use input_shape for flat images, or backbone="mlp" or "cnn".'
            )
        if n_levels is not None:
            options = {**options, "features_only": True, "out_indices": (n_levels - 1,)}
        self.network, config = _create(name, pretrained, options)
        self.grid = grid if n_levels is not None else None
        if frozen_levels:
            _freeze(self.network, frozen_levels)
        for key, neutral in ("mean", 0.0), ("std", 1.0):
            values = config[key] if normalise else [neutral] * 3
            self.register_buffer(key, torch.tensor(values).view(-1, 1, 1))
        ratio = (size or min(shape[1:])) / min(shape[1:])
        self.size = tuple(round(side * ratio) for side in shape[1:])
        if config.get("fixed_input_size") and "img_size" not in options:
            self.size = tuple(config["input_size"][1:])

    def forward(self, x: Tensor) -> Tensor:
        x = ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if x.shape[2:] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear", antialias=x.shape[2] > self.size[0])
        if self.grid is None:
            return self.network(x)
        return F.adaptive_avg_pool2d(self.network(x)[0], self.grid)


def _freeze(network: Any, n_levels: int) -> None:
    last = network.get_submodule(network.feature_info[n_levels - 1]["module"])
    *_, final = last.modules()
    for layer in network.modules():
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
        if layer is final:
            break


def _create(name: str, pretrained: Any, options: dict[str, Any]) -> tuple[nn.Module, Any]:
    import timm
    import torchvision

    architecture = name.partition(".")[0]
    tagged = f"{architecture}.{str(pretrained).removeprefix(f'{architecture}.')}"
    if tagged in timm.list_pretrained():
        name, pretrained = tagged, True
    file = None if isinstance(pretrained, bool) else Path(pretrained)
    if file is not None and not file.is_file():
        raise FileNotFoundError(
            f"pretrained={os.fspath(pretrained)!r} is neither a file nor weights of {name!r}."
        )
    short = name.removeprefix("torchvision/")
    from_timm = short == name and timm.is_model(name)
    if not from_timm and short not in torchvision.models.list_models(torchvision.models):
        raise ValueError(
            f'backbone must be "auto", "mlp", "linear", "cnn", "deepid2", a timm or torchvision '
            f"name, or a module; got {name!r}."
        )
    download = pretrained is True
    config: Any
    try:
        if from_timm:
            network = timm.create_model(name, pretrained=download, num_classes=0, **options)
            config = network.pretrained_cfg
        else:
            network = torchvision.models.get_model(
                short, weights="DEFAULT" if download else None, **options
            )
            side = getattr(network, "image_size", None)
            config = {**_IMAGENET, "fixed_input_size": side, "input_size": (3, side, side)}
            last = [n for n, layer in network.named_modules() if isinstance(layer, nn.Linear)][-1:]
            for path in last:
                network.set_submodule(path, nn.Identity())
    except Exception as error:
        if not download or isinstance(error, TypeError):
            raise
        raise OSError(
            f"Could not download the pretrained weights of {name!r} ({error}). Give a local file "
            'with pretrained="weights.safetensors", or train from scratch with pretrained=False.'
        ) from error
    if file is not None:
        load_weights(network, file)
    return network, config


def load_weights(network: nn.Module, file: str | os.PathLike) -> None:
    """Fill every parameter from a safetensors or Torch file, which may also hold a classifier."""
    path = Path(file)
    is_safetensors = path.suffix.lower() == ".safetensors"
    state = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    missing = network.load_state_dict(state, strict=False).missing_keys
    if missing:
        raise ValueError(f"{str(path)!r} is for another network: it lacks {missing[:3]}.")
