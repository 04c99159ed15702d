"""OpenVINO's IR, by way of ONNX, in float32 or int8."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mrcnn_fpn.export.checking import Runner
from mrcnn_fpn.export.onnx_files import convert
from mrcnn_fpn.export.openvino_model import compile_from, frame_inputs, read_export
from mrcnn_fpn.export.packages import require
from mrcnn_fpn.export.tracing import Source
from mrcnn_fpn.inference.preparation import Frame

# Narrower layers stay in float32: the one that reads the pixels, and those that predict.
_LEAST_QUANTISED_CHANNELS = 16


def write(source: Source, path: Path, calibration: Sequence[Frame] = ()) -> None:
    """Write `path`, an .xml file, and its .bin. With `calibration`, convolutions become int8."""
    ov, opset = require("openvino", "openvino"), require("openvino.opset13", "openvino")
    transformations = require("openvino._offline_transformations", "openvino")
    framing, network = (
        ov.Core().read_model(convert(function, specs).SerializeToString())
        for function, specs in (
            (source.frame, source.specs[:1]),
            (source.detect_framed, source.framed_specs),
        )
    )
    for part in (framing, network):
        _unbound_slices(part, opset)
        # Among much else, this makes biases constants, which calibration can then correct.
        transformations.apply_moc_transformations(part, cf=True)
    if calibration:
        network = _quantised(network, [frame_inputs(f, source.min_score) for f in calibration])
    # The joints keep their names, so that a reader can feed the network from there.
    joints = {port.any_name: port.node.input_value(0) for port in framing.outputs}
    joints["min_score"] = opset.constant(np.float32(source.min_score)).output(0)
    for name, joint in joints.items():
        for reader in network.input(name).get_target_inputs():
            reader.replace_source_output(joint)
        joint.get_tensor().set_names({name})
    model = ov.Model(network.get_results(), framing.get_parameters(), "mrcnn_fpn")
    for name, value in (source.metadata | {"class_names": json.dumps(source.class_names)}).items():
        model.set_rt_info(value, name)
    ov.save_model(model, path, compress_to_fp16=False)


def runner(path: Path) -> Runner:
    run = compile_from(read_export(path), ["images", "min_score"])
    return lambda images, least: run({"images": images, "min_score": np.array(least, np.float32)})


def _unbound_slices(model: Any, opset: Any) -> None:
    """tf2onnx ends open slices at a billion. OpenVINO would take that for a size to allocate."""
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Loop":
            _unbound_slices(node.get_function(), opset)
        elif node.get_type_name() == "Slice":
            ends = node.input_value(2).node
            if ends.get_type_name() == "Constant":
                open_ends = np.where(ends.data < 10**9, ends.data.astype(np.int64), 2**63 - 1)
                node.input(2).replace_source_output(opset.constant(open_ends).output(0))
    model.validate_nodes_and_infer_types()


def _quantised(network: Any, inputs: list[dict[str, np.ndarray]]) -> Any:
    nncf = require("nncf", "openvino")
    ranges = require("nncf.quantization.range_estimator", "openvino")
    nncf.set_log_level(logging.ERROR)
    nncf.disable_logging()
    wanted = set(_convolution_stacks(network.get_ordered_ops()))
    others = [op.friendly_name for op in network.get_ops() if op.friendly_name not in wanted]
    return nncf.quantize(
        network,
        nncf.Dataset(inputs),
        subset_size=len(inputs),
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(names=others, validate=False),
        # Without VNNI, sums of full 8-bit weights overflow.
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE,
            # The usual mean of the images' ranges would clip bright ones for the sake of dark ones.
            activations_range_estimator_params=ranges.RangeEstimatorParametersSet.MINMAX,
        ),
    )


def _convolution_stacks(nodes: Iterable[Any]) -> list[str]:
    """The wide convolutions, and what joins one to the next. Box arithmetic is none of these."""
    names: list[str] = []
    for node in nodes:
        kind, sources = node.get_type_name(), [v.node.friendly_name for v in node.input_values()]
        if kind == "Convolution":
            if min(list(node.get_input_shape(1))[:2]) >= _LEAST_QUANTISED_CHANNELS:
                names.append(node.friendly_name)
        elif kind in ("Add", "Relu", "Pad", "MaxPool") and set(sources) & set(names):
            names.append(node.friendly_name)
    return names
