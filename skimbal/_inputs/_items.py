"""Single images: files, PIL images, arrays and the items of a Dataset."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torch.utils.data import Dataset

from skimbal._typing import Picture

# HEIC needs a Pillow plug-in. It is listed so that such photos give an error, and are not skipped.
IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)


@dataclass(frozen=True, eq=False)
class DatasetItem:
    """Stands for one item of a Dataset, so that it can be split and sampled unloaded."""

    dataset: Dataset
    index: int


def is_path(item: object) -> bool:
    """Say whether an item names an image file."""
    if isinstance(item, str):
        return item.lower().endswith(IMAGE_SUFFIXES)
    return isinstance(item, os.PathLike)


def unwrap(item: Any) -> tuple[Any, Any]:
    """Return an item's input, and its label if it is an ``(input, label)`` pair."""
    if isinstance(item, DatasetItem):
        item = item.dataset[item.index]
    label = None
    first = item[0] if isinstance(item, tuple) and item else None
    if isinstance(first, (np.ndarray, torch.Tensor, Image.Image)) or is_path(first):
        item, label = first, item[1] if len(item) > 1 else None
    return (to_numpy(item) if isinstance(item, torch.Tensor) else item), label


def stack_inputs(items: Sequence[Any]) -> NDArray:
    """Return the inputs of items that are rows of a table, as that table."""
    first = items[0]
    if isinstance(first, tuple) and isinstance(first[0], torch.Tensor):
        return to_numpy(torch.stack([item[0] for item in items]))
    return np.array([unwrap(item)[0] for item in items])


def to_numpy(tensor: torch.Tensor) -> NDArray:
    """Return a tensor of any kind, on any device, as an array."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def as_array(values: object) -> NDArray:
    """Return any array-like as a plain array, in which a masked value is a gap."""
    if isinstance(values, torch.Tensor):
        return to_numpy(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    return np.asarray(values)


def is_picture(item: object) -> TypeGuard[Picture]:
    """Say whether an unwrapped item is a file or a PIL image, as opposed to an array."""
    return isinstance(item, (str, os.PathLike, Image.Image))


@contextmanager
def _opened(item: Picture) -> Iterator[Image.Image]:
    if isinstance(item, Image.Image):
        yield item
        return
    try:
        with Image.open(item) as image:
            if image.format == "TIFF" and (n_pages := getattr(image, "n_frames", 1)) > 1:
                raise ValueError(f"it has {n_pages} pages; save each as a file, or pass an array")
            yield image
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no image file {os.fspath(item)!r}.") from None
    except (OSError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {os.fspath(item)!r}: {error}") from None


def picture_shape(item: Picture) -> tuple[int, int, int]:
    """Return the channels, height and width that a person sees, from the header alone."""
    with _opened(item) as image:
        width, height = image.size
        if image.format != "TIFF" and _orientation(image) > 4:  # Pillow turns a TIFF itself
            width, height = height, width
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.ExtraSamples) == (
            0,
        ):  # a band, not alpha
            return 4, height, width
        return (1 if Image.getmodebase(image.mode) == "L" else 3), height, width


def is_deep(item: Picture) -> bool:
    """Say whether a picture has more than 8 bits in a channel."""
    with _opened(item) as image:
        return image.mode[0] in "IF" or _pillow_loses_bits(image)


def decode(item: Picture, shape: tuple[int, ...]) -> NDArray:
    """Return a picture upright, on white, as (height, width, channels) at its own depth.

    ``shape`` gives the channels, and the size below which a large JPEG must not be shrunk.
    """
    with _opened(item) as image:
        if not isinstance(item, Image.Image) and (
            _pillow_loses_bits(image) or (shape[0] == 4 and image.format == "TIFF")
        ):
            return _with_channels(_all_samples(item, _orientation(image)), shape[0])
        if image is not item:
            image.draft(None, (2 * max(shape),) * 2)
        if _orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode[0] in "IF":
            return _with_channels(np.asarray(image), shape[0])
        if image.has_transparency_data and shape[0] != 4:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        mode = {1: "L", 4: "RGBA"}.get(shape[0], "RGB")
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _pillow_loses_bits(image: Image.Image) -> bool:
    deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ())[:1])
    return deep and image.mode[0] != "I" and image.format in ("PNG", "TIFF")


def _all_samples(path: str | os.PathLike, orientation: int) -> NDArray:
    import imagecodecs

    samples = np.atleast_3d(imagecodecs.imread(Path(path)))
    samples = np.moveaxis(samples, 0, 2) if len(samples) <= 4 < samples.shape[2] else samples
    samples = samples.swapaxes(0, 1) if orientation > 4 else samples
    return samples[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]


def _with_channels(samples: NDArray, n_channels: int) -> NDArray:
    samples = np.atleast_3d(samples)
    if samples.shape[2] < 3:
        return samples[..., :1].repeat(min(n_channels, 3), axis=2)
    return (
        samples[..., :3].mean(2, keepdims=True).astype(samples.dtype)
        if n_channels == 1
        else samples[..., :n_channels]
    )
