"""The settings and state that DCLClassifier and TripletFeatureExtractor share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import StrOptions
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._classifier import (
    MONITORED,
    ClassifierNetwork,
    add_blend,
    calibrate,
    judged_rows,
)
from skimbal._base._data import TrainingData
from skimbal._base._defaults import (
    automatic_blend,
    frozen_defaults,
    has_few_classes,
    image_defaults,
    mlp_options,
    table_defaults,
)
from skimbal._base._estimator import State
from skimbal._base._neural import NeuralEstimator
from skimbal._decisions import Calibration, HeldOutCurve, held_out_curves
from skimbal._inputs import TableReader
from skimbal._members import FAMILIES
from skimbal._params import AUTO, or_auto, unpack
from skimbal._training import WIDE, Net, Rows, TrainConfig, column_relevance, encode
from skimbal.backbones import PackedMLP


@dataclass(kw_only=True, repr=False, eq=False)
class SupervisedEstimator(NeuralEstimator):
    """A neural estimator whose network is a calibrated ensemble of classifiers."""

    n_members: int | str = "auto"
    blend: str | None = "auto"

    _network_class = ClassifierNetwork
    _stored = (*NeuralEstimator._stored, "classes_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **NeuralEstimator._parameter_constraints,
        "n_members": [AUTO, _params.POSITIVE_COUNT],
        "blend": [StrOptions({"auto", *FAMILIES}), None],
    }

    def _choose(
        self, data: TrainingData, most_members: int = 8, mlp: dict[str, Any] | None = None
    ) -> tuple[nn.Module, TrainConfig]:
        """Return the backbone and the defaults that suit the data; ``mlp`` is an MLP's own."""
        sizes, shape, n_rows = data.labels.sizes, data.reader.shape, data.splitter.n_independent
        chosen = self._choose_backbone(data, self.backbone, "details", frozen=False)
        frozen, options = bool(chosen.freeze_epochs), chosen.backbone_options
        defaults = table_defaults((n_rows, *shape), sizes, chosen.backbone)
        # Text arrives as the target's log odds, where periodic features and trees find only noise.
        scored = (
            sizes == [2] and isinstance(data.reader, TableReader) and data.reader.is_mostly_text
        )
        automatic_backbone = str(unpack(self.backbone)[0]) == "auto"
        if chosen.backbone == "mlp":
            mlp = mlp or mlp_options(n_rows, sizes, len(options.get("continuous", ())))
            options |= mlp | ({"n_frequencies": 0} if scored else {}) | options
            if automatic_backbone and shape[0] > WIDE and has_few_classes(sizes):
                options.setdefault("gated", True)
        automatic = defaults.n_members
        if len(shape) == 3:
            pair = automatic_backbone and chosen.backbone == "cnn"
            automatic = (8 if n_rows < 3000 else 4) if frozen else 2 if pair else 1
        if automatic > 1 and (n_splits := data.splitter.n_splits):  # each split gets its members
            automatic = n_splits * max(1, automatic // n_splits)
        n_members = or_auto(self.n_members, min(automatic, most_members))
        if (previous := self._previous()) is not None:
            n_members = previous.module_.settings["n_members"]
        backbone = self._build_backbone(data, chosen, 1 if frozen else n_members)
        if frozen:
            defaults = frozen_defaults(n_rows, backbone.n_out)
            defaults = replace(
                defaults, freeze_epochs=or_auto(self.max_epochs, defaults.max_epochs)
            )
        elif len(shape) == 3:
            defaults = image_defaults(data.rows, backbone if chosen.pretrained else None)
        blend = (
            automatic_blend(data.rows.shape, sizes) if automatic_backbone and not scored else None
        )
        return backbone, replace(
            defaults,
            views=defaults.views if automatic_backbone and self.augment == "auto" else (),
            backbone=chosen.backbone,
            backbone_options=options,
            pretrained=chosen.pretrained,
            n_members=n_members,
            blend="discriminant" if frozen else blend,
        )

    def _screen(self, data: TrainingData, train: Rows, backbone: nn.Module) -> None:
        """Turn down the columns of a wide table that show nothing, before the members train."""
        if not isinstance(backbone, PackedMLP) or backbone.gates is None:
            return
        relevance = column_relevance(train)
        backbone.set_gates(torch.from_numpy(relevance).sqrt())
        if self.blend == "auto" and self.config_.blend and relevance.mean() > 0.25:
            blend = automatic_blend(data.rows.shape, data.labels.sizes, diffuse=True)
            self.config_ = replace(self.config_, blend=blend)

    def _encode_if_frozen(self, data: TrainingData, backbone: nn.Module) -> None:
        """Turn the data into features, if the backbone stays frozen and nothing is augmented."""
        config = self.config_
        if config.pretrained and config.freeze_epochs >= config.max_epochs and not config.augment:
            data.rows = self._encode(backbone, data.rows)
            data.valid = data.valid and self._encode(backbone, data.valid)

    def _encode(self, backbone: nn.Module, rows: Rows) -> Rows:
        if rows.encoded or len(rows.shape) == 2:
            return rows
        config = self.config_
        return encode(backbone, rows, torch.device(config.device), config.precision, self.verbose)

    def _monitored(self, data: TrainingData, valid: Rows | None) -> Rows | None:
        """Return the held-out rows that judge each epoch: all of them, if a user will look."""
        if valid is None or self.callbacks or data.valid is not None:
            return valid
        return judged_rows(valid, data.labels.sizes, MONITORED)

    def _calibrate(self, data: TrainingData, train: Rows, valid: Rows | None) -> None:
        """Add any second family, calibrate the blend, and keep what thresholds are chosen from."""
        net, family = self.net_, self.config_.blend
        net.module_.drop_blend()
        net.module_.settings["views"] = self.config_.views
        valid = valid and judged_rows(valid, data.labels.sizes)
        logits = valid and net.logits(valid)
        if family is not None:
            backbone = net.module_.backbone
            train, valid = self._encode(backbone, train), valid and self._encode(backbone, valid)
            logits = add_blend(net, family, train, valid, logits)
        self._calibrations, self._curves = calibrate(net, valid, logits), []
        if valid is not None and logits is not None:
            units = valid.groups if data.splitter.grouped else np.arange(len(valid))
            pairs = net.module_.bands.pad(self._calibrated(logits), width=2)
            scores = pairs, valid.codes, valid.weights, units
            self._curves = held_out_curves(*scores, data.labels, net.criterion_.counts.numpy())

    def _calibrated(self, logits: Tensor) -> Tensor:
        """Return logits that are calibrated for equally frequent classes."""
        bands = self.net_.module_.bands
        pairs = zip(self._calibrations, bands.split(logits), strict=True)
        return bands.join([calibration(own) for calibration, own in pairs])

    def _refit(self, data: TrainingData, train: Rows, untrained: ClassifierNetwork) -> None:
        """If ``cv`` kept rows from every member, train on all rows for as long as was best."""
        if self.cv is None or len(train) == len(data.rows):
            return
        first, rows = self.net_, data.whole(self.config_.n_members)
        kept = {name: getattr(first, name) for name in ("reader", "group", "history", "verbose")}
        self.net_ = Net(untrained, first.criterion_, config=self.config_, **kept)
        path = self._checkpoint and self._checkpoint.with_suffix(".refit.pt")
        self.net_.fit_loop(
            rows, epochs=first.state_.best_epoch or first.state_.epoch, checkpoint=path
        )
        untrained.settings["views"] = self.config_.views
        if family := self.config_.blend:
            add_blend(self.net_, family, self._encode(untrained.backbone, rows), None, None)
            for head, judged in zip(untrained.heads, first.module_.heads, strict=True):
                head.factors = judged.factors

    def _get_state(self) -> State:
        curves = [curve and vars(curve) for curve in self._curves]
        calibrations = list(map(vars, self._calibrations))
        return super()._get_state() | {"calibrations": calibrations, "curves": curves}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._calibrations = [Calibration(**own) for own in state["calibrations"]]
        self._curves = [curve and HeldOutCurve(**curve) for curve in state["curves"]]
