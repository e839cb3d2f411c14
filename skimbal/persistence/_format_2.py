"""The migration of format 2 to today's state."""

import numpy as np
from numpy.typing import NDArray

from skimbal._base._estimator import Estimator
from skimbal._novelty import Surprise
from skimbal._typing import State
from skimbal._validation import TrainingRecord
from skimbal.persistence._decode import Decoder
from skimbal.persistence._format_2_backbones import migrate_backbone
from skimbal.persistence._format_2_readers import migrate_reader
from skimbal.persistence._registry import INSTANCES


class Format2Decoder(Decoder):
    """Gives each estimator of a format 2 file today's state."""

    def _read_object(self, name: str, state: State) -> object:
        if issubclass(INSTANCES.get(name, object), Estimator) and state["fitted"] is not None:
            state = state | {"fitted": _migrate(name, state["fitted"])}
        return super()._read_object(name, state)


def _migrate(name: str, old: State) -> State:
    fitted = dict(old)
    if old["reader"] is not None:
        fitted["reader"] = migrate_reader(old["reader"])
    if "backbone" in old:
        fitted["backbone"] = migrate_backbone(old["backbone"])
    if "network" in old:
        config = {key: value for key, value in old["config"].items() if key != "blend"}
        fitted.update(config=config, record=vars(TrainingRecord.unknown()))
    if name in ("DCLClassifier", "TripletFeatureExtractor"):
        fitted |= _with_stack(fitted)
    if name in ("DCLClassifier", "ABNZeroShotClassifier"):
        fitted["novelty"] = None
    if name == "ABNZeroShotClassifier":
        fitted["surprise"] = Surprise.fit(np.empty(0)).arrays
    if name == "DCLClassifier":
        fitted["decisions"] = _decisions(old["class_counts_"], old["curves"])
    if name == "CostSensitiveSVC" and (calibration := old["calibration"]):
        decisions = _decisions(calibration["counts"], calibration["curves"])
        fitted["calibration"] = calibration | {"decisions": decisions}
    return fitted


def _with_stack(old: State) -> State:
    """Take the second family of models out of the networks' heads."""
    network, weights = dict(old["network"]), dict(old["weights"])
    family, blends = network.pop("blend", None), []
    for number, calibration in enumerate(old["calibrations"]):
        start, members = f"heads.{number}.blend.", []
        names = [name for name in weights if name.startswith(start)]
        arrays = {name.removeprefix(start): weights.pop(name) for name in names}
        if family == "trees":
            members = [("extra trees", arrays)]
        elif family == "discriminant":
            members = [("linear", arrays | {"start": np.array(0)})]
        factors = weights.pop(f"heads.{number}.factors", np.ones(1)).astype(float)
        shares = factors[:, None].repeat(len(calibration["scale"]), axis=1)
        blends.append({"members": members, "shares": shares, "calibration": calibration})
    if family is not None:
        network["views"] = ()  # they were not used beside a second family
    stack = {"blends": blends, "text_average": np.zeros(0)}
    return {"network": network, "weights": weights, "stack": stack}


def _decisions(counts: NDArray, curves: list[State | None]) -> State:
    kept = {
        attribute: ({k: v for k, v in curve.items() if k != "positive"}, curve["positive"])
        for attribute, curve in enumerate(curves)
        if curve is not None
    }
    return {"counts": counts, "real_counts": counts, "held_out": None, "curves": kept}
