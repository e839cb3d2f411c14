"""Labels of any kind, as class numbers with a column for each attribute."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from skimbal._inputs._frames import columns_of, is_frame
from skimbal._inputs._items import as_array

MAX_CLASSES = 20_000


@dataclass
class Labels:
    """The classes of each attribute. A 1-D ``y`` is one attribute, and is not ``multi``."""

    classes: list[NDArray]
    multi: bool

    @property
    def sizes(self) -> list[int]:
        return [len(classes) for classes in self.classes]

    def as_lists(self) -> list[list[Any]]:
        return [classes.tolist() for classes in self.classes]

    def encode(self, y: Any, name: str = "y") -> NDArray:
        """Return class numbers of shape (rows, attributes), with -1 for no label."""
        columns = label_columns(y, name)
        if len(columns) != len(self.classes):
            raise ValueError(f"{name} has {len(columns)} columns; expected {len(self.classes)}.")
        codes = np.full((len(columns[0][0]), len(columns)), -1)
        for (labelled, values), classes, out in zip(columns, self.classes, codes.T, strict=True):
            found, inverse = np.unique(values, return_inverse=True)
            number = {label: i for i, label in enumerate(classes.tolist())}
            unknown = [label for label in found.tolist() if label not in number]
            if unknown:
                raise ValueError(f"{name} has {unknown}, which are not classes of y.")
            out[labelled] = np.array([number[label] for label in found.tolist()])[inverse]
        return codes

    def decode(self, codes: NDArray) -> NDArray:
        """Turn class numbers of shape (rows, attributes) back into labels."""
        columns = [classes[column] for classes, column in zip(self.classes, codes.T, strict=True)]
        if not self.multi:
            return columns[0]
        numeric = {column.dtype.kind in "biuf" for column in columns}
        return np.stack(columns, axis=1, dtype=None if len(numeric) == 1 else object)


def read_targets(y: Any, weights: NDArray, multi: bool = False) -> tuple[NDArray, Labels, NDArray]:
    """Return the numbers of the rows that count, the classes, and those rows' class numbers."""
    columns = label_columns(y, "y")
    is_2d = len(getattr(y, "shape", None) or as_array(y).shape) == 2
    is_matrix = len(columns) > 1 or (multi and is_2d and not columns[0][0].all())
    if is_2d and not is_matrix:
        column_or_1d(columns[0][1][:, None], warn=True)
    if is_matrix and not multi:
        raise ValueError(f"y should be a 1d array of classes; it has {len(columns)} columns.")
    if len(columns[0][0]) != len(weights):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {len(weights)} and "
            f"{len(columns[0][0])}."
        )
    classes = [np.unique(values) for _, values in columns]
    for j, found in enumerate(classes):
        if not len(found):
            raise ValueError(f"Column {j} of y has no labels at all.")
        if len(found) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found)} classes; the limit is {MAX_CLASSES}. Is it an ID?"
            )
    if is_matrix:
        classes = _complete_binary(classes)
    counted = classes
    if not is_matrix and not weights.all():
        labelled, values = columns[0]
        counted = [np.unique(values[weights[labelled] > 0])]
    if max(map(len, counted)) < 2:
        raise ValueError(f"y needs at least 2 classes; got 1 class, {counted[0].tolist()}.")
    codes = np.full((len(weights), len(columns)), -1)
    for j, ((labelled, values), known) in enumerate(zip(columns, classes, strict=True)):
        codes[labelled, j] = np.searchsorted(known, values)
    rows = np.flatnonzero((weights > 0) & (codes >= 0).any(axis=1))
    return rows, Labels(classes, is_matrix), codes[rows]


def class_counts(codes: NDArray, weights: NDArray, n_classes: int) -> NDArray:
    """Return the total weight of each class, with shape (attributes, n_classes)."""
    return np.stack([np.bincount(column + 1, weights, n_classes + 1)[1:] for column in codes.T])


def real_class_counts(codes: NDArray, weights: NDArray) -> NDArray:
    """Return ``class_counts``, but count rows where the weights only lift the rarer classes."""
    n_classes = codes.max() + 1
    n_rows, mass, squares = (class_counts(codes, weights**power, n_classes) for power in range(3))
    by_class_alone = np.isclose(mass**2, n_rows * squares, rtol=1e-9, atol=0).all(axis=1)
    evener = mass.max(axis=1) * n_rows.sum(axis=1) < n_rows.max(axis=1) * mass.sum(axis=1)
    return np.where((by_class_alone & evener)[:, None], n_rows, mass)


def _complete_binary(classes: list[NDArray]) -> list[NDArray]:
    """Give a yes/no attribute both classes, even if it shows only one."""
    values = [set(found.tolist()) for found in classes]
    no = -1 if {-1, 1} in values and {0, 1} not in values else 0
    return [
        np.array([no, 1]).astype(found.dtype) if seen <= {no, 1} else found
        for found, seen in zip(classes, values, strict=True)
    ]


def label_columns(y: Any, name: str) -> list[tuple[NDArray, NDArray]]:
    """Return for each column which rows are labelled, and with what."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    if isinstance(y, (list, tuple)) and as_array(y).dtype.kind == "U":
        objects = np.array(y, dtype=object)  # among strings, NaN would become "nan"
        y = objects if pd.isna(objects).any() else y
    if isinstance(y, pd.Series) and not isinstance(y.dtype, np.dtype) and y.hasnans:
        y = y.to_numpy(dtype=object)  # whole numbers would become floats
    if not is_frame(y):
        y = y.toarray() if sparse.issparse(y) else as_array(y)
    if len(y.shape) not in (1, 2) or 0 in y.shape:
        raise ValueError(f"{name} must be 1-D or 2-D and not empty; got shape {y.shape}.")
    columns = [_labelled(np.asarray(c)) for c in (columns_of(y) if len(y.shape) == 2 else [y])]
    if not any(labelled.any() for labelled, _ in columns):
        raise ValueError(f"{name} has no labels at all: every value is NaN or None.")
    return columns


def _labelled(values: NDArray) -> tuple[NDArray, NDArray]:
    labelled = ~np.isnan(values) if values.dtype.kind == "f" else np.ones(len(values), dtype=bool)
    if values.dtype == object:
        labelled = pd.notna(values)
    values = values[labelled]
    if values.dtype == object:
        is_text = {isinstance(value, str) for value in values}
        if len(is_text) > 1:
            raise ValueError("Unknown label type: y mixes text with other labels in one column.")
        values = values if is_text == {True} else np.array(values.tolist())
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input y contains infinity.")
    if values.dtype.kind not in "biuU" and len(values):
        check_classification_targets(np.repeat(np.unique(values), 2))
    return labelled, values
