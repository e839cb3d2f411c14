"""Softmax training, and then triplets with the same number of anchors from each class."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._members import ClassifierNetwork, ClassifierObjective
from skimbal._training import Rows, collect
from skimbal._triplet._retrieval import log_ranks
from skimbal.losses import BalancedSoftmax, CrossEntropy, target_counts, triplet_loss


class TripletObjective(ClassifierObjective):
    """The triplet loss, beside a balanced softmax or, as in the paper, after a plain one."""

    def __init__(
        self,
        rows: Rows,
        n_classes: int,
        n_softmax: int,
        softmax_weight: float,
        margin: float,
        mining: str,
    ) -> None:
        super().__init__(rows, n_classes, BalancedSoftmax() if softmax_weight else CrossEntropy())
        self.n_softmax, self.softmax_weight = n_softmax, softmax_weight
        self.margin, self.mining = margin, mining

    def begin_epoch(
        self, network: ClassifierNetwork, rows: Rows, progress: float, epoch: int
    ) -> dict[str, float]:
        self.pretraining = epoch < self.n_softmax
        self.exponent = 0.5 if self.softmax_weight else float(self.pretraining)
        self.show(network, target_counts(self.counts, self.exponent))
        return {}

    def draw(self, rows: Rows, n_draws: int, rng: np.random.Generator) -> NDArray:
        """Draw rows in pairs of one class, so that anchors have a positive in any batch."""
        drawn = super().draw(rows, n_draws, rng)
        if self.pretraining:
            return drawn
        drawn = drawn[np.argsort(rows.codes[drawn, 0], kind="stable")]
        even = len(drawn) // 2 * 2
        return np.r_[rng.permutation(drawn[:even].reshape(-1, 2)).ravel(), drawn[even:]]

    def forward(
        self, network: ClassifierNetwork, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        classification = self.loss(logits.flatten(1, 2), target, self.shown[0])
        if self.pretraining:
            return classification, classification, torch.zeros_like(classification)
        triplets = triplet_loss(
            embedding.flatten(1, 2), target, margin=self.margin, mining=self.mining
        )
        return self.softmax_weight * classification + triplets, classification, triplets


class RetrievalObjective(TripletObjective):
    """The same, judged by searches among identities that a member has never met."""

    judges_start = True

    #: Rows to search among. A fitted model holds none.
    gallery: Rows

    def validate(self, network: ClassifierNetwork, logits: Tensor, rows: Rows) -> float:
        def embed(x: Tensor) -> Tensor:
            return network.eval()(x, rows.encoded)[1].flatten(2)

        place = network.backbone, next(network.parameters()).device, "float32"
        queries, gallery = (collect(embed, own, *place) for own in (rows, self.gallery))
        ranks = []
        for m, own in enumerate(rows.members.T):
            others = gallery[torch.from_numpy(~np.isin(self.gallery.y, rows.y[own])), m]
            ranks.append(log_ranks(torch.cat([queries[own, m], others]), torch.tensor(rows.y[own])))
        return float(torch.cat(ranks).mean().nan_to_num())
