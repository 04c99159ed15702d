"""The functions of Matterport's `model` module, which `mrcnn_fpn.model` hands out too."""

from mrcnn_fpn.matterport.feeding import data_generator, load_image_gt
from mrcnn_fpn.matterport.molding import (
    compose_image_meta,
    compute_backbone_shapes,
    log,
    mold_image,
    parse_image_meta,
    unmold_image,
)
from mrcnn_fpn.matterport.targets import (
    build_detection_targets,
    build_rpn_targets,
    generate_random_rois,
)

__all__ = [
    "build_detection_targets",
    "build_rpn_targets",
    "compose_image_meta",
    "compute_backbone_shapes",
    "data_generator",
    "generate_random_rois",
    "load_image_gt",
    "log",
    "mold_image",
    "parse_image_meta",
    "unmold_image",
]
