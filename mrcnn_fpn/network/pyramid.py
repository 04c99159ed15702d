"""The feature pyramid (FPN, section 3), and its ablations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.network.layers import Conv, Shape, register
from mrcnn_fpn.network.resnet import Residual
from mrcnn_fpn.ops.types import Tensor


@register
class Upsample(keras.layers.Layer):
    """Nearest-neighbour doubling, cut to the size of a finer map.

    Written as copies, because the gradient of nearest resizing has lacked an XLA kernel.
    """

    def call(self, coarse: Tensor, fine: Tensor) -> Tensor:
        batch, rows, columns, channels = ops.shape(coarse)
        wide = ops.reshape(ops.concatenate([coarse] * 2, axis=-1), (batch, rows, -1))
        doubled = ops.reshape(
            ops.concatenate([wide] * 2, axis=-1), (batch, 2 * rows, 2 * columns, channels)
        )
        # Only sizes are read from `fine`.
        _, height, width, _ = ops.shape(fine)
        return ops.slice(doubled, (0, 0, 0, 0), (batch, height, width, channels))

    def compute_output_shape(self, coarse_shape: Shape, fine_shape: Shape) -> Shape:
        return (*fine_shape[:3], coarse_shape[-1])


@register
class Subsample(keras.layers.Layer):
    """Every second row and column."""

    def call(self, inputs: Tensor) -> Tensor:
        return inputs[:, ::2, ::2]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        return (batch, *(side and -(-side // 2) for side in sides), channels)


@register
class Rescale(keras.layers.Layer):
    """Images at twice their size, bilinearly, or at half, by averaging."""

    def __init__(self, larger: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.larger = larger

    def call(self, images: Tensor) -> Tensor:
        if not self.larger:
            return ops.average_pool(images, 2, 2, "same", "channels_last")
        for _ in range(2):
            batch, rows, columns, channels = ops.shape(images)
            edged = ops.concatenate([images[:, :1], images, images[:, -1:]], axis=1)
            pairs = [0.75 * images + 0.25 * beside for beside in (edged[:, :-2], edged[:, 2:])]
            images = ops.reshape(ops.stack(pairs, axis=2), (batch, 2 * rows, columns, channels))
            images = ops.transpose(images, (0, 2, 1, 3))
        return images

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        sides = [side and (2 * side if self.larger else -(-side // 2)) for side in sides]
        return (batch, *sides, channels)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "larger": self.larger}


@dataclass(frozen=True)
class Pyramid:
    """Makes symbolic maps of `width` channels. `merge` and `output` are as in `Config`."""

    width: int
    merge: str
    output: str
    conventions: Conventions
    dtype: str

    def of_stages(
        self, stages: Sequence[Tensor], levels: Sequence[int], *, top_down: bool, lateral: bool
    ) -> dict[str, Tensor]:
        """C2..C5 to P`levels`, with the terms of each merge as `lateral{k}` and `top_down{k}`."""
        named: dict[str, Tensor] = {}
        merged = None
        for level in (5, 4, 3, 2):
            stage, terms = stages[level - 2], {}
            if lateral or merged is None:
                terms[f"lateral{level}"] = self._conv(f"fpn_c{level}p{level}", 1)(stage)
            if top_down and merged is not None:
                upsample = Upsample(name=f"fpn_p{level + 1}upsampled", dtype=self.dtype)
                terms[f"top_down{level}"] = upsample(merged, terms.get(f"lateral{level}", stage))
            named |= terms
            merged = self._merged(list(terms.values()), f"fpn_p{level}")
            if level in levels:
                named[f"P{level}"] = self._output_block(f"fpn_p{level}")(merged)
        if 6 in levels:
            named["P6"] = Subsample(name="fpn_p6", dtype=self.dtype)(named["P5"])
        return named

    def of_images(self, image: Tensor, to_c4: keras.Model) -> dict[str, Tensor]:
        """The featurized image pyramid (FPN, Fig. 1a): Pk is C4 of the image at 2^(4 - k) times."""
        copies = {4: image}
        for level, source in ((3, 4), (2, 3), (5, 4), (6, 5)):
            rescale = Rescale(level < source, name=f"image_for_p{level}", dtype="float32")
            copies[level] = rescale(copies[source])
        narrow, finish = self._conv("fpn_c4p4", 1), self._output_block("fpn_p4")
        return {f"P{level}": finish(narrow(to_c4(copies[level]))) for level in sorted(copies)}

    def _conv(self, name: str, size: int, **options: Any) -> Conv:
        rules = self.conventions
        if rules.pyramid_norm:
            options |= {"norm_name": f"{name}_bn", "use_bias": rules.bias_before_norm}
        return Conv(
            self.width, size, name=name, epsilon=rules.norm_epsilon, dtype=self.dtype, **options
        )

    def _merged(self, terms: list[Tensor], name: str) -> Tensor:
        if len(terms) == 1:
            return terms[0]
        if self.merge == "sum":
            return keras.layers.Add(name=f"{name}add", dtype=self.dtype)(terms)
        joined = keras.layers.Concatenate(name=f"{name}concat", dtype=self.dtype)(terms)
        return self._conv(f"{name}merge", 1)(joined)

    def _output_block(self, name: str) -> Callable[[Tensor], Tensor]:
        if self.output == "none":
            return lambda merged: merged
        first = self._conv(name, 3, relu=self.output != "conv")
        if self.output != "residual":
            return first
        second = self._conv(f"{name}b", 3, spread=0.01)
        join = Residual(name=f"{name}out", dtype=self.dtype)
        return lambda merged: join(second(first(merged)), merged)
