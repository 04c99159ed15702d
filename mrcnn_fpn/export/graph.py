"""All of `detect` as one TensorFlow graph, from the same parts.

Where `Predictor` returns to the host to size the next stage, this graph loops or cuts by itself.
"""

from typing import Any

import tensorflow as tf
from keras import ops

from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.config import Config
from mrcnn_fpn.export.framing import Framed
from mrcnn_fpn.inference.budget import CONFIDENT, is_crowded, is_filled
from mrcnn_fpn.inference.pasting import stretch_mask
from mrcnn_fpn.inference.preparation import has_extent, restore_inside
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.pooling import FeatureTable
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.ops.types import Tensor


class Graph:
    """Call it while tracing, inside `kernels.exporting`."""

    def __init__(self, network: Network, config: Config) -> None:
        network.configure(config)
        self._network, self._cap = network, config.DETECTION_MAX_INSTANCES
        self._may_grow = config.POST_NMS_ROIS_INFERENCE is None

    def __call__(self, framed: Framed, min_score: Tensor) -> Tensors:
        """The objects of all images in one list, by image and then by score; see docs/deploy.md."""
        network, rules = self._network, self._network.conventions
        canvas = tf.shape(framed.molded)[1:3]
        maps = network.features(framed.molded)
        rpn = network.rpn(network.rpn_maps(framed.molded, maps))
        table = FeatureTable.of(maps[: len(network.box_pool.levels)])
        frame = {
            "canvas": tf.cast(canvas, tf.float32),
            "windows": (framed.window - rules.end_shift)[None],
            "anchors": network.anchors.laid_out(tf.unstack(canvas), ops) - rules.end_shift,
        }
        images, rois, labels, scores = self._find(table, rpn, frame, min_score)
        boxes = restore_inside(rois, framed.window, framed.shape, rules, ops)
        kept = tf.reshape(tf.where((scores >= min_score) & has_extent(boxes, rules, ops)), [-1])
        images, rois, labels, scores, boxes = (
            tf.gather(part, kept) for part in (images, rois, labels, scores, boxes)
        )
        outputs = {"image_index": images, "boxes": boxes, "class_ids": labels, "scores": scores}
        if network.mask_head:
            # One more row, as not every runtime convolves an empty batch.
            rois, images, labels = (_with_spare_row(part) for part in (rois, images, labels))
            pooled = network.mask_pool.pool(table, rois, images, frame["canvas"])
            squares = tf.sigmoid(network.mask_head.logits(pooled, labels))
            outputs |= self._paste(squares, _with_spare_row(boxes), framed.shape)
        return outputs

    def _find(self, table: FeatureTable, rpn: Any, frame: Tensors, min_score: Tensor) -> Any:
        """Image indices, boxes, classes and scores. A crowded image takes more than one turn."""
        usual = self._network.proposer.count

        def turn(image: Tensor, budget: Tensor, *rows: Tensor) -> tuple[Tensor, ...]:
            own = [[tf.gather(level, image[None]) for level in outputs] for outputs in rpn]
            found, again = self._attempt(table, own, frame, image, budget, min_score)
            kept = tf.reshape(tf.where(found.valid & ~again), [-1])
            new = found.labels * 0 + image, found.boxes, found.labels, found.scores
            joined = (
                tf.concat([old, tf.gather(part, kept)], axis=0)
                for old, part in zip(rows, new, strict=True)
            )
            return tf.where(again, image, image + 1), tf.where(again, 2 * budget, usual), *joined

        spare = [tf.zeros(1, tf.int32), tf.zeros((1, 4)), tf.zeros(1, tf.int32), tf.zeros(1)]
        batch = tf.shape(rpn[0][0])[0]
        return _repeat(lambda image, *_: image < batch, turn, [0, usual], spare)

    def _attempt(
        self,
        table: FeatureTable,
        rpn: Any,
        frame: Tensors,
        image: Tensor,
        budget: Tensor,
        min_score: Tensor,
    ) -> tuple[Scored, Tensor]:
        """One image's detections from `budget` proposals, and whether it needs more."""
        network, windows = self._network, frame["windows"]
        entering, proposals = network.proposer.propose(
            rpn[0], rpn[1], frame["anchors"], windows, frame["canvas"], budget
        )
        rois = proposals.boxes[0]
        on_image = tf.zeros_like(rois[:, 0], tf.int32) + image
        of_each = {"windows": tf.tile(windows, [table.shapes[0, 0], 1])}
        logits, deltas = network.classify(table, rois, on_image, frame | of_each)
        chances, deltas = tf.nn.softmax(logits), tf.reshape(deltas, (-1, logits.shape[-1], 4))
        least = tf.minimum(min_score, CONFIDENT)
        candidates = tf.reduce_sum(tf.cast(chances[:, 1:] >= least, tf.int32)) + 1
        found = network.selector.select(
            rois[None],
            proposals.valid,
            chances[None],
            deltas[None],
            windows,
            least,
            candidates,
            self._cap or candidates,
        )
        found, entering, proposals = (
            Scored(*(part[0] for part in rows)) for rows in (found, entering, proposals)
        )
        if not self._may_grow:
            return found, tf.constant(False)
        filled = is_filled(network.proposer, entering, proposals, budget, xp=ops)
        return found, filled & is_crowded(found, budget, self._cap, ops)

    def _paste(self, squares: Tensor, boxes: Tensor, shape: Tensor) -> Tensors:
        """The masks of all but the last row, each within its box, one after another."""
        framing = self._network.conventions.framing

        def turn(index: Tensor, places: Tensor, pixels: Tensor) -> tuple[Tensor, ...]:
            square, box = tf.gather(squares, index), tf.gather(boxes, index)
            place, mask = stretch_mask(square, box, shape, framing, ops)
            places = tf.concat([places, tf.cast(place, tf.int32)[None]], axis=0)
            mask = tf.cast(tf.reshape(mask, [-1]), tf.uint8)
            return index + 1, places, tf.concat([pixels, mask], axis=0)

        count, spare = tf.shape(boxes)[0] - 1, [tf.zeros((1, 4), tf.int32), tf.zeros(1, tf.uint8)]
        places, pixels = _repeat(lambda index, *_: index < count, turn, [0], spare)
        return {"mask_boxes": places, "mask_pixels": pixels}


def _with_spare_row(rows: Tensor) -> Tensor:
    return tf.concat([rows, tf.zeros((1, *rows.shape[1:]), rows.dtype)], axis=0)


def _repeat(condition: Any, turn: Any, counters: list[int], lists: list[Tensor]) -> list[Tensor]:
    """A loop that adds rows to `lists`. Each starts with a spare row, which is dropped after."""
    shapes: list[Any] = [[] for _ in counters] + [[None, *rows.shape[1:]] for rows in lists]
    state = tf.while_loop(
        condition,
        turn,
        (*map(tf.constant, counters), *lists),
        shape_invariants=tuple(map(tf.TensorShape, shapes)),
    )
    return [rows[1:] for rows in state[len(counters) :]]
