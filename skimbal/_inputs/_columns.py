"""Which rule reads which column."""

import re
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs._categories import Category
from skimbal._inputs._items import is_path
from skimbal._inputs._numbers import MANY, Column, Distinct, Ignored, Number, warn
from skimbal._inputs._text import Text
from skimbal._inputs._times import Time, holds_times

_KINDS = {cls.kind: cls for cls in (Ignored, Number, Time, Category, Text)}
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|unnamed: 0|index)|.*[a-z]I[dD]")


def choose_rules(columns: list[pd.Series], copies: NDArray, extras: bool) -> dict[int, Column]:
    """Return the rule for each column that does not hold numbers.

    ``copies`` says for how many rows each row counts. Without ``extras``, a column gives only
    itself or its one-hot categories.
    """
    numeric = [column for column in columns if column.dtype.kind in "iuf"]
    copies = _without_repeats(columns, numeric, copies) if len(numeric) < len(columns) else copies
    rules = {j: _choose(column, copies, extras) for j, column in enumerate(columns)}
    if ignored := [columns[j].name for j, rule in rules.items() if isinstance(rule, Ignored)]:
        if len(ignored) == len(columns):
            raise ValueError("X has nothing to learn from: its columns only identify the rows.")
        warn(f"The columns {ignored} are ignored, since their values identify single rows.")
    return {j: rule for j, rule in rules.items() if not isinstance(rule, Number)}


def _choose(column: pd.Series, copies: NDArray, extras: bool) -> Column:
    if column.dtype.kind in "biufc":
        return Ignored(numeric=True) if extras and _numbers_the_rows(column, copies) else Number()
    if column.dtype.kind in "mM":
        return Time.accept(column, None, extras) or Ignored()
    distinct = Distinct.of(column)
    rule: Column | None = None
    if not isinstance(column.dtype, pd.CategoricalDtype) or holds_times(distinct.values):
        written = distinct.written()
        if len(written) and all(map(is_path, written)):
            raise ValueError(
                f"Column {distinct.name} names image files. Pass it alone as X, or drop it."
            )
        rule = Time.accept(column, distinct, extras) or Number.accept(distinct)
    if rule is None and extras:
        rule = Text.accept(distinct, copies)
    return rule or Category.accept(distinct, copies, extras) or Ignored()


def _numbers_the_rows(column: pd.Series, copies: NDArray) -> bool:
    """Say whether a column is called an ID, and has a whole number of its own for each row."""
    if not _ID_NAME.fullmatch(str(column.name)) or (column % 1 != 0).any():
        return False
    return column.nunique() >= max(MANY, 0.99 * copies.sum())


def _without_repeats(
    columns: list[pd.Series], numeric: list[pd.Series], copies: NDArray
) -> NDArray:
    """Let equal rows count once together, if their numbers show them to be one row repeated."""

    def distinct_rows(some: list[pd.Series]) -> NDArray:
        hashes = (
            pd.util.hash_array(Distinct.of(c).inverse + j * len(c)) for j, c in enumerate(some)
        )
        return pd.factorize(sum(hashes, np.zeros(len(copies), dtype=np.uint64)))[0]

    by_numbers = distinct_rows(numeric)
    if by_numbers.max() < MANY:
        return copies
    rows = distinct_rows(columns)
    if by_numbers.max() < 0.9 * rows.max():
        return copies
    return copies / np.maximum(np.bincount(rows, copies)[rows], 1e-100)


def rule_state(rule: Column) -> dict[str, Any]:
    """Return a rule as plain data."""
    return {"kind": rule.kind, **{field.name: getattr(rule, field.name) for field in fields(rule)}}


def rule_from_state(state: dict[str, Any]) -> Column:
    """Undo ``rule_state``."""
    settings = dict(state)
    return _KINDS[settings.pop("kind")](**settings)
