"""What a fit leaves for later decisions: the classes' frequencies, and held-out scores."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._decisions._intervals import Evidence
from skimbal._decisions._operating_point import HeldOutCurve, OperatingPoint
from skimbal._inputs import Labels
from skimbal._typing import State


class NoHeldOutError(ValueError, AttributeError):
    """A model lacks held-out scores. Like ``NotFittedError``, this makes ``hasattr`` say no."""


@dataclass
class HeldOut:
    """Rows' scores from models that never trained on them, nor on their relatives."""

    #: For each attribute, logits that are calibrated for equally frequent classes.
    logits: list[NDArray]
    codes: NDArray
    weights: NDArray
    #: A number that rows share if they count as a single piece of evidence.
    units: NDArray
    #: Where each row that was given to ``fit`` is among these, or -1.
    places: NDArray
    #: Each row's period of time, if the rows were split in time order; else 0.
    periods: NDArray

    @classmethod
    def of(
        cls,
        logits: list[Tensor],
        codes: NDArray,
        weights: NDArray,
        units: NDArray,
        places: NDArray,
        periods: NDArray | None = None,
    ) -> Self:
        """Keep these compactly."""
        return cls(
            [own.float().contiguous().numpy() for own in logits],
            codes.astype(np.int16),
            (weights / weights.max()).astype(np.float32),
            pd.factorize(units)[0].astype(np.int32),
            places.astype(np.int32),
            np.zeros(len(codes), dtype=np.int8) if periods is None else periods.astype(np.int8),
        )

    def evidence(
        self, attribute: int, shares: NDArray, stated: bool = False
    ) -> tuple[NDArray, Evidence]:
        """Return the rows that have an attribute's label, weighted to these class ``shares``."""
        labelled = np.flatnonzero(self.codes[:, attribute] >= 0)
        labels = self.codes[labelled, attribute].astype(np.intp)
        weights = np.maximum(self.weights[labelled].astype(float), 1e-30)
        shares = np.maximum(shares / shares.sum(), 1e-12)  # a class that is gone still has a recall
        weights *= shares[labels] / np.bincount(labels, weights)[labels]
        units = self.units[labelled].astype(np.intp)
        return labelled, Evidence(labels, weights, units, self.periods[labelled], stated)

    def odds(self, attribute: int, flagged: NDArray, shares: NDArray) -> NDArray:
        """Return each row's ``log_odds``."""
        return log_odds(torch.tensor(self.logits[attribute]).double(), flagged, shares).numpy()

    def curve(self, attribute: int, flagged: NDArray, shares: NDArray) -> HeldOutCurve | None:
        """Return what flagging some classes does, if the classes occur in these ``shares``."""
        labelled, rows = self.evidence(attribute, shares)
        odds = self.odds(attribute, flagged, shares)[labelled]
        prevalence = float(shares[flagged].sum() / shares.sum())
        return HeldOutCurve.from_scores(
            odds, flagged[rows.labels], rows.weights, rows.units, prevalence, rows.periods
        )


def log_odds(logits: Tensor, flagged: NDArray, shares: NDArray) -> Tensor:
    """Return the balanced log odds that a row's class is any of the ``flagged`` ones."""
    sides = []
    for side in flagged, ~flagged:
        mix = np.maximum(shares[side], 1e-300)
        own = logits[:, np.flatnonzero(side).tolist()] + torch.tensor(np.log(mix / mix.sum()))
        sides.append(own.logsumexp(1))
    return sides[0] - sides[1]


class Alert(NamedTuple):
    """Flag an attribute's rows whose log odds of some classes are above a threshold."""

    flagged: NDArray
    shares: NDArray
    threshold: float


