"""What every member of a stack is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._training import Rows


class Member(nn.Module):
    """From a batch of features to logits of shape (batch, attributes, classes).

    The logits assume equally frequent classes. A member is built from its arrays, which stay on
    the CPU.
    """

    kind: ClassVar[str]

    def __init__(self, **arrays: NDArray) -> None:
        super().__init__()
        self.arrays = arrays


class Linear(Member):
    """An affine map of the features from ``start`` on."""

    kind = "linear"
    weight: Tensor
    bias: Tensor

    def __init__(self, weight: NDArray, bias: NDArray, start: NDArray) -> None:
        super().__init__(weight=weight, bias=bias, start=start)
        self.columns = slice(int(start), int(start) + len(weight))
        self.register_buffer("weight", torch.tensor(weight))
        self.register_buffer("bias", torch.tensor(bias))

    def forward(self, x: Tensor) -> Tensor:
        products = x[:, self.columns] @ self.weight.to(x)
        return products.unflatten(1, self.bias.shape) + self.bias.to(x)


class Candidate(NamedTuple):
    """A member with its held-out logits, if any rows were held out."""

    #: None stands for the networks, which the stack has anyway.
    member: Member | None
    held_out: Tensor | None
    #: Its weight before any held-out row is seen, and the standard deviation of that belief. A
    #: family gives the weight as a factor on its own.
    weight: float = 1.0
    doubt: float = 0.3
    #: The column that it alone reads, if it reads only one.
    column: int | None = None


class TextScores(NamedTuple):
    """A text column's scores: where they follow the features, and their map to logits."""

    column: int
    start: int
    decoder: NDArray  # (scores, attributes, classes)
    held_out: Tensor | None


@dataclass(kw_only=True)
class Task:
    """One band of attributes, to be learned once for each column of ``train.members``."""

    train: Rows
    X: Tensor
    valid: Rows | None
    X_valid: Tensor | None
    #: Each attribute's number of classes.
    sizes: list[int]
    #: The first this many models predict. Any others are only tested.
    n_serving: int
    #: The widths of blocks of like features.
    blocks: list[int]
    #: How telling each feature is on each model's rows, if the table is screened.
    relevance: NDArray | None
    texts: list[TextScores]
    seed: int

    @property
    def n_models(self) -> int:
        return self.train.members.shape[1]

    def held_out(self, predict: Callable[[int, Tensor], Tensor]) -> Tensor | None:
        """Return the mean of ``predict(model, X)`` over the models that each row tests."""
        if self.valid is None or self.X_valid is None:
            return None
        tests = torch.from_numpy(self.valid.members).expand(-1, self.n_models)
        total = torch.zeros(len(tests), len(self.sizes), max(self.sizes))
        for model in tests.any(0).nonzero()[:, 0].tolist():
            total[tests[:, model]] += predict(model, self.X_valid[tests[:, model]])
        return total / tests.sum(1)[:, None, None]

    def draw_columns(self, model: int, n_columns: int, rng: np.random.Generator) -> NDArray:
        """Return some of the features' numbers, the telling ones more often."""
        waits = rng.exponential(size=self.X.shape[1])
        if self.relevance is not None:
            waits /= self.relevance[model]
        return np.sort(np.argsort(waits)[:n_columns])


Family = Callable[[Task], list[Candidate]]
