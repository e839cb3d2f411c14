"""Priors and class weights, which apply at prediction time."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skimbal._inputs import Labels

#: A number for each class, or a word for some; or a list of those, one for each attribute.
type ByClass = str | Mapping[Hashable, float] | ArrayLike | Sequence[Mapping[Hashable, float]]


def log_prior(
    prior: ByClass, class_weight: ByClass | None, labels: Labels, counts: NDArray
) -> NDArray:
    """Return the log of prior times class weight, with shape (attributes, classes)."""
    if isinstance(class_weight, str):  # "balanced": whatever evens the prior out
        return np.zeros(counts.shape)
    if isinstance(prior, str):
        shares = np.ones(counts.shape) if prior == "balanced" else counts
    else:
        shares = class_table("prior", prior, labels, missing=None)
    if class_weight is not None:
        shares = shares * class_table("class_weight", class_weight, labels, missing=1.0)
    return np.log(np.maximum(shares / shares.max(axis=1, keepdims=True), 1e-300))


def class_values(name: str, given: Any, classes: NDArray, missing: float | None) -> NDArray:
    """Return a non-negative number for each class, from a mapping or a sequence."""
    labels = classes.tolist()
    if isinstance(given, Mapping) or hasattr(given, "loc"):
        given = dict(given)
        absent = [label for label in labels if label not in given]
        # Extra labels are fine by themselves, since a fold may lack a class.
        if absent and (missing is None or set(given) - set(labels)):
            raise ValueError(f"{name} has the classes {list(given)}, but y has {labels}.")
        given = [given.get(label, missing) for label in labels]
    values = np.asarray(given, dtype=np.float64)
    if values.shape != (len(labels),):
        raise ValueError(f"{name} needs a number for each of {labels}; got {given!r}.")
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError(f"{name} must be finite, not negative and not all zero; got {given!r}.")
    return values


def for_each_attribute(name: str, given: Any, labels: Labels, ndim: int) -> list[Any]:
    """Return a setting for each attribute, from one that they share or a list of their own."""
    n = len(labels.classes)
    first = given[0] if isinstance(given, (list, tuple, np.ndarray)) and len(given) else ""
    if not labels.multi or not (isinstance(first, Mapping) or np.ndim(first) == ndim):
        return [given] * n
    if len(given) != n:
        raise ValueError(f"{name} has {len(given)} entries, but y has {n} targets.")
    return list(given)


def class_table(name: str, given: ByClass, labels: Labels, missing: float | None) -> NDArray:
    """Return ``class_values`` for every attribute, with shape (attributes, classes)."""
    table = np.zeros((len(labels.classes), max(labels.sizes)))
    settings = for_each_attribute(name, given, labels, ndim=1)
    for row, setting, classes in zip(table, settings, labels.classes, strict=True):
        row[: len(classes)] = class_values(name, setting, classes, missing)
    return table
