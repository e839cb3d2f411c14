"""What "auto" means for each kind of network. One recipe serves every data set of its kind."""

import math
from typing import Any

import numpy as np
from torch import nn

from skimbal._inputs import epoch_length
from skimbal._training import Rows, TrainConfig

# The size up to which a table counts as small.
_SMALL = 15_000
# The size from which a binary target can teach wide layers, and fine periodic features.
_LARGE = 200_000


def _size(n_rows: int, sizes: list[int]) -> int:
    """Measure how much a table has to teach: its rows times the choices in a row."""
    return n_rows * (max(sizes) - 1) * min(len(sizes), 2)


def _mlp_width(n_rows: int, sizes: list[int]) -> int:
    """Return the width of the hidden layers: small tables are learned best by narrow ones."""
    size, n_outputs = _size(n_rows, sizes), sum(sizes) - len(sizes)
    if max(sizes) > 64 and n_rows < 50 * max(sizes):  # too few rows a class to teach wide ones
        return 128
    if n_outputs > 64 or (n_outputs > 1 and size > 200_000):
        return 256
    return 64 if size < (_LARGE if n_outputs == 1 else _SMALL) and n_outputs <= 8 else 128


def mlp_options(n_rows: int, sizes: list[int], n_continuous: int) -> dict[str, Any]:
    """Return the MLP's shape. A large table can afford to resolve each column more finely."""
    options: dict[str, Any] = {"hidden": [_mlp_width(n_rows, sizes)] * 2}
    fine = n_rows >= _SMALL and n_continuous <= 32
    if fine and options["hidden"][0] > 64:
        options.update(n_frequencies=min(16, 256 // max(n_continuous, 1)), max_frequency=30.0)
    elif sizes == [2]:  # trees resolve its columns too
        options.update(n_frequencies=4 if fine else 2, max_frequency=8.0 if fine else 3.5)
    return options


def table_defaults(shape: tuple[int, ...], sizes: list[int], backbone: str) -> TrainConfig:
    """Several short, noisy, averaged runs that each leave out a fold."""
    n_rows, n_columns = shape[:2]
    steps = np.clip(300 * math.sqrt(_size(n_rows, sizes) / 3000), 300, 4000)
    if max(sizes) > 64:  # a discriminant learns each class's few rows sooner
        steps = min(steps, max(300, n_rows // 40))
    small, narrow = _size(n_rows, sizes) < _SMALL, _mlp_width(n_rows, sizes) == 64
    n_epochs = 10 if steps < 1000 else 20
    if narrow and sizes == [2]:  # more steps would only fit the noise
        steps, n_epochs = 0.7 * steps, 6
    batch_size = int(np.clip(2 ** math.ceil(math.log2(n_rows)), 32, 128 if small else 256))
    packed = backbone in ("mlp", "linear")
    return TrainConfig(
        batch_size=batch_size,
        lr=0.01 if packed and n_columns <= 256 else 0.003,
        weight_decay=0.01,
        max_epochs=n_epochs,
        epoch_size=round(steps / n_epochs) * batch_size,
        augment="swap" if backbone == "mlp" else None,
        n_members=(8 if small and narrow else 4) if packed else 1,
        averaging=0.97,
        patience=n_epochs // 3,
    )


def has_few_classes(sizes: list[int]) -> bool:
    """Say whether a target is simple enough for trees, and for a few columns to decide it."""
    return len(sizes) <= 4 and max(sizes) <= 10


def automatic_blend(shape: tuple[int, ...], sizes: list[int], diffuse: bool = False) -> str | None:
    """Return the second family for a table: trees, unless it has many classes or is vast.

    Nor do trees suit thousands of features if the signal is ``diffuse``, as in an embedding.
    """
    if len(shape) > 2 or (len(sizes) > 4 and max(sizes) <= 64):
        return None
    if has_few_classes(sizes) and (shape[1] <= 1024 or (math.prod(shape) <= 2**26 and not diffuse)):
        return "trees"
    return "discriminant" if shape[1] <= 2048 else None


def frozen_defaults(n_rows: int, n_features: int) -> TrainConfig:
    """Train heads on a frozen backbone's features, each of which has a variance of about 1."""
    batch_size = int(np.clip(n_rows // 8, 16, 128))
    return TrainConfig(
        batch_size=batch_size,
        lr=min(0.01, 2 / n_features),
        weight_decay=0.01,
        max_epochs=6,
        epoch_size=batch_size * int(np.clip(n_rows // batch_size, 25, 200)),
        averaging=0.97,
        patience=3,
    )


def head_defaults(rows: Rows, solved: bool) -> TrainConfig:
    """Train an attribute head on fixed features; one that starts solved needs only a polish."""
    batch_size = int(np.clip(len(rows), 32, 256))
    return TrainConfig(
        batch_size=batch_size,
        lr=5e-4 if solved else 1e-3,
        max_epochs=3 if solved else 10,
        epoch_size=10 * batch_size if solved else max(epoch_length(rows.weights), 100 * batch_size),
    )


def image_defaults(rows: Rows, pretrained: nn.Module | None) -> TrainConfig:
    """Enough passes to converge, with augmentation that keeps rare rows from being memorised.

    ``pretrained`` is the backbone, if it comes with weights.
    """
    if pretrained is not None:
        mirrors = _mirror_keeps_classes(rows)
        return TrainConfig(
            batch_size=32,
            lr=(lr := _fine_tuning_rate(pretrained)),
            head_lr=max(lr, 1e-3),
            weight_decay=0.05,
            max_epochs=int(np.clip(round(80_000 / len(rows)), 3, 8)),
            epoch_size=max(epoch_length(rows.weights), 256),
            augment="shift+flip" if mirrors else "shift",
            views=("flip",) if mirrors else (),
        )
    return TrainConfig(
        batch_size=64,
        lr=4e-3,
        weight_decay=0.1,
        max_epochs=int(np.clip(round(180_000 / len(rows)), 8, 30)),
        epoch_size=max(epoch_length(rows.weights), 384),
        augment="shift+cutout",
        views=("down", "up")
        if min(rows.shape[2:]) > 12
        else (),  # which training shifts by a pixel
    )


def _fine_tuning_rate(backbone: nn.Module) -> float:
    """Return a step in proportion to the weights, whose size differs tenfold between releases."""
    sizes = [float(p.detach().square().mean().sqrt()) for p in backbone.parameters() if p.ndim > 1]
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    return float(np.median(sizes or [0.1])) * (0.02 if normalised else 0.002)


def _mirror_keeps_classes(rows: Rows) -> bool:
    """Say whether no class, like a left arrow, looks like the opposite of its mirror image.

    That shows in what sets a class's mean image apart: it would be mostly antisymmetric.
    """
    rows = rows[np.arange(min(len(rows), 2000))]  # rows are in the order of their hashes
    step = max(1, min(rows.source.shape[1:]) // 16)
    halves = []
    for chunk in rows.source.chunks(rows.index):
        images = chunk.float()
        pair = [side[:, :, ::step, ::step].flatten(1) for side in (images, images.flip(3))]
        halves.append(np.stack([(pair[0] + s * pair[1]).numpy(force=True) for s in (1, -1)]))
    parts = np.concatenate(halves, axis=1)  # symmetric and antisymmetric, (2, rows, pixels)
    parts -= parts.mean(axis=1, keepdims=True)
    for column in rows.codes.T:
        for label in np.flatnonzero(np.bincount(column + 1)[1:] > 1):
            own = parts[:, column == label]
            noise = own.var(axis=1, ddof=1).sum(axis=1) / own.shape[1]
            even, odd = np.square(own.mean(axis=1)).sum(axis=1) - noise
            if odd > max(even, 3 * noise[1]):
                return False
    return True
