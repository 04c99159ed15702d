"""The settings that the shapes of another library's weights imply."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.errors import WeightsError

_USUAL_RATIOS = (0.5, 1, 2)


def required(tensors: Mapping[str, np.ndarray], key: str, axes: int, name: str) -> np.ndarray:
    """A tensor with this many axes, which the file `name` must have."""
    if key not in tensors:
        raise WeightsError(f"{name} is incomplete or holds another network: it lacks {key}.")
    if tensors[key].ndim != axes or not tensors[key].size:
        raise WeightsError(f"{name} holds another network: {key} is {tensors[key].shape}.")
    return tensors[key]


def implied_settings(tensors: Mapping[str, np.ndarray], name: str) -> dict[str, Any]:
    """From a whole detector's tensors, under our names."""

    def kernel(layer: str, axes: int = 4) -> tuple[int, ...]:
        return required(tensors, f"{layer}/kernel", axes, name).shape

    pyramid, (pooled, hidden) = kernel("fpn_p2")[3], kernel("mrcnn_class_conv1", 2)
    settings: dict[str, Any] = {
        "NUM_CLASSES": kernel("mrcnn_class_logits", 2)[1],
        "IMAGE_CHANNEL_COUNT": kernel("conv1")[2],
        "TOP_DOWN_PYRAMID_SIZE": pyramid,
        "RPN_HEAD_SIZE": kernel("rpn_conv_shared")[3],
        "FPN_CLASSIF_FC_LAYERS_SIZE": hidden,
        "POOL_SIZE": math.isqrt(pooled // pyramid),
    }
    if kernel("rpn_class_raw")[3] == len(_USUAL_RATIOS):
        settings["RPN_ANCHOR_RATIOS"] = list(_USUAL_RATIOS)
    if has_masks(tensors):
        settings["MASK_HEAD_SIZE"] = kernel("mrcnn_mask_conv1")[3]
        doublings = sum(
            key.startswith("mrcnn_mask_deconv") and key.endswith("/kernel") for key in tensors
        )
        if doublings > 1:
            settings["MASK_SHAPE"] = [Config.MASK_POOL_SIZE << doublings] * 2
    return settings


def has_masks(tensors: Mapping[str, np.ndarray]) -> bool:
    return any(key.startswith("mrcnn_mask") for key in tensors)


def system_of(tensors: Mapping[str, np.ndarray]) -> str:
    return "MaskRCNN" if has_masks(tensors) else "FasterRCNN"
