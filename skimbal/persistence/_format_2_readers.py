"""The migration of format 2's readers."""

from skimbal._base._estimator import State


def migrate_reader(old: State) -> State:
    """Return today's state of a reader that computes what this one did."""
    return old
