"""Building timm's and torchvision's architectures by name, and fetching their weights."""

import math
import os
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def create(
    name: str,
    pretrained: Any,
    size: tuple[int, ...] | None,
    as_built: bool,
    options: dict[str, Any],
) -> tuple[nn.Module, dict[str, Any]]:
    """Return a network without its classifier, and its "mean", "std", "size" and "architecture"."""
    import timm
    import torchvision

    name = re.sub("^(hf[-_]hub:)?timm/", "", name)
    architecture = name.partition(".")[0]
    tagged = f"{architecture}.{str(pretrained).removeprefix(f'{architecture}.')}"
    if isinstance(pretrained, str) and tagged in timm.list_pretrained():
        name, pretrained = tagged, True
    file = None if isinstance(pretrained, bool) else Path(pretrained)
    if file is not None and not file.is_file():
        raise FileNotFoundError(
            f"pretrained={os.fspath(pretrained)!r} is neither a file nor weights of {name!r}."
        )
    short, on_hub = name.removeprefix("torchvision/"), name.startswith(("hf-hub:", "hf_hub:"))
    from_timm = on_hub or (short == name and timm.is_model(name))
    if not from_timm and short not in torchvision.models.list_models(torchvision.models):
        raise ValueError(
            f'backbone must be "auto", "mlp", "linear", "cnn", "deepid2", a timm or torchvision '
            f"name, or a module; got {name!r}."
        )
    download = pretrained is True
    try:
        if from_timm:
            network, config = _from_timm(name, on_hub, download, size, options)
        else:
            weights = "DEFAULT" if download else None
            network = torchvision.models.get_model(short, weights=weights, **options)
            side = getattr(network, "image_size", None)
            config = {**_IMAGENET, "size": side and (side, side), "architecture": (name, {})}
            _remove_classifier(network, as_built)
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


def _from_timm(
    name: str, on_hub: bool, download: bool, size: tuple[int, ...] | None, options: dict[str, Any]
) -> tuple[nn.Module, dict[str, Any]]:
    import timm

    if on_hub:
        config, architecture, arguments = timm.models.load_model_config_from_hf(
            name[len("hf-hub:") :]
        )
    else:
        found = timm.get_pretrained_cfg(name)
        config, architecture, arguments = found.to_dict() if found else _IMAGENET, name, {}
    fixed = config.get("fixed_input_size") and "img_size" not in options
    if fixed and size:
        patch = re.search(r"patch(\d\d)", architecture)
        step = int(patch[1]) if patch else 32
        size = tuple(step * max(1, round(side / step)) for side in size)
        options = {**options, "img_size": size}
    size = (size or tuple(config["input_size"][1:])) if fixed else None
    network = timm.create_model(name, pretrained=download, num_classes=0, **options)
    return network, {**config, "size": size, "architecture": (architecture, arguments)}


def _remove_classifier(network: nn.Module, as_built: bool) -> None:
    linear = [path for path, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if linear:
        network.set_submodule(linear[-1], nn.Identity())
    elif not as_built:  # SqueezeNet classifies with a convolution
        network.set_submodule("classifier", nn.AdaptiveAvgPool2d(1))


def load_weights(network: nn.Module, file: str | os.PathLike) -> None:
    """Fill every parameter from a safetensors or Torch file, which may also hold a classifier."""
    path = Path(file)
    is_safetensors = path.suffix.lower() == ".safetensors"
    state = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    own = network.state_dict()
    if (
        "pos_embed" in state
        and "pos_embed" in own
        and state["pos_embed"].shape != own["pos_embed"].shape
    ):
        from timm.layers import resample_abs_pos_embed

        grid = network.get_submodule("patch_embed").grid_size
        n_prefix = own["pos_embed"].shape[1] - math.prod(grid)  # type: ignore[arg-type]
        state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], grid, None, n_prefix)
    missing = network.load_state_dict(state, strict=False).missing_keys
    if missing:
        raise ValueError(f"{str(path)!r} is for another network: it lacks {missing[:3]}.")
