"""Running one function on several devices and machines, and averaging what it gives.

The variables stay plain, with one copy on each machine; their values go to the devices as inputs.
Detection, saving and the optimiser therefore know nothing of devices.
"""

import json
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import keras
import numpy as np

from mrcnn_fpn import backend
from mrcnn_fpn.backend.compiling import Compiled, Tensors, Varying, has_free_shapes
from mrcnn_fpn.errors import ConfigError, TrainingError
from mrcnn_fpn.ops.types import Tensor

# From a batch for each device of this machine to the mean of a vector over all devices.
Spread = Callable[[Sequence[Tensors]], Tensor]


class Replicas:
    """`count` devices in all. This machine has those numbered `local`; number 0 is the chief's."""

    def __init__(self, count: int, local: range) -> None:
        self.count, self.local = count, local
        self.is_chief, self.is_cluster = 0 in local, len(local) < count

    def spread(
        self,
        function: Callable[[Tensors], Tensor],
        variables: Sequence[keras.Variable],
        *,
        xla: bool,
        varying: Varying,
    ) -> Spread:
        """Compile `function(batch) -> vector`, which reads `variables`. What it assigns is lost."""
        names = [f"variable {index}" for index in range(len(variables))]

        def pure(inputs: Tensors) -> Tensors:
            values = [inputs[name] for name in names]
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return {"vector": function(inputs)}

        run = self._compile(pure, xla, varying)
        return lambda parts: run(parts, {n: v.value for n, v in zip(names, variables, strict=True)})

    def mean(self, numbers: np.ndarray) -> np.ndarray:
        """The mean of a float32 vector over the machines."""
        return numbers

    def _compile(self, pure: Any, xla: bool, varying: Varying) -> Any:
        graph = Compiled(pure, xla=xla, varying=varying)
        return lambda parts, values: graph({**parts[0], **values})["vector"]


class _TensorFlowReplicas(Replicas):
    def __init__(self, count: int) -> None:
        import tensorflow as tf

        if _machines() > 1:
            self._strategy, here = _cluster_strategy(), "cluster"
            found = self._strategy.num_replicas_in_sync
        else:
            devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
            found, here = min(len(devices), count), "machine"
        _require(count, found, here)
        if here == "machine":
            self._strategy = tf.distribute.MirroredStrategy(devices[:count])
        numbers = self._on_each(lambda number: number)
        local = self._strategy.experimental_local_results(numbers)
        super().__init__(count, range(int(local[0]), int(local[-1]) + 1))

    def mean(self, numbers: np.ndarray) -> np.ndarray:
        import tensorflow as tf

        return np.asarray(self._averaging()(self._on_each(lambda _: tf.constant(numbers))))

    def _on_each(self, make: Callable[[int], Any]) -> Any:
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: make(context.replica_id_in_sync_group)
        )

    def _averaging(self) -> Callable[[Any], Tensor]:
        """A graph of its own, as machines must all trace the same collectives in the same order."""
        import tensorflow as tf

        graph = tf.function(lambda each: self._strategy.reduce("mean", each, None), autograph=False)

        def average(each: Any) -> Tensor:
            try:
                return graph(each)
            except tf.errors.OpError as error:
                if not self.is_cluster:
                    raise
                raise TrainingError(
                    "Another machine of the cluster has stopped or cannot be reached. Start the "
                    "same command on all of them again, to go on from the last checkpoint."
                ) from error

        return average

    def _compile(self, pure: Any, xla: bool, varying: Varying) -> Any:
        import tensorflow as tf

        graph, average = Compiled(pure, xla=xla, varying=varying), self._averaging()

        @tf.function(reduce_retracing=has_free_shapes(xla), autograph=False)
        def on_devices(parts: list[Tensors], variables: Tensors) -> Any:
            values = {name: tf.convert_to_tensor(each) for name, each in variables.items()}
            own = self._on_each(lambda number: parts[number - self.local[0]])
            return self._strategy.run(lambda part: graph({**part, **values})["vector"], (own,))

        return lambda parts, values: average(on_devices(list(parts), values))


class _JaxReplicas(Replicas):
    def __init__(self, count: int) -> None:
        devices = keras.distribution.list_devices()
        _require(count, min(len(devices), count), "machine")
        mesh = keras.distribution.DeviceMesh((count,), ["batch"], devices[:count])
        self._mesh = mesh.backend_mesh
        super().__init__(count, range(count))

    def _compile(self, pure: Any, xla: bool, varying: Varying) -> Any:
        import jax

        def on_device(parts: Tensors, values: Tensors) -> Tensor:
            part = {name: rows[0] for name, rows in parts.items()}
            return jax.lax.pmean(pure({**part, **values})["vector"], "batch")

        split, whole = jax.P("batch"), jax.P()
        options = {"in_specs": (split, whole), "out_specs": whole, "check_vma": False}
        graph = jax.jit(jax.shard_map(on_device, mesh=self._mesh, **options))

        def run(parts: Sequence[Tensors], values: Tensors) -> Tensor:
            stacked = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
            values = jax.device_put(values, jax.NamedSharding(self._mesh, whole))
            return graph(stacked, values).addressable_data(0)

        return run


@cache
def replicas(count: int) -> Replicas:
    """The devices that GPU_COUNT means. A cluster has to be joined before any tensor is made."""
    if count == 1:
        return Replicas(1, range(1))
    return (_JaxReplicas if backend.NAME == "jax" else _TensorFlowReplicas)(count)


def require_alone(count: int) -> None:
    """Refuse to train apart, into one folder, on machines that were started as a cluster."""
    if _machines() > 1 and (count == 1 or backend.NAME == "jax"):
        raise ConfigError(
            f"TF_CONFIG names {_machines()} machines. To train on them together, use the "
            "TensorFlow backend and set GPU_COUNT to the number of their devices."
        )


def _machines() -> int:
    cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    return sum(len(cluster.get(job, ())) for job in ("chief", "worker"))


@cache
def _cluster_strategy() -> Any:
    import tensorflow as tf

    return tf.distribute.MultiWorkerMirroredStrategy()


def _require(count: int, found: int, here: str) -> None:
    if found != count:
        raise ConfigError(f"GPU_COUNT is {count}, but this {here} has {found} device(s) to use.")
