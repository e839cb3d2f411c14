"""A zero-shot model's table of classes: checking it against the labels, and scaling it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs import read_attribute_table
from skimbal._typing import AttributeTable
from skimbal._zero_shot._renumbering import check_own_labels
from skimbal.costs import check_not_renumbered

#: From descriptions in words to a row of attributes for each.
Encode = Callable[[NDArray], NDArray]


@dataclass
class Descriptions:
    """Every known class, in sorted order, with its attributes and whether it shaped the map."""

    classes: NDArray
    values: NDArray
    names: list[str] | None
    seen: NDArray
    #: The words that the attributes were made from, if the classes were described so.
    texts: NDArray | None = None

    @classmethod
    def read(
        cls, table: AttributeTable | None, labels: NDArray, trained: NDArray, weighted: NDArray
    ) -> Self:
        """Align a table with the labels of ``y``. Without one, each class is its own attribute."""
        if table is None:
            return cls(labels, np.eye(len(labels)), None, trained)
        classes, values, names = read_attribute_table(table, labels_of_y=labels.tolist())
        known, given = set(classes.tolist()), set(labels.tolist())
        check_not_renumbered("class_attributes", labels, classes)
        check_own_labels(labels, classes)
        if given - known:
            raise ValueError(
                "class_attributes must describe every class, also those that have examples, as in "
                f"{{label: description}}. It has no description of {sorted(given - known)}."
            )
        seen = np.isin(classes, labels[trained])
        if values.ndim == 1:
            return cls(classes, np.empty((len(classes), 0)), None, seen, values)
        return cls(classes, values, names, seen)._checked(np.isin(classes, labels[weighted]))

    def encoded(self, encode: Encode) -> Self:
        """Give classes that are described in words their attributes."""
        assert self.texts is not None
        return replace(self, values=encode(self.texts))._checked(self.seen)

    def extended(self, table: AttributeTable, with_examples: NDArray, encode: Encode) -> Self:
        """Add the classes of another table, which may repeat known ones and have gaps."""
        classes, values, names = read_attribute_table(table, allow_gaps=True)
        in_words = values.ndim == 1
        if in_words != (self.texts is not None):
            kinds = ("numbers", "words")
            raise ValueError(
                f"The table describes classes in {kinds[in_words]}, but the model was fitted on "
                f"descriptions in {kinds[not in_words]}. Give {kinds[not in_words]}, or fit again."
            )
        if isinstance(classes[0], str) != isinstance(self.classes[0], str):
            raise ValueError(f"The classes {classes.tolist()} are not of the kind that y has.")
        if in_words:
            known = self._with_words(classes, values, encode)
        else:
            known = self._with_numbers(classes, values, names)
        return known._checked(known.seen | np.isin(known.classes, with_examples))

    def _with_words(self, classes: NDArray, texts: NDArray, encode: Encode) -> Self:
        words = self.as_dict()
        for label, text in zip(classes.tolist(), texts, strict=True):
            if words.setdefault(label, text) != text:
                raise ValueError(
                    f"The class {label!r} is known already, with another description. To change "
                    "it, fit again with new class_attributes."
                )
        classes, texts, _ = read_attribute_table(words)
        is_new = ~np.isin(classes, self.classes)
        values = np.empty((len(classes), self.values.shape[1]))
        values[~is_new] = self.values
        if is_new.any():
            values[is_new] = encode(texts[is_new])
        return type(self)(classes, values, None, np.isin(classes, self.classes[self.seen]), texts)

    def _with_numbers(self, classes: NDArray, values: NDArray, names: list[str] | None) -> Self:
        if names and self.names:
            if unknown := sorted(set(names) - set(self.names)):
                raise ValueError(f"class_attributes did not have the attributes {unknown}.")
            given = dict(zip(names, values.T, strict=True))
            values = np.stack([given.get(n, np.full(len(classes), np.nan)) for n in self.names], 1)
        if values.shape[1] != (width := self.values.shape[1]):
            raise ValueError(f"The table has {values.shape[1]} attributes; the fit had {width}.")
        rows: dict[Hashable, NDArray] = dict(zip(self.classes.tolist(), self.values, strict=True))
        for label, row in zip(classes.tolist(), values, strict=True):
            if label not in rows:
                rows[label] = self._completed(row)
            elif ((rows[label] != row) & ~np.isnan(row)).any():
                raise ValueError(
                    f"The class {label!r} is known already, with another description. To change "
                    "it, fit again with new class_attributes."
                )
        classes, values, _ = read_attribute_table(rows)
        return type(self)(classes, values, self.names, np.isin(classes, self.classes[self.seen]))

    def _completed(self, row: NDArray) -> NDArray:
        """Fill gaps with what the other attributes suggest, by ridge regression on seen classes."""
        known, mean = ~np.isnan(row), self.values[self.seen].mean(axis=0)
        if known.all():
            return row
        others = self.values[self.seen] - mean
        spread = np.where(others.std(axis=0) > 0, others.std(axis=0), np.inf)[known]
        given = others[:, known] / spread
        gram = given @ given.T + max(1, known.sum()) * np.eye(len(others))
        mixture = np.linalg.solve(gram, given @ ((row - mean)[known] / spread))
        return np.where(known, row, mean + mixture @ others)

    def as_dict(self) -> dict[Hashable, str | list[float] | dict[str, float]]:
        """Return the table in a form that ``class_attributes`` takes."""
        rows = (self.values if self.texts is None else self.texts).tolist()
        named = [dict(zip(self.names, row, strict=True)) for row in rows] if self.names else rows
        return dict(zip(self.classes.tolist(), named, strict=True))

    def _checked(self, has_rows: NDArray) -> Self:
        first: dict[bytes, int] = {}
        for i, row in enumerate(self.values + 0.0):
            j = first.setdefault(row.tobytes(), i)
            if j != i and not (has_rows[i] and has_rows[j]):
                pair = " and ".join(map(repr, self.classes[[j, i]].tolist()))
                raise ValueError(
                    f"The classes {pair} have the same description, so the unseen one could never "
                    "be told from the other. Describe something in which they differ."
                )
        return self

    def scaled(self, seen: NDArray, centred: bool) -> NDArray:
        """Return unit-length descriptions; ``centred`` ones are relative to the mean seen class.

        Only the classes in the mask ``seen`` set the scaling, so adding a class changes no other.
        """
        values = self.values
        if centred:
            values = values - values[seen].mean(axis=0)
        if centred and self.texts is None:
            reach = np.ptp(self.values[seen], axis=0)
            usual = 2 * np.median(reach[reach > 0]) if reach.any() else 1
            # Attributes keep their relative sizes, unless one is so large that it has other units.
            values = values * (reach > 0) / np.maximum(reach / usual, 1)
        return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300)