@dataclass
class Decisions:
    """The evidence from which priors, costs and operating points decide, with no refit."""

    labels: Labels
    #: The classes' total weights in training, and their sizes among real rows.
    counts: NDArray
    real_counts: NDArray
    held_out: HeldOut | None = None
    #: Where only a curve was kept of an attribute's held-out scores: it, and the class it flags.
    curves: dict[int, tuple[HeldOutCurve, int]] = field(default_factory=dict)
    _alerts: dict[Hashable, dict[int, Alert]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, labels: Labels, counts: NDArray, real_counts: NDArray, valid_counts: NDArray | None
    ) -> Self:
        """Take the frequencies from the user's validation rows, unless those were balanced too."""
        real_counts = np.pad(real_counts, ((0, 0), (0, counts.shape[1] - real_counts.shape[1])))
        for j, own in enumerate(() if valid_counts is None else valid_counts):
            if np.count_nonzero(own) > 1 and not _is_balanced(own):
                real_counts[j] = own
        return cls(labels, counts, real_counts)

    def require_held_out(self) -> HeldOut:
        """Return the held-out scores, or say why there are none."""
        if self.held_out is None:
            raise NoHeldOutError(
                "This needs held-out scores, and the model has none. Fit it with calibration, on "
                "at least 3 rows or groups of a class that it has not trained on before, or pass "
                "such rows as X_val. A model that release 0.2.0 or earlier saved has none."
            )
        return self.held_out

    def check(self, point: OperatingPoint, prior: NDArray | None) -> None:
        """Raise if an operating point's classes or their frequencies cannot be known."""
        for attribute in self._attributes(point):
            self.flagged(attribute, point, prior)
            guessed = prior is None and _is_balanced(self.real_counts[attribute])
            if guessed and point.needs_prevalence and attribute not in self.curves:
                example = ", ".join(f"{c!r}: ..." for c in self.labels.as_lists()[attribute][:3])
                raise ValueError(
                    f"{self._name(attribute)}The {point.measure} of operating_point depends on how "
                    "common the classes are, and in training they were balanced, as a sampler "
                    "leaves them. Fit without the sampler or the weights, or give "
                    f"their real frequencies, as in prior={{{example}}}."
                )

    def alerts(self, point: OperatingPoint, prior: NDArray | None) -> dict[int, Alert]:
        """Return the threshold that meets an operating point, for each attribute that it covers."""
        key = point, None if prior is None else prior.tobytes()
        if key not in self._alerts:
            self._alerts[key] = {j: self._alert(j, point, prior) for j in self._attributes(point)}
        return self._alerts[key]

    def curve(
        self, attribute: int, point: OperatingPoint | None, prior: NDArray | None
    ) -> HeldOutCurve:
        """Return what flagging an attribute's rows did to the held-out ones."""
        flagged, shares = self.flagged(attribute, point, prior), self.shares(attribute, prior)
        curve = None
        if self.held_out is not None:
            curve = self.held_out.curve(attribute, flagged, shares)
        elif attribute in self.curves and flagged[self.curves[attribute][1]]:
            curve = self.curves[attribute][0]
        if curve is None:
            raise ValueError(
                f"{self._name(attribute)}operating_point needs held-out scores of the rare class "
                "and of others, and the model has none. Fit it with calibration, on at least 3 "
                "rare rows or groups that it has not trained on before, or pass such rows as X_val."
            )
        return curve

    def _alert(self, attribute: int, point: OperatingPoint, prior: NDArray | None) -> Alert:
        curve, flagged = self.curve(attribute, point, prior), self.flagged(attribute, point, prior)
        try:
            chosen = curve.choose(point.measure, point.target, point.confidence)
        except ValueError as error:
            raise ValueError(f"{self._name(attribute)}{error}") from None
        return Alert(flagged, self.shares(attribute, prior), float(curve.thresholds[chosen]))

    def _attributes(self, point: OperatingPoint) -> list[int]:
        """Return the attributes that are binary, or that have one of the point's labels."""
        classes = self.labels.as_lists()
        if unknown := [label for label in point.labels if not any(label in own for own in classes)]:
            raise ValueError(
                f"operating_point has the label {unknown[0]!r}, but the classes are "
                f"{classes if self.labels.multi else classes[0]}."
            )
        covered = [j for j, own in enumerate(classes) if len(own) == 2 or {*own} & {*point.labels}]
        if not covered:
            raise ValueError(
                'operating_point needs two classes, or the "label" of those to flag; y has '
                f"{len(classes[0])} classes."
            )
        return covered

    def flagged(
        self, attribute: int, point: OperatingPoint | None, prior: NDArray | None
    ) -> NDArray:
        """Return which of an attribute's classes a point names; or else the rare one of two."""
        classes, name = self.labels.classes[attribute].tolist(), self._name(attribute)
        flagged = np.array([point is not None and label in point.labels for label in classes])
        if flagged.all():
            raise ValueError(f'{name}The "label" of operating_point leaves no class unflagged.')
        if not flagged.any() and len(classes) != 2:
            raise ValueError(f'{name}This needs two classes, or an operating_point with a "label".')
        if not flagged.any():
            balanced = _is_balanced(self.real_counts[attribute])
            sizes = self.shares(attribute, prior if balanced else None)
            flagged[self._rare_class(attribute, sizes)] = True
        return flagged

    def shares(self, attribute: int, prior: NDArray | None) -> NDArray:
        """Return how often each class occurs, up to a factor."""
        table = self.real_counts if prior is None else prior
        return table[attribute, : self.labels.sizes[attribute]]

    def _rare_class(self, attribute: int, sizes: NDArray) -> int:
        classes = self.labels.classes[attribute].tolist()
        if attribute in self.curves:
            return self.curves[attribute][1]
        if classes in ([0, 1], [-1, 1]):  # by custom 1 or True is flagged, unless it is the norm
            return int(self.labels.multi or sizes[0] >= sizes[1] / 2)
        if _is_balanced(sizes):
            raise ValueError(
                f"{self._name(attribute)}The classes {classes} were equally common in training, so "
                'operating_point must say which to flag, for example with "label": '
                f"{classes[0]!r}."
            )
        return int(sizes.argmin())

    def _name(self, attribute: int) -> str:
        return f"Target {attribute}: " if len(self.labels.classes) > 1 else ""

    def get_state(self) -> State:
        return {
            "counts": self.counts,
            "real_counts": self.real_counts,
            "held_out": self.held_out and vars(self.held_out),
            "curves": {j: (vars(curve), flagged) for j, (curve, flagged) in self.curves.items()},
        }

    @classmethod
    def from_state(cls, state: State, labels: Labels) -> Self:
        held_out = state["held_out"] and HeldOut(**state["held_out"])
        curves = {
            j: (HeldOutCurve(**own), flagged) for j, (own, flagged) in state["curves"].items()
        }
        return cls(labels, state["counts"], state["real_counts"], held_out, curves)


def _is_balanced(sizes: NDArray) -> bool:
    """Say whether the classes are as even as a balancing sampler leaves them."""
    present = sizes[sizes > 0]
    return len(present) > 1 and bool(present.min() >= 0.9 * present.max())
