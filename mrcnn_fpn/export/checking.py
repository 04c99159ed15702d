"""Comparing an export with `detect`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from mrcnn_fpn.core import Core
from mrcnn_fpn.data.masks import BoxMask, expand_masks
from mrcnn_fpn.export.outputs import Outputs, to_result
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.ops.boxes import box_iou

# An export, from a batch of images and a threshold.
Runner = Callable[[np.ndarray, float], Outputs]

# Thresholds to try in turn, so that images with nothing of the model's classes still test it.
_FALLBACK_SCORES = (0.05, 0.01, 0.001, 0.0)
# Pixels, score, and the share of a mask's pixels.
_EXACT = np.array([0.1, 1e-4, 0.02])
# Near a threshold or a tie, rounding decides an object either way.
_LEAST_SHARE, _LEAST_ROUGH_SHARE = 0.95, 0.8
_SAME_OBJECT = 0.5


@dataclass
class Agreement:
    """How an export's detections compare with `detect`'s, over all the images checked.

    Attributes:
        objects: The greater of the two counts.
        differences: For each object that both found: of its box in pixels, of its score, and the
            share of its mask's pixels.
        rough: The export is int8, or resizes in other arithmetic, and only has to find the same.
    """

    rough: bool
    objects: int = 0
    differences: list[tuple[float, float, float]] = field(default_factory=list)

    @property
    def agreeing(self) -> np.ndarray:
        found = np.reshape(self.differences, (-1, 3))
        return found if self.rough else found[(found <= _EXACT).all(axis=1)]

    @property
    def passes(self) -> bool:
        share = _LEAST_ROUGH_SHARE if self.rough else _LEAST_SHARE
        return len(self.agreeing) >= max(int(share * self.objects), min(self.objects, 1))

    def add(self, expected: Result, found: Result) -> None:
        self.objects += max(expected.count, found.count)
        overlaps = box_iou(expected.boxes, found.boxes)
        overlaps *= expected.class_ids[:, None] == found.class_ids
        for ours in range(expected.count if found.count else 0):
            theirs = overlaps[ours].argmax()
            if overlaps[ours, theirs] >= _SAME_OBJECT:
                overlaps[:, theirs] = 0
                shift = np.abs(expected.boxes[ours] - found.boxes[theirs]).max()
                score, mask = abs(expected.scores[ours] - found.scores[theirs]), 0.0
                if expected.box_masks and found.box_masks:
                    mask = _mask_difference(expected.box_masks[ours], found.box_masks[theirs])
                self.differences.append((shift, score, mask))

    def __str__(self) -> str:
        text = f"{len(self.agreeing):,} of {self.objects:,} detections agree with detect's"
        if not len(self.agreeing):
            return text
        shift, score, _ = (np.median if self.rough else np.max)(self.agreeing, axis=0)
        how = "typically to" if self.rough else "within"
        return f"{text}, {how} {shift:.2g} pixels and {score:.1g} in score"


def compare(core: Core, run: Runner, batches: Iterable[np.ndarray], rough: bool) -> Agreement:
    """Run both on each [B, H, W, C] batch, in one pass for each image."""
    agreement, usual = Agreement(rough), core.config.DETECTION_MIN_CONFIDENCE
    for batch in batches:
        frames = [core.frame(image) for image in batch]
        for least in (usual, *(score for score in _FALLBACK_SCORES if score < usual)):
            expected = [core.detect_frame(frame, least) for frame in frames]
            if agreement.objects or any(result.count for result in expected):
                break
        outputs = run(batch, least)
        for index, result in enumerate(expected):
            agreement.add(result, to_result(outputs, result.shape, result.class_names, index))
    return agreement


def _mask_difference(first: BoxMask, second: BoxMask) -> float:
    """The share of pixels that differ, forgiving one."""
    top, left = min(first.top, second.top), min(first.left, second.left)
    shape = max(first.box[2], second.box[2]) - top, max(first.box[3], second.box[3]) - left
    moved = [BoxMask(mask.top - top, mask.left - left, mask.pixels) for mask in (first, second)]
    both = expand_masks(moved, shape)
    return max(int(np.sum(both[..., 0] != both[..., 1])) - 1, 0) / max(first.area, 1)
