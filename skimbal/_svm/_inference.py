"""The whole SVM as a module, for export."""

import torch
from torch import Tensor, nn

from skimbal._inputs import Reader
from skimbal._svm._kernels import dense
from skimbal._svm._voting import FittedPairs


class PairDecisions(nn.Module):
    """From raw rows to every pair's decision, in float64."""

    def __init__(self, pairs: FittedPairs, reader: Reader | None) -> None:
        super().__init__()
        vectors = dense(pairs.vectors)
        self.kernel, self.reader = pairs.kernel, reader
        centre = 0.0 if self.kernel.centre is None else self.kernel.centre
        self.centre = torch.tensor(centre, dtype=torch.float64)
        self.vectors = torch.tensor(vectors, dtype=torch.float64) - self.centre
        self.coef, self.intercept = (
            torch.tensor(pairs.dense_coef()),
            torch.tensor(pairs.intercept).double(),
        )

    def forward(self, raw: Tensor) -> Tensor:
        x = (self.reader.transform(raw).flatten(1) if self.reader else raw).double() - self.centre
        dot, norm, one = (torch.tensor(f, dtype=torch.float64) for f in self.kernel.factors)
        norms = x.square().sum(1, keepdim=True) + self.vectors.square().sum(1)
        return (
            self.kernel.finish(dot * (x @ self.vectors.T) + norm * norms + one) @ self.coef.T
            + self.intercept
        )
