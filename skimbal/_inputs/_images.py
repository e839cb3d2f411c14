"""Images in any layout and range, as (channels, height, width) with values in [0, 1]."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Protocol, Self, TypeGuard

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimbal._inputs._items import decode, is_deep, is_path, is_picture, picture_shape, unwrap
from skimbal._inputs._rows import byte_keys
from skimbal._inputs._sources import ArraySource, LazySource, Reader, Source, TensorSource
from skimbal._typing import Picture

#: Larger images are shrunk to this longest side, unless the user has chosen a size.
MAX_SIDE = 256
_N_PROBED = 64
# Opening a file with fewer pixels is mostly Python, where threads only get in each other's way.
_WORTH_THREADS = 128**2
# A 16-bit value is this many times the 8-bit one that looks the same.
_TO_16_BITS = 257


class Images(Protocol):
    """An array of images, a sequence of single ones, or a Dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> object: ...


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Read one image's shape as (channels, height, width): the shorter end is the channels."""
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"An image must have 2 or 3 axes, none empty; got shape {shape}.")
    if len(shape) == 2:
        return (1, *shape)
    return (shape[2], *shape[:2]) if shape[2] < shape[0] else tuple(shape)


def is_pixel_array(X: object) -> TypeGuard[NDArray]:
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
    #: The values that are read as 0 and 1 in an image that is not 8-bit.
    black: float = 0.0
    white: float = 255.0
    #: Whether some training image was nearly black.
    dark: bool = False
    #: The share of the training images' coarse pattern that they all have in common.
    alignment: float = 0.0

    @classmethod
    def for_data(cls, X: Images, input_shape: tuple[int, ...] | None, shrink: bool) -> Self:
        """Make a reader for an array of images or a sequence of single ones."""
        if is_pixel_array(X):
            shape, wide = channels_first(X.shape[1:]), _check_dtype(X) != np.uint8
        else:
            probed = np.unique(np.linspace(0, len(X) - 1, _N_PROBED).astype(int))
            items = [unwrap(X[i])[0] for i in probed.tolist()]
            pictures = [item for item in items if is_picture(item)]
            arrays = [np.asarray(i) for i in items if not is_picture(i) and np.ndim(i) > 1]
            shapes = [*map(picture_shape, pictures), *(channels_first(a.shape) for a in arrays)]
            channels = max(shape[0] for shape in shapes)
            if channels == 1 and not arrays:  # a few colour files must not lose their colour
                channels = max(picture_shape(item)[0] for item in _items(X) if is_picture(item))
            shape = (channels, *np.median(shapes, axis=0)[1:].astype(int).tolist())
            wide = any(_check_dtype(array) != np.uint8 for array in arrays)
            wide = wide or (not arrays and sum(map(is_deep, pictures)) > len(pictures) / 2)
        ratio = min(1.0, MAX_SIDE / max(shape[1:])) if shrink else 1.0
        wanted = (shape[0], *(max(1, round(side * ratio)) for side in shape[1:]))
        if input_shape is not None:
            wanted = channels_first(input_shape)
        reader = cls(math.prod(shape), shape, wanted, input_shape, 0.0, 255.0, wide)
        if wide:
            parts = (
                [X]
                if is_pixel_array(X)
                else (decode(i, wanted) if is_picture(i) else i for i in _items(X))
            )
            reader._fit_range(array for array in map(np.asarray, parts) if array.ndim > 1)
        return reader

    def _fit_range(self, arrays: Iterable[NDArray]) -> None:
        """Keep a usual scale, to 1 or to 255, if the values use it; or else stretch them."""
        found = np.array(
            [
                (
                    a.dtype != np.uint8,
                    a.min(),
                    a.max(),
                    _are_byte_levels(a, 1),
                    _are_byte_levels(a, 255),
                )
                for a in arrays
            ],
            dtype=float,
        )
        deep = found[:, 0] > 0
        _, lows, highs, levels_to_1, levels_to_255 = (found[deep] if deep.any() else found).T
        self.low, self.high = float(lows.min()), float(highs.max())
        extent, span = max(self.high, -self.low), self.high - self.low
        self.white = 1.0 if extent <= (16 if self.low < 0 else 2) else 255.0
        were_bytes = (levels_to_1 if self.white == 1 else levels_to_255).all()
        fills_the_scale = extent <= 300 and span >= max(self.white, extent) / 4
        if span > 0 and not were_bytes and not fills_the_scale:  # a scan, or temperatures
            self.black, self.white = self.low, self.high

    @property
    def shape(self) -> tuple[int, ...]:
        return self.wanted_shape

    @property
    def standardised(self) -> bool:
        """Whether the user has centred the pixels already."""
        return self.low < -0.25 * self.high and not self.black

    def open(self, X: Images, cache_bytes: float = 0) -> Source:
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
        dtype = torch.float32 if self.from_floats else torch.uint8
        load = partial(self._load, X)
        return LazySource(len(X), self.shape, load, files, cache_bytes, threaded, dtype)

    def _load(self, X: Images, rows: NDArray) -> Tensor:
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

    def _stackable_kind(self, item: object) -> tuple | None:
        """Return the shape and type of an array that needs no shrinking and no scale of its own."""
        if not isinstance(item, np.ndarray) or item.ndim not in (2, 3):
            return None
        # Among wide-ranging images, one that was scaled down shows only when it is checked alone.
        checkable = item.dtype == np.uint8 or (self.from_floats and self.white == 1)
        return (
            (item.shape, item.dtype) if checkable and item.size == math.prod(self.shape) else None
        )

    def _load_one(self, row: int, item: Picture | NDArray) -> NDArray:
        """Return one image as (height, width, channels), shrunk before the next is decoded."""
        picture = is_picture(item)
        image = decode(item, self.shape) if is_picture(item) else np.asarray(item)
        if image.ndim not in (2, 3):
            raise ValueError(f"Row {row} of X is not an image: {item!r:.60}")
        try:
            if picture:
                image = self._at_the_fits_depth(image)
                is_ready = not self.from_floats and image.dtype == np.uint8
                if is_ready and image.shape == (*self.shape[1:], self.shape[0]):
                    return image
            return self._convert(image[None], last=picture)[0].permute(1, 2, 0).numpy()
        except ValueError as error:
            name = (
                repr(os.fspath(item)) if isinstance(item, (str, os.PathLike)) else f"in row {row}"
            )
            raise ValueError(f"{error} See the image {name}.") from None

    def _at_the_fits_depth(self, image: NDArray) -> NDArray:
        """Convert a picture between 8 and 16 bits, where they plainly show the same scale."""
        if image.dtype == np.uint8:
            fills_16_bits = self.low >= 0 and 2**15 <= self.white - self.black < 2**16
            return image.astype(np.uint16) * _TO_16_BITS if fills_16_bits else image
        if self.from_floats or image.dtype.kind not in "iu":
            return image
        low, high = int(image.min()), int(image.max())
        if 0 < high - low < 16 * _TO_16_BITS and not self.dark:
            raise ValueError(
                f"X has 16-bit values in [{low}, {high}], which would look flat among the fit's "
                "8-bit images. Convert all files to one depth."
            )
        return (image.clip(0, 65535) / _TO_16_BITS).round().astype(np.uint8)

    def _convert(self, array: NDArray, last: bool = False) -> Tensor:
        """Convert a batch; ``last`` says that its channels are known to be the last axis."""
        last = last or array.ndim == 3 or array.shape[-1] < array.shape[1]
        array = array[..., None] if array.ndim == 3 else array
        channels = array.shape[-1 if last else 1]
        if array.ndim != 4 or channels != self.shape[0]:
            raise ValueError(f"X has {channels} channels, but the fit had {self.shape[0]}.")
        if _check_dtype(array) == np.uint8:
            if self.standardised or self.black or self.white not in (1, 255):
                raise ValueError(
                    f"X has 8-bit pixels, but the fit had {self._range}. Scale them the same way."
                )
            return self._resize(_to_tensor(np.array(array), last))
        with np.errstate(over="ignore"):
            values = array - np.float64(self.black) if self.black else array
            images = _to_tensor(values.astype(np.float32), last)
        low, high = images.amin((1, 2, 3)) + self.black, images.amax((1, 2, 3)) + self.black
        if not (low + high).isfinite().all():
            raise ValueError("Input X contains NaN or infinity among its pixels.")
        if self.from_floats:
            self._check_scale(images, float(low.min()), float(high.max()))
            self._check_offset(low, high)
            return self._resize(images.div_(self.white - self.black))
        if float(low.min()) <= -0.25 * max(float(high.max()), 1) or float(high.max()) > 300:
            raise self._other_scale(float(low.min()), float(high.max()))
        # After an 8-bit fit, floats may run to 1 or to 255. Each image is judged alone.
        whole = (images.frac() == 0).flatten(1).all(1)
        to_one = torch.where(whole, (high <= 1) & (not self.dark), high <= 1.25)
        return self._resize(images.div_(torch.where(to_one, 1.0, 255.0).float().view(-1, 1, 1, 1)))

    def _check_scale(self, images: Tensor, low: float, high: float) -> None:
        extent = max(self.high, -self.low, 1.0)
        too_wide = max(high, -low) > 8 * extent or (self.low >= 0 and low < -0.25 * extent)
        narrow = (
            extent > 32 and max(high, -low) < 16 and (low < -0.25 or (high <= 1 and not self.dark))
        )
        if too_wide or (narrow and (images.double() + self.black).frac().abs().max() > 1e-3):
            raise self._other_scale(low, high)

    def _check_offset(self, lows: Tensor, highs: Tensor) -> None:
        """Raise if an image lies wholly and far outside a narrow band of training values."""
        margin = 4 * (self.high - self.low)
        outside = (highs < self.low - margin) | (lows > self.high + margin)
        blank = lows == highs
        if self.black and (outside & ~blank).any():
            raise self._other_scale(float(lows.min()), float(highs.max()))

    def _other_scale(self, low: float, high: float) -> ValueError:
        return ValueError(
            f"X has pixel values in [{low:g}, {high:g}], but the fit had {self._range}. "
            "Scale them the same way."
        )

    @property
    def _range(self) -> str:
        return f"values in [{self.low:g}, {self.high:g}]"

    def _resize(self, images: Tensor) -> Tensor:
        if images.shape[2:] == self.shape[1:]:
            return images
        return F.interpolate(images, self.shape[1:], mode="bilinear", antialias=True)

    def scan(self, chunks: Iterable[Tensor]) -> tuple[NDArray, Source | None]:
        keys, thumbnails, dark, self.dark = [], [], False, self.from_floats
        for chunk in chunks:
            pixels = chunk.permute(0, 2, 3, 1).contiguous()
            keys.append(byte_keys(_as_bytes_where_exact(pixels.flatten(1))))
            images = self.transform(pixels.permute(0, 3, 1, 2))
            dark = dark or bool(images.amax((1, 2, 3)).min() < 1 / 16)
            small = F.adaptive_avg_pool2d(images, 8).flatten(1)
            thumbnails.append(F.normalize(small - small.mean(1, keepdim=True)))  # at any exposure
        small = torch.cat(thumbnails)
        self.dark, self.alignment = dark, float(small.mean(0).square().sum())
        return np.concatenate(keys), TensorSource(small)

    def fit(self, source: Source, rows: NDArray, weights: NDArray) -> None:
        """Images need no statistics: each backbone normalises its own input."""

    def transform(self, raw: Tensor) -> Tensor:
        raw = raw.permute(0, 2, 3, 1).contiguous()
        return (raw.float().div_(255) if raw.dtype == torch.uint8 else raw).permute(0, 3, 1, 2)


