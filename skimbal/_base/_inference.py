"""The one way from a row's numbers or pixels to a model's output."""

from collections.abc import Callable

import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from skimbal._inputs import Reader, Source, TableReader, open_data
from skimbal._training import Network
from skimbal._typing import Data

_FEW_ROWS = 512


class Inference(nn.Module):
    """Preprocessing, and then ``output``, which uses ``network`` and any further ``parts``.

    With ``with_text``, a table's features are followed by its texts' scores.
    """

    def __init__(
        self,
        reader: Reader,
        network: Network,
        output: Callable[..., Tensor],
        *parts: nn.Module,
        with_text: bool = False,
    ) -> None:
        super().__init__()
        self.reader, self.network, self.output = reader, network, output
        self.parts, self.preprocessing = nn.ModuleList(parts), getattr(reader, "features", None)
        self.texts = reader.texts if with_text and isinstance(reader, TableReader) else []
        #: A few rows of a table go through our own layers in float64, so that their results do not
        #: depend on their batch at all. Many rows take float32, which agrees to about 1e-5.
        self.exact = len(reader.shape) == 1 and network.backbone.settings["name"] != "module"

    def open(self, X: Data, estimator: BaseEstimator) -> Source:
        """Return the raw rows of ``X``, which may be open already."""
        return X if isinstance(X, Source) else open_data(self.reader, X, estimator)

    def forward(self, raw: Tensor) -> Tensor:
        return self.from_features(self.features(raw))

    def features(self, raw: Tensor) -> Tensor:
        """Return raw rows as the model reads them."""
        x = self.reader.transform(raw)
        places = [place for text in self.texts for place in text.places]
        return torch.cat([x, raw[:, places].to(x.dtype)], dim=1) if places else x

    def from_features(self, x: Tensor) -> Tensor:
        """Return the output for rows that are preprocessed already."""
        exact = self.exact and not torch.onnx.is_in_onnx_export() and len(x) <= _FEW_ROWS
        return self.output(x.double() if exact else x)


class Call(nn.Module):
    """A function of a batch, as a module that owns the ``parts`` which it uses."""

    def __init__(self, function: Callable[[Tensor], Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)
