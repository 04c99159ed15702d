"""Our file format: one `.safetensors` file, with everything else as JSON in its metadata."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.errors import ConfigError, WeightsError
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.settings.checks import check_setting, require_known

FORMAT_VERSION = 1
_KEY = "mrcnn_fpn"
# Stands in the file for a setting that is a function.
FUNCTION = "<function>"


@dataclass
class StoredModel:
    """Weights and what they need, from a file of any kind.

    Attributes:
        tensors: By "layer/weight", as `Network.weights` names and shapes them.
        settings: What the file says or its shapes imply.
        system: The name of the model class; None for a backbone alone.
        name: The file, for messages.
        complete: The settings are all that the model was saved with, not just its origin's usual.
        epoch: Epochs trained.
        training: In a checkpoint, the state of the run, whose tensors start with "optimizer/".
    """

    tensors: dict[str, np.ndarray]
    settings: dict[str, Any]
    conventions: Conventions = field(default_factory=Conventions)
    system: str | None = None
    name: str = ""
    complete: bool = False
    epoch: int = 0
    training: dict[str, Any] | None = None


def plain(value: Any) -> Any:
    """A setting's value in JSON's types."""
    return json.loads(json.dumps(value, default=_to_json))


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if callable(value):
        return FUNCTION
    return os.fspath(value) if isinstance(value, os.PathLike) else dict(value)


def model_metadata(model: StoredModel) -> dict[str, str]:
    """All but the tensors, as `parse_model` reads it."""
    header = {
        "system": model.system,
        "settings": plain(model.settings),
        "conventions": asdict(model.conventions),
        "epoch": model.epoch,
        "training": model.training,
    }
    return {"format_version": str(FORMAT_VERSION), _KEY: json.dumps(header)}


def write_model(path: str | os.PathLike[str], model: StoredModel) -> None:
    metadata = model_metadata(model)
    tensors = {name: np.require(value, requirements="C") for name, value in model.tensors.items()}
    with atomic_path(path) as scratch:
        scratch.touch()
        permissions = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from error
        scratch.chmod(permissions)


def read_safetensors(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors and metadata of any safetensors file."""
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (SafetensorError, TypeError) as error:
        raise WeightsError(f"{path} is cut short, damaged or not a weights file: {error}") from None


def is_ours(metadata: dict[str, str]) -> bool:
    return _KEY in metadata


def parse_model(name: str, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> StoredModel:
    version = metadata.get("format_version")
    if version != str(FORMAT_VERSION):
        raise WeightsError(
            f"{name} has format version {version}, and this mrcnn_fpn reads {FORMAT_VERSION}. "
            "Upgrade mrcnn_fpn."
        )
    try:
        header = json.loads(metadata[_KEY])
        for setting, value in header["settings"].items():
            require_known(setting)
            if value != FUNCTION:
                check_setting(setting, value)
        return StoredModel(
            tensors,
            header["settings"],
            Conventions(**header["conventions"]),
            header["system"],
            name,
            complete=True,
            epoch=header["epoch"],
            training=header["training"],
        )
    except (ConfigError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise WeightsError(f"{name} is damaged or from a newer mrcnn_fpn: {error}") from None
