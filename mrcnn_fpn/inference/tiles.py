"""Whether an image is cut into tiles, at what scale, and where."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mrcnn_fpn.data.resizing import image_scale

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config

# All in network pixels. Unless TILE_SIZE is set, an image of up to this area takes one pass.
ONE_PASS_AREA = 2048**2
_LEAST_TILE, _MOST_TILE = 1024, 2048
# Room on each side of the largest object, for the network to see where it ends.
_CONTEXT = 16
# Shrunk this much more than any training image was, objects lose the sizes that were learnt.
_FAR_LARGER = 2
_MOST_PHOTO_PIXELS = 2**27


@dataclass(frozen=True, eq=False)
class TilePlan:
    """Overlapping tiles of one size that cover an image of `shape`, row by row.

    Attributes:
        scale: The factor from the image's pixels to the network's.
        windows: [T, (y1, x1, y2, x2)] int, in the image's pixels.
        cores: [T, 4], the part of each window up to the middle of its overlaps. They do not
            overlap, and are unbounded at the image's edges.
        largest: For an image that may as well be a large photograph as a mosaic, the side in its
            pixels above which objects are taken from a pass over the whole frame; else None.
    """

    shape: tuple[int, int]
    scale: float
    windows: np.ndarray
    cores: np.ndarray
    largest: float | None = None


def plan_tiles(shape: tuple[int, ...], config: Config) -> TilePlan | None:
    """The tiles for an image of `shape` (height, width, ...), or None if it takes one pass."""
    if config.TILING is False:
        return None
    height, width = shape[:2]
    usual = scale = image_scale(shape, config)
    shrinks = not config.IMAGE_SCALE and config.IMAGE_RESIZE_MODE in ("square", "fit")
    if shrinks:
        scale = max(usual, _training_scale(shape, config))
        if scale == usual:
            return None

    known = config.TRAINED_OBJECT_SIZES
    wanted = known[1] + 2 * _CONTEXT if known else math.inf
    chosen = min(max(8 * wanted, _LEAST_TILE), _MOST_TILE) if known else _LEAST_TILE
    side = config.TILE_SIZE or chosen
    if config.TILE_SIZE or config.TILING is True:
        fits = max(height, width) * scale <= side
    else:
        fits = height * width * scale**2 <= ONE_PASS_AREA
    if fits and not shrinks:
        return None
    # Stitching is the less exact way to get an object whole, so objects of known size get their
    # room up to half a tile, which takes four times the work.
    overlap = math.ceil((min(wanted, side / 2) if known else side / 4) / scale)
    longest = max(height, width) if fits else max(int(side / scale), overlap + 1)
    rows, columns = (_spans(length, longest, overlap) for length in (height, width))
    grid = np.stack(np.broadcast_arrays(rows[:, None], columns[None]), axis=-1).reshape(-1, 8)
    largest = None
    if shrinks and height * width <= _MOST_PHOTO_PIXELS:
        largest = min(known[1] if known else side, side) / scale
    return TilePlan((height, width), scale, grid[:, :4].astype(np.int64), grid[:, 4:], largest)


def _training_scale(shape: tuple[int, ...], config: Config) -> float:
    """The scale at which a model with a resize rule should see the image; 0 leaves the rule's."""
    forced = config.TILING is True
    if config.TRAINED_IMAGE_SIDES is None:
        return 1.0 if forced else 0.0
    short, long = sorted(shape[:2])
    trained = config.TRAINED_IMAGE_SIDES[1]
    if long <= trained or (long < _FAR_LARGER * trained and not forced):
        return 0.0
    # What the rule did to the largest training image, taken to be between square and 4:3.
    return image_scale((round(trained * max(short / long, 0.75)), trained), config)


def _spans(length: int, longest: int, overlap: int) -> np.ndarray:
    """[n, (start, end, core start, core end)]: the fewest equal tiles along one side."""
    count = max(1, math.ceil((length - overlap) / (longest - overlap))) if length > longest else 1
    side = math.ceil((length + (count - 1) * overlap) / count)
    starts = np.linspace(0, length - side, count).round()
    seams = [-math.inf, *(starts[1:] + starts[:-1] + side) / 2, math.inf]
    return np.column_stack([starts, starts + side, seams[:-1], seams[1:]])