def _as_bytes_where_exact(images: Tensor) -> list[NDArray]:
    """Return flat images so that an 8-bit one has the same bytes however it was stored."""
    if images.dtype == torch.uint8:
        return list(images.numpy())
    levels = (images * 255).round_().clamp_(0, 255)
    excess = (levels / 255).sub_(images).abs_().sub_(images.abs(), alpha=1e-3)
    forms = zip(excess.amax(1).tolist(), levels.numpy(), images.numpy(), strict=True)
    return [whole.astype(np.uint8) if worst <= 0 else image for worst, whole, image in forms]


def _are_byte_levels(pixels: NDArray, white: float) -> bool:
    """Say whether a sample of the values are among the 256 of an 8-bit image with this white."""
    levels = pixels.flat[:: max(1, pixels.size // 1024)] * (255 / white)
    return np.allclose(levels, levels.round().clip(0, 255), rtol=0, atol=0.01)


def _items(X: Images) -> Iterator[Picture | NDArray]:
    return (unwrap(X[i])[0] for i in range(len(X)))


def _check_dtype(array: NDArray) -> np.dtype:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Images must hold real numbers; got dtype {array.dtype}.")
    return array.dtype


def _to_tensor(images: NDArray, channels_last: bool) -> Tensor:
    tensor = torch.from_numpy(images)
    return tensor.permute(0, 3, 1, 2) if channels_last else tensor
