"""Where in an image the evidence for a class lies."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from skimbal._base._inference import Inference
from skimbal._base._shapley import explained_classes, log_odds
from skimbal._decisions import DecisionRule
from skimbal._inputs._images import channels_first
from skimbal._typing import Data
from skimbal.backbones import NamedBackbone

_N_STEPS = 8
# Pixels' evidence is smoothed over this share of the image's side.
_BLUR = 1 / 32

#: From images, or with ``encoded=True`` a backbone's features, to (rows, targets) log odds.
Odds = Callable[..., Tensor]


def evidence_mapper(
    inference: Inference, rule: DecisionRule, named: NDArray | None
) -> Callable[[Tensor], Tensor]:
    """Return the function from images to maps of shape (rows, height, width, targets)."""
    parts = list(inference.network.backbone.children())
    pooled = len(parts) == 1 and isinstance(parts[0], NamedBackbone) and parts[0].pooling
    find = partial(_by_patches, parts[0]) if pooled else _by_pixels

    def evidence(x: Tensor) -> Tensor:
        classes: list[Tensor] = []

        def odds(inputs: Tensor, encoded: bool = False) -> Tensor:
            logits = inference.output(inputs, encoded=encoded).cpu()
            if not classes:  # the first call is of the images themselves
                predicted = torch.stack(rule.decide(logits.detach()), dim=1)
                classes.append(explained_classes(predicted, rule.decisions.labels.sizes, named))
            return log_odds(rule.scores(logits), classes[0])

        with torch.inference_mode(False), torch.enable_grad():
            return find(odds, x.clone()).detach().permute(0, 2, 3, 1)

    return evidence


def _by_patches(backbone: NamedBackbone, odds: Odds, x: Tensor) -> Tensor:
    """Weigh how each of a frozen network's patches differs from the image's mean patch."""
    assert backbone.pooling is not None
    with torch.no_grad():
        summary, maps = backbone.maps(x)
    maps = [own.float().requires_grad_() for own in maps]
    if summary.shape[1] == maps[-1].shape[1]:  # what the summary says is shared among the patches
        mean = maps[-1].mean((2, 3))
        summary = summary + (mean - mean.detach())
    found = _gradients(odds(backbone.pooling(summary, maps), encoded=True), maps)
    total = x.new_zeros(())
    for own, gradient in zip(maps, found, strict=True):
        by_patch = (gradient * (own - own.mean((2, 3), keepdim=True))[:, None]).sum(2)
        total = total + _resized(by_patch, x.shape[2:])
    return total


def _by_pixels(odds: Odds, x: Tensor) -> Tensor:
    """Integrate the gradients from a flat image of the same colour (Sundararajan et al. 2017)."""
    flat, total = x.mean((2, 3), keepdim=True), x.new_zeros(())
    for step in range(_N_STEPS, 0, -1):
        between = (flat + (x - flat) * (step / _N_STEPS)).requires_grad_()
        (gradient,) = _gradients(odds(between), [between])
        total = total + (gradient * (x - flat)[:, None]).sum(2) / _N_STEPS
    spread = _BLUR * min(x.shape[2:])
    return gaussian_blur(total.float(), 2 * int(3 * spread) + 1, spread)


def _gradients(odds: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """Return each input's gradients, with an axis for the targets after that of the rows."""
    by_target = [
        torch.autograd.grad(own.sum(), inputs, retain_graph=True, materialize_grads=True)
        for own in odds.T
    ]
    return [torch.stack(own, dim=1) for own in zip(*by_target, strict=True)]


def _resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (rows, targets, height, width), and keep each map's sum."""
    resized = F.interpolate(maps.float(), size, mode="bilinear")
    return resized * (maps[0, 0].numel() / resized[0, 0].numel())


def at_the_size_of(X: Data, maps: Tensor) -> Tensor:
    """Give maps of shape (rows, height, width, targets) the size of an array's images."""
    shape = tuple(getattr(X, "shape", ()))
    if len(shape) < 3:
        return maps
    return _resized(maps.permute(0, 3, 1, 2), channels_first(shape[1:])[1:]).permute(0, 2, 3, 1)
