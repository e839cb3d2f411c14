"""The scores of each reading of a text or a photograph, as a member of its own."""

import numpy as np

from skimbal._members._member import Candidate, Linear, Task

# A few rare rows tell little about which reading of one column is the better.
_DOUBT = 0.15


def text_members(task: Task) -> list[Candidate]:
    """Return the members that turn texts' scores into logits."""
    candidates = []
    for text in task.texts:
        weight = text.decoder.reshape(len(text.decoder), -1)
        bias = np.zeros(text.decoder.shape[1:], dtype=np.float32)
        held_out = None
        if text.held_out is not None:
            held_out = Linear(weight, bias, np.array(0))(text.held_out)
        member = Linear(weight, bias, np.array(text.start))
        candidates.append(Candidate(member, held_out, doubt=_DOUBT, column=text.column))
    return candidates
