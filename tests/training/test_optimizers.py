import keras
import numpy as np
import pytest

from mrcnn_fpn import Config
from mrcnn_fpn.backend.compiling import Compiled
from mrcnn_fpn.training.optimizers import make_optimizer
from mrcnn_fpn.training.schedule import rate_factor


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("rate", [0.002, 0.02], ids=["adamw", "sgd"])
def test_steps_equal_the_textbook(xla, rate):
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape).astype(np.float32) for shape in ((3, 4), (4,))]
    variables = [keras.Variable(value) for value in values]
    config = Config(WEIGHT_DECAY=0.5, GRADIENT_CLIP_NORM=2.0)
    optimizer = make_optimizer(config, rate, variables, pretrained=[True, False])

    def apply(given):
        optimizer.apply([given["kernel"], given["bias"]], variables)
        return {}

    step = Compiled(apply, xla=xla, varying={}, writes=[*variables, *optimizer.variables])
    first, second = [0.0, 0.0], [0.0, 0.0]
    for count, factor in enumerate([0.1, 1.0, 0.5], 1):
        grads = [rng.normal(size=value.shape).astype(np.float32) for value in values]
        optimizer.factor.assign(factor)
        step({"kernel": grads[0], "bias": grads[1]})
        clip = min(1, 2 / np.sqrt(sum((g**2).sum() for g in grads)))
        for i, g in enumerate(clip * g for g in grads):
            now = rate * factor * (0.2 if i == 0 and rate < 0.003 else 1)
            values[i] = values[i] * (1 - now * 0.5 * (i == 0))
            if rate > 0.003:
                first[i] = 0.9 * first[i] + now * g
                values[i] = values[i] - first[i]
            else:
                first[i], second[i] = 0.9 * first[i] + 0.1 * g, 0.99 * second[i] + 0.01 * g**2
                spread = np.sqrt(second[i] / (1 - 0.99**count))
                values[i] = values[i] - now * first[i] / (1 - 0.9**count) / spread

    for variable, value in zip(variables, values, strict=True):
        np.testing.assert_allclose(variable.numpy(), value, atol=1e-5)


def test_the_rate_warms_up_and_then_falls_to_zero():
    factors = np.array([rate_factor(step / 200, step) for step in range(201)])
    peak = factors.argmax()
    assert (peak, factors[-1]) == (10, 0)
    assert (np.diff(factors[: peak + 1]) > 0).all()
    assert (np.diff(factors[peak:]) < 0).all()
