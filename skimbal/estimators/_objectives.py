"""How DCLClassifier and TripletFeatureExtractor choose rows, and what they minimise."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimbal._inputs import class_counts, curriculum_weights, epoch_length
from skimbal._solvers._calibration import Calibration, calibrate
from skimbal._training import Objective, Rows
from skimbal.losses import CrossEntropy, selective_weights, target_counts, triplet_loss


class ClassifierObjective(Objective):
    """Classification of rows that are drawn towards a class distribution.

    The members of an ensemble are treated as further attributes, and each sees the rows of its
    own fold as unlabelled.
    """

    shown: Tensor

    def __init__(self, rows: Rows, n_classes: int, n_members: int, loss: CrossEntropy) -> None:
        super().__init__()
        self.n_members, self.loss = n_members, loss
        weights = rows.weights * (epoch_length(rows.weights) / rows.weights.sum())
        self.counts = torch.from_numpy(class_counts(rows.codes, weights, n_classes))
        self.register_buffer("shown", torch.zeros(n_members * len(self.counts), n_classes))

    def show(self, network: Any, counts: Tensor) -> None:
        """Tell the loss how often it will meet each class, and the network what that implies."""
        network.assumed_prior.copy_(self.loss.implied_prior(counts))
        self.shown.copy_(counts.repeat(self.n_members, 1))

    def targets(self, rows: Rows) -> NDArray:
        left_out = rows.folds[:, None, None] == np.arange(self.n_members)[:, None]
        return np.where(left_out, -1, rows.codes[:, None]).reshape(len(rows), -1)

    def validate(self, network: Any, logits: Tensor, rows: Rows) -> float:
        return self.calibrate(network, logits, rows, n_steps=5).loss

    def calibrate(self, network: Any, logits: Tensor, rows: Rows, n_steps: int = 20) -> Calibration:
        """Fit the map from held-out logits to those of equally frequent classes."""
        offset = prior_offset(network)
        codes, weights = torch.from_numpy(rows.codes), torch.from_numpy(rows.weights)
        scale, bias, loss = calibrate(logits + offset, codes, weights, self.counts, n_steps)
        return Calibration(scale, bias + scale * offset, loss)


def prior_offset(network: Any) -> Tensor:
    """Return what must be added to a network's logits to make them assume balanced classes."""
    prior = network.assumed_prior.cpu().double()
    return torch.where(prior > 0, -prior.log(), 0)


