"""The migration of format 2's readers, in which a column had one rule."""

import re

import numpy as np

from skimbal._typing import State

_CYCLES = {86_400: "day", 604_800: "week"}
# The arrays of a table's features that name places in a raw row.
_PLACES = ("numeric", "ranked", "missing_columns", "marked_columns")


def migrate_reader(old: State) -> State:
    """Return today's state of a reader that computes what this one did."""
    if old["kind"] != "table":
        return old
    return old | {
        "rules": {j: _column(rule) for j, rule in old["rules"].items()},
        "features": _features(old["features"], old["rules"], old["n_features"]),
        "ranges": None,
    }


def _column(rule: State) -> State:
    if rule["kind"] == "ignored":
        return {"readings": [], "numeric": rule["numeric"], "reason": "it identifies single rows"}
    if rule["kind"] == "time":
        rule = {
            "kind": "time",
            "scale": rule["scale"],
            "order": _order(rule["pattern"] or ""),
            "cycles": [_CYCLES[period] for period in rule["periods"]],
        }
    if rule["kind"] == "text":
        rule = rule | {"scaled_apart": True}
    return {"readings": [rule]}


def _order(pattern: str) -> str | None:
    order = "".join(re.findall("%([dmyY])", pattern)).lower()
    return order if order in ("dmy", "mdy") else None


def _features(features: State, rules: dict[int, State], n_features: int) -> State:
    """Follow the raw row, in which cycles now come before all scores."""
    is_score = [rule["kind"] != "time" for rule in rules.values() for _ in range(_width(rule))]
    if not is_score:
        return features
    old_places = np.argsort([False] * n_features + is_score, kind="stable")
    new_places = np.argsort(old_places)
    moved = {name: new_places[features[name]] for name in _PLACES}
    if len(features["sentinels"]):
        moved["sentinels"] = features["sentinels"][old_places]
    return features | moved


def _width(rule: State) -> int:
    if rule["kind"] == "time":
        return len(rule["periods"])
    scores = rule.get("coef", rule.get("effects"))
    return 0 if scores is None else scores.shape[1]
