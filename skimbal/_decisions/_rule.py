"""Probabilities and decisions from logits that are calibrated for equally frequent classes."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._decisions._operating_point import HeldOutCurve, check_operating_point
from skimbal._decisions._priors import for_each_attribute, log_prior
from skimbal._inputs import Band, Labels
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
        operating_point: Mapping[str, float] | None = None,
        curves: list[HeldOutCurve | None] | None = None,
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
        if operating_point is not None:
            request = check_operating_point(operating_point)
            if cost_matrix is not None:
                raise ValueError(
                    "operating_point and cost_matrix both set the threshold. Give one."
                )
            if 2 not in labels.sizes:
                raise ValueError(f"operating_point needs two classes; y has {labels.sizes[0]}.")
            if curves is not None:  # which a fit that is only checking its settings lacks
                self._move_thresholds(request, curves, labels.sizes)

    def _move_thresholds(
        self,
        request: tuple[str, float, float | None],
        curves: list[HeldOutCurve | None],
        sizes: list[int],
    ) -> None:
        self.shift = self.shift.clone()
        for j in np.flatnonzero(np.array(sizes) == 2).tolist():
            curve = curves[j] if curves else None
            which = f"Attribute {j}: " if len(sizes) > 1 else ""
            if curve is None:
                raise ValueError(
                    f"{which}operating_point needs held-out scores of both classes, and the model "
                    "has none. Fit it with calibration, on at least 3 rare rows or groups."
                )
            try:
                threshold = curve.thresholds[curve.choose(*request)]
            except ValueError as error:
                raise ValueError(f"{which}{error}") from None
            self.shift[j] = 0
            self.shift[j, curve.positive] = -threshold

    def of(self, band: Band) -> Self:
        """Return the rule for some attributes alone."""
        rule = copy.copy(self)
        for name in ("shift", "real_shift", "spare", "seen"):
            setattr(rule, name, band.of(getattr(self, name)))
        if self.costs is not None:
            rule.costs = band.of(self.costs)[..., : max(band.sizes)]
        return rule

    def scores(self, logits: Tensor) -> Tensor:
        """Return the logits under the prior that decisions assume."""
        return self._among_seen(logits + self.shift)

    def _among_seen(self, logits: Tensor) -> Tensor:
        if self.seen.all():
            return logits
        seen, gap = torch.tensor(self.seen), torch.tensor(np.where(self.spare, np.inf, _NEVER_SEEN))
        best = torch.where(seen, logits, -torch.inf).amax(2, keepdim=True)
        return torch.where(seen, logits, best - gap)

    def threshold(self, attribute: int, positive: int) -> float:
        """Return the balanced log odds of a class above which a binary attribute takes it."""
        threshold = float(self.shift[attribute, 1 - positive] - self.shift[attribute, positive])
        if self.costs is None:
            return threshold
        regret = np.maximum(
            self.costs[attribute, [0, 1], [1, 0]] - self.costs[attribute].diagonal()[:2], 1e-300
        )
        return threshold + float(np.log(regret[1 - positive] / regret[positive]))

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the classes' probabilities."""
        return self._among_seen(logits + self.real_shift).softmax(2)

    def decide(self, logits: Tensor) -> Tensor:
        """Return the number of the likeliest class, or with costs of the cheapest."""
        if self.costs is None:
            return self.scores(logits).argmax(2)
        expected = (self.scores(logits).softmax(2)[:, :, None] @ torch.tensor(self.costs))[:, :, 0]
        return torch.where(torch.tensor(self.spare), torch.inf, expected).argmin(2)


def held_out_curves(
    logits: Tensor,
    codes: NDArray,
    weights: NDArray,
    units: NDArray,
    labels: Labels,
    counts: NDArray,
) -> list[HeldOutCurve | None]:
    """Return a curve for each binary attribute, from calibrated held-out logits."""
    odds, curves = (logits[..., 1] - logits[..., 0]).numpy(), []
    for j, classes in enumerate(labels.classes):
        # Among numbers the second class is the positive one by custom, unless the first is rare.
        customary = classes.dtype.kind in "biuf"
        first = counts[j, 0] < counts[j, 1] / (2 if customary else 1) and not labels.multi
        scores = odds[:, j], codes[:, j], weights, units, counts[j], int(not first)
        curves.append(HeldOutCurve.from_scores(*scores) if len(classes) == 2 else None)
    return curves
