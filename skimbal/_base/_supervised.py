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
from skimbal._training import Net, Network, Rows, TrainConfig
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
        n_rows = data.splitter.n_independent
        defaults = table_defaults((n_rows, *shape), sizes, name)
        if name == "mlp":
            options = mlp_options(n_rows, sizes, len(options.get("continuous", ()))) | options
        automatic = min(defaults.n_members, most_members) if len(shape) == 1 else 1
        if automatic > 1 and (n_splits := data.splitter.n_splits):  # each split gets its members
            automatic = min(n_splits * max(1, automatic // n_splits), max(most_members, 2))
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

    def _refit(self, data: TrainingData, train: Rows, untrained: Network) -> None:
        """If ``cv`` kept rows from every member, train on all rows for as long as was best."""
        if self.cv is None or len(train) == len(data.rows):
            return
        state, path = (
            self.net_.state_,
            self._checkpoint and self._checkpoint.with_suffix(".refit.pt"),
        )
        kept = {
            name: getattr(self.net_, name) for name in ("reader", "group", "history", "verbose")
        }
        net = Net(untrained, self.net_.criterion_, config=self.config_, **kept)
        rows = data.whole(self.config_.n_members)
        self.net_ = net.fit_loop(rows, epochs=state.best_epoch or state.epoch, checkpoint=path)

    def _get_state(self) -> State:
        return super()._get_state() | {"calibration": vars(self._calibration)}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._calibration: Calibration = Calibration(**state["calibration"])
