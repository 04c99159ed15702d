"""The shapes that labelling programs draw, and the pixels that each covers.

Coordinates are continuous: the image spans (0, 0) to (width, height), and the first pixel's
centre is (0.5, 0.5).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from pycocotools import mask as coco_mask

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.runs import decode_counts, mask_from_counts
from mrcnn_fpn.errors import DataError

Size = tuple[int, int]
Bounds = tuple[float, float, float, float]  # (y1, x1, y2, x2)

MAX_VERTICES = 1_000_000
MAX_OUTLINE = 5_000_000  # Pixels along one ring: filling it takes 80 bytes for each.
MAX_COORDINATE = 1e9
NOWHERE: Bounds = (0, 0, 0, 0)
_NOTHING = BoxMask(0, 0, np.zeros((0, 0), bool))


class Shape(Protocol):
    def bounds(self, size: Size) -> Bounds:
        """A box that holds the shape, not clipped; one without area if the shape has none."""

    def fill(self, size: Size) -> BoxMask:
        """The pixels that it covers in an image of `size`."""


def numbers(values: Any) -> np.ndarray:
    """Coordinates from a file as float64, refusing what cannot be one."""
    array = np.asarray(values, np.float64)
    if array.size and not np.abs(array).max() <= MAX_COORDINATE:
        raise DataError(f"a coordinate is not a number between ±{MAX_COORDINATE:,.0f}")
    return array


def clip(bounds: Bounds, size: Size) -> Bounds:
    y1, x1, y2, x2 = bounds
    return max(y1, 0), max(x1, 0), min(y2, size[0]), min(x2, size[1])


def has_area(bounds: Bounds) -> bool:
    return bounds[2] > bounds[0] and bounds[3] > bounds[1]


@dataclass(frozen=True, slots=True)
class Box:
    """An upright rectangle. It says where an object is, not which pixels are the object's."""

    corners: Bounds

    @classmethod
    def between(cls, x1: Any, y1: Any, x2: Any, y2: Any) -> "Box":
        """From two opposite corners in either order."""
        x1, y1, x2, y2 = numbers([x1, y1, x2, y2]).tolist()
        return cls((min(y1, y2), min(x1, x2), max(y1, y2), max(x1, x2)))

    @classmethod
    def sized(cls, x: Any, y: Any, width: Any, height: Any) -> "Box":
        x, y, width, height = numbers([x, y, width, height]).tolist()
        return cls((y, x, y + height, x + width))

    def turned(self, degrees: Any, pivot: tuple[float, float] | None = None) -> Shape:
        """Turned clockwise about `pivot` (x, y), or else about its centre."""
        angle = math.radians(float(numbers(degrees)))
        if not angle % math.tau:
            return self
        y1, x1, y2, x2 = self.corners
        centre = np.array(pivot or ((x1 + x2) / 2, (y1 + y2) / 2))
        corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) - centre
        cos, sin = math.cos(angle), math.sin(angle)
        return Polygon(corners @ np.array([[cos, sin], [-sin, cos]]) + centre)

    def bounds(self, size: Size) -> Bounds:
        return self.corners

    def fill(self, size: Size) -> BoxMask:
        y1, x1, y2, x2 = inside = clip(self.corners, size)
        if not has_area(inside):
            return _NOTHING
        top, left = min(int(y1 + 0.5), size[0] - 1), min(int(x1 + 0.5), size[1] - 1)
        shape = max(int(y2 + 0.5) - top, 1), max(int(x2 + 0.5) - left, 1)
        return BoxMask(top, left, np.ones(shape, bool))


class Polygon:
    """An outline, [N, (x, y)] or flat. It is filled exactly as COCO's own tools fill it."""

    __slots__ = ("outline",)

    def __init__(self, points: Any) -> None:
        ring = numbers(points)
        if ring.size % 2 or (ring.size and ring.shape[1:] not in ((), (2,))):
            raise DataError("its polygon is not a list of x, y pairs")
        if ring.size > 2 * MAX_VERTICES:
            raise DataError(f"{ring.size // 2:,} vertices is over the limit of {MAX_VERTICES:,}")
        self.outline = ring.reshape(-1, 2)

    def bounds(self, size: Size) -> Bounds:
        if len(self.outline) < 3:
            return NOWHERE
        (x1, y1), (x2, y2) = self.outline.min(axis=0).tolist(), self.outline.max(axis=0).tolist()
        return y1, x1, y2, x2

    def fill(self, size: Size) -> BoxMask:
        # pycocotools walks along the whole outline, so what lies far outside is cut away first.
        ring, reach = self.outline, 2 * max(size)
        if ring.size and np.abs(ring).max() > reach:
            for axis, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
                ring = _cut(ring, sign * ring[:, axis] - reach)
        if len(ring) < 3:
            return _NOTHING
        if len(ring) * reach * 2 > MAX_OUTLINE < np.abs(np.diff(ring, axis=0)).max(axis=1).sum():
            raise DataError(f"its outline is longer than the limit of {MAX_OUTLINE:,} pixels")
        encoded = coco_mask.frPyObjects([ring.ravel().tolist()], *size)[0]
        return mask_from_counts(decode_counts(encoded["counts"]), size[0])


