"""ResNets saved from PyTorch, by timm or inside a torchvision detector, under our names."""

import re
from collections.abc import Mapping

import numpy as np

from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.network.resnet import RESNETS, block_name

_NORM_WEIGHTS = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
_BLOCK = re.compile(r"layer([1-4])\.(\d+)\.(?:(conv|bn)([123])|downsample\.([01]))")


def norm_tensor(layer: str, weight: str, value: np.ndarray) -> dict[str, np.ndarray]:
    """One of a PyTorch batch norm's tensors under our name; nothing for its step counter."""
    return {f"{layer}/{_NORM_WEIGHTS[weight]}": value} if weight in _NORM_WEIGHTS else {}


def linear_tensor(layer: str, weight: str, value: np.ndarray) -> dict[str, np.ndarray]:
    """A PyTorch convolution's or dense layer's kernel or bias, in Keras's order."""
    if weight == "bias":
        return {f"{layer}/bias": value}
    return {f"{layer}/kernel": value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T}


def resnet_tensors(state: Mapping[str, np.ndarray], name: str) -> tuple[str, dict[str, np.ndarray]]:
    """The BACKBONE that a state dict holds, and its tensors. A classifier is left out."""
    tensors: dict[str, np.ndarray] = {}
    blocks, bottleneck = [0, 0, 0, 0], False
    for key, value in state.items():
        module, _, weight = key.rpartition(".")
        if match := _BLOCK.fullmatch(module):
            stage, index = int(match[1]), int(match[2])
            blocks[stage - 1] = max(blocks[stage - 1], index + 1)
            bottleneck |= match[4] == "3"
            branch = f"2{'abc'[int(match[4]) - 1]}" if match[4] else "1"
            is_norm = match[3] == "bn" or match[5] == "1"
            layer = f"{'bn' if is_norm else 'res'}{block_name(stage + 1, index)}_branch{branch}"
        elif module in ("conv1", "bn1"):
            is_norm, layer = module == "bn1", "bn_conv1" if module == "bn1" else "conv1"
        elif module == "fc":
            continue
        else:
            raise WeightsError(f"{name} holds another network: a ResNet has no tensor {key!r}.")
        tensors |= (norm_tensor if is_norm else linear_tensor)(layer, weight, value)
    for backbone, depth in RESNETS.items():
        if depth[:2] == (tuple(blocks), bottleneck):
            return backbone, tensors
    raise WeightsError(f"{name} holds a ResNet with {blocks} blocks, which is no known BACKBONE.")
