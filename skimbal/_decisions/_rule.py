"""Probabilities and decisions from a model's logits."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from skimbal._decisions._calibration import Calibration
from skimbal._decisions._evidence import Alert, Decisions, log_odds
from skimbal._decisions._intervals import Evidence
from skimbal._decisions._operating_point import OperatingPoint
from skimbal._decisions._priors import ByClass, class_table, for_each_attribute, log_prior
from skimbal._inputs import Bands
from skimbal._params import or_auto
from skimbal._typing import Costs
from skimbal.costs import align_costs

# How far below the likeliest class a class with no training rows is put.
_NEVER_SEEN = 30.0


class DecisionRule:
    """The parameters that act at prediction time.

    Its methods take logits as ``bands`` lays them out, and return a tensor for each attribute.
    """

    def __init__(
        self,
        decisions: Decisions,
        bands: Bands,
        calibrations: Sequence[Calibration],
        prior: ByClass | None = "auto",
        class_weight: ByClass | None = None,
        cost_matrix: Costs | None = None,
        operating_point: Mapping[str, object] | None = None,
    ) -> None:
        self.decisions, self.bands, self.calibrations = decisions, bands, calibrations
        labels, counts = decisions.labels, decisions.counts
        #: Whether the logits stay as the networks were trained to give them.
        self.as_trained = prior is None and not isinstance(class_weight, str)
        #: The frequencies that the user has stated, if any.
        self.stated: NDArray | None = None
        if prior is not None and not isinstance(prior, str):
            self.stated = class_table("prior", prior, labels, missing=None)
        elif prior not in (None, "auto", "balanced", "empirical"):
            raise ValueError(f'prior must be "auto", "balanced" or "empirical"; got {prior!r}.')
        assumed = or_auto(prior, "balanced" if cost_matrix is None else "empirical")
        assumed = "balanced" if assumed is None else assumed
        self.shift = self.real_shift = log_prior(assumed, class_weight, labels, counts)
        if isinstance(prior, str) and prior == "auto":
            self.real_shift = log_prior("empirical", None, labels, counts)
        self.costs: list[NDArray] = []
        if cost_matrix is not None:
            matrices = for_each_attribute("cost_matrix", cost_matrix, labels, ndim=2)
            self.costs = list(map(align_costs, matrices, labels.classes))
        self.point = None if operating_point is None else OperatingPoint.read(operating_point)
        if self.point is not None:
            if cost_matrix is not None:
                raise ValueError(
                    "operating_point and cost_matrix both set the threshold. Give one."
                )
            decisions.check(self.point, self.stated)

    def alerts(self) -> dict[int, Alert]:
        """Return the thresholds of the operating point, or raise if it is out of reach."""
        return {} if self.point is None else self.decisions.alerts(self.point, self.stated)

    def shares(self, attribute: int) -> NDArray:
        """Return how often each of an attribute's classes occurs in new rows, up to a factor."""
        return self.decisions.shares(attribute, self.stated)

    def evidence(self, attribute: int) -> tuple[NDArray, Evidence]:
        """Return the held-out rows that have an attribute's label, weighted to be like new rows."""
        held_out = self.decisions.require_held_out()
        return held_out.evidence(attribute, self.shares(attribute), self.stated is not None)

    def threshold(self, attribute: int, flagged: NDArray) -> float:
        """Return the balanced log odds above which ``flagged`` classes are predicted.

        They are those of the operating point, or else one of two.
        """
        if attribute in self.alerts():
            return self.alerts()[attribute].threshold
        own = int(flagged.argmax())
        threshold = self.shift[attribute, 1 - own] - self.shift[attribute, own]
        if self.costs:
            costs = self.costs[attribute]
            regret = np.maximum(costs[[0, 1], [1, 0]] - costs.diagonal(), 1e-300)
            threshold += np.log(regret[1 - own] / regret[own])
        scale, bias = self._to_balanced[attribute]
        return float(scale * threshold + bias[own] - bias[1 - own])

    def probability_thresholds(self, attribute: int) -> NDArray:
        """Return the probability above which each class is predicted; NaN if none decides.

        Of several classes that are flagged together, it is their probabilities' sum.
        """
        alert, n_classes = self.alerts().get(attribute), self.bands.sizes[attribute]
        unknown = np.full(n_classes, np.nan)
        if alert is None and (n_classes != 2 or not self.decisions.counts[attribute, :2].all()):
            return unknown
        flagged = np.array([False, True]) if alert is None else alert.flagged
        shift = self.real_shift[attribute, :n_classes]
        if n_classes > 2:  # the probabilities must mix the classes of a side as the alert does
            excess = shift - np.log(np.maximum(self.shares(attribute), 1e-300))
            if self.as_trained or max(np.ptp(excess[flagged]), np.ptp(excess[~flagged])) > 1e-9:
                return unknown
        scale, bias = self._to_balanced[attribute]
        on_the_line = (self.threshold(attribute, flagged) * flagged - bias) / scale
        proba = softmax(on_the_line + shift)
        return proba if n_classes == 2 else np.where(flagged, proba[flagged].sum(), np.nan)

    @cached_property
    def _to_balanced(self) -> list[tuple[float, NDArray]]:
        """Each attribute's scale and biases from the logits that decide to balanced ones."""
        if not self.as_trained:
            return [(1.0, np.zeros(size)) for size in self.bands.sizes]
        scales = self.bands.by_attribute([torch.tensor(c.scale).T for c in self.calibrations])
        biases = self.bands.by_attribute([torch.tensor(c.bias)[None] for c in self.calibrations])
        return [(float(scale), bias[0].numpy()) for scale, bias in zip(scales, biases, strict=True)]

    def calibrated(self, logits: Tensor) -> list[Tensor]:
        """Return logits that are calibrated for equally frequent classes."""
        return self._shifted(logits, np.zeros_like(self.shift), as_trained=False)

    def probabilities(self, logits: Tensor) -> list[Tensor]:
        """Return the classes' probabilities."""
        return [own.softmax(1) for own in self._shifted(logits, self.real_shift, self.as_trained)]

    def held_out_logits(self) -> Tensor:
        """Return the held-out rows' logits as they were before ``calibrated``."""
        balanced, parts = self.decisions.require_held_out().logits, []
        for band, calibration in zip(self.bands, self.calibrations, strict=True):
            padded = np.zeros((len(balanced[0]), *calibration.bias.shape))
            for place, attribute in enumerate(np.arange(len(balanced))[band.attributes]):
                padded[:, place, : band.sizes[place]] = balanced[attribute]
            parts.append(torch.from_numpy((padded - calibration.bias) / calibration.scale))
        return self.bands.join(parts)

    def held_out_probabilities(self) -> list[NDArray]:
        """Return the probabilities of the fit's rows when they were held out, or else NaN."""
        places = self.decisions.require_held_out().places
        proba = self.probabilities(self.held_out_logits())
        return [np.where(places[:, None] < 0, np.nan, own.numpy()[places]) for own in proba]

    def scores(self, logits: Tensor) -> list[Tensor]:
        """Return the logits that decisions go by."""
        scores = self._shifted(logits, self.shift, self.as_trained)
        if alerts := self.alerts():
            balanced = self.calibrated(logits)
            for attribute, alert in alerts.items():
                scores[attribute] = _at_threshold(scores[attribute], balanced[attribute], alert)
        return scores

    def decide(self, logits: Tensor) -> list[Tensor]:
        """Return the number of the class with the highest score, or with costs the cheapest."""
        if not self.costs:
            return [own.argmax(1) for own in self.scores(logits)]
        pairs = zip(self.scores(logits), self.costs, strict=True)
        return [(own.softmax(1) @ torch.tensor(costs).to(own)).argmin(1) for own, costs in pairs]

    def _shifted(self, logits: Tensor, shift: NDArray, as_trained: bool) -> list[Tensor]:
        parts, seen = [], self.decisions.counts > 0
        by_band = zip(self.bands, self.calibrations, self.bands.split(logits), strict=True)
        for band, calibration, own in by_band:
            own = (own.double() if as_trained else calibration(own)) + torch.tensor(band.of(shift))
            parts.append(_among_seen(own, band.of(seen)))
        return self.bands.by_attribute(parts)


def _among_seen(logits: Tensor, seen: NDArray) -> Tensor:
    if seen.all():
        return logits
    best = torch.where(torch.tensor(seen), logits, -torch.inf).amax(2, keepdim=True)
    return torch.where(torch.tensor(seen), logits, best - _NEVER_SEEN)


def _at_threshold(scores: Tensor, balanced: Tensor, alert: Alert) -> Tensor:
    """Move the flagged classes, so that the best of them leads by the odds' excess over it."""
    flagged = torch.tensor(alert.flagged)
    best_flagged = torch.where(flagged, scores, -torch.inf).amax(1)
    best_other = torch.where(flagged, -torch.inf, scores).amax(1)
    excess = log_odds(balanced, alert.flagged, alert.shares) - alert.threshold
    return scores + flagged * (excess - (best_flagged - best_other))[:, None]