class Ellipse:
    """Centre, radii, and a clockwise turn in radians."""

    __slots__ = ("angle", "rx", "ry", "x", "y")

    def __init__(self, x: Any, y: Any, rx: Any, ry: Any, angle: Any = 0) -> None:
        self.x, self.y, self.rx, self.ry, self.angle = numbers([x, y, rx, ry, angle]).tolist()

    def bounds(self, size: Size) -> Bounds:
        if min(self.rx, self.ry) < 1e-6:
            return NOWHERE
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        dx, dy = math.hypot(self.rx * cos, self.ry * sin), math.hypot(self.rx * sin, self.ry * cos)
        return self.y - dy, self.x - dx, self.y + dy, self.x + dx

    def fill(self, size: Size) -> BoxMask:
        y1, x1, y2, x2 = inside = clip(self.bounds(size), size)
        if not has_area(inside):
            return _NOTHING
        dy = np.arange(int(y1), math.ceil(y2))[:, None] + 0.5 - self.y
        dx = np.arange(int(x1), math.ceil(x2)) + 0.5 - self.x
        # Each row crosses the ellipse along one chord.
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        reach = (self.rx * sin) ** 2 + (self.ry * cos) ** 2
        middle = dy * (self.rx**2 - self.ry**2) * sin * cos / reach
        half = self.rx * self.ry * np.sqrt(np.maximum(reach - dy**2, 0)) / reach
        return BoxMask.tight((dx > middle - half) & (dx < middle + half), int(y1), int(x1))


@dataclass(frozen=True, slots=True)
class Runs:
    """COCO run lengths over a whole image of `size`: a list, or the compressed text."""

    counts: Any
    size: Size

    def bounds(self, size: Size) -> Bounds:
        return self.fill(size).box

    def fill(self, size: Size) -> BoxMask:
        if self.size != size:
            raise DataError(
                f"its RLE is for {self.size[1]} x {self.size[0]} pixels, "
                f"but the image has {size[1]} x {size[0]}"
            )
        if not len(self.counts):
            return _NOTHING
        if isinstance(self.counts, str):
            counts = decode_counts(self.counts.encode())
        else:
            counts = np.array(self.counts, np.int64).reshape(len(self.counts))
        pixels = size[0] * size[1]
        if counts.min() < 0 or counts.max() > pixels or counts.sum() != pixels:
            raise DataError(f"its RLE runs do not add up to the image's {pixels:,} pixels")
        return mask_from_counts(counts, size[0])


@dataclass(frozen=True, slots=True)
class Bitmap:
    """Pixels that were painted, which may overhang the image."""

    mask: BoxMask

    def bounds(self, size: Size) -> Bounds:
        return self.mask.box

    def fill(self, size: Size) -> BoxMask:
        return _crop(self.mask.pixels, self.mask.top, self.mask.left, size)


@dataclass(frozen=True, slots=True)
class Parts:
    """Several shapes that are one object."""

    parts: Sequence[Shape]

    def bounds(self, size: Size) -> Bounds:
        return _around([part.bounds(size) for part in self.parts])

    def fill(self, size: Size) -> BoxMask:
        masks = [part.fill(size) for part in self.parts]
        top, left, foot, right = map(int, _around([mask.box for mask in masks]))
        pixels = np.zeros((foot - top, right - left), bool)
        for mask in masks:
            if mask.pixels.size:
                pixels[BoxMask(mask.top - top, mask.left - left, mask.pixels).window] |= mask.pixels
        return BoxMask(top, left, pixels)


@dataclass(frozen=True, slots=True)
class Without:
    """A shape with holes in it."""

    shape: Shape
    holes: Sequence[Shape]

    def bounds(self, size: Size) -> Bounds:
        return self.shape.bounds(size)

    def fill(self, size: Size) -> BoxMask:
        mask = self.shape.fill(size)
        pixels = mask.pixels.copy()
        for hole in (shape.fill(size) for shape in self.holes):
            inner = _crop(hole.pixels, hole.top - mask.top, hole.left - mask.left, pixels.shape)
            pixels[inner.window] &= ~inner.pixels
        return BoxMask.tight(pixels, mask.top, mask.left)


def joined(parts: Sequence[Shape]) -> Shape:
    """One shape from an object's parts. A box drawn around outlines adds nothing to them."""
    outlines = [part for part in parts if not isinstance(part, Box)]
    if parts and not outlines:
        return Box(_around([part.bounds((0, 0)) for part in parts]))
    return outlines[0] if len(outlines) == 1 else Parts(outlines)


def _around(boxes: Sequence[Bounds]) -> Bounds:
    y1, x1, y2, x2 = zip(*([box for box in boxes if has_area(box)] or [NOWHERE]), strict=True)
    return min(y1), min(x1), max(y2), max(x2)


def _crop(pixels: np.ndarray, top: int, left: int, size: Size) -> BoxMask:
    rows = slice(max(-top, 0), max(size[0] - top, 0))
    columns = slice(max(-left, 0), max(size[1] - left, 0))
    return BoxMask.tight(pixels[rows, columns], max(top, 0), max(left, 0))


def _cut(ring: np.ndarray, beyond: np.ndarray) -> np.ndarray:
    """One step of Sutherland and Hodgman's clipping: keep where `beyond` is not positive."""
    following, next_beyond = np.roll(ring, -1, axis=0), np.roll(beyond, -1)
    crosses = (beyond > 0) != (next_beyond > 0)
    share = beyond / np.where(crosses, beyond - next_beyond, 1)
    points = np.stack([ring, ring + share[:, None] * (following - ring)], axis=1)
    return points[np.stack([beyond <= 0, crosses], axis=1)]
