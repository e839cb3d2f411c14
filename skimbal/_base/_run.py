"""One fit of a neural estimator: its seed, its backbone, its rows and its net."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from skimbal._base._data import TrainingData
from skimbal._base._images import warn_if_shrunk
from skimbal._defaults import Request
from skimbal._device import Placement, seeded
from skimbal._inputs import ArrayReader, ImageReader, TableReader, fit_pooling
from skimbal._training import (
    Net,
    Network,
    Objective,
    ProcessGroup,
    Rows,
    TrainConfig,
    encode,
)
from skimbal._validation import Folds, Split, TrainingRecord, is_common
from skimbal.backbones import build_backbone


def new_backbone(data: TrainingData, config: TrainConfig, request: Request) -> nn.Module:
    """Build the backbone that the settings name, for every network unless they share it."""
    n_copies = 1 if config.frozen else config.n_networks
    module = None if isinstance(request.backbone, str) else request.backbone
    module = module if config.backbone == "module" else None
    options, shape = config.backbone_options, data.reader.shape
    dtype = data.reader.dtype if isinstance(data.reader, ArrayReader) else None
    with seeded(config.seed):
        backbone = build_backbone(
            config.backbone, shape, n_copies, options, module, config.pretrained, dtype
        )
    if isinstance(data.reader, ImageReader):
        warn_if_shrunk(data.reader, backbone)
        placement = Placement(torch.device(config.device), config.precision)
        rows = data.rows
        groups = np.where(is_common(rows.codes), rows.groups, -1)
        fit_pooling(backbone, data.reader, rows.source, rows.index, placement, groups)
    return backbone


@dataclass(kw_only=True)
class Run:
    """A warm start is the same run as any, with an earlier net to go on from."""

    data: TrainingData
    request: Request
    config: TrainConfig
    backbone: nn.Module
    group: ProcessGroup
    checkpoint: Path | None
    verbose: bool | int | str
    #: In a warm start, a copy of the earlier network, and its history.
    network: Network | None = None
    history: object = None
    #: Which rows each network has trained on. ``split`` adds this run's.
    record: TrainingRecord | None = None

    def split(self, wanted: bool, folds: Folds | None = None) -> tuple[Rows, Rows | None]:
        """Return training rows, and held-out rows if they are wanted or a callback needs them."""
        rows, needed = self.data.rows, self.request.needs_validation
        holds_out = (wanted or needed) and self.request.validation_fraction > 0
        split = self._everything()
        if holds_out and self.data.valid is None:
            split = self._holding_out(folds or self.data.folds)
        self.record = TrainingRecord.of(self.data.folds.keys, split.trains, self.record)
        train, held_out = (replace(rows, members=own)[np.flatnonzero(own.any(1))] for own in split)
        valid = self.data.valid or held_out or None
        if needed and valid is None:
            raise ValueError(
                "A callback needs validation rows, but none could be held out. Raise "
                "validation_fraction, or pass X_val and y_val."
            )
        return train, valid

    def _everything(self) -> Split:
        trains: NDArray = np.ones((len(self.data.rows), self.config.n_networks), dtype=bool)
        return Split(trains, ~trains)

    def _holding_out(self, folds: Folds) -> Split:
        config, (trains, tests) = self.config, self._everything()
        n_tested = config.n_judges or config.n_members
        tested, trained = slice(-n_tested, None), None
        if self.record is not None:
            trained = self.record.trained(folds.keys, config.n_networks)[:, tested]
        fraction, rng = self.request.validation_fraction, np.random.default_rng(config.seed)
        trains[:, tested], tests[:, tested] = folds.split(n_tested, fraction, rng, trained)
        if not config.n_judges and 1 < config.n_members < folds.n_splits_to_train_all:
            # A warm start cannot add judges, so one network takes the rows that would train none.
            trains[:, -1], tests[:, -1] = True, False
        return Split(trains, tests) if tests.any() else self._everything()

    def encoded(self, rows: Rows) -> Rows:
        """Return images or sequences as the backbone's features, and a table as it is."""
        if rows.encoded or isinstance(self.data.reader, TableReader):
            return rows
        device = torch.device(self.config.device)
        return encode(self.backbone, rows, device, self.config.precision, self.verbose)

    def net(self, network: Network, objective: Objective) -> Net:
        """Return the skorch net that trains a network."""
        callbacks = self.request.callbacks
        return Net(
            network,
            objective,
            config=self.config,
            reader=self.data.reader,
            group=self.group,
            callbacks=copy.deepcopy(callbacks and list(callbacks)),
            history=self.history,
            verbose=self.verbose,
        )
