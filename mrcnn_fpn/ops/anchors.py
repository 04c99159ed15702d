"""Anchors: their place on each level, and how well they can cover an object."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.ops.boxes import box_area, box_sides
from mrcnn_fpn.ops.types import Namespace, Tensor


class Grid(NamedTuple):
    """One level's anchors: centres `ys` [h] and `xs` [w], and `sides` [A, (height, width)]."""

    ys: Tensor
    xs: Tensor
    sides: np.ndarray

    @property
    def size(self) -> int:
        return len(self.ys) * len(self.xs) * len(self.sides)

    def boxes(self, xp: Namespace = np) -> Tensor:
        """[h * w * A, 4], by row, column and shape."""
        down, corners = np.resize([1.0, 0.0], 4 * len(self.sides)), np.tile(self.sides / 2, 2)
        rows = self.ys[:, None] * down + (corners * [-1, -1, 1, 1]).reshape(-1)
        return xp.reshape(rows[:, None] + self.xs[:, None] * (1 - down), (-1, 4))


@dataclass(frozen=True)
class AnchorLayout:
    """Which anchors lie on which map: `scales[i]` at every `step`-th cell of `strides[i]`."""

    strides: tuple[int, ...]
    scales: tuple[tuple[float, ...], ...]
    ratios: tuple[float, ...]
    step: int = 1
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def per_cell(self) -> int:
        return len(self.scales[0]) * len(self.ratios)

    def map_shapes(self, canvas: tuple[int, int]) -> list[tuple[int, int]]:
        """(rows, columns) of each level's feature map."""
        return [((canvas[0] + s - 1) // s, (canvas[1] + s - 1) // s) for s in self.strides]

    def grids(self, canvas: Tensor, xp: Namespace = np) -> list[Grid]:
        rules, grids = self.conventions, []
        levels = zip(self.strides, self.scales, self.map_shapes(canvas), strict=True)
        for stride, scales, shape in levels:
            sides = anchor_sides(scales, self.ratios)
            spacing = (stride, stride)
            if rules.whole_pixel_anchors:
                sides = 2 * np.round(sides[:, ::-1] / 2)
                spacing = (canvas[0] // shape[0], canvas[1] // shape[1])
            ys, xs = (
                xp.multiply(xp.add(xp.arange(0, cells, self.step), rules.anchor_offset), gap)
                for cells, gap in zip(shape, spacing, strict=True)
            )
            grids.append(Grid(ys, xs, sides))
        return grids

    def laid_out(self, canvas: Tensor, xp: Namespace = np) -> Tensor:
        """[N, 4] pixels, by level, row, column and shape."""
        return xp.concatenate([grid.boxes(xp) for grid in self.grids(canvas, xp)])

    def boxes(self, canvas: tuple[int, int]) -> np.ndarray:
        """`laid_out` as float32. Read-only, as it is cached."""
        return _anchor_boxes(self, canvas)


@lru_cache(maxsize=16)
def _anchor_boxes(layout: AnchorLayout, canvas: tuple[int, int]) -> np.ndarray:
    boxes = layout.laid_out(canvas).astype(np.float32)
    boxes.flags.writeable = False
    return boxes


def anchor_sides(scales: Sequence[float], ratios: Sequence[float]) -> np.ndarray:
    """[scales * ratios, (height, width)] for ratios of width / height."""
    stretch = np.sqrt(np.asarray(ratios, np.float64))
    unit = np.stack([1 / stretch, stretch], axis=-1)
    return (np.asarray(scales, np.float64)[:, None, None] * unit).reshape(-1, 2)


def best_anchor_iou(
    boxes: np.ndarray, scales: Sequence[float], ratios: Sequence[float], strides: Sequence[int]
) -> np.ndarray:
    """[N] IoU of each of [N, 4] boxes with its best anchor, for one scale on each stride."""
    sides = box_sides(boxes)[:, None]
    centres = boxes[:, None, :2] + sides / 2
    best = np.zeros(len(boxes))
    for scale, stride in zip(scales, strides, strict=True):
        shapes = anchor_sides([scale], ratios)
        distance = np.abs(centres % stride - stride / 2)
        overlap = np.minimum((sides + shapes) / 2 - distance, np.minimum(sides, shapes))
        shared = overlap.clip(0).prod(axis=-1)
        iou = shared / (box_area(boxes)[:, None] + scale**2 - shared)
        best = np.maximum(best, iou.max(axis=1))
    return best
