"""A zero-shot model's table of classes: checking it against the labels, and scaling it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs import read_attribute_table
from skimbal.costs import check_not_renumbered


@dataclass
class Descriptions:
    """Every known class, in sorted order, with its attributes and whether it has examples."""

    classes: NDArray
    values: NDArray
    names: list[str] | None
    seen: NDArray

    @classmethod
    def read(cls, table: Any, labels: NDArray, trained: NDArray) -> Self:
        """Align a table with the labels of ``y``. Without one, each class is its own attribute."""
        if table is None:
            return cls(labels, np.eye(len(labels)), None, trained)
        classes, values, names = read_attribute_table(table)
        known, given = set(classes.tolist()), set(labels.tolist())
        check_not_renumbered("class_attributes", labels, classes)
        if given - known:
            raise ValueError(f"class_attributes has no row for the labels {sorted(given - known)}.")
        seen = np.isin(classes, labels[trained])
        return cls(classes, values, names, seen)._checked()

    def extended(self, table: Any) -> Self:
        """Add the classes of another table, which may repeat known ones unchanged."""
        classes, values, names = read_attribute_table(table)
        if names and self.names:
            if differing := sorted(set(names) ^ set(self.names)):
                raise ValueError(f"Only one of the two tables has the attributes {differing}.")
            values = values[:, [names.index(name) for name in self.names]]
        if values.shape[1] != (width := self.values.shape[1]):
            raise ValueError(f"The table has {values.shape[1]} attributes; the fit had {width}.")
        if isinstance(classes[0], str) != isinstance(self.classes[0], str):
            raise ValueError(f"The classes {classes.tolist()} are not of the kind that y has.")
        rows: dict[Any, NDArray] = dict(zip(self.classes.tolist(), self.values, strict=True))
        for label, row in zip(classes.tolist(), values, strict=True):
            if not np.array_equal(rows.setdefault(label, row), row):
                raise ValueError(f"The class {label!r} is known already, with another description.")
        classes, values, _ = read_attribute_table(rows)
        return type(self)(
            classes, values, self.names, np.isin(classes, self.classes[self.seen])
        )._checked()

    def as_dict(self) -> dict[Any, Any]:
        """Return the table in a form that ``class_attributes`` takes."""
        rows = self.values.tolist()
        named = [dict(zip(self.names, row, strict=True)) for row in rows] if self.names else rows
        return dict(zip(self.classes.tolist(), named, strict=True))

    def _checked(self) -> Self:
        first: dict[bytes, int] = {}
        for i, row in enumerate(self.values + 0.0):
            j = first.setdefault(row.tobytes(), i)
            if j != i and not (self.seen[i] and self.seen[j]):
                pair = " and ".join(map(repr, self.classes[[j, i]].tolist()))
                raise ValueError(
                    f"The classes {pair} have the same description, so the unseen one could never "
                    "be told from the other. Add an attribute in which they differ."
                )
        return self


def scale_descriptions(values: NDArray, seen: NDArray, centred: bool) -> NDArray:
    """Return unit-length descriptions; ``centred`` ones are relative to the mean seen class.

    Only seen classes set the scaling, so adding a class changes no other.
    """
    if centred:
        reach = np.ptp(values[seen], axis=0)
        values = (values - values[seen].mean(axis=0)) * (reach > 0)
        # Attributes keep their relative sizes, unless one is so large that it is in other units.
        values /= np.maximum(reach / (2 * np.median(reach[reach > 0]) if reach.any() else 1), 1)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300)
