"""The positions that the segment heads learn from (FPN, appendix A)."""

from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.data.batches import Generators
from mrcnn_fpn.network.segments import OBJECT_SCALES, mask_squares
from mrcnn_fpn.ops.boxes import box_sides
from mrcnn_fpn.training.anchor_targets import Batch, touches_ignored

_POSITIVE_SHARE = 0.25


def segment_targets(
    batch: Batch, rngs: Generators, size: int, levels: Sequence[int], windows: Sequence[int]
) -> Batch:
    """`size` positions on each of a loader's B images, as arrays of B * `size` rows.

    They are `segment_cells` (image, level index, row, column, window index), `segment_labels` (1
    object, 0 background, -1 padding), `segment_squares` that the masks cover, and for positives
    `segment_objects`, indices into the B * G slots, with those objects' `segment_boxes`.
    """
    images, slots = batch["valid"].shape
    cells = np.zeros((images, size, 5), np.int32)
    labels = np.full((images, size), -1, np.float32)
    objects = np.zeros((images, size), np.int32)
    for image, (boxes, rng) in enumerate(zip(batch["boxes"], rngs, strict=True)):
        shapes = np.ceil(batch["windows"][image, 2:] / 2.0 ** np.array(levels)[:, None]).astype(int)
        present = np.flatnonzero(batch["valid"][image])
        positive, owners = positive_cells(boxes[present], shapes, levels, windows)
        taken = rng.permutation(len(positive))[: int(size * _POSITIVE_SHARE)]

        drawn = _any_cells(shapes, len(windows), 4 * size, rng)
        extent = (len(levels), *shapes[0], len(windows))
        drawn = drawn[~np.isin(*(np.ravel_multi_index(c.T, extent) for c in (drawn, positive)))]
        ignored = boxes[batch["ignore"][image]]
        drawn = drawn[~touches_ignored(mask_squares(drawn, levels, windows), ignored)]
        chosen = np.concatenate([positive[taken], drawn[: size - len(taken)]])
        cells[image, :, 0] = image
        cells[image, : len(chosen), 1:] = chosen
        labels[image, : len(chosen)] = np.arange(len(chosen)) < len(taken)
        objects[image, : len(taken)] = present[owners[taken]] + image * slots
    return {
        "segment_cells": cells.reshape(-1, 5),
        "segment_labels": labels.reshape(-1),
        "segment_squares": mask_squares(cells.reshape(-1, 5)[:, 1:], levels, windows),
        "segment_objects": objects.reshape(-1),
        "segment_boxes": batch["boxes"].reshape(-1, 4)[objects.reshape(-1)],
    }


def positive_cells(
    boxes: np.ndarray, shapes: np.ndarray, levels: Sequence[int], windows: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """[N, (level index, row, column, window index)] that should find [G, 4] boxes, and which.

    An object belongs to the level and window of the nearest scale, and there to the cells within a
    stride of its centre. The nearest object wins a cell. `shapes` holds each map's (rows, columns).
    """
    strides = 2.0 ** np.array(levels)
    scales = np.outer(strides, [OBJECT_SCALES[window] for window in windows]).ravel()
    misfit = np.abs(np.log(box_sides(boxes).max(axis=1, keepdims=True) / scales))
    level, window = np.divmod(misfit.argmin(axis=1), len(windows))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / strides[level, None] - 0.5
    near = np.rint(centres)[:, None] + np.mgrid[-1:2, -1:2].reshape(2, -1).T
    offsets = np.abs(near - centres[:, None])
    owners, which = np.nonzero(((offsets <= 1) & (near >= 0) & (near < shapes[level, None])).all(2))
    order = np.argsort(np.hypot(*offsets[owners, which].T), kind="stable")
    owners, which = owners[order], which[order]
    claims = np.column_stack([level[owners], near[owners, which], window[owners]]).astype(np.int64)
    cells, first = np.unique(claims, axis=0, return_index=True)
    return cells, owners[first]


def _any_cells(shapes: np.ndarray, heads: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` different cells, each as likely as any other."""
    sizes = shapes.prod(axis=1) * heads
    index = rng.choice(sizes.sum(), min(count, sizes.sum()), replace=False)
    level = np.searchsorted(sizes.cumsum(), index, side="right")
    cell, window = np.divmod(index - (sizes.cumsum() - sizes)[level], heads)
    return np.column_stack([level, *np.divmod(cell, shapes[level, 1]), window])
