"""Probabilities and decisions from logits that are calibrated for equally frequent classes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._decisions._priors import for_each_attribute, log_prior
from skimbal._inputs import Labels
from skimbal._params import or_auto
from skimbal.costs import align_costs

# How far below the likeliest class a class with no training rows is put.
_NEVER_SEEN = 30.0


class DecisionRule:
    """The parameters that act at prediction time. Logits are (rows, attributes, classes)."""

    def __init__(
        self,
        labels: Labels,
        counts: NDArray,
        prior: Any = "auto",
        class_weight: Any = None,
        cost_matrix: Any = None,
    ) -> None:
        automatic = isinstance(prior, str) and prior == "auto"
        prior = or_auto(prior, "balanced" if cost_matrix is None else "empirical")
        if isinstance(prior, str) and prior not in ("balanced", "empirical"):
            raise ValueError(f'prior must be "auto", "balanced" or "empirical"; got {prior!r}.')
        prior = "balanced" if prior is None else prior
        self.shift = torch.from_numpy(log_prior(prior, class_weight, labels, counts))
        self.real_shift = self.shift
        if automatic:
            self.real_shift = torch.from_numpy(log_prior("empirical", None, labels, counts))
        self.spare = np.arange(counts.shape[1]) >= np.array(labels.sizes)[:, None]
        self.seen = counts > 0
        self.costs = None
        if cost_matrix is not None:
            self.costs = np.zeros((*counts.shape, counts.shape[1]))
            matrices = for_each_attribute("cost_matrix", cost_matrix, labels, ndim=2)
            for table, matrix, classes in zip(self.costs, matrices, labels.classes, strict=True):
                table[: len(classes), : len(classes)] = align_costs(matrix, classes)

    def scores(self, logits: Tensor) -> Tensor:
        """Return the logits under the prior that decisions assume."""
        return self._among_seen(logits + self.shift)

    def _among_seen(self, logits: Tensor) -> Tensor:
        if self.seen.all():
            return logits
        seen, gap = torch.tensor(self.seen), torch.tensor(np.where(self.spare, np.inf, _NEVER_SEEN))
        best = torch.where(seen, logits, -torch.inf).amax(2, keepdim=True)
        return torch.where(seen, logits, best - gap)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the classes' probabilities."""
        return self._among_seen(logits + self.real_shift).softmax(2)

    def decide(self, logits: Tensor) -> Tensor:
        """Return the number of the likeliest class, or with costs of the cheapest."""
        if self.costs is None:
            return self.scores(logits).argmax(2)
        expected = (self.scores(logits).softmax(2)[:, :, None] @ torch.tensor(self.costs))[:, :, 0]
        return torch.where(torch.tensor(self.spare), torch.inf, expected).argmin(2)
