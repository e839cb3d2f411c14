"""The loss of dynamic curriculum learning: classification plus scheduled triplets."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimbal._dcl._loss import trainable_parts
from skimbal._dcl._torch_loss import TorchLoss
from skimbal._inputs import class_counts, curriculum_weights
from skimbal._members import ClassifierNetwork, ClassifierObjective
from skimbal._params import Configured
from skimbal._training import Rows, TrainConfig
from skimbal.losses import CrossEntropy, easy_anchor_triplet_loss, selective_weights, target_counts
from skimbal.schedulers import SchedulerLike, get_scheduler


class CurriculumObjective(ClassifierObjective):
    """Batches that move towards balance, and triplets whose weight moves with them."""

    def __init__(
        self,
        rows: Rows,
        n_classes: int,
        loss: CrossEntropy,
        config: TrainConfig,
        loss_scheduler: SchedulerLike | None,
        margin: float,
        n_hard: int,
        anchors: str,
    ) -> None:
        super().__init__(rows, n_classes, loss)
        self.trainable = trainable_parts(loss)
        self.has_static_shapes = not isinstance(loss, TorchLoss)
        self.sampling_scheduler = get_scheduler(config.sampling_scheduler)
        self.loss_scheduler = get_scheduler(loss_scheduler, p=0.3, eps=0.1)
        self.sampling = config.sampling if self.sampling_scheduler else "draw"
        self.triplet_loss = partial(
            easy_anchor_triplet_loss, margin=margin, n_hard=n_hard, anchors=anchors
        )
        one_column = self.n_members == 1 and rows.codes.shape[1] == 1
        self.plain = one_column and type(loss) is CrossEntropy and self.sampling != "select"

    def attach(self, network: ClassifierNetwork) -> None:
        """Let the loss's parameters train with a network's, from where an earlier fit left them."""
        earlier = {} if network.loss is None else network.loss.state_dict()
        own = {} if self.trainable is None else dict(self.trainable.named_parameters())
        if all(name in earlier and earlier[name].shape == p.shape for name, p in own.items()):
            for name, parameter in own.items():
                parameter.detach().copy_(earlier[name])
        network.loss = self.trainable

    @torch.no_grad()
    def show(self, network: ClassifierNetwork, counts: Tensor) -> None:
        beside_the_loss = counts.to(network.each_head[0].assumed_prior)
        super().show(network, counts if self.trainable is None else beside_the_loss)
        self.shown_counts = counts

    def end_epoch(self, network: ClassifierNetwork) -> None:
        """Say again what prior the logits assume, which depends on the loss's parameters."""
        self.show(network, self.shown_counts)
        if isinstance(self.loss, TorchLoss):
            for band, head in zip(network.bands, network.each_head, strict=True):
                counts = band.of(self.shown_counts).to(head.assumed_prior.device)
                head.assumed_prior.copy_(self.loss.measure_prior(counts, band))

    def begin_epoch(
        self, network: ClassifierNetwork, rows: Rows, progress: float, epoch: int
    ) -> dict[str, float]:
        exponent = _value(self.sampling_scheduler, "sampling_scheduler", progress, 1.0)
        self.triplet_weight = _value(self.loss_scheduler, "loss_scheduler", progress, 0.0)
        shown = self.wanted = target_counts(self.counts, exponent)
        if self.sampling != "select":
            self.exponent = exponent
            if len(shown) > 1:  # whole rows cannot give every attribute its own distribution
                weights = curriculum_weights(rows.codes, rows.weights, exponent)
                shown = torch.from_numpy(class_counts(rows.codes, weights, shown.shape[1]))
                shown *= self.wanted.sum() / shown.sum()
        self.show(network, shown)
        return {"sampling_curriculum": exponent, "loss_curriculum": self.triplet_weight}

    def draw(self, rows: Rows, n_draws: int, rng: np.random.Generator) -> NDArray:
        if self.sampling in ("over", "under"):  # the largest, or smallest, class is seen once
            size = self.wanted.sum(1) / self.counts.sum(1).clamp_min(1e-12)
            if self.sampling == "over":
                size *= self.counts.amax(1) / self.wanted.amax(1).clamp_min(1e-12)
            n_draws = max(2, round(n_draws * float(size.mean())))
        return super().draw(rows, n_draws, rng)

    def forward(
        self, network: ClassifierNetwork, logits: Tensor, embedding: Tensor, target: Tensor
    ) -> tuple[Tensor, ...]:
        if self.plain and not self.triplet_weight:  # the same as the loss object, in one call
            loss = F.cross_entropy(logits.flatten(1), target.view(-1))
            return loss, loss, torch.zeros_like(loss)
        by_member, losses, triplets = target.unflatten(1, (self.n_members, -1)), [], []
        for (band, _, own), shown in zip(network.parts(logits), self.shown, strict=True):
            own, labels = own.flatten(1, 2), by_member[..., band.attributes].flatten(1)
            weight = selective_weights(labels, shown) if self.sampling == "select" else None
            if isinstance(self.loss, TorchLoss):
                losses.append(self.loss.total(own, labels, weight, band))
            else:
                losses.append(self.loss(own, labels, shown, weight))
            if self.triplet_weight:
                layers = embedding[:, :, band.attributes].flatten(1, 2)
                triplets.append(self.triplet_loss(layers, own, labels))
        classification = reduce(torch.add, losses)
        if not triplets:
            return classification, classification, torch.zeros_like(classification)
        total = reduce(torch.add, triplets)
        return classification + self.triplet_weight * total, classification, total


def _value(
    scheduler: Callable[[float], float] | None, name: str, progress: float, otherwise: float
) -> float:
    if isinstance(scheduler, Configured):
        raise ValueError(f"{name} must be a function of progress, not a learning-rate scheduler.")
    value = otherwise if scheduler is None else float(scheduler(progress))
    if not 0 <= value < np.inf:
        raise ValueError(f"{name} must not be negative; it gave {value} at progress {progress:g}.")
    return value
