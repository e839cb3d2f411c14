"""Where in an image the evidence for a class lies."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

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
    """Share the evidence among a frozen network's patches."""
    with torch.no_grad():
        summary, maps = backbone.maps(x)

    def odds_of(*maps: Tensor) -> Tensor:
        assert backbone.pooling is not None
        mean = maps[-1].mean((2, 3))
        # What the summary says is put down to the last map's patches.
        linked = summary + (mean - mean.detach()) if mean.shape == summary.shape else summary
        return odds(backbone.pooling(linked, list(maps)), encoded=True)

    by_map = _integrated_gradients(odds_of, [own.float() for own in maps])
    return torch.stack([_resized(own, x.shape[2:]) for own in by_map]).sum(0)


def _by_pixels(odds: Odds, x: Tensor) -> Tensor:
    """Share the evidence among the pixels, and smooth it."""
    from torchvision.transforms.functional import gaussian_blur  # which takes seconds to import

    (by_pixel,) = _integrated_gradients(odds, [x])
    spread = _BLUR * min(x.shape[2:])
    return gaussian_blur(by_pixel, 2 * int(3 * spread) + 1, spread)


def _integrated_gradients(odds: Odds, inputs: list[Tensor]) -> list[Tensor]:
    """Return what each place adds on the way from flat inputs, as (rows, targets, height, width).

    This is the method of Sundararajan et al. (2017).
    """
    changes = [own - own.mean((2, 3), keepdim=True) for own in inputs]
    totals = [own.new_zeros(()) for own in inputs]
    for step in range(_N_STEPS):
        pairs = zip(inputs, changes, strict=True)
        between = [(own - change * (step / _N_STEPS)).requires_grad_() for own, change in pairs]
        by_target = [
            torch.autograd.grad(own.sum(), between, retain_graph=True, materialize_grads=True)
            for own in odds(*between).T
        ]
        for i, gradients in enumerate(zip(*by_target, strict=True)):
            totals[i] = totals[i] + (torch.stack(gradients, dim=1) * changes[i][:, None]).sum(2)
    return [total.float() / _N_STEPS for total in totals]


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
