"""The ensemble of classifiers that DCLClassifier and TripletFeatureExtractor both train."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimbal._blend import FAMILIES, blend_weights
from skimbal._decisions import Calibration
from skimbal._device import autocast
from skimbal._inputs import class_counts, epoch_length
from skimbal._training import VIEWS, Net, Network, Objective, Rows
from skimbal.backbones import PackedLinear
from skimbal.losses import CrossEntropy

# Held-out rows of each class that judge an epoch, and the most logits that they may have in all.
MONITORED = 1000, 2**19
# Those that blend and calibrate the final model.
_CALIBRATING = 20_000, 2**21


class ClassifierNetwork(Network):
    """From a batch to logits and embeddings, each (batch, members, attributes, width).

    ``sizes`` counts each attribute's classes. ``embedding_size`` is the width of each attribute's
    own layer, from which the logits come if ``head_on_embedding``. A prediction averages an image
    with its ``views``.
    """

    padding: Tensor
    assumed_prior: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        sizes: list[int],
        n_members: int,
        embedding_size: int | None = None,
        head_on_embedding: bool = True,
        cosine_scale: float | None = None,
        blend: dict[str, Any] | None = None,
        views: tuple[str, ...] = (),
    ) -> None:
        super().__init__(backbone, max(sizes), sizes=sizes, n_members=n_members)
        self.settings.update(embedding_size=embedding_size, head_on_embedding=head_on_embedding)
        self.settings.update(blend=blend, views=views)
        self.settings["cosine_scale"] = self.cosine_scale = cosine_scale
        n_attributes, n_in = len(sizes), self.backbone.n_out
        self.embed = None
        if embedding_size:
            self.embed = PackedLinear(n_members, n_in, n_attributes * embedding_size)
        self.separate_heads = bool(embedding_size and head_on_embedding)
        if embedding_size and head_on_embedding:
            self.head = PackedLinear(n_members * n_attributes, embedding_size, self.n_classes)
        else:
            self.head = PackedLinear(n_members, n_in, n_attributes * self.n_classes)
        self.shape = (n_members, n_attributes, self.n_classes)
        own = (n_attributes, embedding_size) if embedding_size else (1, n_in)
        #: Whether the members are heads on one frozen backbone.
        self.shares_backbone = n_members > self.backbone.settings["n_members"]
        self.embedding_shape = (
            1 if self.shares_backbone and not embedding_size else n_members,
            *own,
        )
        self.blend: nn.Module | None = None
        spare = torch.arange(self.n_classes) >= torch.tensor(sizes)[:, None]
        self.padded = bool(spare.any())
        self.register_buffer("padding", spare * -1e4)
        #: The class frequencies that the logits have been trained to assume, up to a factor.
        self.register_buffer("assumed_prior", torch.ones(spare.shape))
        if "normalise" in self.backbone.settings["options"] and not (
            cosine_scale or self.separate_heads
        ):
            self.head.weight.detach().zero_()  # on pretrained features, a random start only harms
        self.float()

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        embedding = features.detach()
        if self.shares_backbone:
            features = features.expand(self.shape[0], -1, -1)
        embedding = embedding if self.embed is None else self.embed(features)
        embedding = _batch_first(embedding, self.embedding_shape)
        if self.separate_heads:
            features = embedding.flatten(1, 2).transpose(0, 1)
            features = features[0] if self.head.weight.ndim == 2 else features
        if self.cosine_scale is None:
            logits = self.head(features)
        else:
            directions = F.normalize(self.head.weight.to(features.dtype), dim=-2)
            logits = self.cosine_scale * F.normalize(features, dim=-1) @ directions
        logits = _batch_first(logits, self.shape)
        return (logits + self.padding if self.padded else logits), embedding

    def set_blend(self, family: str, model: nn.Module, own: float, other: float) -> None:
        """Blend another model's logits in from now on, with a factor on ours and on those."""
        self.blend = model.to(self.padding.device)
        self.settings["blend"] = {"family": family, "own": own, "other": other}

    def drop_blend(self) -> None:
        """Go back to the networks alone."""
        self.blend = None
        self.settings["blend"] = None

    def mix(self, logits: Tensor, other: Any) -> Tensor:
        """Blend in balanced logits, (batch, attributes, classes), and keep the assumed prior."""
        factors, offset = self.settings["blend"], self.prior_offset().to(logits)
        return factors["own"] * (logits + offset) + factors["other"] * other[:, None] - offset

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.blend is None:
            (logits, embedding), views = self(x), self.settings["views"]
            return sum((self(VIEWS[name](x))[0] for name in views), logits) / (
                1 + len(views)
            ), embedding
        features = self.backbone(x)
        logits, embedding = self(features.to(x.dtype), encoded=True)
        with autocast(x.device, "float32"):
            other = self.blend(x if x.ndim == 2 else features.float())
        return self.mix(logits, other), embedding

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        if (blend := self.settings["blend"]) is not None:
            own = {
                k.removeprefix("blend."): w for k, w in weights.items() if k.startswith("blend.")
            }
            self.set_blend(model=FAMILIES[blend["family"]](**own), **blend)
        super().load_weights(weights)

    def prior_offset(self) -> Tensor:
        """Return what must be added to the logits to make them assume balanced classes."""
        prior = self.assumed_prior.cpu().double()
        return torch.where(prior > 0, -prior.log(), 0)


