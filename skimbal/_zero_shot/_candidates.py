"""Which classes a zero-shot model may predict."""

from collections.abc import Collection, Hashable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._params import lookup

# How far below the best candidate the other classes are put: their probability is exactly 0.
_EXCLUDED = 1e4


def candidate_mask(
    candidates: str | Collection[Hashable], classes: NDArray, seen: NDArray, described: bool
) -> NDArray:
    """Return which of the ``classes`` the parameter ``candidates`` allows."""
    if isinstance(candidates, str):
        groups = {"all": seen | described, "seen": seen, "unseen": ~seen}
        allowed = lookup("candidates", candidates, groups)
    else:
        wanted = set(candidates)
        if unknown := wanted - set(classes.tolist()):
            raise ValueError(
                f"The candidates {sorted(unknown, key=str)} are not in class_attributes."
            )
        allowed = np.array([label in wanted for label in classes.tolist()])
    if not allowed.any():
        raise ValueError(f"candidates={candidates!r} leaves no class to predict.")
    return allowed


def exclude_others(logits: Tensor, mask: NDArray) -> Tensor:
    """Return logits in which the classes outside the mask are far below all within it."""
    allowed = torch.tensor(mask, device=logits.device)
    lowest = torch.where(allowed, logits, torch.inf).amin(1, keepdim=True)
    return torch.where(allowed, logits, lowest - _EXCLUDED)
