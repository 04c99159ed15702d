"""Matterport's `utils`: `Dataset`, and NumPy functions on boxes, masks and images."""

import os
from pathlib import Path
from typing import Any

from mrcnn_fpn.checkpoints.downloads import download
from mrcnn_fpn.checkpoints.releases import MATTERPORT_COCO, RELEASES
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.matterport import removed
from mrcnn_fpn.matterport.boxes import (
    apply_box_deltas,
    box_refinement,
    compute_iou,
    compute_overlaps,
    denorm_boxes,
    extract_bboxes,
    generate_anchors,
    generate_pyramid_anchors,
    non_max_suppression,
    norm_boxes,
    trim_zeros,
)
from mrcnn_fpn.matterport.resizing import (
    expand_mask,
    minimize_mask,
    resize,
    resize_image,
    resize_mask,
    unmold_mask,
)
from mrcnn_fpn.matterport.scoring import (
    compute_ap,
    compute_ap_range,
    compute_matches,
    compute_overlaps_masks,
    compute_recall,
)

__all__ = [
    "COCO_MODEL_URL",
    "Dataset",
    "apply_box_deltas",
    "box_refinement",
    "compute_ap",
    "compute_ap_range",
    "compute_iou",
    "compute_matches",
    "compute_overlaps",
    "compute_overlaps_masks",
    "compute_recall",
    "denorm_boxes",
    "download_trained_weights",
    "expand_mask",
    "extract_bboxes",
    "generate_anchors",
    "generate_pyramid_anchors",
    "minimize_mask",
    "non_max_suppression",
    "norm_boxes",
    "resize",
    "resize_image",
    "resize_mask",
    "trim_zeros",
    "unmold_mask",
]

COCO_MODEL_URL = RELEASES[MATTERPORT_COCO].url


def download_trained_weights(coco_model_path: str | os.PathLike[str], verbose: int = 1) -> None:
    """Fetch Matterport's `mask_rcnn_coco.h5`. The path appears only once the file is whole."""
    download(RELEASES[MATTERPORT_COCO], Path(coco_model_path), bool(verbose))


def __getattr__(name: str) -> Any:
    removed.refuse(__name__, name)
