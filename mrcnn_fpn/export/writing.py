"""`export`: convert a model, check the result, and only then put it in place."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mrcnn_fpn import backend
from mrcnn_fpn.core import Core
from mrcnn_fpn.errors import ConfigError, ExportError
from mrcnn_fpn.export import FORMATS, samples
from mrcnn_fpn.export.checking import Agreement, Runner, compare
from mrcnn_fpn.export.openvino_model import XML_FILE
from mrcnn_fpn.export.packages import require

_PACKAGES = {
    "savedmodel": (),
    "onnx": ("tf2onnx", "onnxruntime"),
    "openvino": ("tf2onnx", "openvino"),
}
_UNSUPPORTED = {"BOX_ITERATIONS": 1, "ROI_POOLING": "align"}


def export(
    core: Core,
    path: str | os.PathLike[str],
    target: str,
    images: Iterable[Any],
    int8: bool,
    overwrite: bool,
) -> Agreement:
    """See `Detector.export`."""
    chosen, out = samples.pick_images(images), Path(path).expanduser().absolute()
    _check_request(core, target, int8, bool(chosen))
    is_file = target == "onnx" or (target == "openvino" and out.suffix == ".xml")
    folder = out.parent if is_file else out
    _check_destination(out, target, is_file, overwrite)

    from mrcnn_fpn.export.tracing import Source

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export", dir=out.parent) as scratch:
        source = Source(core)
        frames = samples.calibration_frames(source.core, chosen) if int8 else []
        run = _write(source, target, Path(scratch), out.name if is_file else XML_FILE, frames)
        rough = int8 or core.conventions.framing == "matterport"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "DETECTION_MAX_INSTANCES")
            agreement = compare(source.core, run, samples.check_batches(core.config, chosen), rough)
        if not agreement.passes:
            raise ExportError(f"Only {agreement}, so nothing was written.")
        folder.mkdir(exist_ok=True)
        for part in Path(scratch).iterdir():
            if part.is_dir():
                shutil.copytree(part, folder / part.name, dirs_exist_ok=True)
            else:
                part.replace(folder / part.name)
    return agreement


def _check_request(core: Core, target: str, int8: bool, has_images: bool) -> None:
    if target not in FORMATS:
        raise ConfigError(f"The formats are {', '.join(FORMATS)}; got {target!r}.")
    if int8 and target != "openvino":
        raise ConfigError(f"int8 is for the openvino format, not {target}.")
    if int8 and not has_images:
        raise ConfigError("int8 is calibrated on images like your own: give some (--images).")
    if not (core.parts.rpn and core.parts.boxes):
        raise ConfigError(f"A MaskRCNN or a FasterRCNN can be exported, but not a {core.system}.")
    for name, needed in (*_UNSUPPORTED.items(), ("TEST_SCALES", (1,))):
        value = getattr(core.config, name)
        if (tuple(value) if name == "TEST_SCALES" else value) != needed:
            raise ConfigError(f"Export needs {name}={needed!r}; the model has {value!r}.")
    if backend.NAME != "tensorflow":
        raise ConfigError("Export runs on TensorFlow: set KERAS_BACKEND=tensorflow.")
    for package in _PACKAGES[target]:
        require(package, target)


def _check_destination(out: Path, target: str, is_file: bool, overwrite: bool) -> None:
    if out.exists() and out.is_file() != is_file:
        raise ConfigError(f"{out} exists, and is not a {'file' if is_file else 'folder'}.")
    taken = out.exists() and (is_file or any(out.iterdir()))
    weights_taken = is_file and target == "openvino" and out.with_suffix(".bin").exists()
    if (taken or weights_taken) and not overwrite:
        raise ConfigError(f"{out} exists. Choose another place, or overwrite it (--overwrite).")
    if out.suffix in (".safetensors", ".pth", ".pt", ".h5"):
        raise ConfigError(f"{out} is named as weights are. Choose another name for an export.")


def _write(source: Any, target: str, folder: Path, name: str, calibration: list[Any]) -> Runner:
    from mrcnn_fpn.export import onnx_files, openvino_files, saved_model

    if target == "savedmodel":
        saved_model.write(source, folder)
        return saved_model.runner(folder)
    if target == "onnx":
        onnx_files.write(source, folder / name)
        return onnx_files.runner(folder / name)
    openvino_files.write(source, folder / name, calibration)
    return openvino_files.runner(folder / name)
