"""Matterport's names that belonged to its TensorFlow 1 graph, and what takes their place."""

from typing import NoReturn

_HOMES = {
    "mrcnn_fpn.feature_pyramid, or a function as BACKBONE": (
        *("resnet_graph", "identity_block", "conv_block"),
    ),
    "keras.layers.BatchNormalization and TRAIN_BN": ("BatchNorm",),
    "the layers in mrcnn_fpn.network.rois": (
        *("ProposalLayer", "PyramidROIAlign", "DetectionLayer", "refine_detections_graph"),
    ),
    "the heads in mrcnn_fpn.network.heads": (
        *("rpn_graph", "build_rpn_model", "fpn_classifier_graph", "build_fpn_mask_graph"),
    ),
    "build_detection_targets": ("DetectionTargetLayer", "detection_targets_graph"),
    "mrcnn_fpn.ops.boxes with xp=keras.ops": (
        *("apply_box_deltas_graph", "clip_boxes_graph", "overlaps_graph", "box_refinement_graph"),
        *("norm_boxes_graph", "denorm_boxes_graph"),
    ),
    "mrcnn_fpn.training.losses and LOSS_WEIGHTS": (
        *("rpn_class_loss_graph", "rpn_bbox_loss_graph", "mrcnn_class_loss_graph"),
        *("mrcnn_bbox_loss_graph", "mrcnn_mask_loss_graph", "smooth_l1_loss"),
    ),
    "parse_image_meta": ("parse_image_meta_graph",),
    "data_generator": ("DataGenerator",),
    "keras.ops.vectorized_map": ("batch_slice",),
    "keras.ops, with a mask for padding": ("log2_graph", "trim_zeros_graph", "batch_pack_graph"),
}
REPLACEMENTS = {name: home for home, names in _HOMES.items() for name in names}


def refuse(module: str, name: str) -> NoReturn:
    """For a module's `__getattr__`."""
    message = f"module {module!r} has no attribute {name!r}"
    if name in REPLACEMENTS:
        message += f". It was part of Matterport's TensorFlow 1 code; use {REPLACEMENTS[name]}."
    raise AttributeError(message)