class CurriculumObjective(ClassifierObjective):
    """The loss of dynamic curriculum learning: classification plus scheduled triplets."""

    loss_names = ("train_loss", "classification_loss", "triplet_loss")
    triplet_weight: Tensor

    def __init__(
        self,
        rows: Rows,
        n_classes: int,
        n_members: int,
        loss: CrossEntropy,
        *,
        sampling: str,
        sampling_scheduler: Callable[[float], float] | None,
        loss_scheduler: Callable[[float], float] | None,
        triplets: Callable[..., Tensor],
    ) -> None:
        super().__init__(rows, n_classes, n_members, loss)
        self.sampling = sampling if sampling_scheduler is not None else "draw"
        self.sampling_scheduler, self.loss_scheduler = sampling_scheduler, loss_scheduler
        self.triplets = triplets
        self.register_buffer("triplet_weight", torch.zeros(()))
        one_column = n_members == 1 and rows.codes.shape[1] == 1
        self.plain = one_column and type(loss) is CrossEntropy and self.sampling != "select"

    def begin_epoch(
        self, network: Any, rows: Rows, progress: float, epoch: int
    ) -> dict[str, float]:
        exponent = _value(self.sampling_scheduler, "sampling_scheduler", progress, 1.0)
        weight = _value(self.loss_scheduler, "loss_scheduler", progress, 0.0)
        self.triplet_weight.fill_(weight)
        self.phase = "triplets" if weight else "classification"
        self.wanted = target_counts(self.counts, exponent)
        shown = self.wanted
        if self.sampling != "select":
            self.exponent = exponent
            if len(shown) > 1:  # whole rows cannot give every attribute its own distribution
                weights = curriculum_weights(rows.codes, rows.weights, exponent)
                shown = torch.from_numpy(class_counts(rows.codes, weights, shown.shape[1]))
                shown *= self.wanted.sum() / shown.sum()
        self.show(network, shown)
        return {"sampling_curriculum": exponent, "loss_curriculum": weight}

    def draw(self, rows: Rows, n_draws: int, rng: np.random.Generator) -> NDArray:
        if self.sampling in ("over", "under"):  # the largest, or smallest, class is seen once
            size = self.wanted.sum(1) / self.counts.sum(1).clamp_min(1e-12)
            if self.sampling == "over":
                size *= self.counts.amax(1) / self.wanted.amax(1).clamp_min(1e-12)
            n_draws = max(2, round(n_draws * float(size.mean())))
        return super().draw(rows, n_draws, rng)

    def forward(
        self, network: Any, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        if self.plain:  # the same as the loss object, in one call
            classification = F.cross_entropy(logits.flatten(1), target.view(-1))
        else:
            weight = selective_weights(target, self.shown) if self.sampling == "select" else None
            classification = self.loss(logits.flatten(1, 2), target, self.shown, weight)
        if self.phase == "classification":
            return classification, classification, self.triplet_weight  # which is 0
        triplets = self.triplets(embedding.flatten(1, 2), logits.flatten(1, 2), target)
        return classification + self.triplet_weight * triplets, classification, triplets


def _value(scheduler: Any, name: str, progress: float, otherwise: float) -> float:
    value = otherwise if scheduler is None else float(scheduler(progress))
    if not 0 <= value < np.inf:
        raise ValueError(f"{name} must not be negative; it gave {value} at progress {progress:g}.")
    return value


class TripletObjective(ClassifierObjective):
    """Softmax training, and then triplets with the same number of anchors from each class."""

    loss_names = ("train_loss", "classification_loss", "triplet_loss")

    def __init__(
        self,
        rows: Rows,
        n_classes: int,
        n_members: int,
        loss: CrossEntropy,
        *,
        n_pretraining: int,
        exponent: float,
        softmax_weight: float,
        margin: float,
        mining: str,
    ) -> None:
        super().__init__(rows, n_classes, n_members, loss)
        self.n_pretraining, self.triplet_exponent = n_pretraining, exponent
        self.softmax_weight, self.margin, self.mining = softmax_weight, margin, mining

    def begin_epoch(
        self, network: Any, rows: Rows, progress: float, epoch: int
    ) -> dict[str, float]:
        self.phase = "classification" if epoch < self.n_pretraining else "triplets"
        alone = self.phase == "classification" and not self.softmax_weight
        self.exponent = 1.0 if alone else self.triplet_exponent
        self.show(network, target_counts(self.counts, self.exponent))
        return {}

    def draw(self, rows: Rows, n_draws: int, rng: np.random.Generator) -> NDArray:
        """Draw rows in pairs of one class, so that anchors have a positive in any batch."""
        drawn = super().draw(rows, n_draws, rng)
        if self.phase == "classification":
            return drawn
        drawn = drawn[np.argsort(rows.codes[drawn, 0], kind="stable")]
        even = len(drawn) // 2 * 2
        return np.r_[rng.permutation(drawn[:even].reshape(-1, 2)).ravel(), drawn[even:]]

    def forward(
        self, network: Any, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        classification = self.loss(logits.flatten(1, 2), target, self.shown)
        if self.phase == "classification":
            return classification, classification, torch.zeros_like(classification)
        triplets = triplet_loss(
            embedding.flatten(1, 2), target, margin=self.margin, mining=self.mining
        )
        return self.softmax_weight * classification + triplets, classification, triplets
