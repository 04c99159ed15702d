"""ONNX, by way of tf2onnx."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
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
    return tf2onnx.convert.from_function(graph, specs, opset=_OPSET)[0]


def write(source: Source, path: Path) -> None:
    onnx = require("onnx", "onnx")
    model = convert(partial(source.detect, target="onnx"), source.specs)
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
