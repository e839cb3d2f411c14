"""What a rule's decisions did to the held-out rows of each class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._decisions._intervals import UNKNOWN, Evidence
from skimbal._decisions._rule import DecisionRule

_MEASURES = [
    measure + end
    for measure in ("recall", "precision", "average_precision")
    for end in ("", "_low", "_high")
]


def held_out_report(rule: DecisionRule) -> pd.DataFrame:
    """Return a row for each class of each attribute, indexed by both."""
    decisions, logits = rule.decisions, rule.held_out_logits()
    outputs = zip(rule.decide(logits), rule.probabilities(logits), strict=True)
    tables = []
    for attribute, (decided, proba) in enumerate(outputs):
        classes, shares = decisions.labels.classes[attribute], rule.shares(attribute)
        labelled, evidence = rule.evidence(attribute)
        rows = _by_class(evidence, decided.numpy()[labelled], proba.numpy()[labelled])
        table = pd.DataFrame(rows, index=classes, columns=["held_out", *_MEASURES])
        table.insert(0, "rows", _whole_if_so(decisions.real_counts[attribute, : len(classes)]))
        table.insert(2, "frequency", shares / shares.sum())
        tables.append(table.assign(threshold=rule.probability_thresholds(attribute)))
    return pd.concat(tables, keys=range(len(tables)), names=["attribute", "class"])


def _by_class(evidence: Evidence, decided: NDArray, proba: NDArray) -> Iterator[tuple]:
    for label, scores in enumerate(proba.T):
        positive, flagged = evidence.labels == label, decided == label
        precision = average_precision = UNKNOWN
        if positive.any() and not positive.all():
            precision = evidence.precision(positive, flagged)
            average_precision = evidence.average_precision(positive, scores)
        n_units = np.count_nonzero(np.bincount(evidence.units[positive]))
        yield n_units, *evidence.recall(positive, flagged), *precision, *average_precision


def _whole_if_so(counts: NDArray) -> NDArray:
    whole = counts.round()
    return whole.astype(int) if np.allclose(counts, whole, rtol=1e-9, atol=0) else counts
