"""Results as a label image: 0 for the background, and n for the pixels of the n-th object."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import tifffile

from mrcnn_fpn.data.georeference import Georeference, geo_tags
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.inference.results import Result

_TILE = 512
# Fiji's own reader takes strips only, so tiles are kept for images that need them.
_MOST_UNTILED_PIXELS = 2**26
_MOST_CLASSIC_BYTES = 2**31


def label_image(result: Result) -> np.ndarray:
    """[H, W] uint16, or uint32 past 65,535 objects. A shared pixel goes to the earlier object."""
    canvas = np.zeros(result.shape, _id_type(result))
    _paint(canvas, 0, 0, _masks(result), range(result.count))
    return canvas


def write_labels(
    path: str | os.PathLike[str],
    result: Result,
    place: Georeference | None = None,
    pixel_size: tuple[float, float] | None = None,
) -> None:
    """Write `label_image` as a compressed TIFF; a large one a tile at a time.

    It keeps the source's `place` on the map, or its `pixel_size` in micrometres.
    """
    if not os.fspath(path).lower().endswith((".tif", ".tiff")):
        raise ConfigError(f"A label image is a TIFF, so {os.fspath(path)} must end in .tif.")
    masks, dtype, pixels = _masks(result), _id_type(result), result.shape[0] * result.shape[1]
    options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}}
    if place is not None:
        options["extratags"] = geo_tags(place)
    elif pixel_size is not None:
        options |= {"resolution": [1e4 / side for side in pixel_size], "resolutionunit": 3}
    shown = np.zeros(result.count, bool)
    data: Any
    if pixels <= _MOST_UNTILED_PIXELS:
        data = np.zeros(result.shape, dtype)
        shown[_paint(data, 0, 0, masks, range(result.count))] = True
    else:
        data = _tiles(result, shown)
        large = pixels * dtype.itemsize > _MOST_CLASSIC_BYTES
        options |= {"shape": result.shape, "dtype": dtype, "tile": (_TILE, _TILE), "bigtiff": large}
        options["buffersize"] = 2**24
    with atomic_path(path) as scratch:
        tifffile.imwrite(scratch, data, photometric="minisblack", metadata=None, **options)
    if not shown.all():
        warnings.warn(
            f"{os.fspath(path)} lacks {np.count_nonzero(~shown)} object(s) that lie wholly under "
            "better ones, because a pixel holds one id. The other formats have them.",
            stacklevel=2,
        )


def _id_type(result: Result) -> np.dtype:
    return np.dtype(np.uint16 if result.count < 2**16 else np.uint32)


def _masks(result: Result) -> Sequence[BoxMask]:
    if result.box_masks is None:
        raise ConfigError("A label image needs masks, and this model finds boxes only.")
    return result.box_masks


def _tiles(result: Result, shown: np.ndarray) -> Iterator[np.ndarray]:
    masks, within = _masks(result), defaultdict(list)
    for index, mask in enumerate(masks):
        y1, x1, y2, x2 = mask.box
        for corner in product(range(y1 - y1 % _TILE, y2, _TILE), range(x1 - x1 % _TILE, x2, _TILE)):
            within[corner].append(index)
    for top, left in product(range(0, result.shape[0], _TILE), range(0, result.shape[1], _TILE)):
        tile = np.zeros((_TILE, _TILE), _id_type(result))
        shown[_paint(tile, top, left, masks, within.get((top, left), ()))] = True
        yield tile


def _paint(
    canvas: np.ndarray, top: int, left: int, masks: Sequence[BoxMask], indices: Iterable[int]
) -> list[int]:
    """Paint on a canvas with its corner at (`top`, `left`). Returns the objects that show."""
    shown = []
    for index in indices:
        y, x = masks[index].top - top, masks[index].left - left
        part = masks[index].pixels[max(-y, 0) :, max(-x, 0) :]
        under = canvas[max(y, 0) :, max(x, 0) :][: part.shape[0], : part.shape[1]]
        free = part[: under.shape[0], : under.shape[1]] & (under == 0)
        if free.any():
            under[free] = index + 1
            shown.append(index)
    return shown
