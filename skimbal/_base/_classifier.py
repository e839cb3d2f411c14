"""The ensemble of classifiers that DCLClassifier and TripletFeatureExtractor both train."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skimbal._base._head import Head, batch_first
from skimbal._decisions import Calibration
from skimbal._device import autocast
from skimbal._inputs import ABSENT, Band, Bands, class_counts, epoch_length
from skimbal._members import FAMILIES
from skimbal._training import VIEWS, Net, Network, Objective, Rows
from skimbal.backbones import PackedLinear
from skimbal.losses import CrossEntropy

# Held-out rows of each class that judge an epoch, and the most logits that they may have in all.
MONITORED = 1000, 2**19
# Those that blend and calibrate the final model.
_CALIBRATING = 20_000, 2**21


class ClassifierNetwork(Network):
    """From a batch to logits and embeddings, each (batch, members, attributes, width).

    ``sizes`` counts each attribute's classes, and ``groups`` lists those of each of the ``bands``.
    ``embedding_size`` is the width of each attribute's own layer, from which the logits come if
    ``head_on_embedding``. A prediction averages an image with its ``views``.
    """

    def __init__(
        self,
        backbone: nn.Module,
        sizes: list[int],
        n_members: int,
        embedding_size: int | None = None,
        head_on_embedding: bool = True,
        cosine_scale: float | None = None,
        groups: list[list[int]] | None = None,
        blend: str | None = None,
        views: tuple[str, ...] = (),
    ) -> None:
        super().__init__(backbone, max(sizes), sizes=sizes, n_members=n_members)
        self.settings.update(embedding_size=embedding_size, head_on_embedding=head_on_embedding)
        self.settings.update(cosine_scale=cosine_scale, groups=groups, blend=blend, views=views)
        self.n_members, self.bands, n_in = n_members, Bands(sizes, groups), self.backbone.n_out
        self.embed = None
        if embedding_size:
            self.embed = PackedLinear(n_members, n_in, len(sizes) * embedding_size)
        own = (len(sizes), embedding_size) if embedding_size else (1, n_in)
        separate = bool(embedding_size and head_on_embedding)
        self.heads: Any = nn.ModuleList(
            Head(band.sizes, n_members, own[1] if separate else n_in, separate, cosine_scale)
            for band in self.bands
        )
        #: Whether the members are heads on one frozen backbone.
        self.shares_backbone = n_members > self.backbone.settings["n_members"]
        n_embeddings = 1 if self.shares_backbone and not embedding_size else n_members
        self.embedding_shape = (n_embeddings, *own)
        if "normalise" in self.backbone.settings["options"] and not (cosine_scale or separate):
            for name, weight in self.heads.named_parameters():
                if name.endswith("weight"):  # on pretrained features, a random start only harms
                    weight.detach().zero_()
        self.float()

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        embedding = features.detach()
        if self.shares_backbone:
            features = features.expand(self.n_members, -1, -1)
        embedding = embedding if self.embed is None else self.embed(features)
        embedding = batch_first(embedding, self.embedding_shape)
        logits = [
            head(embedding[:, :, band.attributes] if head.separate else features)
            for band, head in zip(self.bands, self.heads, strict=True)
        ]
        return self.bands.join(logits), embedding

    def parts(self, logits: Tensor) -> Iterator[tuple[Band, Any, Tensor]]:
        """Yield each band with its head and its logits."""
        return zip(self.bands, self.heads, self.bands.split(logits), strict=True)

    def padded(self, logits: Tensor) -> Tensor:
        return self.bands.pad(logits)

    def drop_blend(self) -> None:
        """Go back to the networks alone."""
        self.settings["blend"] = None
        for head in self.heads:
            head.blend = head.factors = None

    def predict(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        if self.settings["blend"] is None:
            (logits, embedding), views = self(x, encoded), self.settings["views"]
            total = sum((self(VIEWS[name](x))[0] for name in views), logits)
            return total / (1 + len(views)), embedding
        features = x if encoded else self.backbone(x)
        logits, embedding = self(features.to(x.dtype), encoded=True)
        x = x if x.ndim == 2 else features.float()
        with autocast(x.device, "float32"):
            mixed = [head.mix(own, head.blend(x)) for _, head, own in self.parts(logits)]
        return self.bands.join(mixed), embedding

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for number, head in enumerate(self.heads if self.settings["blend"] else ()):
            start = f"heads.{number}.blend."
            own = {k.removeprefix(start): w for k, w in weights.items() if k.startswith(start)}
            head.blend, head.factors = FAMILIES[self.settings["blend"]](**own), torch.ones(2)
        super().load_weights(weights)


class ClassifierObjective(Objective):
    """Classification of rows that are drawn towards a class distribution.

    The members of an ensemble are treated as further attributes, and each sees the rows that it
    leaves out as unlabelled.
    """

    loss_names = ("train_loss", "classification_loss", "triplet_loss")

    def __init__(self, rows: Rows, n_classes: int, loss: CrossEntropy) -> None:
        super().__init__()
        self.n_members, self.loss = rows.members.shape[1], loss
        weights = rows.weights * (epoch_length(rows.weights) / rows.weights.sum())
        self.counts = torch.from_numpy(class_counts(rows.codes, weights, n_classes))

    def show(self, network: ClassifierNetwork, counts: Tensor) -> None:
        """Tell the loss how often it will meet each class, and the network what that implies."""
        self.shown = []
        for band, head in zip(network.bands, network.heads, strict=True):
            head.assumed_prior.copy_(self.loss.implied_prior(band.of(counts)))
            self.shown.append(band.of(counts).repeat(self.n_members, 1).to(head.assumed_prior))

    def calibrate(
        self, network: ClassifierNetwork, logits: Tensor, rows: Rows, rough: bool = False
    ) -> Iterator[tuple[Calibration, float]]:
        """Yield each band's calibration on held-out logits, and the loss that it leaves."""
        for band, head, own in network.parts(logits):
            held_out = own, rows.codes[:, band.attributes], rows.weights
            yield Calibration.fit(*held_out, band.of(self.counts), head.prior_offset(), rough)

    def validate(self, network: ClassifierNetwork, logits: Tensor, rows: Rows) -> float:
        losses = [loss for _, loss in self.calibrate(network, logits, rows, rough=True)]
        return float(np.average(losses, weights=[len(band.sizes) for band in network.bands]))


