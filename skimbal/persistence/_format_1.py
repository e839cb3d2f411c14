"""The migration of format 1, which stored every private attribute under its own name."""

from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from skimbal._base._estimator import Estimator, State
from skimbal._params import Configured
from skimbal.persistence._decode import allowed, restore
from skimbal.persistence._format_2 import Format2Decoder
from skimbal.persistence._registry import INSTANCES

# Classes of that release whose attributes are now read as plain dictionaries.
_RECORDS = (
    *("AttributePlan", "Blueprint", "ClassifierPlan", "Descriptions", "ImageReader"),
    *("Kernel", "Labels", "TableReader", "ViewPlan"),
)
_HEAD_KEYS = {
    **{f"head.{name}": f"heads.0.linear.{name}" for name in ("weight", "bias")},
    **{name: f"heads.0.{name}" for name in ("padding", "assumed_prior")},
}


class Format1Decoder(Format2Decoder):
    """Reads the kinds that only format 1 has, and gives each estimator the state of format 2."""

    n_modules = 0

    def decode(self, node: object) -> Any:
        if isinstance(node, list) and node[0] == "bunch":
            return Bunch(**self.decode(["dict", *node[1:]]))
        return super().decode(node)

    _read_slice, _read_dtype, _read_net = slice, np.dtype, dict

    def _read_pandas(self, values: NDArray, axes: list[list[object]]) -> pd.Series | pd.DataFrame:
        return (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes)

    def _read_module(self, name: str, options: Any) -> Any:
        given, self.n_modules = super()._read_module(name, self.n_modules), self.n_modules + 1
        return Configured(given, **options) if options else given

    def _read_peer(self, name: str, state: State) -> object:
        module, _, short = name.rpartition(".")
        known = (
            module.startswith(("sklearn.", "imblearn.", "skimbal.samplers")) and "._" not in name
        )
        cls = getattr(import_module(module), short, None) if known else None
        is_estimator = isinstance(cls, type) and issubclass(cls, BaseEstimator)
        return restore(allowed(name, cls if is_estimator else None), state)

    def _read_object(self, name: str, state: State) -> object:
        if name in _RECORDS:
            return state
        if issubclass(allowed(name, INSTANCES.get(name)), Estimator):
            state = _migrate(name, state)
        return super()._read_object(name, state)


def _migrate(name: str, old: State) -> State:
    params = {key: value for key, value in old.items() if key[0] != "_" != key[-1]}
    extras = {key: value for key, value in old.items() if key == "_sklearn_output_config"}
    if "n_members" in old:
        params["blend"] = None
    if name == "DCLClassifier" and str(old["prior"]) == "auto":  # as it then was
        params["prior"] = "balanced" if old["cost_matrix"] is None else "empirical"
    if "n_features_in_" not in old:  # the unfitted original that a wrapper keeps
        return {"params": params, "fitted": None, "extras": extras}
    fitted = {key: value for key, value in old.items() if key[-1] == "_"}
    if name == "CostSensitiveSVC":
        fitted.update(kernel=old["_kernel"], single_precision=old["_single_precision"])
        fitted["calibration"] = None
        fitted["trained"] = np.ones(len(old["classes_"]), dtype=bool)
        fitted["reader"] = old["_images"] and _reader(old["_images"])
    else:
        fitted |= _neural(old)
    if name == "ABNZeroShotClassifier":
        fitted.update(
            examples=None, table=old["_table"], centred=old["_centred"], scale=old["_scale"]
        )
    elif name != "CostSensitiveSVC":
        fitted["calibrations"] = [{"scale": old["_scale"], "bias": old["_bias"]}]
        fitted.update(curves=[], pull=old.get("_pull"), width=old["_n_features_out"])
    if name == "TripletFeatureExtractor":
        fitted["geometry"] = [8.0, 0.0, np.zeros(fitted["width"])]
    return {"params": params, "fitted": fitted, "extras": extras}


def _neural(old: State) -> State:
    net, network = old["net_"], dict(old["net_"]["plan"])
    backbone, weights = network.pop("backbone"), net["weights"]
    backbone["module"] = old["backbone"] if backbone["name"] == "module" else None
    if backbone["name"] not in ("module", "mlp", "linear", "cnn", "deepid2"):
        import timm

        config = (
            timm.get_pretrained_cfg(backbone["name"]) if timm.is_model(backbone["name"]) else None
        )
        backbone["options"]["as_built"] = True
        if config and config.fixed_input_size and "img_size" not in backbone["options"]:
            backbone["options"]["size"] = None  # it had no effect
    if "view" in network:
        network["feature_map"] = network.pop("view")
        weights = {
            "feature_map" + k[4:] if k.startswith("view.") else k: v for k, v in weights.items()
        }
    else:
        network["n_members"] = backbone["n_members"]
        weights = {_HEAD_KEYS.get(key, key): value for key, value in weights.items()}
    return {
        "config": {
            "seed": old["_seed"],
            "backbone": backbone["name"],
            "n_members": backbone["n_members"],
        },
        "labels": old["_labels"],
        "reader": _reader(net["reader"]),
        "backbone": backbone,
        "network": network,
        "weights": weights,
        "history": net["history"],
    }


def _reader(old: State) -> State:
    if "categories" not in old:
        extent = max(old["high"], -old["low"])
        white = (
            1.0 if extent <= (16 if old["low"] < 0 else 2) else extent if extent > 300 else 255.0
        )
        return {"kind": "images", "white": white, **old}
    features = {key: old[key] for key in ("numeric", "marked_columns", "offset", "continuous")}
    features |= {key: old[key].astype(float) for key in ("centre", "spread")}
    features["marked_values"] = old["marked_values"]
    features.update(missing_columns=old["gappy"], ranked=np.zeros(0, dtype=np.int64))
    features.update(knots=np.zeros((0, 2)), ranks=np.zeros((0, 2)), sentinels=np.zeros(0))
    return {
        "kind": "table",
        "n_features": old["n_features"],
        "rules": {
            j: {
                "kind": "category",
                "codes": {n: i for i, n in enumerate(names)},
                "mostly_unknown": True,
            }
            for j, names in old["categories"].items()
        },
        "folded": old["folded"],
        "method": "robust" if old["scale"] else "none",
        "extras": old["add_features"],
        "features": features,
    }
