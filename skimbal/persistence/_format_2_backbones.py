"""The migration of format 2's backbones."""

from skimbal._base._estimator import State


def migrate_backbone(old: State) -> State:
    """Return today's state of a backbone that computes what this one did."""
    return old
