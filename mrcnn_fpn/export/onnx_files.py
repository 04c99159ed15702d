"""ONNX, by way of tf2onnx."""

import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mrcnn_fpn.export.checking import Runner
from mrcnn_fpn.export.packages import require
from mrcnn_fpn.export.tracing import Source

_OPSET = 17


def convert(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
    """An ONNX model whose inputs are named as `specs`, and outputs as the function's keys."""
    tf2onnx = require("tf2onnx", "onnx")
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    graph = tf.function(function, autograph=False)
    model, _ = tf2onnx.convert.from_function(graph, specs, opset=_OPSET)
    for node in model.graph.node:
        if node.op_type == "Loop":
            _read_constants_from_outside(node)
    return model


def _read_constants_from_outside(loop: Any) -> None:
    """tf2onnx hands all that a loop reads from turn to turn. Runtimes copy that, or refuse it."""
    body = loop.attribute[0].g
    # Two inputs come before the carried values, and in the body, one output.
    for index in reversed(range(2, len(body.input))):
        name = body.input[index].name
        if name == body.output[index - 1].name:
            for node in body.node:
                node.input[:] = [loop.input[index] if each == name else each for each in node.input]
            del body.input[index], body.output[index - 1], loop.input[index], loop.output[index - 2]


def write(source: Source, path: Path) -> None:
    onnx = require("onnx", "onnx")
    model = convert(source.detect, source.specs)
    del model.graph.input[1]
    least = onnx.numpy_helper.from_array(np.array(source.min_score, np.float32), "min_score")
    model.graph.initializer.append(least)
    onnx.helper.set_model_props(model, {"class_names": json.dumps(source.class_names)})
    path.write_bytes(model.SerializeToString())


def runner(path: Path) -> Runner:
    """The file in ONNX Runtime, with its threshold made an input again."""
    onnx, runtime = require("onnx", "onnx"), require("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    model = onnx.load_from_string(path.read_bytes())
    del model.graph.initializer[-1]
    least = onnx.helper.make_tensor_value_info("min_score", onnx.TensorProto.FLOAT, ())
    model.graph.input.append(least)
    session = runtime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]

    def run(images: np.ndarray, least: float) -> dict[str, np.ndarray]:
        inputs = {"images": images, "min_score": np.array(least, np.float32)}
        return dict(zip(names, session.run(names, inputs), strict=True))

    return run
