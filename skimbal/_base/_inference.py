"""The one way from a row's numbers or pixels to a model's output."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from skimbal._inputs import Reader
from skimbal._training import Network

_FEW_ROWS = 512


class Inference(nn.Module):
    """Preprocessing, a network, and what an estimator makes of its logits and embedding."""

    def __init__(self, reader: Reader, network: Network, finish: Callable[..., Tensor]) -> None:
        super().__init__()
        self.reader, self.network, self.finish = reader, network, finish
        self.preprocessing = getattr(reader, "features", None)
        #: A few rows of a table go through our own layers in float64, so that their results do not
        #: depend on their batch at all. Many rows take float32, which agrees to about 1e-5.
        self.exact = len(reader.shape) == 1 and network.backbone.settings["name"] != "module"

    def forward(self, raw: Tensor) -> Tensor:
        return self.from_features(self.reader.transform(raw))

    def from_features(self, x: Tensor) -> Tensor:
        """Return the output for rows that are preprocessed already."""
        exact = self.exact and not torch.onnx.is_in_onnx_export() and len(x) <= _FEW_ROWS
        return self.finish(*self.network.predict(x.double() if exact else x))


class Call(nn.Module):
    """A function of a batch, as a module that owns the ``parts`` which it uses."""

    def __init__(self, function: Callable[[Tensor], Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)
