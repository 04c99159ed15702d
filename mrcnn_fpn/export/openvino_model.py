"""Detecting with an OpenVINO export, behind the usual model."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from mrcnn_fpn.checkpoints.inheritance import inherit
from mrcnn_fpn.checkpoints.opening import MODEL_FILE
from mrcnn_fpn.checkpoints.stored import parse_model, plain
from mrcnn_fpn.config import Config
from mrcnn_fpn.core import BUILT_IN, COMPILED_IN, Core
from mrcnn_fpn.errors import ConfigError, WeightsError
from mrcnn_fpn.export.outputs import Outputs, to_result
from mrcnn_fpn.export.packages import require
from mrcnn_fpn.inference.predictor import warn_if_capped
from mrcnn_fpn.inference.preparation import Frame
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.messages import some

XML_FILE = "model.xml"
_FIXED = (*BUILT_IN, *COMPILED_IN, "TEST_SCALES")


def find_export(source: str | os.PathLike[str]) -> Path | None:
    """The .xml file that `source` is or holds, if it is an OpenVINO export."""
    path = Path(source).expanduser()
    if (path / XML_FILE).is_file() and not (path / MODEL_FILE).exists():
        return path / XML_FILE
    return path if path.suffix == ".xml" and path.is_file() else None


def read_export(path: Path) -> Any:
    try:
        model = require("openvino", "openvino").Core().read_model(path)
    except RuntimeError as error:
        raise WeightsError(f"{path}, or the .bin file beside it, is missing or damaged.") from error
    if not model.has_rt_info("mrcnn_fpn"):
        raise WeightsError(f"{path} is an OpenVINO model, but not one that mrcnn_fpn exported.")
    return model


def compile_from(model: Any, names: Sequence[str]) -> Callable[[Outputs], Outputs]:
    """Compile the part of a graph that follows the tensors of these names. Threads may share it."""
    ov, opset = require("openvino", "openvino"), require("openvino.opset13", "openvino")
    ports = [port for node in model.get_ordered_ops() for port in node.outputs()]
    parameters = []
    for name in names:
        port = next(port for port in ports if name in port.get_names())
        parameters.append(opset.parameter(port.partial_shape, port.element_type, name=name))
        for reader in port.get_target_inputs():
            reader.replace_source_output(parameters[-1].output(0))
    # OpenVINO would compute boxes in bfloat16 where the processor has it.
    options = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = ov.Core().compile_model(ov.Model(model.get_results(), parameters), "CPU", options)
    request, lock = compiled.create_infer_request(), threading.Lock()

    def run(inputs: Outputs) -> Outputs:
        with lock:
            found = request.infer([np.asarray(inputs[name]) for name in names])
        return {port.any_name: value for port, value in found.items()}

    return run


def frame_inputs(frame: Frame, min_score: float) -> Outputs:
    return {
        "molded": frame.molded[None],
        "window": frame.window,
        "shape": np.array(frame.shape, np.float32),
        "min_score": np.array(min_score, np.float32),
    }


class ExportCore(Core):
    """Images are prepared and tiled as for any model, and enter the graph after its own framing."""

    def __init__(self, path: Path, config: Config) -> None:
        model, self._path = read_export(path), path
        metadata = {
            key: model.get_rt_info(key).astype(str) for key in ("format_version", "mrcnn_fpn")
        }
        stored = parse_model(str(path), {}, metadata)
        self._exported = {name: stored.settings[name] for name in _FIXED if name != "BACKBONE"}
        stored.settings.pop("BACKBONE")
        super().__init__(inherit(config, stored, (), False), str(stored.system))
        self.conventions = stored.conventions
        self._run = compile_from(model, ["molded", "window", "shape", "min_score"])

    def refresh(self) -> None:
        super().refresh()
        now = plain({name: getattr(self.config, name) for name in self._exported})
        if changed := [name for name, value in self._exported.items() if now[name] != value]:
            raise ConfigError(f"{some(changed)} cannot change in an export. Export again.")

    @property
    def network(self) -> NoReturn:
        raise WeightsError(f"{self._path} is an export, which only detects. Use the saved model.")

    def detect_frame(
        self, frame: Frame, min_score: float, rois: np.ndarray | None = None
    ) -> Result:
        result = to_result(self._run(frame_inputs(frame, min_score)), frame.shape, self.class_names)
        warn_if_capped(result.count, self.config.DETECTION_MAX_INSTANCES)
        return result

    def require_ready(self) -> None:
        self.refresh()
