"""From a batch to its losses: the forward half of a training step."""

from functools import partial

import numpy as np
from keras import ops

from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.batches import Generators
from mrcnn_fpn.data.proposals import split_proposals
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.boxes import encode_boxes
from mrcnn_fpn.ops.pooling import FeatureTable
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.training import losses
from mrcnn_fpn.training.anchor_targets import Batch, add_targets, for_network
from mrcnn_fpn.training.mining import hardest_rois
from mrcnn_fpn.training.roi_targets import Samples, mask_targets, sample_rois, with_masks
from mrcnn_fpn.training.segment_targets import segment_targets

# The axes of a batch that differ from step to step.
VARYING = {
    "images": (1, 2),
    "anchors": (0,),
    **dict.fromkeys(("boxes", "class_ids", "valid", "ignore", "has_mask", "masks", "noise"), (1,)),
}
# A segment's mask counts this many times its score (FPN, appendix A).
_SEGMENT_MASK_WEIGHT = 10


class Objective:
    """Each loss and their weighted sum, `loss`, on a batch from `prepare`."""

    def __init__(self, network: Network, config: Config) -> None:
        self._network, self._config = network, config
        self._rois = min(config.TRAIN_ROIS_PER_IMAGE, config.POST_NMS_ROIS_TRAINING)
        self._most_positive = max(1, int(self._rois * config.ROI_POSITIVE_RATIO))

    def prepare(self, batch: Batch, rngs: Generators) -> Batch:
        """A loader's batch, with the targets of each head that the network has."""
        network, config = self._network, self._config
        if network.box_head and not network.rpn:
            batch = split_proposals(batch, config.POST_NMS_ROIS_TRAINING)
        if heads := network.segment_heads:
            size = config.SEGMENT_SAMPLES_PER_IMAGE
            batch = batch | segment_targets(batch, rngs, size, network.levels, heads.windows)
        if network.rpn:
            return add_targets(batch, rngs, config, network.anchors)
        return for_network(batch, rngs, config, network.conventions)

    def __call__(self, batch: Tensors, training: bool) -> Tensors:
        # Only batch norm behaves differently in training.
        mode = {"training": training and self._config.TRAIN_BN is not False}
        network = self._network
        found: Tensors = {}
        maps = network.features(batch["images"], **mode)
        table, rpn_maps = FeatureTable.of(maps), network.rpn_maps(batch["images"], maps, **mode)
        if network.rpn:
            found |= self._rpn_losses(
                table if rpn_maps is maps else FeatureTable.of(rpn_maps), batch
            )
        if network.box_head:
            samples = self._samples(table, self._proposals(rpn_maps, batch), batch)
            found |= self._box_losses(table, samples, batch, mode)
        if network.mask_head:
            found["mrcnn_mask_loss"] = self._mask_loss(table, samples, batch, mode)
        if network.segment_heads:
            found |= self._segment_losses(table, batch)
        weights = self._config.LOSS_WEIGHTS
        weighted = {name: value * float(weights.get(name, 1)) for name, value in found.items()}
        return {"loss": sum(weighted.values()), **weighted}

    def _proposals(self, maps: list[Tensor], batch: Tensors) -> Scored:
        if not self._network.rpn:
            return Scored(batch["proposals"], None, None, batch["proposals_valid"])
        logits, deltas = (
            [ops.stop_gradient(level) for level in outputs] for outputs in self._network.rpn(maps)
        )
        frame = batch["anchors"], batch["windows"], batch["canvas"]
        count = self._config.POST_NMS_ROIS_TRAINING
        _, proposals = self._network.proposer.propose(logits, deltas, *frame, count)
        return Scored(*map(ops.stop_gradient, proposals))

    def _samples(self, table: FeatureTable, proposals: Scored, batch: Tensors) -> Samples:
        if not self._config.HARD_EXAMPLE_MINING:
            return sample_rois(proposals, batch, self._rois, self._most_positive)
        fixed = table._replace(values=ops.stop_gradient(table.values))
        errors = partial(self._box_errors, fixed, batch=batch, mode={})
        return hardest_rois(proposals, batch, self._rois, lambda every: ops.add(*errors(every)))

    def _rpn_losses(self, table: FeatureTable, batch: Tensors) -> Tensors:
        cells, labels = batch["rpn_cells"], batch["rpn_labels"]
        logits, deltas = self._network.rpn.at(table, cells)
        deltas = deltas * np.float32(self._network.proposer.units)
        of_box = losses.box_errors(deltas, batch["rpn_deltas"], labels > 0, losses.RPN_ERROR_UNITS)
        return {
            "rpn_class_loss": _objectness_loss(logits, labels, cells[:, 0], batch),
            "rpn_bbox_loss": _mean(of_box, labels > 0, cells[:, 0], batch),
        }

    def _box_losses(
        self, table: FeatureTable, samples: Samples, batch: Tensors, mode: dict[str, bool]
    ) -> Tensors:
        of_class, of_box = self._box_errors(table, samples, batch, mode)
        return {
            "mrcnn_class_loss": _mean(of_class, samples.used, samples.images, batch),
            "mrcnn_bbox_loss": _mean(of_box, samples.positive, samples.images, batch),
        }

    def _box_errors(
        self, table: FeatureTable, samples: Samples, batch: Tensors, mode: dict[str, bool]
    ) -> tuple[Tensor, Tensor]:
        """Each RoI's loss [M] for its class, and for its box."""
        network = self._network
        logits, deltas = network.classify(table, samples.rois, samples.images, batch, **mode)
        class_ids = ops.where(samples.positive, samples.of_objects(batch["class_ids"]), 0)
        own = ops.one_hot(class_ids, logits.shape[-1], dtype="float32")[..., None]
        deltas = ops.sum(ops.reshape(deltas, (-1, logits.shape[-1], 4)) * own, axis=1)
        deltas = deltas * np.float32(network.selector.units)
        targets = encode_boxes(samples.rois, samples.of_objects(batch["boxes"]), xp=ops)
        labelled = ops.take(batch["labelled_classes"], samples.images, axis=0)
        of_class = losses.class_errors(logits, class_ids, labelled)
        return of_class, losses.box_errors(
            deltas, targets, samples.positive, losses.HEAD_ERROR_UNITS
        )

    def _mask_loss(
        self, table: FeatureTable, samples: Samples, batch: Tensors, mode: dict[str, bool]
    ) -> Tensor:
        network = self._network
        assert network.mask_head
        chosen = with_masks(samples, batch["has_mask"], self._most_positive)
        pooled = network.mask_pool.pool(table, chosen.rois, chosen.images, batch["canvas"])
        logits = network.mask_head.logits(pooled, chosen.of_objects(batch["class_ids"]), **mode)
        boxes, masks = chosen.of_objects(batch["boxes"]), chosen.of_objects(batch["masks"])
        targets = mask_targets(chosen.rois, boxes, masks, logits.shape[-1])
        return _mean(losses.mask_errors(logits, targets), chosen.used, chosen.images, batch)

    def _segment_losses(self, table: FeatureTable, batch: Tensors) -> Tensors:
        cells, labels = batch["segment_cells"], batch["segment_labels"]
        assert self._network.segment_heads
        scores, logits = self._network.segment_heads.at(table, cells)
        squares, objects = batch["segment_squares"], batch["segment_objects"]
        samples = Samples(squares, cells[:, 0], objects, labels > 0, labels >= 0)
        masks = samples.of_objects(batch["masks"])
        targets = mask_targets(squares, batch["segment_boxes"], masks, logits.shape[-1])
        outlined = samples.positive & samples.of_objects(batch["has_mask"])
        of_mask = _mean(losses.mask_errors(logits, targets), outlined, samples.images, batch)
        return {
            "segment_score_loss": _objectness_loss(scores, labels, samples.images, batch),
            "segment_mask_loss": _SEGMENT_MASK_WEIGHT * of_mask,
        }


def _objectness_loss(logits: Tensor, labels: Tensor, images: Tensor, batch: Tensors) -> Tensor:
    complete = ops.take(ops.all(batch["labelled_classes"], axis=1), images)
    return _mean(*losses.objectness_errors(logits, labels, complete), images, batch)


def _mean(errors: Tensor, counted: Tensor, images: Tensor, batch: Tensors) -> Tensor:
    return losses.image_mean(errors, counted, images, batch["windows"].shape[0])
