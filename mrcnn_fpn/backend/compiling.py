"""Turning a function of tensors into a compiled one."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import keras

from mrcnn_fpn import backend
from mrcnn_fpn.backend import kernels
from mrcnn_fpn.backend.devices import gpu_count
from mrcnn_fpn.ops.types import Tensor

Tensors = dict[str, Tensor]
# The axes of each input whose size changes from call to call.
Varying = Mapping[str, Sequence[int]]

# Tracing calls Keras layers, which are not made to be traced from two threads at once.
_TRACING = threading.RLock()


def has_free_shapes(xla: bool) -> bool:
    """Whether one graph serves every shape: TensorFlow on a CPU. Elsewhere each shape compiles."""
    return backend.NAME == "tensorflow" and not xla and not gpu_count()


class Compiled:
    """`function(inputs, **constants) -> outputs`, compiled once for each kind of call.

    Args:
        function: From a dict of tensors to a dict of tensors.
        reads: The Keras variables that it uses; their current values apply at each call.
        writes: Those that it also assigns to.
    """

    def __init__(
        self,
        function: Callable[..., Tensors],
        *,
        xla: bool,
        varying: Varying,
        reads: Sequence[keras.Variable] = (),
        writes: Sequence[keras.Variable] = (),
    ) -> None:
        self._function, self._xla = function, xla
        self._varying = varying if has_free_shapes(xla) else {}
        written = {id(variable) for variable in writes}
        self._reads = [variable for variable in reads if id(variable) not in written]
        self._writes = list(writes)
        self._graphs: dict[Any, Callable[[Tensors], Tensors]] = {}

    @property
    def compilations(self) -> int:
        return len(self._graphs)

    def __call__(self, inputs: Tensors, **constants: Any) -> Tensors:
        signature = {
            name: (self._shape(name, value.shape), keras.backend.standardize_dtype(value.dtype))
            for name, value in inputs.items()
        }
        key = (tuple(signature.items()), tuple(constants.items()))
        if key not in self._graphs:
            with _TRACING:
                if key not in self._graphs:
                    trace = self._trace_jax if backend.NAME == "jax" else self._trace_tensorflow
                    self._graphs[key] = trace(partial(self._function, **constants), signature)
        return self._graphs[key](inputs)

    def _shape(self, name: str, shape: Sequence[int]) -> tuple[int | None, ...]:
        free = self._varying.get(name, ())
        return tuple(None if axis in free else int(size) for axis, size in enumerate(shape))

    def _trace_tensorflow(self, function: Any, signature: dict[str, Any]) -> Any:
        import tensorflow as tf

        specs = {name: tf.TensorSpec(*kind) for name, kind in signature.items()}
        graph = tf.function(lambda inputs: function(inputs), jit_compile=self._xla, autograph=False)
        with kernels.enabled(has_free_shapes(self._xla)):
            traced = graph.get_concrete_function(specs)
        return lambda inputs: traced({k: tf.convert_to_tensor(v) for k, v in inputs.items()})

    def _trace_jax(self, function: Any, signature: dict[str, Any]) -> Any:
        import jax

        def pure(written: list[Tensor], read: list[Tensor], inputs: Tensors) -> Any:
            state = zip(self._writes + self._reads, written + read, strict=True)
            with keras.StatelessScope(list(state)) as scope:
                outputs = function(inputs)
            return [scope.get_current_value(variable) for variable in self._writes], outputs

        def state() -> tuple[list[Tensor], list[Tensor]]:
            return [v.value for v in self._writes], [v.value for v in self._reads]

        specs = {name: jax.ShapeDtypeStruct(*kind) for name, kind in signature.items()}
        compiled = jax.jit(pure).lower(*state(), specs).compile()

        def run(inputs: Tensors) -> Tensors:
            written, outputs = compiled(*state(), inputs)
            for variable, value in zip(self._writes, written, strict=True):
                variable.assign(value)
            return outputs

        return run


def gradients(
    function: Callable[[], tuple[Tensor, Tensors]],
    variables: Sequence[keras.Variable],
    state: Sequence[keras.Variable],
) -> tuple[list[Tensor | None], Tensors]:
    """Differentiate `function() -> (loss, figures)` inside a `Compiled` function.

    Args:
        variables: What to differentiate with respect to.
        state: Every other variable that `function` reads or assigns to.
    """
    if backend.NAME == "tensorflow":
        import tensorflow as tf

        loss, figures = function()
        # Two terms at a time: TensorFlow adds more in an order that differs from run to run.
        in_pairs = tf.AggregationMethod.EXPERIMENTAL_TREE
        found = tf.gradients(loss, [v.value for v in variables], aggregation_method=in_pairs)
        return [None if g is None else tf.convert_to_tensor(g) for g in found], figures

    import jax

    before = [variable.value for variable in state]

    def pure(values: list[Tensor]) -> Any:
        mapping = zip([*variables, *state], [*values, *before], strict=True)
        with keras.StatelessScope(list(mapping)) as scope:
            loss, figures = function()
        return loss, (figures, [scope.get_current_value(variable) for variable in state])

    found, (figures, after) = jax.grad(pure, has_aux=True)([v.value for v in variables])
    for variable, value in zip(state, after, strict=True):
        variable.assign(value)
    return found, figures
