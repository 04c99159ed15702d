"""Opening weights of any kind, by what the file holds, whatever its name."""

import os
from pathlib import Path

from mrcnn_fpn.checkpoints.resnet_names import resnet_tensors
from mrcnn_fpn.checkpoints.stored import StoredModel, is_ours, parse_model, read_safetensors
from mrcnn_fpn.errors import WeightsError

MODEL_FILE = "model.safetensors"


def open_weights(source: str | os.PathLike[str]) -> StoredModel:
    """Read a file, or the model in a run's folder. Nothing in the file is run."""
    path = Path(source)
    if path.is_dir():
        path /= MODEL_FILE
    if not path.is_file():
        raise WeightsError(f"There is no weights file at {path}.")
    tensors, metadata = read_safetensors(path)
    if is_ours(metadata):
        return parse_model(str(path), tensors, metadata)
    backbone, tensors = resnet_tensors(tensors, str(path))
    return StoredModel(tensors, {"BACKBONE": backbone}, name=str(path))
