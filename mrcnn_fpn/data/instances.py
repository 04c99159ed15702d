"""The labelled objects of one image: what every reader produces and training consumes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mrcnn_fpn.data.masks import BoxMask


@dataclass(frozen=True, eq=False)
class Instances:
    """Objects in an image of `shape` (height, width). Boxes and masks lie inside the image.

    Attributes:
        boxes: [N, (y1, x1, y2, x2)] float32 pixels, each with an area.
        class_ids: [N] int32, from 1.
        crowd: [N] bool. A crowd region is neither an object to find nor background.
        masks: One for each object; None where only a box was labelled.
        areas: [N] areas as the annotation file declares them, for scoring by size.
    """

    shape: tuple[int, int]
    boxes: np.ndarray
    class_ids: np.ndarray
    crowd: np.ndarray
    masks: Sequence[BoxMask | None]
    areas: np.ndarray | None = None

    @classmethod
    def from_masks(
        cls, shape: tuple[int, int], masks: Sequence[BoxMask], class_ids: Sequence[int] | np.ndarray
    ) -> "Instances":
        """Objects bounded by their masks. A negative class id marks a crowd; empty masks go."""
        signed = np.asarray(class_ids, np.int32).reshape(-1)
        boxes = np.array([mask.box for mask in masks], np.float32).reshape(-1, 4)
        whole = cls(shape, boxes, np.abs(signed), signed < 0, list(masks))
        return whole.select(np.array([mask.pixels.size > 0 for mask in masks], bool))

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, which: np.ndarray) -> "Instances":
        """The objects picked by an index array or a bool array."""
        index = np.arange(len(self))[which]
        return Instances(
            self.shape,
            self.boxes[index],
            self.class_ids[index],
            self.crowd[index],
            [self.masks[i] for i in index],
            None if self.areas is None else self.areas[index],
        )
