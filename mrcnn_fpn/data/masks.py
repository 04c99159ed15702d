"""Masks held at the size of their box, so that memory follows the objects, not the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class BoxMask:
    """One object's pixels: `pixels` is [h, w] bool, with its corner at (`top`, `left`)."""

    top: int
    left: int
    pixels: np.ndarray

    @classmethod
    def tight(cls, pixels: np.ndarray, top: int = 0, left: int = 0) -> "BoxMask":
        """Trim [h, w] `pixels` to what is not zero. An empty mask has shape (0, 0)."""
        rows = np.flatnonzero(pixels.any(axis=1))
        if not len(rows):
            return cls(top, left, np.zeros((0, 0), bool))
        band = pixels[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(axis=0))
        inside = band[:, columns[0] : columns[-1] + 1].astype(bool)
        return cls(top + int(rows[0]), left + int(columns[0]), inside)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(y1, x1, y2, x2), ends exclusive."""
        height, width = self.pixels.shape
        return self.top, self.left, self.top + height, self.left + width

    @property
    def window(self) -> tuple[slice, slice]:
        """Index of `pixels` within the image."""
        y1, x1, y2, x2 = self.box
        return slice(y1, y2), slice(x1, x2)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def rle(self, shape: tuple[int, int]) -> dict[str, Any]:
        """Uncompressed COCO run lengths within an image of `shape`, without expanding the mask."""
        height, width = shape
        rows, columns = self.pixels.shape
        framed = np.zeros((columns, rows + 2), bool)
        framed[:, 1:-1] = self.pixels.T
        column, row = np.nonzero(framed[:, 1:] != framed[:, :-1])
        edges = (column + self.left) * height + row + self.top
        # A run that ends at the foot of one column and starts at the head of the next is one run.
        joined = np.flatnonzero(edges[1:] == edges[:-1])
        edges = np.delete(edges, np.concatenate([joined, joined + 1]))
        counts = np.diff(edges, prepend=0, append=height * width).tolist()
        return {"size": [height, width], "counts": counts if counts[-1] else counts[:-1]}


def expand_masks(masks: Sequence[BoxMask | None], shape: tuple[int, int]) -> np.ndarray:
    """[H, W, N] bool. An object with no mask gets an empty plane."""
    planes = np.zeros((len(masks), *shape), bool)
    for plane, mask in zip(planes, masks, strict=True):
        if mask is not None:
            plane[mask.window] = mask.pixels
    return planes.transpose(1, 2, 0)
