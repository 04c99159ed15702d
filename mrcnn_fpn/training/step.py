"""The training step as one compiled graph, and which layers it changes."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from mrcnn_fpn.backend.compiling import Compiled, Tensors, gradients
from mrcnn_fpn.backend.replicas import Replicas
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.batches import Generators
from mrcnn_fpn.errors import ConfigError, TrainingError
from mrcnn_fpn.network.detector import Network, own_weights
from mrcnn_fpn.ops.types import Tensor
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

    Attributes:
        parts: Of each batch's parts, the numbers of those that this machine takes, in order.
    """

    def __init__(
        self,
        network: Network,
        config: Config,
        rate: float,
        pretrained: Collection[str],
        replicas: Replicas,
    ) -> None:
        network.configure(config)
        self._config = config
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

        turns, self._replicas = range(config.GRADIENT_ACCUMULATION), replicas
        self.parts = [turn * replicas.count + device for turn in turns for device in replicas.local]
        self._is_whole = config.BATCH_SIZE == config.IMAGES_PER_GPU
        self._statistics = [v for v in changing if not v.trainable and v.dtype == "float32"]
        # Under float16, the loss's scale is read too.
        scalars = [variable for variable in self.state if not variable.shape]
        self._spread = replicas.spread(
            self._packed, [*everything, *scalars], xla=network.xla, varying=VARYING
        )
        self._apply = Compiled(self._descend_packed, writes=changing + self.state, **options)

    def prepare(self, batch: Batch, rngs: Generators) -> Batch:
        """The loader's `transform`."""
        return self._objective.prepare(batch, rngs)

    def train(self, parts: Sequence[Batch], factor: float) -> dict[str, float]:
        """Update the weights at `factor` times the peak rate; gives the losses before that."""
        self.optimizer.factor.assign(factor)
        with _memory_explained(parts[0]):
            if self._is_whole:
                return _figures(self._train(parts[0]))
            devices, total = len(self._replicas.local), 0
            for first in range(0, len(parts), devices):
                total = total + self._spread(parts[first : first + devices])
            return _figures(self._apply({"mean": total / self._config.GRADIENT_ACCUMULATION}))

    def measure(self, batch: Batch) -> dict[str, float]:
        with _memory_explained(batch):
            return _figures(self._measure(batch))

    def _gradients(self, batch: Tensors) -> tuple[list[Tensor], Tensors]:
        scale = self._applier.scale_loss(ops.ones((), "float32"))

        def forward() -> tuple[Any, Tensors]:
            losses = self._objective(batch, True)
            return losses["loss"] * scale, losses

        found, losses = gradients(forward, self._variables, self._others)
        # A user's backbone may hold layers that nothing reads.
        pairs = zip(found, self._variables, strict=True)
        return [ops.zeros_like(v) if g is None else g for g, v in pairs], losses

    def _descend(self, batch: Tensors) -> Tensors:
        found, losses = self._gradients(batch)
        self._applier.apply(found, self._variables)
        return losses

    def _packed(self, batch: Tensors) -> Tensor:
        """All that is averaged over a batch's parts, as one vector: gradients, batch norm's new
        statistics, and losses."""
        found, losses = self._gradients(batch)
        self._loss_names = list(losses)
        parts = [*found, *(variable.value for variable in self._statistics), *losses.values()]
        return ops.concatenate([ops.reshape(part, (-1,)) for part in parts])

    def _descend_packed(self, inputs: Tensors) -> Tensors:
        variables = self._variables + self._statistics
        *parts, losses = ops.split(
            inputs["mean"], np.cumsum([math.prod(v.shape) for v in variables]).tolist()
        )
        values = [ops.reshape(part, v.shape) for part, v in zip(parts, variables, strict=True)]
        self._applier.apply(values[: len(self._variables)], self._variables)
        for variable, value in zip(self._statistics, values[len(self._variables) :], strict=True):
            variable.assign(value)
        return {name: losses[index] for index, name in enumerate(self._loss_names)}


def _figures(losses: Tensors) -> dict[str, float]:
    return {name: float(value) for name, value in losses.items()}


@contextmanager
def _memory_explained(batch: Batch) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        kind = f"{type(error).__name__} {error}"
        if not re.search("MemoryError|ResourceExhausted|RESOURCE_EXHAUSTED", kind):
            raise
        raise TrainingError(
            f"A batch of shape {batch['images'].shape} does not fit in memory. Lower "
            "IMAGES_PER_GPU and raise GRADIENT_ACCUMULATION to match, or set TRAIN_CROP_SIZE."
        ) from error
