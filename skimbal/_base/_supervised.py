"""The settings and state that DCLClassifier and TripletFeatureExtractor share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import nn

from skimbal import _params
from skimbal._base._classifier import MONITORED, ClassifierNetwork, judged_rows
from skimbal._base._data import TrainingData
from skimbal._base._defaults import image_defaults, mlp_options, table_defaults
from skimbal._base._estimator import State
from skimbal._base._neural import NeuralEstimator
from skimbal._decisions import Calibration
from skimbal._params import AUTO, or_auto
from skimbal._training import Rows, TrainConfig
from skimbal.backbones import choose_backbone


@dataclass(kw_only=True, repr=False, eq=False)
class SupervisedEstimator(NeuralEstimator):
    """A neural estimator whose network is a calibrated ensemble of classifiers."""

    n_members: int | str = "auto"

    _network_class = ClassifierNetwork
    _stored = (*NeuralEstimator._stored, "classes_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeuralEstimator._parameter_constraints,
        "n_members": [AUTO, _params.POSITIVE_COUNT],
    }

    def _choose(self, data: TrainingData, most_members: int = 8) -> tuple[nn.Module, TrainConfig]:
        """Return the backbone, and the defaults that suit it and the data."""
        rows, sizes, shape = data.rows, data.labels.sizes, data.reader.shape
        name, options, pretrained = choose_backbone(self.backbone, self.pretrained, data.reader)
        defaults = table_defaults(rows.shape, sizes, name)
        if name == "mlp":
            options = mlp_options(len(rows), sizes, len(options.get("continuous", ()))) | options
        automatic = min(defaults.n_members, most_members) if len(shape) == 1 else 1
        n_members = or_auto(self.n_members, automatic)
        backbone = self._build_backbone(shape, name, options, pretrained, n_members)
        if len(shape) == 3:
            defaults = image_defaults(rows, backbone if pretrained else None)
        chosen = {"backbone": name, "backbone_options": options, "pretrained": pretrained}
        return backbone, replace(defaults, n_members=backbone.settings["n_members"], **chosen)

    def _monitored(self, data: TrainingData, valid: Rows | None) -> Rows | None:
        """Return the held-out rows that judge each epoch: all of them, if a user will look."""
        if valid is None or self.callbacks or data.valid is not None:
            return valid
        return judged_rows(valid, data.labels.sizes, MONITORED)

    def _get_state(self) -> State:
        return super()._get_state() | {"calibration": vars(self._calibration)}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._calibration: Calibration = Calibration(**state["calibration"])
