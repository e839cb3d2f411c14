"""Images in any layout and range, as (channels, height, width) with values in [0, 1]."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimbal._inputs._items import decode, is_path, is_picture, picture_shape, unwrap
from skimbal._inputs._rows import row_keys
from skimbal._inputs._sources import ArraySource, LazySource, Reader, Source

#: Larger images are shrunk to this longest side, unless the user has chosen a size.
MAX_SIDE = 256
_N_PROBED = 64
# Opening a file with fewer pixels is mostly Python, where threads only get in each other's way.
_WORTH_THREADS = 128**2


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Read one image's shape as (channels, height, width): the shorter end is the channels."""
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"An image must have 2 or 3 axes, none empty; got shape {shape}.")
    if len(shape) == 2:
        return (1, *shape)
    return (shape[2], *shape[:2]) if shape[2] < shape[0] else tuple(shape)


def is_pixel_array(X: Any) -> bool:
    """Say whether ``X`` is one array of images, as opposed to a sequence of single ones."""
    return isinstance(X, np.ndarray) and X.ndim > 2


@dataclass
class ImageReader(Reader):
    """Reads arrays of images, and sequences of files, PIL images or Dataset items."""

    kind = "images"

    n_features: int
    #: The training images' (channels, height, width), and that of a prepared one.
    found_shape: tuple[int, ...]
    wanted_shape: tuple[int, ...]
    #: The shape in which flat rows are read, if they are.
    row_shape: tuple[int, ...] | None
    #: The lowest and highest training value; 0 and 255 for 8-bit pixels.
    low: float
    high: float
    from_floats: bool

    @classmethod
    def for_data(cls, X: Any, input_shape: tuple[int, ...] | None, shrink: bool) -> Self:
        """Make a reader for an array of images or a sequence of single ones."""
        if is_pixel_array(X):
            shape, arrays = channels_first(X.shape[1:]), [X]
        else:
            probed = np.unique(np.linspace(0, len(X) - 1, _N_PROBED).astype(int))
            items = [unwrap(X[i])[0] for i in probed.tolist()]
            arrays = [np.asarray(i) for i in items if not is_picture(i) and np.ndim(i) > 1]
            shapes = [picture_shape(item) for item in items if is_picture(item)]
            shapes += [channels_first(array.shape) for array in arrays]  # type: ignore[misc]
            channels = max(shape[0] for shape in shapes)
            if channels == 1 and not arrays:  # a few colour files must not lose their colour
                every = (unwrap(X[i])[0] for i in range(len(X)))
                channels = max(picture_shape(item)[0] for item in every if is_picture(item))
            shape = (channels, *np.median(shapes, axis=0)[1:].astype(int).tolist())
        ratio = min(1.0, MAX_SIDE / max(shape[1:])) if shrink else 1.0
        wanted = (shape[0], *(max(1, round(side * ratio)) for side in shape[1:]))
        if input_shape is not None:
            wanted = channels_first(input_shape)
        wide = [array for array in arrays if _check_dtype(array) != np.uint8]
        low = min((float(array.min()) for array in wide), default=0.0)
        high = max((float(array.max()) for array in wide), default=255.0)
        return cls(math.prod(shape), shape, wanted, input_shape, low, high, bool(wide))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.wanted_shape

    @property
    def standardised(self) -> bool:
        """Whether the user has centred the pixels already."""
        return self.low < -0.25 * self.high

    @property
    def _white(self) -> float:
        """The value that is read as 1 in an array that is not 8-bit."""
        extent = max(self.high, -self.low)
        if extent <= (16 if self.low < 0 else 2):
            return 1.0
        return extent if extent > 300 else 255.0

    def open(self, X: Any, cache_bytes: float = 0) -> Source:
        if is_pixel_array(X):
            found = channels_first(X.shape[1:])
            if found[1:] not in (self.found_shape[1:], self.wanted_shape[1:]):
                raise ValueError(
                    f"X has images of {found[1]} x {found[2]} pixels, but the fit had "
                    f"{self.found_shape[1]} x {self.found_shape[2]}. A list of images is resized."
                )
            return ArraySource(X, self.shape, self._convert)

        files = isinstance(X, (list, np.ndarray)) and all(is_path(item) for item in X)
        threaded = math.prod(self.found_shape[1:]) >= _WORTH_THREADS
        return LazySource(len(X), self.shape, partial(self._load, X), files, cache_bytes, threaded)

    def _load(self, X: Any, rows: NDArray) -> Tensor:
        images: list[NDArray] = []
        items = ((row, unwrap(X[row])[0]) for row in rows.tolist())
        for kind, run in groupby(items, lambda pair: self._stackable_kind(pair[1])):
            if kind is None:
                images += [self._load_one(*pair) for pair in run]
            else:
                stacked = self._convert(np.stack([item for _, item in run]))
                images += list(stacked.permute(0, 2, 3, 1).numpy())
        if len({image.dtype for image in images}) > 1:
            images = [i / np.float32(255) if i.dtype == np.uint8 else i for i in images]
        return _to_tensor(np.stack(images), channels_last=True)

    def _stackable_kind(self, item: Any) -> tuple | None:
        """Return the shape and type of an array that needs no shrinking and no scale of its own."""
        if not isinstance(item, np.ndarray) or item.ndim not in (2, 3):
            return None
        # Among wide-ranging images, one that was scaled down shows only when it is checked alone.
        checkable = item.dtype == np.uint8 or (self.from_floats and self._white == 1)
        return (
            (item.shape, item.dtype) if checkable and item.size == math.prod(self.shape) else None
        )

    def _load_one(self, row: int, item: Any) -> NDArray:
        """Return one image as (height, width, channels), shrunk before the next is decoded."""
        picture = is_picture(item)
        if not picture and np.ndim(item) not in (2, 3):
            raise ValueError(f"Row {row} of X is not an image: {item!r:.60}")
        image = decode(item, self.shape) if picture else np.asarray(item)
        if picture and not self.from_floats and image.shape == (*self.shape[1:], self.shape[0]):
            return image
        return self._convert(image[None], last=picture)[0].permute(1, 2, 0).numpy()

    def _convert(self, array: NDArray, last: bool = False) -> Tensor:
        """Convert a batch; ``last`` says that its channels are known to be the last axis."""
        last = last or array.ndim == 3 or array.shape[-1] < array.shape[1]
        array = array[..., None] if array.ndim == 3 else array
        channels = array.shape[-1 if last else 1]
        if array.ndim != 4 or channels != self.shape[0]:
            raise ValueError(f"X has {channels} channels, but the fit had {self.shape[0]}.")
        if _check_dtype(array) == np.uint8:
            if self.standardised or self._white > 255:
                raise ValueError(f"X has 8-bit pixels, but the fit had {self._range}.")
            return self._resize(_to_tensor(np.array(array), last))
        with np.errstate(over="ignore"):
            images = _to_tensor(array.astype(np.float32), last)
        return self._resize(images.div_(self._white_for(images)))

    def _white_for(self, images: Tensor) -> float:
        """Check that float pixels are on the training scale, and return what stands for 1."""
        low, high = (float(bound) for bound in images.aminmax())
        if not math.isfinite(low + high):
            raise ValueError("Input X contains NaN or infinity among its pixels.")
        if not self.from_floats and low > -0.25 * max(high, 1) and high <= 300:
            return 1.0 if high <= 2 else 255.0
        extent = max(self.high, -self.low, 1.0)
        too_wide = max(high, -low) > 8 * extent or (self.low >= 0 and low < -0.25 * extent)
        too_narrow = extent > 32 and max(high, -low) < 16 and (low < -0.25 or high <= 1)
        if too_wide or not self.from_floats or (too_narrow and images.frac().any()):
            raise ValueError(
                f"X has pixel values in [{low:g}, {high:g}], but the fit had {self._range}. "
                "Scale them the same way."
            )
        return self._white

    @property
    def _range(self) -> str:
        return f"values in [{self.low:g}, {self.high:g}]"

    def _resize(self, images: Tensor) -> Tensor:
        if images.shape[2:] == self.shape[1:]:
            return images
        return F.interpolate(images, self.shape[1:], mode="bilinear", antialias=True)

    def survey(self, chunks: Iterable[Tensor]) -> NDArray:
        keys = []
        for chunk in chunks:
            pixels = list(chunk.permute(0, 2, 3, 1).contiguous().flatten(1).numpy())
            if chunk.dtype != torch.uint8:  # 8-bit images get one key however they are stored
                as_bytes = [(image * 255).round().clip(0, 255).astype(np.uint8) for image in pixels]
                pixels = [
                    whole if np.allclose(whole / np.float32(255), image, 1e-3, 0) else image
                    for whole, image in zip(as_bytes, pixels, strict=True)
                ]
            keys.append(row_keys(pixels))
        return np.concatenate(keys)

    def learn(self, source: Source, sample: NDArray) -> None:
        """Images need no statistics: each backbone normalises its own input."""

    def prepare(self, raw: Tensor) -> Tensor:
        raw = raw.permute(0, 2, 3, 1).contiguous()
        return (raw.float().div_(255) if raw.dtype == torch.uint8 else raw).permute(0, 3, 1, 2)


def _check_dtype(array: NDArray) -> np.dtype:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Images must hold real numbers; got dtype {array.dtype}.")
    return array.dtype


def _to_tensor(images: NDArray, channels_last: bool) -> Tensor:
    tensor = torch.from_numpy(images)
    return tensor.permute(0, 3, 1, 2) if channels_last else tensor