def _batch_first(packed: Tensor, shape: tuple[int, ...]) -> Tensor:
    return (packed if packed.ndim == 2 else packed.transpose(0, 1)).reshape(-1, *shape)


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
        network.assumed_prior.copy_(self.loss.implied_prior(counts))
        self.shown = counts.repeat(self.n_members, 1).to(network.assumed_prior)

    def validate(self, network: ClassifierNetwork, logits: Tensor, rows: Rows) -> float:
        offset = network.prior_offset()
        return Calibration.fit(logits, rows.codes, rows.weights, self.counts, offset, n_steps=5)[1]


def judged_rows(valid: Rows, sizes: list[int], limits: tuple[int, int] = _CALIBRATING) -> Rows:
    """Return as many held-out rows as it pays to score."""
    (most, n_logits), n_parts = limits, max(sizes) if len(sizes) == 1 else len(sizes)
    least = 1 if len(sizes) == 1 else 100
    return valid.subsample_per_class(int(np.clip(n_logits // (max(sizes) * n_parts), least, most)))


def add_blend(
    net: Net, family: str, train: Rows, valid: Rows | None, logits: Tensor | None
) -> Tensor | None:
    """Give a trained net a second family of models, and blend that into its held-out logits."""
    network, cls = net.module_, FAMILIES[family]
    blocks = network.backbone.blocks if train.encoded else [train.shape[1]]
    model, held_out = cls.fit(train, valid, network.settings["sizes"], blocks, net.config.seed)
    factors = np.array([1 - cls.prior, cls.prior])
    if valid is not None and logits is not None and held_out is not None:
        pair = [logits + network.prior_offset(), held_out]
        factors = blend_weights(pair, valid.codes, valid.weights, factors, cls.doubt)
    network.set_blend(family, model, *factors.tolist())
    return None if logits is None else network.mix(logits[:, None], held_out)[:, 0]


def calibrate(net: Net, valid: Rows | None, logits: Tensor | None) -> Calibration:
    """Return the map from a trained net's logits to balanced ones, fitted on any held-out rows."""
    offset, counts = net.module_.prior_offset(), net.criterion_.counts
    calibration = Calibration(np.ones((len(offset), 1)), offset.numpy())
    if valid is not None and logits is not None:
        calibration = Calibration.fit(logits, valid.codes, valid.weights, counts, offset)[0]
    calibration.bias[counts.numpy() == 0] = -1e4  # a class with no rows has no chance
    return calibration
