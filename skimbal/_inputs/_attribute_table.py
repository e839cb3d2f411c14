"""The table that describes each class by its attributes."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs._frames import columns_of, is_frame
from skimbal._typing import Frame

# The names of a column of classes, such as "class", "label", "ClassID" and "species_id".
_CLASS_NAME = re.compile(r"(?i)(class|label|target)[ _]?(id|idx|index|number)?|(.*[ _])?id")


def read_attribute_table(
    table: Any, allow_gaps: bool = False, labels_of_y: Collection[Hashable] = ()
) -> tuple[NDArray, NDArray, list[str] | None]:
    """Return the sorted classes, their descriptions, and the attributes' names if they have any.

    ``table`` is a pandas frame indexed by class, a frame with a column of classes, a
    dict from class to description, or an array whose row ``i`` describes label ``i``.
    """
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
    elif isinstance(table, Mapping):
        labels, rows = list(table), list(table.values())
        if rows and all(isinstance(row, Mapping) for row in rows):
            keys = list(dict.fromkeys(key for row in rows for key in row))
            names, rows = list(map(str, keys)), [[row.get(key) for key in keys] for row in rows]
    else:
        labels, rows = list(range(len(table))), list(table)

    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise ValueError(f"class_attributes lists {repeated} more than once.")
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("The classes in class_attributes mix text with other labels.")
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


def _class_column(table: Frame, labels_of_y: set[Hashable]) -> int | None:
    """Return the place of the column that holds the classes, or None if the index does.

    Distinct whole numbers could be classes or an attribute. Their name or ``y`` must settle that.
    """
    columns = [np.asarray(column).tolist() for column in columns_of(table)]
    if not columns or not len(table):
        return None
    if isinstance(columns[0][0], str):
        return 0
    index = list(getattr(table, "index", range(len(table))))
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


def _are_distinct_integers(values: list[object]) -> bool:
    whole = all(type(v) is int or (type(v) is float and v.is_integer()) for v in values)
    return whole and len(set(values)) == len(values)
