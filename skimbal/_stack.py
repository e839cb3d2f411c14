"""The default model: networks and further members, weighed by their held-out logits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._decisions import Calibration, fit_weights
from skimbal._device import autocast
from skimbal._inputs import ABSENT
from skimbal._members import KINDS, Candidate, ClassifierNetwork, Member
from skimbal._training import Rows
from skimbal._typing import State

# A member is dropped if it gives less than this share of the spread of the stack's logits.
_LEAST_SHARE = 0.03
# A member with no prior weight is not to gain any.
_NO_DOUBT = 1e-6
# A column of text or photographs may say everything or nothing.
_COLUMN_DOUBT = 0.7


class Blend(nn.Module):
    """One band's members and their shares, with the networks' first, as (members, attributes).

    Its logits assume the prior that the networks' do, which ``offset`` takes out.
    """

    def __init__(
        self, members: list[Member], shares: NDArray, offset: NDArray, calibration: Calibration
    ) -> None:
        super().__init__()
        self.members, self.shares = nn.ModuleList(members), shares
        self.offset, self.calibration = offset, calibration

    @classmethod
    def fit(
        cls,
        candidates: list[Candidate],
        valid: Rows | None,
        counts: Tensor,
        offset: Tensor,
    ) -> tuple[Self, Tensor | None]:
        """Return the blend of the candidates that earn a weight, and its held-out logits."""
        prior = [candidate.weight for candidate in candidates]
        weights, biases = torch.tensor(prior).double().repeat(len(counts), 1), 0 * offset
        logits = None
        if valid is not None:
            logits = torch.stack(
                [c.held_out.double() for c in candidates if c.held_out is not None]
            )
            belief = prior, _covariance(candidates)
            found = fit_weights(
                logits, valid.codes, valid.weights, counts, *belief, groups=valid.groups
            )
            weights, biases = _without_idle(found.models, found.biases, logits, counts > 0)
        scale = weights.sum(1, keepdim=True)
        shares = (weights / scale).T
        biases = torch.where(counts > 0, biases + scale * offset, ABSENT)
        kept = [0, *(m for m in range(1, len(candidates)) if shares[m].any())]
        members = [candidates[m].member for m in kept]
        blend = cls(
            [member for member in members if member is not None],
            shares[kept].contiguous().numpy(),
            offset.numpy(),
            Calibration(scale.numpy(), biases.numpy()),
        )
        if logits is None:
            return blend, None
        return blend, found.cross_fitted(logits, kept=weights > 0) - offset

    def forward(self, networks: Tensor | None, x: Tensor) -> Tensor:
        """Mix the networks' logits, which may be None if they have no share, with the others'."""
        if networks is not None and not self.members:
            return networks
        shares = torch.tensor(self.shares[..., None]).to(x)
        parts = [share * member(x) for share, member in zip(shares[1:], self.members, strict=True)]
        if networks is not None:
            parts.append(shares[0] * networks)
        return sum(parts, (shares[0] - 1) * torch.tensor(self.offset).to(x))

    def get_state(self) -> State:
        return {
            "members": [(member.kind, member.arrays) for member in self.members],
            "shares": self.shares,
            "calibration": vars(self.calibration),
        }

    @classmethod
    def from_state(cls, state: State, offset: Tensor) -> Self:
        members = [KINDS[kind](**arrays) for kind, arrays in state["members"]]
        return cls(members, state["shares"], offset.numpy(), Calibration(**state["calibration"]))


def _covariance(candidates: list[Candidate]) -> NDArray:
    """Return how far the weights may be from their priors. A column's readings move together."""
    own = np.diag([c.doubt if c.weight else _NO_DOUBT for c in candidates]) ** 2
    together = [
        [a.column is not None and a.column == b.column for a in candidates] for b in candidates
    ]
    return own + _COLUMN_DOUBT**2 * np.array(together)


