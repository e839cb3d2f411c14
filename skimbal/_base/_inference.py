"""The one way from a row's numbers or pixels to a model's output."""

from collections.abc import Callable

from torch import Tensor, nn

from skimbal._inputs import Reader
from skimbal._training import Network


class Inference(nn.Module):
    """Preprocessing, a network, and what an estimator makes of its logits and embedding."""

    def __init__(
        self, reader: Reader, network: Network, finish: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.reader, self.network, self.finish = reader, network, finish
        #: Tables go through our own layers in float64, so that a row's result does not depend on
        #: the size of the batch that it came in.
        self.exact = len(reader.shape) == 1 and network.backbone.settings["name"] != "module"

    def forward(self, raw: Tensor) -> Tensor:
        return self.from_features(self.reader.transform(raw))

    def from_features(self, x: Tensor) -> Tensor:
        """Return the output for rows that are preprocessed already."""
        return self.finish(*self.network(x.double() if self.exact else x))
