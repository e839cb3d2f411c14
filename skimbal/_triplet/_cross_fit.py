"""Logits for training rows that are as uncertain as new rows' will be."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def as_if_new(
    logits: Tensor, labels: NDArray, places: NDArray, held_out: Tensor, held_labels: NDArray
) -> Tensor:
    """Return the training rows' logits as networks that never saw them would give them.

    ``places`` says where each row is among the ``held_out`` ones, or is -1. Such a row keeps its
    rank within its class, and gets the lead over the other classes that held-out rows of that rank
    have. A row with the label -1 has not trained, and stays as it is.
    """
    result, is_held = logits.clone(), places >= 0
    result[np.flatnonzero(is_held)] = held_out[places[is_held]]
    for label in np.intersect1d(labels[~is_held], held_labels).tolist():
        rows = np.flatnonzero(~is_held & (labels == label))
        leads, honest = _lead(logits[rows], label), _lead(held_out[held_labels == label], label)
        ranks = (leads.argsort().argsort() + 0.5) / len(rows)
        result[rows, label] += honest.sort().values[(ranks * len(honest)).long()] - leads
    return result


def _lead(logits: Tensor, label: int) -> Tensor:
    others = logits.index_fill(1, torch.tensor(label), -torch.inf)
    return logits[:, label] - others.amax(1)
