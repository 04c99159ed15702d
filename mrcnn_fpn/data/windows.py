"""Reading a large TIFF a window at a time, with the same values that `read_image` gives."""

import os
import threading
from collections import OrderedDict
from itertools import product
from typing import Any

import numpy as np
import tifffile

from mrcnn_fpn.data import tiff
from mrcnn_fpn.data.bands import ends_in_alpha
from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.errors import DataError

# Smaller images are decoded whole.
WINDOWED_PIXELS = 2**24
# About 500,000 pixels square, and the bytes in one tile or strip. Checked on the header.
MAX_WINDOWED_PIXELS = 2**38
_MAX_SEGMENT_BYTES = 2**28
_CACHE_BYTES = 2**26
_THINNING_BLOCK = 2048
_NO_DATA = 42113


class TiffWindows:
    """A TIFF that slices like an [H, W, C] array: `image[top:bottom, left:right]`.

    Only the tiles or strips under a window are decoded. The file is open only during a read, and
    threads may share the object. `open_image` makes one.
    """

    def __init__(self, path: str | os.PathLike[str], image: tiff.Tiff) -> None:
        self.path = os.fspath(path)
        self.dtype = np.dtype(image.series.dtype)
        self.shape = self._stored_shape = image.shape
        self._page = page = image.page
        self._decode = page.decode
        self._segment = _segment_shape(page)
        self._raw = page.is_final and not page.is_tiled
        self._file_dtype = self.dtype.newbyteorder(page.parent.byteorder)
        self._no_data = page.tags.valueof(_NO_DATA)
        # A plane is a run of segments that holds one band, or all the interleaved ones.
        across = -(-self.shape[1] // self._segment[1])
        self._grid = (-(-self.shape[0] // self._segment[0]), across)
        frames: list[Any] = list(image.series)
        self._offsets = np.concatenate([frame.dataoffsets for frame in frames], dtype=np.int64)
        self._lengths = np.concatenate([frame.databytecounts for frame in frames], dtype=np.int64)
        self._planes = len(self._offsets) // (self._grid[0] * across)
        self._cache: OrderedDict[int, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()
        if any(page.extrasamples[-1:]) and ends_in_alpha(sample_windows(self)):
            self.shape = (*self.shape[:2], self.shape[2] - 1)

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        (top, bottom, down), (left, right, across) = (
            part.indices(side) for part, side in zip(window, self.shape, strict=False)
        )
        if (down, across) != (1, 1):
            raise IndexError("A window takes every pixel; steps are not supported.")
        shape = (max(bottom - top, 0), max(right - left, 0), self._stored_shape[2])
        pixels = np.empty(shape, self.dtype)
        try:
            if pixels.size:
                (self._copy_rows if self._raw else self._copy_segments)(pixels, top, left)
        except MemoryError:
            raise
        except Exception as error:  # Each decoder has its own ways to fail on a damaged file.
            raise DataError(
                f"Cannot read {self.path}: the file is damaged or cut short ({error})."
            ) from error
        return self._intensities(pixels)

    def _copy_rows(self, pixels: np.ndarray, top: int, left: int) -> None:
        """Uncompressed planes are read in place, however long their strips are."""
        height, width, bands = self._stored_shape
        depth = bands // self._planes
        for plane in range(self._planes):
            offset = int(self._offsets[plane * self._grid[0]])
            stored = np.memmap(self.path, self._file_dtype, "r", offset, (height, width, depth))
            window = stored[top : top + pixels.shape[0], left : left + pixels.shape[1]]
            pixels[..., plane * depth : (plane + 1) * depth] = window

    def _copy_segments(self, pixels: np.ndarray, top: int, left: int) -> None:
        (tall, wide), (bottom, right) = self._segment, np.add((top, left), pixels.shape[:2])
        rows = range(top // tall, -(-bottom // tall))
        columns = range(left // wide, -(-right // wide))
        depth = pixels.shape[2] // self._planes
        for plane, row, column in product(range(self._planes), rows, columns):
            segment = self._decoded((plane * self._grid[0] + row) * self._grid[1] + column)
            y, x = row * tall, column * wide
            y1, x1, y2, x2 = max(y, top), max(x, left), min(y + tall, bottom), min(x + wide, right)
            bands = slice(plane * depth, (plane + 1) * depth)
            part = segment[y1 - y : y2 - y, x1 - x : x2 - x]
            pixels[y1 - top : y2 - top, x1 - left : x2 - left, bands] = part
        # This window's segments always stay: the next window along needs the same strips.
        segment_bytes = tall * wide * depth * self.dtype.itemsize
        keep = max(self._planes * (len(rows) + 1) * len(columns), _CACHE_BYTES // segment_bytes)
        with self._lock:
            while len(self._cache) > keep:
                self._cache.popitem(last=False)

    def _decoded(self, index: int) -> np.ndarray:
        """One tile or strip, [h, w, bands of a plane]."""
        with self._lock:
            if index in self._cache:
                self._cache.move_to_end(index)
                return self._cache[index]
        if not (self._offsets[index] and self._lengths[index]):  # Sparse files leave blanks out.
            return np.broadcast_to(self.dtype.type(self._page.nodata), (*self._segment, 1))
        with open(self.path, "rb") as stream:
            stream.seek(self._offsets[index])
            data = stream.read(self._lengths[index])
        if len(data) < self._lengths[index]:
            raise ValueError(f"tile or strip {index} lies past its end")
        within_page = index % len(self._page.dataoffsets)
        segment: Any = self._decode(data, within_page, jpegtables=self._page.jpegtables)[0]
        with self._lock:
            self._cache[index] = segment[0]
        return segment[0]

    def _intensities(self, pixels: np.ndarray) -> np.ndarray:
        if self._no_data:
            no_data = float(self._no_data.replace(",", "."))
            if pixels.dtype.kind == "f":
                pixels[np.isclose(pixels, np.float64(no_data), rtol=1e-6, atol=0)] = np.nan
            else:
                pixels[(pixels == no_data).all(axis=-1)] = np.iinfo(pixels.dtype).min
        pixels = pixels[..., : self.shape[2]]
        if self._page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (2**self._page.bitspersample - 1) - pixels
        return np.ascontiguousarray(pixels)


# Anything with a `shape` of (H, W, C) and a `dtype` that gives an array for two slices.
Raster = np.ndarray | TiffWindows


def open_image(path: str | os.PathLike[str], min_pixels: int = WINDOWED_PIXELS) -> Raster:
    """`TiffWindows` for a TIFF of over `min_pixels` whose layout allows it; else `read_image`."""
    try:
        with tifffile.TiffFile(path) as file:
            image = tiff.Tiff(file)
            if min_pixels < image.shape[0] * image.shape[1] and _allows_windows(image):
                image.require_whole()
                return TiffWindows(path, image)
    except Exception:  # `read_image` reads the other formats, and says what is wrong with a file.
        pass
    return read_image(path)


def sample_windows(image: Raster, count: int = 8, side: int = 32) -> np.ndarray:
    """[h, w, C]: `count` × `count` small windows spread over an image, laid side by side."""
    tops, lefts = (
        np.unique(np.linspace(0, max(length - side, 0), count).astype(int))
        for length in image.shape[:2]
    )
    return np.vstack([np.hstack([image[y : y + side, x : x + side] for x in lefts]) for y in tops])


def thin_out(image: Raster, step: int) -> np.ndarray:
    """Every `step`-th pixel of every `step`-th row, read a block at a time."""
    side = -(-_THINNING_BLOCK // step) * step
    tops, lefts = (range(0, length, side) for length in image.shape[:2])

    def block(y: int, x: int) -> np.ndarray:
        return image[y : y + side, x : x + side][::step, ::step].copy()

    return np.vstack([np.hstack([block(y, x) for x in lefts]) for y in tops])


def _segment_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _allows_windows(image: tiff.Tiff) -> bool:
    page, (height, width, bands) = image.page, image.shape
    tall, wide = _segment_shape(page)
    return (
        image.is_plain
        and image.orientation == 1
        and (page.imagelength, page.imagewidth, page.imagedepth) == (height, width, 1)
        and all(frame is not None and frame.parent is page.parent for frame in image.series)
        and len(image.series) * page.samplesperpixel == bands
        and height * width <= MAX_WINDOWED_PIXELS
        and (
            tall * wide * bands * page.bitspersample // 8 <= _MAX_SEGMENT_BYTES
            or (page.is_final and not page.is_tiled)
        )
    )
