"""Choosing the RoIs that the heads learn from, and what they should say about each."""

from typing import NamedTuple

from keras import ops

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.ops.boxes import box_coverage, box_iou, box_sides
from mrcnn_fpn.ops.gathering import take_rows
from mrcnn_fpn.ops.interpolation import linear_weights
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.training.anchor_targets import IGNORED_COVERAGE

FOREGROUND_IOU = 0.5
# The mask head runs on a multiple of this many RoIs, so that its kernels meet few shapes.
_MASK_STEP = 8


class Samples(NamedTuple):
    """M RoIs from all images.

    Attributes:
        rois: [M, 4], on the `images` [M].
        objects: [M] the object that each overlaps most, as an index into the B * G slots.
        positive: [M] bool.
        used: [M] bool, False for padding.
    """

    rois: Tensor
    images: Tensor
    objects: Tensor
    positive: Tensor
    used: Tensor

    def of_objects(self, values: Tensor) -> Tensor:
        """[B, G, ...] facts about objects, for each RoI: [M, ...]."""
        return ops.take(ops.reshape(values, (-1, *values.shape[2:])), self.objects, axis=0)


class Labelled(NamedTuple):
    """[B, N, 4] `rois`, their `overlaps` [B, N, G] with objects, and [B, N] what each counts as."""

    rois: Tensor
    overlaps: Tensor
    foreground: Tensor
    background: Tensor

    def take(self, index: Tensor, positive: Tensor, used: Tensor) -> Samples:
        """The RoIs at [B, M] `index`."""
        images = ops.arange(self.rois.shape[0], dtype="int32")[:, None] + ops.zeros_like(index)
        objects = take_rows(ops.argmax(self.overlaps, axis=-1), index)
        objects += images * ops.shape(self.overlaps)[2]
        flat = (ops.reshape(part, (-1,)) for part in (images, objects, positive, used))
        return Samples(ops.reshape(take_rows(self.rois, index), (-1, 4)), *flat)


def label_rois(proposals: Scored, batch: Tensors) -> Labelled:
    """The proposals, and then the objects themselves."""
    boxes, valid = batch["boxes"], batch["valid"]
    rois = ops.concatenate([proposals.boxes, boxes], axis=1)
    real = ops.concatenate([proposals.valid, valid], axis=1)
    overlaps = box_iou(rois, boxes, ops)
    to_objects = ops.where(valid[:, None], overlaps, -1.0)
    foreground = real & (ops.max(to_objects, axis=-1) >= FOREGROUND_IOU)
    near = (overlaps >= FOREGROUND_IOU) | (box_coverage(rois, boxes, ops) >= IGNORED_COVERAGE)
    background = real & ~foreground & ~ops.any(near & batch["ignore"][:, None], axis=-1)
    return Labelled(rois, to_objects, foreground, background)


def sample_rois(proposals: Scored, batch: Tensors, count: int, most_positive: int) -> Samples:
    """`count` RoIs an image, from the proposals and the objects themselves; positives first."""
    pool, noise = label_rois(proposals, batch), batch["noise"]
    foreground, background = pool.foreground, pool.background
    lots = ops.where(foreground, noise, -1.0)
    last_drawn = ops.top_k(lots, most_positive)[0][:, -1:]
    drawn = foreground & (lots >= last_drawn)
    rank, index = ops.top_k(ops.where(drawn, 2 + noise, ops.where(background, noise, -1.0)), count)
    return pool.take(index, rank >= 2, rank >= 0)


def with_masks(samples: Samples, has_mask: Tensor, most_positive: int) -> Samples:
    """The positives whose objects have a mask. Where shapes are free, padding is left out."""
    wanted = samples.positive & samples.of_objects(has_mask)
    _, index = ops.top_k(ops.cast(wanted, "float32"), has_mask.shape[0] * most_positive)
    if kernels.in_use():
        count = ops.maximum(ops.sum(ops.cast(wanted, "int32")), 1)
        index = index[: -(-count // _MASK_STEP) * _MASK_STEP]
    return Samples(*(ops.take(part, index, axis=0) for part in samples._replace(used=wanted)))


def mask_targets(rois: Tensor, boxes: Tensor, masks: Tensor, side: int) -> Tensor:
    """Cut [M, h, w] masks (0 to 255, stretched over `boxes`) to `rois`: [M, side, side] in 0..1."""
    sides = ops.maximum(box_sides(boxes), 1e-3)
    start, step = (rois[:, :2] - boxes[:, :2]) / sides, box_sides(rois) / sides / side
    # Each target cell's span, with the object's box from 0 to 1.
    low = start[..., None] + step[..., None] * ops.arange(side, dtype="float32")
    low, high = ops.clip(low, 0.0, 1.0), ops.clip(low + step[..., None], 0.0, 1.0)
    inside = (high - low) / ops.maximum(step[..., None], 1e-9)

    def weights(axis: int) -> Tensor:
        cells = masks.shape[axis + 1]
        at = (low[:, axis] + high[:, axis]) / 2 * cells - 0.5
        return linear_weights(at, cells, ops) * inside[:, axis, :, None]

    rows = ops.matmul(weights(0), ops.cast(masks, "float32") / 255)
    return ops.matmul(rows, ops.transpose(weights(1), (0, 2, 1)))
