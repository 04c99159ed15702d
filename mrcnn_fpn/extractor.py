"""`feature_pyramid`: FPN with no heads, for use in any Keras model."""

import copy
from collections.abc import Sequence
from typing import Any

from mrcnn_fpn import backend  # noqa: F401  (says what to install if Keras cannot start)

# isort: split
import keras

from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.core import Core
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.inference.preparation import pixel_statistics
from mrcnn_fpn.network.layers import Affine
from mrcnn_fpn.network.trunk import check_stages, strides_of, trunk_on
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.settings.checks import require_known
from mrcnn_fpn.settings.systems import for_system
from mrcnn_fpn.training.adoption import starting_weights

_SHORT_NAMES = {"weights": "WEIGHTS", "width": "TOP_DOWN_PYRAMID_SIZE"}


def feature_pyramid(
    backbone: str | keras.Model | Config | None = None,
    *,
    layers: Sequence[str] | None = None,
    **settings: Any,
) -> keras.Model:
    """A Keras model from [B, H, W, C] images to a dict of maps, "P2" to "P6".

    Args:
        backbone: A name such as "resnet18" or a `Config`, for pixels from 0 to 255. Or any
            functional Keras model, which keeps its weights and takes the input that it always did.
        layers: In a Keras model, the layers that give C2 to C5. Default: the last at each stride.
        settings: Any setting, such as PYRAMID. `weights` stands for WEIGHTS ("imagenet", None or a
            saved model, whose trained pyramid is then used) and `width` for TOP_DOWN_PYRAMID_SIZE.
    """
    settings = {_SHORT_NAMES.get(name, name): value for name, value in settings.items()}
    config = copy.copy(backbone) if isinstance(backbone, Config) else Config()
    if not isinstance(backbone, Config | keras.Model | None):
        settings["BACKBONE"] = backbone
    for name, value in settings.items():
        require_known(name)
        setattr(config, name, value)
    if config.PRECISION == "auto":  # The user's own layers expect float32.
        config.PRECISION = "float32"
    config.validate()
    if isinstance(backbone, keras.Model):
        return _on_keras_model(backbone, layers, config)
    if layers is not None:
        raise ConfigError("layers names the layers of a Keras model, and the backbone is none.")
    return _on_own_backbone(config)


def _on_own_backbone(config: Config) -> keras.Model:
    core = Core(for_system(config, "RPN"), "RPN")
    if stored := starting_weights(core.config):
        core.load(stored, fine_tuning=True)
    network = core.network
    network.initialise_unset(config.SEED)
    mean, spread = pixel_statistics(core.config)
    image = keras.Input(network.image.shape[1:], name="image")
    scale = keras.layers.Rescaling((1 / spread).tolist(), (-mean / spread).tolist(), name="mold")
    maps = keras.tree.flatten(network.trunk(scale(image)))
    return _by_level(image, network.levels, maps)


def _on_keras_model(
    model: keras.Model, layers: Sequence[str] | None, config: Config
) -> keras.Model:
    if config.is_fixed("WEIGHTS") and config.WEIGHTS is not None:
        raise ConfigError("A Keras backbone keeps its own weights: leave weights unset.")
    if len(getattr(model, "inputs", None) or ()) != 1:
        raise ConfigError("The backbone must be a built functional model with one input.")
    image = model.inputs[0]
    stages = _last_at_each_stride(model) if layers is None else _outputs(model, layers)
    check_stages(image, stages, "The backbone's")
    dtype = "float32" if config.PRECISION == "float32" else f"mixed_{config.PRECISION}"
    trunk = trunk_on(image, stages, config, Conventions(), dtype)
    theirs = {id(layer) for layer in model._flatten_layers()}
    for layer in trunk.model.layers:
        if isinstance(layer, Affine) and id(layer) not in theirs:
            layer.initialise(config.SEED)
    return _by_level(image, trunk.levels, trunk.outputs)


def _by_level(image: Tensor, levels: Sequence[int], maps: Sequence[Tensor]) -> keras.Model:
    outputs = {f"P{level}": tensor for level, tensor in zip(levels, maps, strict=True)}
    return keras.Model(image, outputs, name="feature_pyramid")


def _outputs(model: keras.Model, names: Sequence[str]) -> list[Tensor]:
    known = {layer.name: layer for layer in model.layers}
    if len(names) != 4 or not set(names) <= set(known):
        raise ConfigError(f"layers must name four layers of {model.name}; got {names!r}.")
    return [known[name].output for name in names]


def _last_at_each_stride(model: keras.Model) -> list[Tensor]:
    outputs = [layer.output for layer in model.layers]
    maps = [x for x in outputs if isinstance(x, keras.KerasTensor) and len(x.shape) == 4]
    last = dict(zip(strides_of(model.inputs[0], maps), maps, strict=True))
    if missing := [stride for stride in (4, 8, 16, 32) if stride not in last]:
        raise ConfigError(
            f"{model.name} has no map at stride {missing[0]}. A pyramid needs strides 4, 8, 16 and "
            '32, from convolutions with "same" padding.'
        )
    return [last[stride] for stride in (4, 8, 16, 32)]
