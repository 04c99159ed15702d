"""How well settings suit the objects: their size after resizing, and their anchors."""

from typing import Any

import numpy as np

from mrcnn_fpn.checking.survey import Survey
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.examples import crop_size
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.ops.anchors import best_anchor_iou
from mrcnn_fpn.ops.boxes import box_area, box_sides

# Below this IoU, an anchor is normally taught as background.
POOR_IOU = 0.3
GOOD_IOU = 0.5
# Shrinking has lost an object that is thinner than a pixel, or shorter than one cell of P2.
LEAST_THICKNESS, LEAST_LENGTH = 1, 4
_WARN_SHARE = 0.1
_PERCENTILES = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}


def spread(values: Any) -> dict[str, float] | None:
    """The extremes, median, and 5th and 95th percentiles; None of no values."""
    if not len(values):
        return None
    points = np.percentile(values, list(_PERCENTILES.values()))
    return {name: round(float(point), 2) for name, point in zip(_PERCENTILES, points, strict=True)}


def measure_fit(found: Survey, config: Config) -> tuple[dict[str, Any], list[str]]:
    """Figures for the report, and warnings about them."""
    dataset, resized, lost = found.dataset, [], []
    for image_id, facts in found.images.items():
        scale = image_scale(facts.shape, config)
        resized.append(facts.boxes * scale)
        short, long = np.sort(box_sides(resized[-1]), axis=1).T
        gone = ((short < LEAST_THICKNESS) | (long < LEAST_LENGTH)) & (scale < 1)
        for box, class_id in zip(facts.boxes[gone], facts.class_ids[gone], strict=True):
            y, x = (box[:2] + box[2:]) / 2
            place = f"{dataset.class_names[class_id]} at x={x:.0f}, y={y:.0f}"
            lost.append({"file": dataset.image_name(image_id), "object": place})
    boxes = np.concatenate(resized)
    strides = [stride * config.RPN_ANCHOR_STRIDE for stride in config.BACKBONE_STRIDES]
    ious = best_anchor_iou(boxes, config.RPN_ANCHOR_SCALES, config.RPN_ANCHOR_RATIOS, strides)
    poor = int(np.count_nonzero(ious < POOR_IOU))
    cut = int(np.count_nonzero(box_sides(boxes).max(axis=1) > (crop_size(config) or np.inf)))

    warnings = []
    if poor > _WARN_SHARE * len(boxes):
        warnings.append(
            f"Poor anchor coverage: {poor:,} of {len(boxes):,} objects have no anchor with an IoU "
            f"of {POOR_IOU}. Each still trains on its best anchor. Change RPN_ANCHOR_SCALES and "
            "RPN_ANCHOR_RATIOS, or raise IMAGE_SCALE if they are small."
        )
    if lost:
        warnings.append(
            f"{len(lost):,} of {len(boxes):,} objects are lost to resizing: they shrink to under "
            f"{LEAST_THICKNESS} px thick or {LEAST_LENGTH} px long. To keep them, raise "
            "IMAGE_SCALE and train on crops (TRAIN_CROP_SIZE)."
        )
    if cut > _WARN_SHARE * len(boxes):
        warnings.append(
            f"{cut:,} of {len(boxes):,} objects are longer than a training crop, so training "
            "never sees them whole. Raise TRAIN_CROP_SIZE or lower IMAGE_SCALE."
        )
    coverage = None
    if len(boxes):
        coverage = {
            "covered": round(float(np.mean(ious >= GOOD_IOU)), 4),
            "poor": round(poor / len(boxes), 4),
            "mean_iou": round(float(ious.mean()), 4),
        }
    figures = {
        "resized_object_size": spread(np.sqrt(box_area(boxes))),
        "anchor_coverage": coverage,
        "lost_to_resizing": lost,
    }
    return figures, warnings
