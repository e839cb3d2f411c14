"""Features of images from a frozen, pretrained network."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._device import Placement, autocast, on_device, seeded
from skimbal._inputs._images import ImageReader
from skimbal._inputs._sources import Source
from skimbal._progress import progress_bar
from skimbal._typing import State
from skimbal.backbones import FOUNDATION_MODEL, NamedBackbone, build_backbone, pretrained_size

# Beside the network's own summary, each further block of features counts this much.
_DETAIL = 0.5
_N_FITTING, _BATCH_SIZE = 96, 16


@dataclass
class PhotoEncoder:
    """Gives each image a unit vector. Once it has learned it never changes, so copies share one."""

    reader: ImageReader
    backbone: nn.Module

    @classmethod
    def load(
        cls,
        reader: ImageReader,
        placement: Placement,
        name: str = FOUNDATION_MODEL,
        pretrained: bool | str | os.PathLike = True,
        size: int | None = None,
        pooling: str = "details",
    ) -> Self:
        """Load the network, which must then ``learn``."""
        size = size or pretrained_size(reader.shape, placement.device)
        options = {"size": size, "normalise": not reader.standardised, "pooling": pooling}
        weights = pretrained if isinstance(pretrained, bool) else os.fspath(pretrained)
        with seeded(0):
            return cls(reader, build_backbone(name, reader.shape, 1, options, None, weights))

    def learn(
        self,
        source: Source,
        placement: Placement,
        rows: NDArray | None = None,
        groups: NDArray | None = None,
    ) -> Self:
        """Learn from some of the images, or of those in ``rows``, what patches are ordinary."""
        rows = np.arange(len(source)) if rows is None else rows
        fit_pooling(self.backbone, self.reader, source, rows, placement, groups)
        self.backbone.cpu()
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    @property
    def width(self) -> int:
        return cast(int, self.backbone.n_out)

    def embed(self, x: Tensor) -> Tensor:
        """Return the vectors of prepared images, on their device."""
        blocks = cast(list[int], self.backbone.blocks)
        weights = np.repeat([(_DETAIL if i else 1) / n**0.5 for i, n in enumerate(blocks)], blocks)
        features = on_device(self.backbone, x.device)(x).float()
        return F.normalize(features * torch.from_numpy(weights).to(features))

    @torch.no_grad()
    def encode(self, source: Source, placement: Placement) -> NDArray:
        """Return the vectors of all of a source's images."""
        device, precision, verbose = placement
        vectors, start = np.empty((len(source), self.width), dtype=np.float32), 0
        with progress_bar(verbose, total=len(source), desc="features", leave=False) as bar:
            for x in _batches(self.reader, source, np.arange(len(source)), device):
                with autocast(device, precision):
                    vectors[start : (start := start + len(x))] = self.embed(x).numpy(force=True)
                bar.update(len(x))
        return vectors

    def get_state(self) -> State:
        weights = {name: w.numpy(force=True) for name, w in self.backbone.state_dict().items()}
        return {
            "reader": self.reader.get_state(),
            "backbone": self.backbone.settings,
            "weights": weights,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        backbone = build_backbone(**state["backbone"])
        backbone.load_state_dict({name: torch.tensor(w) for name, w in state["weights"].items()})
        settings = {name: value for name, value in state["reader"].items() if name != "kind"}
        return cls(ImageReader(**settings), backbone)


@torch.no_grad()
def fit_pooling(
    backbone: nn.Module,
    reader: ImageReader,
    source: Source,
    rows: NDArray,
    placement: Placement,
    groups: NDArray | None = None,
) -> None:
    """Fit a backbone's pooling, if it has any, to a sample of the rows.

    Related rows share one of the ``groups``, and a row that is not ordinary has -1.
    """
    groups = np.arange(len(rows)) if groups is None else groups
    for part in backbone.to(placement.device).eval().children():
        if isinstance(part, NamedBackbone) and part.pooling is not None:
            sample = np.unique(np.linspace(0, len(rows) - 1, _N_FITTING).astype(int))
            batches = _batches(reader, source, rows[sample], placement.device)
            with autocast(placement.device, placement.precision):
                summaries, by_batch = zip(*map(part.maps, batches), strict=True)
            maps = [torch.cat(own).float() for own in zip(*by_batch, strict=True)]
            sampled = torch.from_numpy(groups[sample]).to(placement.device)
            part.pooling.fit(torch.cat(summaries), maps, sampled)


def _batches(
    reader: ImageReader, source: Source, rows: NDArray, device: torch.device
) -> Iterable[Tensor]:
    size = _BATCH_SIZE * (8 if device.type == "cuda" else 1)
    for start in range(0, len(rows), size):
        yield reader.transform(source.take(rows[start : start + size]).to(device))
