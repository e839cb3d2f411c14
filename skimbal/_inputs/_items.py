"""Single images: files, PIL images, arrays and the items of a Dataset."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

# HEIC needs a Pillow plug-in. It is listed so that such photos give an error, and are not skipped.
IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)


@dataclass(frozen=True, eq=False)
class DatasetItem:
    """Stands for one item of a Dataset, so that it can be split and sampled unloaded."""

    dataset: Any
    index: int


def is_path(item: Any) -> bool:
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


def stack_inputs(items: list[Any]) -> NDArray:
    """Return the inputs of items that are rows of a table, as that table."""
    first = items[0]
    if isinstance(first, tuple) and isinstance(first[0], torch.Tensor):
        return to_numpy(torch.stack([item[0] for item in items]))
    return np.array([unwrap(item)[0] for item in items])


def to_numpy(tensor: torch.Tensor) -> NDArray:
    """Return a tensor of any kind, on any device, as an array."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def is_picture(item: Any) -> bool:
    """Say whether an unwrapped item is a file or a PIL image, as opposed to an array."""
    return isinstance(item, (str, os.PathLike, Image.Image))


@contextmanager
def _opened(item: Any) -> Iterator[Image.Image]:
    if isinstance(item, Image.Image):
        yield item
        return
    try:
        with Image.open(item) as image:
            yield image
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no image file {os.fspath(item)!r}.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {os.fspath(item)!r}: {error}") from None


def picture_shape(item: Any) -> tuple[int, int, int]:
    """Return the channels, height and width that a person sees, from the header alone."""
    with _opened(item) as image:
        width, height = image.size
        if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        return (1 if Image.getmodebase(image.mode) == "L" else 3), height, width


def decode(item: Any, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return a picture upright, on white, as (height, width, channels) bytes.

    ``shape`` gives the channels, and the size below which a large JPEG must not be shrunk.
    """
    with _opened(item) as image:
        if image is not item:
            image.draft(None, (2 * max(shape),) * 2)
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode == "F":
            raise ValueError("its pixels are floats of unknown range; pass them as an array")
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype("u1"))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        mode = "L" if shape[0] == 1 else "RGB"
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
