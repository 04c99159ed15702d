"""Layers with a kernel. Each holds its batch norm, and folds it in unless that is training."""

import math
import zlib
from typing import Any

import keras
import numpy as np
from keras import ops

from mrcnn_fpn.backend import winograd
from mrcnn_fpn.ops.types import Tensor

Shape = tuple[int | None, ...]
register = keras.saving.register_keras_serializable(package="mrcnn_fpn")


class Affine(keras.layers.Layer):
    """A linear map, then a bias, batch norm and ReLU, each optional.

    Args:
        norm_name: Name of the batch norm; None for none.
        spread: Standard deviation of a fresh kernel; None keeps the signal's variance.
        gain: A fresh batch norm's scale.
    """

    def __init__(
        self,
        units: int,
        *,
        relu: bool = False,
        use_bias: bool = True,
        norm_name: str | None = None,
        epsilon: float = 1e-5,
        spread: float | None = None,
        gain: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.relu, self.use_bias = units, relu, use_bias
        self.norm_name, self.epsilon, self.spread, self.gain = norm_name, epsilon, spread, gain
        self.norm = None
        if norm_name:
            self.norm = keras.layers.BatchNormalization(
                momentum=0.9, epsilon=epsilon, name=norm_name, dtype=self.dtype_policy
            )
            self.norm.trainable = False

    def kernel_shape(self, input_shape: Any) -> tuple[int, ...]:
        raise NotImplementedError

    def linear(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        # Not cast on reading, so that folding happens in float32.
        options = {"initializer": "zeros", "autocast": False}
        self.kernel = self.add_weight(self.kernel_shape(input_shape), name="kernel", **options)
        self.bias = (
            self.add_weight((self.units,), name="bias", **options) if self.use_bias else None
        )
        if self.norm:
            self.norm.build((None,) * (len(input_shape) - 1) + (self.units,))

    @property
    def fan_in(self) -> int:
        return math.prod(self.kernel.shape) // self.units

    def initialise(self, seed: int) -> None:
        """Draw fresh weights, which depend on the seed and the layer's name alone."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        spread = self.spread or math.sqrt((2 if self.relu else 1) / self.fan_in)
        self.kernel.assign(rng.standard_normal(self.kernel.shape, np.float32) * np.float32(spread))
        if self.bias is not None:
            self.bias.assign(np.zeros(self.units, np.float32))
        if self.norm:
            for variable, value in zip(self.norm.weights, (self.gain, 0, 0, 1), strict=True):
                variable.assign(np.full(self.units, value, np.float32))

    def folded(self, training: bool) -> tuple[Tensor, Tensor | None]:
        """The kernel and bias in the compute dtype, with a fixed batch norm folded in."""
        kernel, bias, norm = self.kernel, self.bias, self.norm
        if norm and not (training and norm.trainable):
            scale = norm.gamma * ops.rsqrt(norm.moving_variance + self.epsilon)
            centred = -norm.moving_mean if bias is None else bias - norm.moving_mean
            kernel, bias = kernel * scale, centred * scale + norm.beta
        dtype = self.compute_dtype
        return ops.cast(kernel, dtype), None if bias is None else ops.cast(bias, dtype)

    def finish(self, outputs: Tensor, bias: Tensor | None, training: bool) -> Tensor:
        if bias is not None:
            outputs = ops.add(outputs, bias)
        if self.norm and training and self.norm.trainable:
            outputs = self.norm(outputs, training=True)
        return ops.relu(outputs) if self.relu else outputs

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        kernel, bias = self.folded(training)
        return self.finish(self.linear(inputs, kernel), bias, training)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "relu", "use_bias", "norm_name", "epsilon", "spread", "gain")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@register
class Conv(Affine):
    """A square convolution padded equally all round, on [..., H, W, C]."""

    def __init__(self, units: int, size: int = 1, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.size, self.stride = size, stride

    def kernel_shape(self, input_shape: Any) -> tuple[int, ...]:
        return self.size, self.size, input_shape[-1], self.units

    def linear(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if len(inputs.shape) == 5:
            batch, count, *rest = ops.shape(inputs)
            outputs = self.linear(ops.reshape(inputs, (-1, *rest)), kernel)
            return ops.reshape(outputs, (batch, count, *ops.shape(outputs)[1:]))
        if self.stride == 1 and winograd.suits(kernel):
            return winograd.convolve(inputs, kernel)
        if self.stride == 1:
            return ops.conv(inputs, kernel, padding="same", data_format="channels_last")
        if self.size > 1:
            # "same" would pad unevenly at a stride of 2.
            edge = (self.size // 2, self.size // 2)
            inputs = ops.pad(inputs, [(0, 0), edge, edge, (0, 0)])
        return ops.conv(inputs, kernel, self.stride, data_format="channels_last")

    def on_patches(self, patches: Tensor) -> Tensor:
        """The unpadded convolution of [M, side, side, C] patches."""
        kernel, bias = self.folded(training=False)
        patches = ops.cast(patches, self.compute_dtype)
        if patches.shape[1] > self.size:
            outputs = ops.conv(patches, kernel, data_format="channels_last")
            return self.finish(outputs, bias, training=False)
        rows = ops.reshape(patches, (-1, self.fan_in))
        outputs = ops.matmul(rows, ops.reshape(kernel, (self.fan_in, self.units)))
        return self.finish(outputs, bias, training=False)[:, None, None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (side and -(-side // self.stride) for side in input_shape[-3:-1])
        return (*input_shape[:-3], *sides, self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size, "stride": self.stride}


@register
class Dense(Affine):
    """A dense layer over the last `axes` axes, flattened in order."""

    def __init__(self, units: int, axes: int = 1, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.axes = axes

    def build(self, input_shape: Shape) -> None:
        super().build((None, math.prod(input_shape[-self.axes :])))  # type: ignore[arg-type]

    def kernel_shape(self, input_shape: Any) -> tuple[int, ...]:
        return input_shape[-1], self.units

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        kernel, bias = self.folded(training)
        outputs = ops.matmul(ops.reshape(inputs, (-1, self.fan_in)), kernel)
        leading = ops.shape(inputs)[: -self.axes]
        return ops.reshape(self.finish(outputs, bias, training), (*leading, self.units))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[: -self.axes], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axes": self.axes}


@register
class Deconv(Affine):
    """A 2×2 transposed convolution of stride 2 on [..., H, W, C], as one matrix product."""

    def kernel_shape(self, input_shape: Any) -> tuple[int, ...]:
        return 2, 2, self.units, input_shape[-1]

    @property
    def fan_in(self) -> int:
        return self.kernel.shape[-1]

    def corners(self, inputs: Tensor) -> Tensor:
        """[cells, (2, 2, units) flattened]: each input cell's four outputs, not yet in place."""
        kernel, bias = self.folded(training=False)
        matrix = ops.transpose(ops.reshape(kernel, (4 * self.units, self.fan_in)))
        outputs = ops.matmul(ops.reshape(inputs, (-1, self.fan_in)), matrix)
        return self.finish(outputs, ops.tile(bias, [4]), training=False)

    def call(self, inputs: Tensor) -> Tensor:  # type: ignore[override]
        *leading, rows, columns, _ = ops.shape(inputs)
        placed = place_corners(self.corners(inputs), columns, self.units)
        return ops.reshape(placed, (*leading, 2 * rows, 2 * columns, self.units))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (side and 2 * side for side in input_shape[-3:-1])
        return (*input_shape[:-3], *sides, self.units)


def place_corners(corners: Tensor, columns: int, channels: int) -> Tensor:
    """Reorder values laid out as [..., column, 2, 2, channels] into rows of twice the size."""
    return ops.transpose(ops.reshape(corners, (-1, columns, 2, 2 * channels)), (0, 2, 1, 3))
