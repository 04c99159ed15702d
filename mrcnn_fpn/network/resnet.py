"""ResNets, as the maps C1 to C5. Layers carry Matterport's names."""

import string
from typing import Any, NamedTuple

import keras
from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.layers import Conv, Shape, register
from mrcnn_fpn.ops.types import Tensor

# Fresh residual branches start small, so that a deep network trains without batch statistics.
_BRANCH_GAIN = 0.25


class Depth(NamedTuple):
    blocks: tuple[int, int, int, int]
    bottleneck: bool
    width: int = 64


RESNETS = {
    "tiny": Depth((1, 1, 1, 1), False, 16),
    "resnet18": Depth((2, 2, 2, 2), False),
    "resnet34": Depth((3, 4, 6, 3), False),
    "resnet50": Depth((3, 4, 6, 3), True),
    "resnet101": Depth((3, 4, 23, 3), True),
    "resnet152": Depth((3, 8, 36, 3), True),
}


def block_name(stage: int, index: int) -> str:
    """ "2a", "2b", ...; past "z", the block's number."""
    return f"{stage}{string.ascii_lowercase[index] if index < 26 else f'z{index}'}"


@register
class StemPool(keras.layers.Layer):
    """3×3 max-pooling at stride 2 of values that are not negative."""

    def __init__(self, all_round: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.all_round = all_round

    def call(self, inputs: Tensor) -> Tensor:
        if not self.all_round:
            return ops.max_pool(inputs, 3, 2, "same", "channels_last")
        padded = ops.pad(inputs, [(0, 0), (1, 1), (1, 1), (0, 0)])
        return ops.max_pool(padded, 3, 2, "valid", "channels_last")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        return (batch, *(side and -(-side // 2) for side in sides), channels)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "all_round": self.all_round}


@register
class Residual(keras.layers.Layer):
    """ReLU of a branch plus its shortcut."""

    def call(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        return ops.relu(branch + shortcut)

    def compute_output_shape(self, branch_shape: Shape, shortcut_shape: Shape) -> Shape:
        return branch_shape


def resnet(image: Tensor, name: str, conventions: Conventions, dtype: str) -> list[Tensor]:
    """Symbolic [B, H, W, C] pixels to C1..C5, at strides 4, 4, 8, 16 and 32."""
    depth = RESNETS[name]

    def conv(names: tuple[str, str], *shape: int, **options: Any) -> Conv:
        return Conv(
            *shape,
            name=names[0],
            norm_name=names[1],
            use_bias=conventions.bias_before_norm,
            epsilon=conventions.norm_epsilon,
            dtype=dtype,
            **options,
        )

    def block(inputs: Tensor, label: str, width: int, stride: int) -> Tensor:
        def branch(part: str) -> tuple[str, str]:
            return f"res{label}_branch{part}", f"bn{label}_branch{part}"

        if depth.bottleneck:
            strides = (stride, 1) if conventions.stride_first else (1, stride)
            x = conv(branch("2a"), width, 1, strides[0], relu=True)(inputs)
            x = conv(branch("2b"), width, 3, strides[1], relu=True)(x)
            x = conv(branch("2c"), 4 * width, gain=_BRANCH_GAIN)(x)
        else:
            x = conv(branch("2a"), width, 3, stride, relu=True)(inputs)
            x = conv(branch("2b"), width, 3, gain=_BRANCH_GAIN)(x)
        if stride > 1 or inputs.shape[-1] != x.shape[-1]:
            inputs = conv(branch("1"), x.shape[-1], 1, stride)(inputs)
        return Residual(name=f"res{label}_out", dtype=dtype)(x, inputs)

    x = conv(("conv1", "bn_conv1"), depth.width, 7, 2, relu=True)(image)
    maps = [StemPool(conventions.pool_pads_all_round, name="pool1", dtype=dtype)(x)]
    for stage, blocks in enumerate(depth.blocks, 2):
        x = maps[-1]
        for index in range(blocks):
            stride = 2 if stage > 2 and index == 0 else 1
            x = block(x, block_name(stage, index), depth.width << (stage - 2), stride)
        maps.append(x)
    return maps
