"""Weights of matterport/Mask_RCNN. Its layer names are ours; a few kernels change shape."""

import re
from collections.abc import Mapping

import numpy as np

from mrcnn_fpn.checkpoints.shapes import implied_settings, required, system_of
from mrcnn_fpn.checkpoints.stored import StoredModel
from mrcnn_fpn.conventions import MATTERPORT
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.messages import some
from mrcnn_fpn.network.detector import HEAD_PREFIXES

_ONLY_IN_RESNET101 = re.compile(r"(res|bn)4[g-w]_.*")
_EPOCH_FILE = re.compile(r"mask_rcnn_[^/\\]*_(\d{4,})\.h5$")


def import_matterport(found: Mapping[str, np.ndarray], name: str) -> StoredModel:
    """A detector, or the Keras ResNet-50 that Matterport's library starts from.

    Whatever else its `Config` held is not in the file, and stays the user's to set.
    """
    if not {"conv1/kernel", "res2a_branch2c/kernel"} <= found.keys():
        layers = list(dict.fromkeys(key.partition("/")[0] for key in found))
        raise WeightsError(
            f"{name} holds another network: it lacks Matterport's conv1 or res2a_branch2c, and "
            f"has {some(layers, 4) or 'no weights'}."
        )
    tensors = {key: value for key, value in found.items() if not key.startswith("fc1000/")}
    is_deep = any(map(_ONLY_IN_RESNET101.fullmatch, tensors))
    settings = {"BACKBONE": "resnet101" if is_deep else "resnet50", "STD_PIXEL": 1.0}
    if not any(key.startswith(HEAD_PREFIXES) for key in tensors):
        return StoredModel(tensors, settings, MATTERPORT, name=name)

    # A softmax over (background, object) is the sigmoid of their difference.
    anchors = len(required(tensors, "rpn_bbox_pred/bias", 1, name)) // 4
    for key, axes in (("rpn_class_raw/kernel", 4), ("rpn_class_raw/bias", 1)):
        pairs = required(tensors, key, axes, name)
        if pairs.shape[-1] != 2 * anchors:
            raise WeightsError(f"{name} holds another network: {key} is {pairs.shape}.")
        tensors[key] = pairs[..., 1::2] - pairs[..., ::2]
    # Its dense layers are convolutions over the whole RoI.
    for key in ("mrcnn_class_conv1/kernel", "mrcnn_class_conv2/kernel"):
        kernel = required(tensors, key, 4, name)
        tensors[key] = kernel.reshape(-1, kernel.shape[-1])
    settings |= implied_settings(tensors, name)
    numbered = _EPOCH_FILE.search(name)
    epoch = int(numbered[1]) if numbered else 0
    return StoredModel(tensors, settings, MATTERPORT, system_of(tensors), name, epoch=epoch)
