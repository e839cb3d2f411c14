"""The migration of format 2 to today's state."""

from typing import Any

from skimbal._base._estimator import Estimator, State
from skimbal.persistence._decode import Decoder
from skimbal.persistence._format_2_backbones import migrate_backbone
from skimbal.persistence._format_2_readers import migrate_reader
from skimbal.persistence._registry import INSTANCES


class Format2Decoder(Decoder):
    """Gives each estimator of a format 2 file today's state."""

    def _read_object(self, name: str, state: State) -> Any:
        if issubclass(INSTANCES.get(name, object), Estimator) and state["fitted"] is not None:
            state = state | {"fitted": _migrate(name, state["fitted"])}
        return super()._read_object(name, state)


def _migrate(name: str, old: State) -> State:
    fitted = dict(old)
    if old["reader"] is not None:
        fitted["reader"] = migrate_reader(old["reader"])
    if "backbone" in old:
        fitted["backbone"] = migrate_backbone(old["backbone"])
    return fitted
