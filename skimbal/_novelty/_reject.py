"""The ``reject`` parameter."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Reject(NamedTuple):
    """Give ``label`` to rows that look less ordinary than all but a share ``rate`` of the known."""

    rate: float
    label: Any

    @classmethod
    def read(cls, given: object, classes: list[NDArray]) -> Self:
        """Check the parameter against each target column's classes."""
        if not isinstance(given, Mapping) or given.keys() != {"rate", "label"}:
            raise ValueError(
                'reject needs a "rate" and a "label", as in {"rate": 0.05, "label": "unknown"}; '
                f"got {given!r}."
            )
        rate, label = given["rate"], given["label"]
        if not isinstance(rate, Real) or not 0 <= float(rate) < 1:
            raise ValueError(f'The "rate" of reject must be at least 0 and under 1; got {rate!r}.')
        for own in classes:
            _check_label(label, own.tolist())
        return cls(float(rate), label)

    @property
    def threshold(self) -> float:
        """The surprise above which a row is rejected."""
        return -math.log(self.rate) if self.rate else math.inf

    def apply(self, predicted: NDArray, is_novel: NDArray) -> NDArray:
        """Return the predictions with the label in place of the novel rows'."""
        predicted = predicted.astype(np.result_type(predicted, np.array(self.label)))
        predicted[is_novel] = self.label
        return predicted


def _check_label(label: object, classes: list[object]) -> None:
    kind, example = _kind(classes[0])
    if kind == "booleans":
        raise ValueError(
            "reject needs a third label, and booleans have only True and False. Fit on "
            'y.astype(int), and use "label": -1.'
        )
    fits = _kind(label)[0] == kind or (kind, _kind(label)[0]) == ("numbers", "whole numbers")
    if not fits:
        raise ValueError(
            f'The classes are {kind}, so the "label" of reject must be of that type, such as '
            f"{example!r}; got {label!r}."
        )
    if label in classes:
        raise ValueError(
            f'The "label" of reject, {label!r}, is one of the classes. Choose another.'
        )


def _kind(label: object) -> tuple[str, object]:
    """Return the name of a label's type, and a label of that type."""
    if isinstance(label, (bool, np.bool_)):
        return "booleans", None
    if isinstance(label, Integral):
        return "whole numbers", -1
    if isinstance(label, Real) and math.isfinite(label):
        return "numbers", -1.0
    return "strings" if isinstance(label, str) else type(label).__name__, "unknown"