def _without_idle(
    weights: Tensor, biases: Tensor, logits: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor]:
    """Zero the weights of members that move no attribute's logits, and keep their means."""
    means = logits.mean(1)
    changes = (logits - means[:, None]) * seen
    changes = (changes - changes.sum(3, keepdim=True) / seen.sum(1, keepdim=True)) * seen
    spreads = weights * changes.square().mean((1, 3)).sqrt().T
    idle = (spreads < _LEAST_SHARE * spreads.sum(1, keepdim=True)).all(0)
    return weights * ~idle, biases + torch.einsum("am,mac->ac", weights * idle, means)


class Stack(nn.Module):
    """From a batch to logits, which ``calibrated`` then sharpens and balances.

    A table's batch holds its features and then any texts' scores, whose usual values are
    ``text_average``.
    """

    def __init__(
        self, network: ClassifierNetwork, blends: list[Blend], text_average: NDArray
    ) -> None:
        super().__init__()
        self.network, self.text_average = network, text_average
        self.blends = blends
        self.add_module("parts", nn.ModuleList(blends))  # so that they move with the stack

    @classmethod
    def fit(
        cls,
        network: ClassifierNetwork,
        candidates: list[list[Candidate]],
        valid: Rows | None,
        counts: Tensor,
        text_average: NDArray,
    ) -> tuple[Self, Tensor | None]:
        """Weigh each band's candidates; return the stack, and its logits of the held-out rows."""
        blends, logits = [], []
        for band, head, own in zip(network.bands, network.each_head, candidates, strict=True):
            rows = None if valid is None else replace(valid, codes=valid.codes[:, band.attributes])
            blend, held_out = Blend.fit(own, rows, band.of(counts), head.prior_offset())
            blends.append(blend)
            logits += [] if held_out is None else [held_out]
        return cls(network, blends, text_average), network.bands.join(logits) if logits else None

    @property
    def calibrations(self) -> list[Calibration]:
        return [blend.calibration for blend in self.blends]

    def each_member(self) -> Iterator[nn.Module]:
        return (member for blend in self.blends for member in blend.members)

    def forward(self, x: Tensor, encoded: bool = False) -> Tensor:
        if (
            x.ndim == 2
            and x.is_floating_point()
            and not any(blend.shares[0].any() for blend in self.blends)
        ):
            return self._blended(None, x)
        return self.predict(x, encoded)[0]

    def predict(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, Tensor]:
        """Return the logits, and the networks' embeddings."""
        is_table = x.ndim == 2 and x.is_floating_point()
        if not is_table and any(blend.members for blend in self.blends):
            # The other members read images and sequences as the backbone's features.
            x, encoded = self.network.backbone(x).float(), True
        logits, embedding = self.network.predict(self.without_text(x), encoded)
        return self._blended(logits, x), embedding

    def without_text(self, x: Tensor) -> Tensor:
        return x[:, : -len(self.text_average)] if len(self.text_average) else x

    def _blended(self, networks: Tensor | None, x: Tensor) -> Tensor:
        bands = self.network.bands
        parts = [None] * len(bands) if networks is None else bands.split(networks)
        with autocast(x.device, "float32"):
            return bands.join(
                [blend(own, x) for blend, own in zip(self.blends, parts, strict=True)]
            )

    def calibrated(self, logits: Tensor) -> Tensor:
        """Return logits that are calibrated for equally frequent classes."""
        bands = self.network.bands
        pairs = zip(self.calibrations, bands.split(logits), strict=True)
        return bands.join([calibration(own) for calibration, own in pairs])

    def get_state(self) -> State:
        blends = [blend.get_state() for blend in self.blends]
        return {"blends": blends, "text_average": self.text_average}

    @classmethod
    def from_state(cls, state: State, network: ClassifierNetwork) -> Self:
        pairs = zip(state["blends"], network.each_head, strict=True)
        blends = [Blend.from_state(own, head.prior_offset()) for own, head in pairs]
        return cls(network, blends, state["text_average"])
