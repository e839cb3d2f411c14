"""How each column of a table is read: as the user says, not at all, or in every way that fits."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs.columns._candidate import Candidate
from skimbal._inputs.columns._column import Column
from skimbal._inputs.columns._identifiers import why_identifier
from skimbal._inputs.columns._numbers import Number
from skimbal._inputs.columns._people import Census
from skimbal._inputs.columns._times import holds_times, looks_like_times
from skimbal._inputs.columns._values import Values, warn
from skimbal._inputs.columns._vectors import Vector

_TYPES = ("number", "category", "time", "text", "vector", "image", "ignore")


def choose_columns(
    columns: list[pd.Series],
    copies: NDArray,
    extras: bool,
    column_types: Mapping[str | int, str],
) -> dict[int, Column]:
    """Return how each column is read, unless that is as plain numbers.

    ``copies`` says for how many rows each row counts. Without ``extras``, a column gives only
    itself or its one-hot categories.
    """
    declared = _by_position(column_types, [column.name for column in columns])
    if not copies.all():
        columns, copies = [column[copies > 0] for column in columns], copies[copies > 0]
    chosen = {
        j: Column(numeric=columns[j].dtype.kind in "biuf", reason="column_types says so")
        for j, kind in declared.items()
        if kind == "ignore"
    }

    # Identifiers go first, since one would make copies of a row look like several people.
    suspects = [j for j in range(len(columns)) if j not in declared]
    suspects = [j for j in suspects if extras and _may_be_codes(columns[j])]
    while True:
        census = Census([column for j, column in enumerate(columns) if j not in chosen], copies)
        found = {j: _as_identifier(columns[j], census) for j in suspects if j not in chosen}
        if not any(found.values()):
            break
        chosen |= {j: column for j, column in found.items() if column is not None}
    for j, column in enumerate(columns):
        if j not in chosen:
            chosen[j] = _choose(column, declared.get(j), census, extras)
    _report_ignored(columns, chosen, declared)
    return {j: chosen[j] for j in sorted(chosen) if not chosen[j].is_plain}


def _by_position(column_types: Mapping[str | int, str], names: list[object]) -> dict[int, str]:
    declared = {}
    for name, kind in column_types.items():
        if kind not in _TYPES:
            raise ValueError(f"column_types has {kind!r} for {name!r}; the types are {_TYPES}.")
        if name in names:
            declared[names.index(name)] = kind
        elif isinstance(name, (int, np.integer)) and 0 <= name < len(names):
            declared[int(name)] = kind
        else:
            raise ValueError(
                f"column_types names {name!r}, which is no column of X: {names!s:.200}"
            )
    return declared


def _report_ignored(
    columns: list[pd.Series], chosen: dict[int, Column], declared: dict[int, str]
) -> None:
    ignored = [j for j in sorted(chosen) if not chosen[j].readings]
    if len(ignored) == len(columns):
        reasons = "; ".join(f"{columns[j].name!r}: {chosen[j].reason}" for j in ignored[:5])
        raise ValueError(
            f"X has nothing to learn from, since every column is ignored ({reasons}). "
            "column_types can overrule that."
        )
    if names := [columns[j].name for j in ignored if declared.get(j) != "ignore"]:
        warn(
            f"The columns {names} are ignored, since their values identify single rows or people. "
            "columns_ says why, and column_types can overrule it."
        )


def _may_be_codes(column: pd.Series) -> bool:
    """Say whether a column could hold identifiers or codes. Numbers with no name are amounts."""
    if column.dtype.kind not in "iuf":
        return column.dtype.kind == "O" and Vector.of(column) is None
    if not isinstance(column.name, str):
        return False
    numbers = column.to_numpy(float, na_value=np.nan)
    return np.array_equal(numbers, numbers.round(), equal_nan=True)


def _as_identifier(column: pd.Series, census: Census) -> Column | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    values = Values.of(column)
    if values.is_numeric and not isinstance(column.name, str):
        return None
    reason = why_identifier(values, census)
    if not reason or (not values.is_numeric and looks_like_times(values, values.written)):
        return None
    return Column(numeric=values.is_numeric, reason=reason)


def _choose(column: pd.Series, declared: str | None, census: Census, extras: bool) -> Column:
    is_amount = declared == "number" or (not declared and not (extras and _may_be_codes(column)))
    if column.dtype.kind in "biufc" and is_amount:
        return Column([Number()], numeric=True)
    filled = bool(column.notna().mean() > 0.5)
    if declared in (None, "vector") and (vector := Vector.of(column)):
        return Column([vector], filled=filled)
    values = Values.of(column)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if declared is None and is_categorical and not holds_times(values.distinct):
        declared = "category"
    candidate = Candidate(values, census, extras)
    readings = candidate.readings() if declared is None else candidate.declared_as(declared)
    reason = "" if readings else "its values are too rare to store, and share no parts"
    if not values.is_numeric and values.distinct.dtype.kind == "O":
        filled = bool((values.stripped != "")[values.inverse].mean() > 0.5)
    return Column(readings, values.is_numeric and not is_categorical, filled, reason)