def judged_rows(valid: Rows, sizes: list[int], limits: tuple[int, int] = _CALIBRATING) -> Rows:
    """Return as many held-out rows as it pays to score."""
    most, n_logits = limits
    least, cost = (1, sizes[0] ** 2) if len(sizes) == 1 else (100, sum(sizes))
    return valid.subsample_per_class(int(np.clip(n_logits // cost, least, most)))


def add_blend(
    net: Net, family: str, train: Rows, valid: Rows | None, logits: Tensor | None
) -> Tensor | None:
    """Give a trained net a second family of models, and blend that into its held-out logits."""
    network, mixed = net.module_, []
    network.settings["blend"] = family
    blocks = network.backbone.blocks if train.encoded else [train.shape[1]]
    parts = [None] * len(network.bands) if logits is None else network.bands.split(logits)
    for band, head, own in zip(network.bands, network.heads, parts, strict=True):
        rows = (r and replace(r, codes=r.codes[:, band.attributes]) for r in (train, valid))
        mixed.append(head.fit_blend(family, *rows, own, blocks, net.config.seed))
    return None if logits is None else network.bands.join(mixed)


def calibrate(net: Net, valid: Rows | None, logits: Tensor | None) -> list[Calibration]:
    """Return each band's map from logits to balanced ones, fitted on any held-out rows."""
    network, objective = net.module_, net.criterion_
    offsets = (head.prior_offset().numpy() for head in network.heads)
    calibrations = [Calibration(np.ones((len(offset), 1)), offset) for offset in offsets]
    if valid is not None and logits is not None:
        calibrations = [own for own, _ in objective.calibrate(network, logits, valid)]
    for band, own in zip(network.bands, calibrations, strict=True):
        own.bias[band.of(objective.counts.numpy()) == 0] = ABSENT  # a class with no rows
    return calibrations
