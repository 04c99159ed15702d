"""An image's objects on their way to a batch.

Each mask keeps its own resolution and is stretched over its box, so resizing an image moves only
the boxes and no label is rounded to a new pixel grid.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.ops.boxes import box_area, box_sides, clip_boxes

# An object with less than this share of it in view is neither taught nor taken for background.
SLIVER_SHARE = 0.25

Window = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Objects:
    """Objects in an image of `shape` (height, width). No method changes them in place.

    Attributes:
        boxes: [N, (y1, x1, y2, x2)] float64 pixels.
        class_ids: [N] int32.
        ignore: [N] bool, for crowds and slivers.
        masks: [N] of [h, w] uint8 from 0 to 255, or of None where only a box was labelled.
    """

    shape: tuple[int, int]
    boxes: np.ndarray
    class_ids: np.ndarray
    ignore: np.ndarray
    masks: np.ndarray

    @classmethod
    def from_instances(cls, instances: Instances) -> Objects:
        boxes = instances.boxes.astype(np.float64)
        masks = np.empty(len(instances), object)
        for index, mask in enumerate(instances.masks):
            if mask is not None and mask.pixels.size:
                boxes[index], masks[index] = mask.box, mask.pixels * np.uint8(255)
        return cls(instances.shape, boxes, instances.class_ids, instances.crowd, masks)

    def to_instances(self) -> Instances:
        """The objects on the image's pixel grid, with the ignored ones as crowds."""
        masks = [None if m is None else self.on_grid(i) for i, m in enumerate(self.masks)]
        boxes = [box if m is None else m.box for box, m in zip(self.boxes, masks, strict=True)]
        bounds = np.array(boxes, np.float32).reshape(-1, 4)
        return Instances(self.shape, bounds, self.class_ids.copy(), self.ignore.copy(), masks)

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def has_mask(self) -> np.ndarray:
        return np.array([mask is not None for mask in self.masks], bool)

    def select(self, which: np.ndarray) -> Objects:
        """A copy of the objects picked by an index array or a bool array."""
        fields = self.boxes, self.class_ids, self.ignore, self.masks
        return Objects(self.shape, *(field[which] for field in fields))

    def joined(self, other: Objects) -> Objects:
        names = "boxes", "class_ids", "ignore", "masks"
        fields = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in names)
        return Objects(self.shape, *fields)

    def resized(self, shape: tuple[int, int]) -> Objects:
        return replace(self, shape=shape, boxes=self.boxes * (shape * 2) / (self.shape * 2))

    def transposed(self) -> Objects:
        masks = _held([None if mask is None else mask.T for mask in self.masks])
        return replace(self, shape=self.shape[::-1], boxes=self.boxes[:, [1, 0, 3, 2]], masks=masks)

    def flipped(self, axis: int) -> Objects:
        boxes = self.boxes.copy()
        boxes[:, [axis, axis + 2]] = self.shape[axis] - boxes[:, [axis + 2, axis]]
        backwards = np.s_[:, ::-1] if axis else np.s_[::-1]
        masks = _held([None if mask is None else mask[backwards] for mask in self.masks])
        return replace(self, boxes=boxes, masks=masks)

    def coarsened(self, least_side: int) -> Objects:
        """With masks no finer than the image's pixels, unless that is under `least_side`."""
        masks = self.masks.copy()
        for index, sides in enumerate(np.ceil(box_sides(self.boxes)).astype(int)):
            if (mask := masks[index]) is not None:
                masks[index] = stretch_mask(mask, np.minimum(mask.shape, sides.clip(least_side)))
        return replace(self, masks=masks)

    def cropped(self, window: Window) -> Objects:
        """What a (y1, x1, y2, x2) window shows, in its own coordinates."""
        frame = np.array(window, np.float64)
        inside = clip_boxes(self.boxes, frame)
        touched = box_area(inside) > 0
        seen, inside = self.select(touched), inside[touched]
        for index in np.flatnonzero((inside != seen.boxes).any(axis=1)):
            if (mask := seen.masks[index]) is not None:
                seen.masks[index], inside[index] = _cut(mask, seen.boxes[index], inside[index])
        inside = clip_boxes(inside, frame)
        shape = window[2] - window[0], window[3] - window[1]
        # An object larger than the window is measured by how much of it could be in view.
        slivers = box_area(inside) < SLIVER_SHARE * np.minimum(box_sides(seen.boxes), shape).prod(1)
        boxes, ignore = inside - window[:2] * 2, seen.ignore | slivers
        return replace(seen, shape=shape, boxes=boxes, ignore=ignore).select(box_area(boxes) > 0)

    def on_grid(self, index: int) -> BoxMask:
        """One object as pixels of the image, never empty. A bare box gives a rectangle."""
        box, mask = self.boxes[index], self.masks[index]
        start = np.minimum(np.floor(box[:2] + 0.5), np.subtract(self.shape, 1)).astype(int)
        sides = np.maximum(np.floor(box[2:] + 0.5).astype(int) - start, 1)
        top, left = start.tolist()
        if mask is None:
            return BoxMask(top, left, np.ones(sides, bool))
        # The pixels' outer edges, in the mask's own pixels. They overhang it by under one pixel.
        density = np.divide(mask.shape, box_sides(box))
        margin = np.ceil(density).astype(int)
        y1, x1 = ((start - box[:2]) * density + margin).clip(0)
        framed = np.pad(mask, np.stack([margin, margin], axis=1), mode="edge")
        y2, x2 = np.minimum((y1, x1) + sides * density, framed.shape)
        soft = _resample(framed, sides, (x1, y1, x2, y2))
        return BoxMask.tight(soft >= soft.max() / 2, top, left)


def stretch_mask(mask: np.ndarray, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    """Resample an [h, w] uint8 mask. One too thin to fill any new pixel is raised to reach 255."""
    if mask.shape == tuple(shape):
        return mask
    soft = _resample(mask, shape)
    peak = int(soft.max())
    if peak == 255:
        return soft
    if peak < 16:  # So faint that 8 bits have lost its outline.
        soft = _resample(mask.astype(np.float32), shape)
    return np.rint(soft * (255 / max(float(soft.max()), 1e-12))).astype(np.uint8)


def _resample(
    mask: np.ndarray,
    shape: Sequence[int] | np.ndarray,
    box: tuple[float, float, float, float] | None = None,
) -> np.ndarray:
    picture = Image.fromarray(np.ascontiguousarray(mask))
    size = int(shape[1]), int(shape[0])
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR, box))


def _cut(mask: np.ndarray, box: np.ndarray, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece of a mask over `box` that lies in the box `part`, trimmed, and its bounds."""
    pixel = np.tile(box_sides(box) / mask.shape, 2)
    corner = np.tile(box[:2], 2)
    y1, x1, y2, x2 = np.rint((part - corner) / pixel).astype(int).tolist()
    piece = mask[y1:y2, x1:x2]
    trimmed = BoxMask.tight(piece > piece.max(initial=0) // 2, y1, x1)
    return mask[trimmed.window], corner + pixel * trimmed.box


def _held(masks: Sequence[np.ndarray | None]) -> np.ndarray:
    return np.fromiter(masks, object, len(masks))
