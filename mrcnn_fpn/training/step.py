"""The training step as one compiled graph, and which layers it changes."""

import re
from collections.abc import Collection
from typing import Any

import keras
import numpy as np
from keras import ops

from mrcnn_fpn.backend.compiling import Compiled, Tensors, gradients
from mrcnn_fpn.config import Config
from mrcnn_fpn.errors import ConfigError, TrainingError
from mrcnn_fpn.network.detector import Network, own_weights
from mrcnn_fpn.training.anchor_targets import Batch
from mrcnn_fpn.training.objective import VARYING, Objective
from mrcnn_fpn.training.optimizers import make_optimizer

_HEADS = r"mrcnn_.*|rpn_.*|fpn_.*|segment_.*"
LAYER_GROUPS = {
    "heads": _HEADS,
    "3+": rf"(res|bn)[345].*|{_HEADS}",
    "4+": rf"(res|bn)[45].*|{_HEADS}",
    "5+": rf"(res|bn)5.*|{_HEADS}",
    "all": r".*",
}


def select_layers(network: Network, layers: str, train_bn: bool | None) -> list[str]:
    """Make the layers that a group's name or a regular expression picks the only trainable ones."""
    try:
        pattern = re.compile(LAYER_GROUPS.get(layers, layers))
    except re.error as error:
        raise ConfigError(f"layers={layers!r} is not a regular expression: {error}.") from None

    def picked(layer: keras.Layer) -> bool:
        is_norm = isinstance(layer, keras.layers.BatchNormalization)
        return bool(pattern.fullmatch(layer.name)) and not (is_norm and train_bn is False)

    chosen = [name for name, layer in network.layers.items() if picked(layer)]
    if not chosen:
        raise ConfigError(
            f"layers={layers!r} matches no layer. Use one of {', '.join(LAYER_GROUPS)}, or a "
            "regular expression for whole layer names."
        )
    # A layer passes its flag on to those it holds, which come later in this order.
    for name, layer in network.layers.items():
        layer.trainable = name in chosen
    return chosen


class Step:
    """Trains the network's trainable layers on one batch at a time.

    Args:
        rate: The peak learning rate.
        pretrained: Names of the layers that learn at the slower rate.
    """

    def __init__(
        self, network: Network, config: Config, rate: float, pretrained: Collection[str]
    ) -> None:
        network.configure(config)
        self._network, self._config = network, config
        self._objective = Objective(network, config)
        owned = [
            (name, variable)
            for name, layer in network.layers.items()
            if layer.trainable
            for variable in own_weights(layer)
        ]
        self._variables = [variable for _, variable in owned if variable.trainable]
        slow = [name in pretrained for name, variable in owned if variable.trainable]
        self.optimizer = self._applier = make_optimizer(config, rate, self._variables, slow)
        if network.precision == "float16":
            self._applier = keras.optimizers.LossScaleOptimizer(self.optimizer)
            self._applier.build(self._variables)
        self.state = list(self._applier.variables)

        trained, everything = (
            {id(variable) for variable in self._variables},
            network.model.variables,
        )
        self._others = [variable for variable in everything if id(variable) not in trained]
        options: dict[str, Any] = {"xla": network.xla, "varying": VARYING, "reads": everything}
        changing = [variable for _, variable in owned]
        self._train = Compiled(self._descend, writes=changing + self.state, **options)
        self._measure = Compiled(lambda batch: self._objective(batch, False), **options)

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """The loader's `transform`."""
        return self._objective.prepare(batch, rng)

    def train(self, batch: Batch, factor: float) -> dict[str, float]:
        """Update the weights at `factor` times the peak rate; gives the losses before that."""
        self.optimizer.factor.assign(factor)
        return _figures(self._train, batch)

    def measure(self, batch: Batch) -> dict[str, float]:
        return _figures(self._measure, batch)

    def _descend(self, batch: Tensors) -> Tensors:
        scale = self._applier.scale_loss(ops.ones((), "float32"))

        def forward() -> tuple[Any, Tensors]:
            losses = self._objective(batch, True)
            return losses["loss"] * scale, losses

        found, losses = gradients(forward, self._variables, self._others)
        # A user's backbone may hold layers that nothing reads.
        pairs = zip(found, self._variables, strict=True)
        self._applier.apply(
            [ops.zeros_like(v) if g is None else g for g, v in pairs], self._variables
        )
        return losses


def _figures(function: Compiled, batch: Batch) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in function(batch).items()}
    except Exception as error:
        kind = f"{type(error).__name__} {error}"
        if not re.search("MemoryError|ResourceExhausted|RESOURCE_EXHAUSTED", kind):
            raise
        raise TrainingError(
            f"A batch of shape {batch['images'].shape} does not fit in memory. Lower "
            "IMAGES_PER_GPU, or set TRAIN_CROP_SIZE."
        ) from error
