"""Keras's Adam and SGD, with a schedule, a rate for each variable, and decoupled weight decay."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from mrcnn_fpn.backend import kernels
from mrcnn_fpn.config import Config
from mrcnn_fpn.ops.types import Tensor

# Adam is unstable at the rates that SGD needs.
_HIGHEST_ADAM_RATE = 0.003


class _Scheduled(keras.optimizers.Optimizer):
    """Steps at `learning_rate` × `factor` × the variable's share.

    The schedule moves `factor` alone, which leaves `learning_rate` to Keras callbacks.
    """

    def prepare(
        self, variables: Sequence[keras.Variable], shares: Sequence[float], decay: float
    ) -> None:
        self.factor = self.add_variable((), "ones", "float32", name="factor")
        self._shares, self._decay = tuple(shares), decay
        self.build(variables)

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = learning_rate * self.factor * self._shares[self._get_variable_index(variable)]
        if self._decay and len(variable.shape) > 1:
            self.assign(variable, variable * (1 - rate * self._decay))
        self.descend(gradient, variable, rate)

    def descend(self, gradient: Tensor, variable: Any, rate: Tensor) -> None:
        super().update_step(gradient, variable, rate)


class SGD(_Scheduled, keras.optimizers.SGD):
    pass


class AdamW(_Scheduled, keras.optimizers.Adam):
    def descend(self, gradient: Tensor, variable: Any, rate: Tensor) -> None:
        if not kernels.in_use():
            return super().descend(gradient, variable, rate)
        index, step = self._get_variable_index(variable), ops.cast(self.iterations + 1, "float32")
        rate = rate * ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        moments, betas = (
            (self._momentums[index], self._velocities[index]),
            (self.beta_1, self.beta_2),
        )
        return kernels.adam_update(variable, moments, gradient, rate, betas, self.epsilon)


def make_optimizer(
    config: Config, rate: float, variables: Sequence[keras.Variable], pretrained: Sequence[bool]
) -> _Scheduled:
    """The optimiser that `config` asks for, built on `variables`, some of them `pretrained`."""
    options = {"learning_rate": rate, "global_clipnorm": config.GRADIENT_CLIP_NORM}
    momentum, share = config.LEARNING_MOMENTUM, 1.0
    optimizer: _Scheduled
    if config.OPTIMIZER == "sgd" or (config.OPTIMIZER == "auto" and rate > _HIGHEST_ADAM_RATE):
        optimizer = SGD(momentum=momentum, **options)
    else:
        optimizer = AdamW(beta_1=momentum, beta_2=0.99, epsilon=1e-8, **options)
        share = config.PRETRAINED_RATE_FACTOR
    optimizer.prepare(variables, [share if old else 1.0 for old in pretrained], config.WEIGHT_DECAY)
    return optimizer
