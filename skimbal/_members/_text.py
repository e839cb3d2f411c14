"""The scores of each reading of a text or a photograph, as a member of its own."""

import numpy as np

from skimbal._members._member import Candidate, Linear, Task

# How large a text's scores are depends much on how many rows it had to learn from.
_DOUBT = 0.5


def text_members(task: Task) -> list[Candidate]:
    """Return the members that turn texts' scores into logits."""
    candidates = []
    for text in task.texts:
        weight = text.decoder.reshape(len(text.decoder), -1)
        bias = np.zeros(text.decoder.shape[1:], dtype=np.float32)
        held_out = None
        if text.held_out is not None:
            held_out = Linear(weight, bias, np.array(0))(text.held_out)
        candidates.append(
            Candidate(Linear(weight, bias, np.array(text.start)), held_out, 1, _DOUBT)
        )
    return candidates
