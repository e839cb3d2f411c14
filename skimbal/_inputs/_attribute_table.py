"""The table that describes each class by its attributes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skimbal._inputs._frames import columns_of, is_frame


def read_attribute_table(
    table: Any, allow_gaps: bool = False
) -> tuple[NDArray, NDArray, list[str] | None]:
    """Return the sorted classes, their descriptions, and the attributes' names if they have any.

    ``table`` is a pandas frame indexed by class, a frame whose first column names the class, a
    dict from class to description, or an array whose row ``i`` describes label ``i``.
    """
    names = None
    rows: list[Any]
    if is_frame(table):
        names, columns = list(map(str, table.columns)), list(map(np.asarray, columns_of(table)))
        if columns and isinstance(columns[0][0], str):
            labels, columns, names = columns[0].tolist(), columns[1:], names[1:]
        else:
            labels = list(getattr(table, "index", range(len(table))))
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
