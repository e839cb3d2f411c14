"""Building timm's and torchvision's architectures by name, with their weights."""

import os
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from skimbal._device import seeded
from skimbal.backbones._weights import (
    WrongWeightsError,
    check_none_missing,
    load_weights,
    read_weights,
)

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
#: torchvision's networks that have further classifiers on their middle layers.
AUXILIARY_HEADS = {"googlenet": ("aux1", "aux2"), "inception_v3": ("AuxLogits",)}
# Whether to download weights, or the weights.
_Weights = bool | dict[str, Tensor]


@dataclass
class Architecture:
    """A network without its classifier, and what its input must be like."""

    network: nn.Module
    #: The name and the further options that build it again, with no download.
    name: str
    options: dict[str, object]
    #: The only height and width that it takes, if it does not take all.
    size: tuple[int, ...] | None
    mean: Sequence[float] = _IMAGENET_MEAN
    std: Sequence[float] = _IMAGENET_STD
    #: Whether it kept its own size, because its weights fit no other.
    keeps_size: bool = False


def create(
    name: str,
    pretrained: bool | str | os.PathLike,
    size: tuple[int, ...] | None,
    options: Mapping[str, object],
) -> Architecture:
    """Return the network of this name, for images as near to ``size`` as it allows."""
    import timm
    import torchvision

    name = re.sub("^(hf[-_]hub:)?timm/", "", name)
    family = name.partition(".")[0]
    tagged = f"{family}.{str(pretrained).removeprefix(f'{family}.')}"
    if isinstance(pretrained, str) and tagged in timm.list_pretrained():
        name, pretrained = tagged, True
    if not isinstance(pretrained, bool) and not Path(pretrained).is_file():
        raise FileNotFoundError(
            f"pretrained={os.fspath(pretrained)!r} is neither a file nor weights of {name!r}."
        )
    short = name.removeprefix("torchvision/")
    from_timm = _is_on_hub(name) or (short == name and timm.is_model(name))
    if not from_timm and short not in torchvision.models.list_models(torchvision.models):
        raise ValueError(
            f'backbone must be "auto", "mlp", "linear", "cnn", "deepid2", a timm or torchvision '
            f"name, or a module; got {name!r}."
        )
    weights = pretrained if isinstance(pretrained, bool) else read_weights(pretrained)
    with explain_weights(name, pretrained):
        if from_timm:
            return _from_timm(name, weights, size, options)
        return _from_torchvision(name, weights, options)


@contextmanager
def explain_weights(name: str, pretrained: bool | str | os.PathLike) -> Iterator[None]:
    """Say what to do about a download that fails, or weights that do not fit."""
    try:
        yield
    except WrongWeightsError as error:
        source = "The download" if isinstance(pretrained, bool) else repr(os.fspath(pretrained))
        raise ValueError(
            f"{source} is for another network than {name!r}, as its options build it. Name the "
            f"network that the weights are for with backbone=. {error!s:.400}"
        ) from None
    except Exception as error:
        # The hub's HTTP client has errors of its own, which are not OSErrors.
        if not isinstance(error, OSError) and not type(error).__module__.startswith("httpx"):
            raise
        by_name = " and its timm name as the backbone" if _is_on_hub(name) else ""
        raise OSError(
            f"Could not download the pretrained weights of {name!r} ({error}). Give a local file "
            f'with pretrained="weights.safetensors"{by_name}, or train from scratch with '
            "pretrained=False."
        ) from error


def _is_on_hub(name: str) -> bool:
    return name.startswith(("hf-hub:", "hf_hub:"))


