"""torchvision's Mask R-CNN and Faster R-CNN, v1 and v2, under our names."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mrcnn_fpn.checkpoints.resnet_names import linear_tensor, norm_tensor, resnet_tensors
from mrcnn_fpn.checkpoints.shapes import implied_settings, required, system_of
from mrcnn_fpn.checkpoints.stored import StoredModel
from mrcnn_fpn.conventions import TORCHVISION
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.messages import some

_STEM, _BODY = "conv1.weight", "backbone.body."
# The defaults of torchvision's constructors, which its files do not hold. Its caps are left out.
_SETTINGS = {
    "IMAGE_RESIZE_MODE": "fit",
    "IMAGE_MIN_DIM": 800,
    "IMAGE_MAX_DIM": 1333,
    "MEAN_PIXEL": [123.675, 116.28, 103.53],
    "STD_PIXEL": [58.395, 57.12, 57.375],
    "RPN_BBOX_STD_DEV": [1.0, 1.0, 1.0, 1.0],
    "BBOX_STD_DEV": [0.1, 0.1, 0.2, 0.2],
    "DETECTION_MIN_CONFIDENCE": 0.05,
    "DETECTION_NMS_THRESHOLD": 0.5,
}
# A module's name, in either spelling, to ours; {n} is the number in it plus the offset.
_LINEAR = (
    (r"backbone\.fpn\.inner_blocks\.(\d)(?:\.0)?", "fpn_c{n}p{n}", 2),
    (r"backbone\.fpn\.layer_blocks\.(\d)(?:\.0)?", "fpn_p{n}", 2),
    (r"rpn\.head\.conv(?:\.0\.0)?", "rpn_conv_shared", 0),
    (r"rpn\.head\.conv\.(\d)\.0", "rpn_conv_shared{n}", 1),
    (r"rpn\.head\.cls_logits", "rpn_class_raw", 0),
    (r"rpn\.head\.bbox_pred", "rpn_bbox_pred", 0),
    (r"roi_heads\.box_head\.fc([67])", "mrcnn_class_conv{n}", -5),
    (r"roi_heads\.box_head\.([0-3])\.0", "mrcnn_class_tower{n}", 1),
    (r"roi_heads\.box_head\.5", "mrcnn_class_conv1", 0),
    (r"roi_heads\.box_predictor\.cls_score", "mrcnn_class_logits", 0),
    (r"roi_heads\.box_predictor\.bbox_pred", "mrcnn_bbox_fc", 0),
    (r"roi_heads\.mask_head\.(\d)\.0", "mrcnn_mask_conv{n}", 1),
    (r"roi_heads\.mask_head\.mask_fcn(\d)", "mrcnn_mask_conv{n}", 0),
    (r"roi_heads\.mask_predictor\.conv5_mask", "mrcnn_mask_deconv", 0),
    (r"roi_heads\.mask_predictor\.mask_fcn_logits", "mrcnn_mask", 0),
)
_NORMS = (
    (r"backbone\.fpn\.inner_blocks\.(\d)\.1", "fpn_c{n}p{n}_bn", 2),
    (r"backbone\.fpn\.layer_blocks\.(\d)\.1", "fpn_p{n}_bn", 2),
    (r"roi_heads\.box_head\.([0-3])\.1", "mrcnn_class_tower{n}_bn", 1),
    (r"roi_heads\.mask_head\.(\d)\.1", "mrcnn_mask_bn{n}", 1),
)


def is_stem(key: str) -> bool:
    """Whether a key can be a ResNet's first kernel, alone or inside a detector."""
    return key.endswith(_STEM)


def import_state_dict(state: Mapping[str, np.ndarray], name: str) -> StoredModel:
    """A detector, or a ResNet to start from. Wrappers' prefixes, such as `module.`, are dropped."""
    stem = min(filter(is_stem, state), key=len, default=None)
    if stem is None:
        found = f"its tensors are {some(list(state), 3)}" if state else "no ResNet was found in it"
        raise WeightsError(
            f"{name} holds another network: {found}. Expected a Mask R-CNN or Faster R-CNN on a "
            "ResNet with FPN, or a ResNet alone."
        )
    is_detector = stem.endswith(_BODY + _STEM)
    prefix = stem.removesuffix(_STEM).removesuffix(_BODY)
    state = {key.removeprefix(prefix): value for key, value in state.items()}
    if is_detector:
        return _detector(state, name)
    backbone, tensors = resnet_tensors(state, name)
    return StoredModel(tensors, {"BACKBONE": backbone}, name=name)


def _detector(state: Mapping[str, np.ndarray], name: str) -> StoredModel:
    body = {key.removeprefix(_BODY): v for key, v in state.items() if key.startswith(_BODY)}
    backbone, tensors = resnet_tensors(body, name)
    unknown = []
    for key, value in state.items():
        module, _, weight = key.rpartition(".")
        if layer := _renamed(module, _NORMS):
            tensors |= norm_tensor(layer, weight, value)
        elif (layer := _renamed(module, _LINEAR)) and weight in ("weight", "bias"):
            tensors |= linear_tensor(layer, weight, value)
        elif not key.startswith(_BODY):
            unknown.append(key)
    if unknown:
        raise WeightsError(
            f"{name} holds another network: torchvision's Mask R-CNN has no {some(unknown, 4)}."
        )

    settings = {**_SETTINGS, "BACKBONE": backbone, **implied_settings(tensors, name)}
    _reorder(tensors, settings["TOP_DOWN_PYRAMID_SIZE"], name)
    conventions = replace(
        TORCHVISION,
        pyramid_norm="fpn_p2_bn/gamma" in tensors,
        rpn_convolutions=sum(bool(re.fullmatch(r"rpn_conv_shared\d?/kernel", k)) for k in tensors),
        box_head="convolutional" if "mrcnn_class_tower1/kernel" in tensors else "dense",
        mask_norm="mrcnn_mask_bn1/gamma" in tensors,
    )
    return StoredModel(tensors, settings, conventions, system_of(tensors), name)


def _renamed(module: str, table: tuple[tuple[str, str, int], ...]) -> str | None:
    for pattern, layer, offset in table:
        if match := re.fullmatch(pattern, module):
            return layer.format(n=int(match[1]) + offset) if match.groups() else layer
    return None


def _reorder(tensors: dict[str, np.ndarray], channels: int, name: str) -> None:
    """Deltas go from x first to y first; the box head's input, from channels first to last."""
    for layer, axes in (("rpn_bbox_pred", 4), ("mrcnn_bbox_fc", 2)):
        for key, rank in ((f"{layer}/kernel", axes), (f"{layer}/bias", 1)):
            value = required(tensors, key, rank, name)
            tensors[key] = value.take(np.arange(value.shape[-1]) ^ 1, axis=-1, mode="clip")
    kernel = tensors["mrcnn_class_conv1/kernel"]
    cells = math.isqrt(len(kernel) // channels) ** 2
    if cells * channels != len(kernel):
        raise WeightsError(f"{name} holds another network: its box head reads no square of cells.")
    by_cell = kernel.reshape(channels, cells, -1).transpose(1, 0, 2)
    tensors["mrcnn_class_conv1/kernel"] = by_cell.reshape(kernel.shape)
