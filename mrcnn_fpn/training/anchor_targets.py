"""What the loader adds to a batch on its own threads: molded pixels and the RPN's targets."""

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data.batches import Generators
from mrcnn_fpn.inference.preparation import mold
from mrcnn_fpn.ops.anchors import AnchorLayout, Grid
from mrcnn_fpn.ops.boxes import box_coverage, box_iou, encode_boxes
from mrcnn_fpn.ops.matching import NEGATIVE_IOU, match_anchors

Batch = dict[str, np.ndarray]
# A box that lies this much inside an ignored region is not taught as background.
IGNORED_COVERAGE = 0.5


def add_targets(batch: Batch, rngs: Generators, config: Config, layout: AnchorLayout) -> Batch:
    """A loader's batch as the training step takes it, with boxes in the network's coordinates.

    For S sampled anchors in each of B images it adds `rpn_cells` [B * S, (image, level index, row,
    column, shape)], `rpn_labels` [B * S] (1 object, 0 background, -1 padding) and `rpn_deltas`
    [B * S, 4], and all `anchors`, to what `for_network` gives.
    """
    canvas, shift = batch["images"].shape[1:3], layout.conventions.end_shift
    grids, anchors = layout.grids(canvas), layout.boxes(canvas)
    images, size = len(batch["valid"]), config.RPN_TRAIN_ANCHORS_PER_IMAGE
    cells = np.zeros((images, size, 5), np.int32)
    labels = np.full((images, size), -1, np.float32)
    deltas = np.zeros((images, size, 4), np.float32)
    for image, boxes in enumerate(batch["boxes"]):
        objects = boxes[batch["valid"][image]]
        positive, owners, negative = sample_anchors(
            grids, anchors, objects, boxes[batch["ignore"][image]], size, rngs[image]
        )
        chosen = np.concatenate([positive, negative])
        cells[image, :, 0] = image
        cells[image, : len(chosen), 1:] = _cells(grids, chosen, layout.step)
        labels[image, : len(chosen)] = np.arange(len(chosen)) < len(positive)
        deltas[image, : len(positive)] = encode_boxes(
            anchors[positive] - shift, _inward(objects[owners], shift)
        )
    return {
        **for_network(batch, rngs, config, layout.conventions),
        "anchors": anchors - shift,
        "rpn_cells": cells.reshape(-1, 5),
        "rpn_labels": labels.reshape(-1),
        "rpn_deltas": deltas.reshape(-1, 4),
    }


def for_network(batch: Batch, rngs: Generators, config: Config, conventions: Conventions) -> Batch:
    """Molded pixels and the network's coordinates, with the `canvas`, and `noise` [B, proposals +
    G] to sample RoIs by."""
    shift, rois = conventions.end_shift, config.POST_NMS_ROIS_TRAINING + batch["valid"].shape[1]
    return {
        **batch,
        **{name: _inward(batch[name], shift) for name in ("boxes", "proposals") if name in batch},
        "images": mold(batch["images"], batch["windows"], config, conventions),
        "windows": batch["windows"] - shift,
        "canvas": np.array(batch["images"].shape[1:3], np.float32),
        "noise": np.array([rng.random(rois, np.float32) for rng in rngs]),
    }


def sample_anchors(
    grids: list[Grid],
    anchors: np.ndarray,
    objects: np.ndarray,
    ignored: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to `size` anchors, at most half of them positive: positives, their objects, negatives."""
    matches = match_anchors(grids, objects)
    # Each object gives one anchor before any gives a second.
    order = rng.permutation(len(matches.positive))
    order = order[np.argsort(matches.objects[order], kind="stable")]
    owners = matches.objects[order]
    turn = np.arange(len(order)) - np.searchsorted(owners, owners)
    taken = order[np.argsort(turn + rng.random(len(order)))[: size // 2]]

    drawn = rng.choice(len(anchors), min(4 * size, len(anchors)), replace=False)
    drawn = drawn[~np.isin(drawn, matches.not_background)]
    if len(ignored):
        drawn = drawn[~touches_ignored(anchors[drawn], ignored)]
    return matches.positive[taken], matches.objects[taken], drawn[: size - len(taken)]


def touches_ignored(boxes: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """[N] bool: which of [N, 4] boxes lie too much on [G, 4] regions to be called background."""
    covered = box_coverage(boxes, ignored) >= IGNORED_COVERAGE
    return (covered | (box_iou(boxes, ignored) >= NEGATIVE_IOU)).any(axis=1)


def _inward(boxes: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Boxes in the network's coordinates. One-pixel objects keep an area."""
    if not shift.any():
        return boxes
    ends = np.maximum(boxes[..., 2:] - shift[2:], boxes[..., :2] + 0.5)
    return np.concatenate([boxes[..., :2], ends], axis=-1)


def _cells(grids: list[Grid], index: np.ndarray, step: int) -> np.ndarray:
    """[N, (level index, row, column, shape)] of anchors."""
    starts = np.cumsum([0, *(grid.size for grid in grids)])
    level = np.searchsorted(starts, index, side="right") - 1
    cell, shape = np.divmod(index - starts[level], len(grids[0].sides))
    row, column = np.divmod(cell, np.array([len(grid.xs) for grid in grids])[level])
    return np.stack([level, row * step, column * step, shape], axis=1)
