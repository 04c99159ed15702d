"""From a batch to its losses: the forward half of a training step."""

import numpy as np
from keras import ops

from mrcnn_fpn.backend.compiling import Tensors
from mrcnn_fpn.config import Config
from mrcnn_fpn.network.detector import Network
from mrcnn_fpn.ops.boxes import encode_boxes
from mrcnn_fpn.ops.pooling import FeatureTable
from mrcnn_fpn.ops.selection import Scored
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.training import losses
from mrcnn_fpn.training.roi_targets import Samples, mask_targets, sample_rois, with_masks

# The axes of a batch that differ from step to step.
VARYING = {
    "images": (1, 2),
    "anchors": (0,),
    **dict.fromkeys(("boxes", "class_ids", "valid", "ignore", "has_mask", "masks", "noise"), (1,)),
}


class Objective:
    """Each loss and their weighted sum, `loss`, on a batch from `anchor_targets.add_targets`."""

    def __init__(self, network: Network, config: Config) -> None:
        self._network, self._config = network, config
        self._rois = min(config.TRAIN_ROIS_PER_IMAGE, config.POST_NMS_ROIS_TRAINING)
        self._most_positive = max(1, int(self._rois * config.ROI_POSITIVE_RATIO))

    def __call__(self, batch: Tensors, training: bool) -> Tensors:
        # Only batch norm behaves differently in training.
        mode = {"training": training and self._config.TRAIN_BN is not False}
        maps = self._network.trunk(batch["images"], **mode)
        table = FeatureTable.of(maps)
        samples = sample_rois(self._proposals(maps, batch), batch, self._rois, self._most_positive)
        found = self._rpn_losses(table, batch) | self._box_losses(table, samples, batch, mode)
        if self._network.mask_head:
            found["mrcnn_mask_loss"] = self._mask_loss(table, samples, batch, mode)
        weights = self._config.LOSS_WEIGHTS
        weighted = {name: value * float(weights.get(name, 1)) for name, value in found.items()}
        return {"loss": sum(weighted.values()), **weighted}

    def _proposals(self, maps: list[Tensor], batch: Tensors) -> Scored:
        logits, deltas = (
            [ops.stop_gradient(level) for level in outputs] for outputs in self._network.rpn(maps)
        )
        frame = batch["anchors"], batch["windows"], batch["canvas"]
        count = self._config.POST_NMS_ROIS_TRAINING
        _, proposals = self._network.proposer.propose(logits, deltas, *frame, count)
        return Scored(*map(ops.stop_gradient, proposals))

    def _rpn_losses(self, table: FeatureTable, batch: Tensors) -> Tensors:
        cells, labels = batch["rpn_cells"], batch["rpn_labels"]
        logits, deltas = self._network.rpn.at(table, cells)
        deltas = deltas * np.float32(self._network.proposer.units)
        complete = ops.take(ops.all(batch["labelled_classes"], axis=1), cells[:, 0])
        return {
            "rpn_class_loss": losses.rpn_class_loss(logits, labels, complete),
            "rpn_bbox_loss": losses.rpn_box_loss(deltas, batch["rpn_deltas"], labels > 0),
        }

    def _box_losses(
        self, table: FeatureTable, samples: Samples, batch: Tensors, mode: dict[str, bool]
    ) -> Tensors:
        network = self._network
        pooled = network.box_pool.pool(table, samples.rois, samples.images, batch["canvas"])
        logits, deltas = network.box_head(pooled, **mode)
        class_ids = ops.where(samples.positive, samples.of_objects(batch["class_ids"]), 0)
        own = ops.one_hot(class_ids, logits.shape[-1], dtype="float32")[..., None]
        deltas = ops.sum(ops.reshape(deltas, (-1, logits.shape[-1], 4)) * own, axis=1)
        deltas = deltas * np.float32(network.selector.units)
        targets = encode_boxes(samples.rois, samples.of_objects(batch["boxes"]), xp=ops)
        labelled = ops.take(batch["labelled_classes"], samples.images, axis=0)
        return {
            "mrcnn_class_loss": losses.class_loss(logits, class_ids, labelled, samples.used),
            "mrcnn_bbox_loss": losses.box_loss(deltas, targets, samples.positive),
        }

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
        return losses.mask_loss(logits, targets, chosen.used)
