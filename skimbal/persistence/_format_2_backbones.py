"""The migration of format 2's backbones."""

from skimbal._params import Configured
from skimbal._typing import State
from skimbal.backbones import NamedBackbone
from skimbal.backbones._hubs import AUXILIARY_HEADS


class Format1Backbone(NamedBackbone):
    """A network as format 1 used it: on images resized bilinearly, and with its end unchanged."""

    _interpolation = "bilinear"

    def _expose_features(self) -> None:
        """Keep a convolutional classifier, and pool the last two axes whatever they are."""


def migrate_backbone(old: State) -> State:
    """Return today's state of a backbone that computes what this one did."""
    name, options, module = old["name"], dict(old["options"]), old["module"]
    if name.removeprefix("torchvision/") in AUXILIARY_HEADS:
        options.setdefault("aux_logits", True)  # the file has these heads' weights
    if options.pop("as_built", False):
        module = Configured(
            Format1Backbone, name=name, shape=old["shape"], pretrained=False, **options
        )
    return old | {"options": options, "module": module}
