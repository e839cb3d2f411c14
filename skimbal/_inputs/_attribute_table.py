"""The table that describes each class by its attributes, or in words."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs._frames import columns_of, is_frame
from skimbal._typing import AttributeTable, Frame

# The names of a column of classes, such as "class", "label", "ClassID" and "species_id".
_CLASS_NAME = re.compile(r"(?i)(class|label|target)[ _]?(id|idx|index|number)?|(.*[ _])?id")


def read_attribute_table(
    table: Any, allow_gaps: bool = False, labels_of_y: Collection[Hashable] = ()
) -> tuple[NDArray, NDArray, list[str] | None]:
    """Return the sorted classes, their descriptions, and the attributes' names if they have any.

    ``table`` is a pandas frame or Series indexed by class, a frame with a column of classes, a
    dict from class to description, or an array whose row ``i`` describes label ``i``.
    Descriptions in numbers come back as a matrix, and those in words as a vector of texts.
    """
    labels, rows, names = _rows_of(table, labels_of_y)
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise ValueError(f"class_attributes lists {repeated} more than once.")
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("The classes in class_attributes mix text with other labels.")
    if _has_words(rows):
        order = np.argsort(labels)
        return np.array(labels)[order], _read_words(labels, rows)[order], None
    try:
        values = np.array(rows, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"class_attributes must give every class the same count of numbers: {error}"
        ) from None
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"class_attributes needs a row for each class; got shape {values.shape}.")
    for row, column in np.argwhere(np.isinf(values) if allow_gaps else ~np.isfinite(values))[
        :1
    ].tolist():
        raise ValueError(
            f"class_attributes has NaN or infinity for class {labels[row]!r}, attribute "
            f"{names[column] if names else column!r}."
        )
    order = np.argsort(labels)
    return np.array(labels)[order], values[order], names


def is_in_words(table: AttributeTable | None) -> bool:
    """Say whether a table describes its classes in words."""
    return table is not None and _has_words(_rows_of(table, ())[1])


def _rows_of(
    table: Any, labels_of_y: Collection[Hashable]
) -> tuple[list[Any], list[Any], list[str] | None]:
    """Return the classes, what describes each, and the attributes' names, as they were given."""
    names = None
    rows: list[Any]
    if is_frame(table):
        names, columns = list(map(str, table.columns)), list(map(np.asarray, columns_of(table)))
        labels = list(getattr(table, "index", range(len(table))))
        place = _class_column(table, set(labels_of_y))
        if place is not None:
            column = columns.pop(place)
            labels = (column.astype(int) if column.dtype.kind == "f" else column).tolist()
            del names[place]
        rows = list(zip(*columns, strict=True))
    elif isinstance(table, pd.Series):
        labels, rows = table.index.tolist(), table.tolist()
    elif isinstance(table, Mapping):
        labels, rows = list(table), list(table.values())
        if rows and all(isinstance(row, Mapping) for row in rows):
            keys = list(dict.fromkeys(key for row in rows for key in row))
            names, rows = list(map(str, keys)), [[row.get(key) for key in keys] for row in rows]
    else:
        labels, rows = list(range(len(table))), list(table)
    return labels, rows, names


def _cells(row: object) -> list[object]:
    return np.array(row, dtype=object).ravel().tolist()


def _has_words(rows: list[object]) -> bool:
    """Say whether some description has text, other than numbers that are written as text."""
    texts = [cell for row in rows for cell in _cells(row) if isinstance(cell, str)]
    return bool(pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").isna().any())


def _read_words(labels: list[Hashable], rows: list[object]) -> NDArray:
    """Return each class's text. Underscores become spaces, so that a label can describe itself."""
    owners: dict[str, Hashable] = {}
    for label, row in zip(labels, rows, strict=True):
        cells = [cell for cell in _cells(row) if not pd.isna(cell)]
        texts = [cell for cell in cells if isinstance(cell, str)]
        if len(texts) < len(cells):
            raise ValueError(
                f"class_attributes mixes words with numbers: class {label!r} has {cells!s:.80}. "
                "Describe every class by one text, or every class by numbers."
            )
        if len(texts) > 1:
            raise ValueError(f"The class {label!r} has {len(texts)} texts. Join them into one.")
        text = " ".join("".join(texts).replace("_", " ").split())
        if not text:
            raise ValueError(f"The class {label!r} has an empty description.")
        if text in owners:
            raise ValueError(
                f"The classes {owners[text]!r} and {label!r} have the same description, {text!r}."
            )
        owners[text] = label
    return np.array(list(owners), dtype=object)


def _class_column(table: Frame, labels_of_y: set[Hashable]) -> int | None:
    """Return the place of the column that holds the classes, or None if the index does.

    Distinct whole numbers could be classes or an attribute. Their name or ``y`` must settle that.
    """
    columns = [np.asarray(column).tolist() for column in columns_of(table)]
    if not columns or not len(table):
        return None
    index = list(getattr(table, "index", range(len(table))))
    if isinstance(columns[0][0], str):
        return _class_column_beside_text(table, columns[0], index, labels_of_y)
    if len(columns) == 2 and _has_words(columns[1]) and _are_distinct_integers(columns[0]):
        return None if isinstance(index[0], str) else 0
    index_name = getattr(getattr(table, "index", None), "name", None)
    index_has_y = labels_of_y <= set(index)
    index_is_chosen = index_has_y and (index_name is not None or isinstance(index[0], str))

    candidates = {j: column for j, column in enumerate(columns) if _are_distinct_integers(column)}
    for place, column in candidates.items():
        named_so = _CLASS_NAME.fullmatch(str(table.columns[place]))
        if named_so and (column == index or not index_is_chosen):
            return place
    if index_is_chosen or not labels_of_y:
        return None
    for place, column in candidates.items():
        if labels_of_y <= set(column) and not index_has_y:
            return place
        if labels_of_y <= set(column) and column != index and len(column) > 2:
            raise ValueError(
                f"In class_attributes, the labels of y could be the column "
                f"{table.columns[place]!r} or the rows' index. If they are that column, rename it "
                '"class". If it is an attribute, add a first column "class" with the labels.'
            )
    return None


def _class_column_beside_text(
    table: Frame, first: list[object], index: list[Hashable], labels_of_y: set[Hashable]
) -> int | None:
    """Like ``_class_column``, where the first column is text: the classes, or their words."""
    if len(table.columns) == 1:
        return None
    named_so = [bool(_CLASS_NAME.fullmatch(str(name))) for name in table.columns]
    if named_so == [False, True]:
        return 1
    if labels_of_y <= set(first):
        return 0
    return None if isinstance(index[0], str) and labels_of_y <= set(index) else 0


def _are_distinct_integers(values: list[object]) -> bool:
    whole = all(type(v) is int or (type(v) is float and v.is_integer()) for v in values)
    return whole and len(set(values)) == len(values)
