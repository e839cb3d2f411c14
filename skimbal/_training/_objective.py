"""What a method gives to the engine: a network, and an objective."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._device import autocast
from skimbal._inputs import curriculum_weights, draw_rows
from skimbal._training._batches import Rows


class Network(nn.Module):
    """A backbone with a head. This is skorch's module.

    It returns logits of shape (batch, members, attributes, classes), and an embedding whose first
    axis is the batch. ``settings`` are the arguments that build it again around a backbone.
    """

    def __init__(self, backbone: nn.Module, n_classes: int, **settings: Any) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.n_classes, self.settings = n_classes, settings
        #: The trainable parts of the loss. They are optimised, averaged and saved with the rest.
        self.loss: nn.Module | None = None

    def forward(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        features = x if encoded else self.backbone(x)
        if x.is_meta or not torch.is_autocast_enabled(x.device.type):
            return self.classify(features)
        with autocast(x.device, "float32"):  # in bfloat16, many scores would be ties
            return self.classify(features.to(torch.promote_types(x.dtype, torch.float32)))

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs for the backbone's features."""
        raise NotImplementedError

    def predict(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, ...]:
        """Return the outputs of the finished model, which may have parts that training lacks."""
        return self(x, encoded)

    def padded(self, logits: Tensor) -> Tensor:
        """Return the members' mean logits as (batch, attributes, classes), however they lie."""
        return logits

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Take up a saved ``state_dict``."""
        own = {name.removeprefix("loss."): w for name, w in weights.items() if name[:5] == "loss."}
        self.loss = _holding(own) if own else None
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            raise ValueError(f"The backbone does not match the saved weights. {error}") from None


def _holding(weights: dict[str, Tensor]) -> nn.Module:
    """Return a module with this ``state_dict``, to stand for one whose code is not at hand."""
    root = nn.Module()
    for name, weight in weights.items():
        *path, last = name.split(".")
        module = root
        for step in path:
            if not hasattr(module, step):
                module.add_module(step, nn.Module())
            module = module.get_submodule(step)
        module.register_buffer(last, weight)
    return root


class Objective(nn.Module):
    """A method's loss, and its choice of rows for each epoch. This is skorch's criterion."""

    #: What ``forward`` returns, as named in the history; the first is minimised.
    loss_names: tuple[str, ...] = ("train_loss",)
    #: Rows are drawn so that class sizes are raised to this power.
    exponent = 1.0
    #: Whether the untrained weights compete with each epoch's to be kept.
    judges_start = False
    #: Whether a step can be replayed as a CUDA graph.
    has_static_shapes = True

    def begin_epoch(
        self, network: Any, rows: Rows, progress: float, epoch: int
    ) -> dict[str, float]:
        """Move every schedule to ``progress``, and return values for the history."""
        return {}

    def end_epoch(self, network: Any) -> None:
        """Note what an epoch has changed, before its weights are judged or saved."""

    def draw(self, rows: Rows, n_draws: int, rng: np.random.Generator) -> NDArray:
        """Return the epoch's order, as positions in ``rows``."""
        weights = curriculum_weights(rows.codes, rows.weights, self.exponent)
        return rng.permutation(draw_rows(weights, n_draws, rng))

    def forward(
        self, network: Any, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the losses. ``target`` has a column for each member and attribute."""
        return (F.cross_entropy(logits.flatten(0, 2), target.flatten(), ignore_index=-1),)

    def validate(self, network: Any, logits: Tensor, rows: Rows) -> float:
        """Return the balanced loss of held-out logits of shape (rows, attributes, classes)."""
        losses = F.cross_entropy(logits[:, 0], torch.from_numpy(rows.codes[:, 0]), reduction="none")
        return float(np.average(losses, weights=curriculum_weights(rows.codes, rows.weights, 0)))
