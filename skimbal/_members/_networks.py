"""The core member of a stack: an ensemble of networks, which skorch trains."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from skimbal._decisions import fit_weights
from skimbal._inputs import Band, Bands, class_counts, epoch_length
from skimbal._members._head import Head, batch_first
from skimbal._training import VIEWS, Network, Objective, Rows
from skimbal.backbones import PackedLinear
from skimbal.losses import CrossEntropy


class ClassifierNetwork(Network):
    """From a batch to logits and embeddings, each (batch, members, attributes, width).

    ``sizes`` counts each attribute's classes, and ``groups`` lists those of each of the ``bands``.
    ``embedding_size`` is the width of each attribute's own layer, from which the logits come if
    ``head_on_embedding``. A prediction averages an image with its ``views``. The last ``n_judges``
    networks train beside the others on the splits of a ``cv``, and only give held-out scores.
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
        n_judges: int = 0,
        views: tuple[str, ...] = (),
    ) -> None:
        super().__init__(backbone, max(sizes), sizes=sizes, n_members=n_members)
        self.settings.update(embedding_size=embedding_size, head_on_embedding=head_on_embedding)
        self.settings.update(cosine_scale=cosine_scale, groups=groups, n_judges=n_judges)
        self.settings.update(views=views)
        self.n_serving, self.views = n_members - n_judges, views
        self.n_members, self.bands, n_in = n_members, Bands(sizes, groups), self.backbone.n_out
        self.embed = None
        if embedding_size:
            self.embed = PackedLinear(n_members, n_in, len(sizes) * embedding_size)
        own = (len(sizes), embedding_size) if embedding_size else (1, n_in)
        separate = bool(embedding_size and head_on_embedding)
        self.heads = nn.ModuleList(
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
            for band, head in zip(self.bands, self.each_head, strict=True)
        ]
        return self.bands.join(logits), embedding

    @property
    def each_head(self) -> list[Head]:
        return cast(list[Head], list(self.heads))

    @property
    def n_features_out(self) -> int:
        """The values in the embedding that ``predict`` gives a row."""
        n_embeddings, *shape = self.embedding_shape
        return min(n_embeddings, self.n_serving) * math.prod(shape)

    def parts(self, logits: Tensor) -> Iterator[tuple[Band, Head, Tensor]]:
        """Yield each band with its head and its logits."""
        return zip(self.bands, self.each_head, self.bands.split(logits), strict=True)

    def padded(self, logits: Tensor) -> Tensor:
        return self.bands.pad(logits)

    def with_views(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        """Return the outputs, with each network's logits averaged over an image's views."""
        logits, embedding = self(x, encoded)
        views = () if encoded else self.views
        total = sum((self(VIEWS[name](x))[0] for name in views), logits)
        return total / (1 + len(views)), embedding

    def predict(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        """Return the mean logits of the networks that are no judges, and their embeddings."""
        logits, embedding = self.with_views(x, encoded)
        return logits[:, : self.n_serving].mean(1), embedding[:, : self.n_serving]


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
        for band, head in zip(network.bands, network.each_head, strict=True):
            head.assumed_prior.copy_(self.loss.implied_prior(band.of(counts)))
            self.shown.append(band.of(counts).repeat(self.n_members, 1).to(head.assumed_prior))

    def validate(self, network: ClassifierNetwork, logits: Tensor, rows: Rows) -> float:
        """Return the loss that is left after a rough calibration."""
        losses = []
        for band, head, own in network.parts(logits):
            balanced = (own + head.prior_offset())[None]
            labels = rows.codes[:, band.attributes], rows.weights, band.of(self.counts)
            losses.append(fit_weights(balanced, *labels, rough=True).loss)
        return float(np.average(losses, weights=[len(band.sizes) for band in network.bands]))
