"""`Trunk`: a backbone and the pyramid on it, from images to the maps that heads read."""

from collections.abc import Sequence
from typing import NamedTuple

import keras

from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.network.pyramid import Pyramid
from mrcnn_fpn.network.resnet import resnet
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.settings.systems import SINGLE_LEVEL

_PROBE_SIDE = 256


class Trunk(NamedTuple):
    """The symbolic maps of one backbone and pyramid.

    Attributes:
        model: From images to `outputs`, the maps that heads read, one for each of `levels`.
        maps: Those and the maps before them, by name.
        stage5: Where the trunk ends at C4, the rest of the backbone, from C4 to C5.
    """

    model: keras.Model
    outputs: list[Tensor]
    levels: tuple[int, ...]
    maps: dict[str, Tensor]
    stage5: keras.Model | None = None


def build_trunk(
    image: Tensor, config: Config, conventions: Conventions, dtype: str, name: str = "trunk"
) -> Trunk:
    """On the backbone that BACKBONE asks for."""
    stages = _backbone(image, config, conventions, dtype)
    return trunk_on(image, stages, config, conventions, dtype, name)


def trunk_on(
    image: Tensor,
    stages: Sequence[Tensor],
    config: Config,
    conventions: Conventions,
    dtype: str,
    name: str = "trunk",
) -> Trunk:
    """The trunk that PYRAMID asks for, on the symbolic C2..C5 of `image`."""
    kind, stage5 = config.PYRAMID, None
    levels = (SINGLE_LEVEL[kind],) if kind in SINGLE_LEVEL else (2, 3, 4, 5, 6)
    maps = {f"C{level}": stage for level, stage in enumerate(stages, 2)}
    pyramid = Pyramid(
        config.TOP_DOWN_PYRAMID_SIZE,
        config.PYRAMID_MERGE,
        config.PYRAMID_OUTPUT,
        conventions,
        dtype,
    )
    if kind == "image":
        maps = pyramid.of_images(image, keras.Model(image, maps["C4"], name="backbone"))
    elif kind == "c4":
        stage5 = keras.Model(maps["C4"], maps.pop("C5"), name="stage5")
    elif kind != "c5":
        maps |= pyramid.of_stages(
            stages, levels, top_down=kind != "no_top_down", lateral=kind != "no_lateral"
        )
    letter = "C" if kind in ("c4", "c5") else "P"
    outputs = [maps[f"{letter}{level}"] for level in levels]
    return Trunk(keras.Model(image, outputs, name=name), outputs, levels, maps, stage5)


def strides_of(image: Tensor, maps: Sequence[Tensor]) -> list[float]:
    """The stride of each symbolic [B, h, w, C] map. Only one padded all round has a whole one."""
    side = image.shape[1] or _PROBE_SIDE
    if image.shape[1] is None:
        probe = keras.KerasTensor((1, side, image.shape[2] or side, image.shape[3]))
        maps = keras.tree.flatten(keras.Model(image, list(maps)).compute_output_spec(probe))
    rounded = {-(-side // 2**power): 2**power for power in range(7, -1, -1)}
    return [rounded.get(level.shape[1], side / level.shape[1]) for level in maps]


def check_stages(image: Tensor, stages: Sequence[Tensor], origin: str) -> None:
    if (strides := strides_of(image, stages)) != [4, 8, 16, 32]:
        raise ConfigError(f"{origin} C2 to C5 must have strides 4, 8, 16 and 32; got {strides}.")


def _backbone(image: Tensor, config: Config, conventions: Conventions, dtype: str) -> list[Tensor]:
    """C2 to C5."""
    if isinstance(config.BACKBONE, str):
        return resnet(image, config.BACKBONE, conventions, dtype)[1:]
    stages = config.BACKBONE(image, stage5=True, train_bn=config.TRAIN_BN)
    if not isinstance(stages, list | tuple) or len(stages) != 5:
        raise ConfigError("A BACKBONE function must return the five maps C1 to C5.")
    check_stages(image, stages[1:], "BACKBONE's")
    return list(stages[1:])
