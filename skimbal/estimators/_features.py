"""Rows as a backbone's features, so that a frozen backbone sees each row once."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from skimbal._inputs import Source, TensorSource, flattened
from skimbal._training import Net, Rows
from skimbal.estimators._job import Job


class Features:
    """Computes features for a job's rows, and remembers those of the untrained backbone."""

    def __init__(self, job: Job, passes_through: bool, bfloat16: bool, verbose: int | str) -> None:
        self.job, self.passes_through = job, passes_through
        self.bfloat16, self.verbose = bfloat16, verbose
        self.remembered: Source | None = None

    def compute(self, backbone: nn.Module, rows: Rows) -> Rows:
        """Return any rows as the features that ``backbone`` gives now."""
        if self.passes_through:  # there is nothing to compute, and X may be too large to copy
            return replace(rows, reader=None, source=flattened(rows.reader, rows.source))
        net = Net(_BackboneOnly(backbone), device=self.job.device, bfloat16=self.bfloat16)
        features = net.for_prediction().collect(rows, lambda features, _: features, self.verbose)
        source = TensorSource(features).to(self.job.device)
        return replace(rows, reader=None, source=source, index=np.arange(len(rows)))

    def recall(self, backbone: nn.Module, rows: Rows) -> Rows:
        """Return some of the job's rows as the features of a backbone that has not trained."""
        if self.passes_through or self.job.previous is not None:
            return self.compute(backbone, rows)
        everything = self.job.rows
        if self.remembered is None:
            self.remembered = self.compute(backbone, everything).source
        order = np.argsort(everything.index)
        index = order[np.searchsorted(everything.index, rows.index, sorter=order)]
        return replace(rows, reader=None, source=self.remembered, index=index)


class _BackboneOnly(nn.Module):
    exact = False

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(x)
        return features, features