def _from_timm(
    name: str, weights: _Weights, size: tuple[int, ...] | None, options: Mapping[str, object]
) -> Architecture:
    import timm

    config: dict[str, Any]
    if _is_on_hub(name):
        repository = name[len("hf-hub:") :]
        config, own_name, arguments = timm.models.load_model_config_from_hf(repository)
    else:
        found = timm.get_pretrained_cfg(name)
        config, own_name, arguments = found.to_dict() if found else {}, name, {}
    if weights is not True:  # a hub's name would download in spite of a file
        name, options = own_name, {**arguments, **options}
    mean, std = config.get("mean", _IMAGENET_MEAN), config.get("std", _IMAGENET_STD)

    if not config.get("fixed_input_size") or "img_size" in options:
        network = _timm_network(name, weights, options)
        return Architecture(network, own_name, arguments, None, mean, std)
    if size is not None:
        patch = re.search(r"patch(\d\d)", own_name)
        step = int(patch[1]) if patch else 32
        size = tuple(step * max(1, round(side / step)) for side in size)
        with suppress(WrongWeightsError):  # an MLP that mixes patches has weights for one size
            network = _timm_network(name, weights, {**options, "img_size": size})
            return Architecture(network, own_name, arguments, size, mean, std)
    network, size = _timm_network(name, weights, options), tuple(config["input_size"][1:])
    return Architecture(network, own_name, arguments, size, mean, std, keeps_size=True)


def _timm_network(name: str, weights: _Weights, options: Mapping[str, Any]) -> nn.Module:
    """Build a network. timm adapts the weights to its size, and to renamed layers."""
    import timm

    def build(**source: Any) -> nn.Module:
        try:
            return timm.create_model(name, num_classes=0, **source, **options)
        except RuntimeError as error:
            if "state_dict" not in str(error):
                raise
            raise WrongWeightsError(str(error)) from None

    def filled_from(weights: dict[str, Tensor]) -> nn.Module:
        overlay = {"state_dict": dict(weights)}
        network = build(pretrained=True, pretrained_cfg_overlay=overlay)
        for part in network.modules():  # or each would keep a second copy of the weights
            vars(part).get("pretrained_cfg", {}).pop("state_dict", None)
        return network

    if weights is True and (file := _downloaded(name)):  # so that a fit need not ask the hub
        return build(pretrained=True, pretrained_cfg_overlay={"file": file, "custom_load": False})
    if isinstance(weights, bool):
        return build(pretrained=weights)
    # timm leaves what a file lacks at its random start, in which two builds differ.
    network = filled_from(weights)
    with seeded(1):
        twin = filled_from(weights).state_dict()
    check_none_missing([k for k, v in network.state_dict().items() if not torch.equal(v, twin[k])])
    return network


def _downloaded(name: str) -> str | None:
    """Return the file of a timm network's weights, if an earlier download has left it."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    config = None if _is_on_hub(name) else timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        return None
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None


def _from_torchvision(name: str, weights: _Weights, options: Mapping[str, object]) -> Architecture:
    from torchvision import models

    short = name.removeprefix("torchvision/")
    # torchvision sets these only when it downloads, so a file or a saved model must be told them.
    implied: dict[str, object] = {}
    if short in AUXILIARY_HEADS:
        implied = {"transform_input": weights is not False, "init_weights": False}
    if short.startswith("vit_") and weights is not False:
        implied = {"image_size": models.get_model_weights(short)["DEFAULT"].meta["min_size"][0]}
    download = "DEFAULT" if weights is True else None
    network = models.get_model(short, weights=download, **{**implied, **options})

    if short in AUXILIARY_HEADS and not options.get("aux_logits"):
        network.aux_logits = False
        for head in AUXILIARY_HEADS[short]:
            setattr(network, head, None)
    if isinstance(network, models.MNASNet):  # its class refuses weights that are a plain dict
        parts = {"layers": network.layers, "pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten()}
        network = nn.Sequential(OrderedDict(parts, classifier=network.classifier))
    linear = [path for path, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if linear:
        network.set_submodule(linear[-1], nn.Identity())
    if not isinstance(weights, bool):
        load_weights(network, _with_todays_names(weights))
    side = getattr(network, "image_size", None)
    return Architecture(network, name, implied, (side, side) if side else None)


def _with_todays_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename layers such as "norm.1" in DenseNet's published files, as torchvision does."""
    for key in list(weights):
        weights[re.sub(r"(denselayer\d+\.[a-z]+)\.(\d)", r"\1\2", key)] = weights.pop(key)
    return weights
