"""Opening weights of any kind, by what the file holds, whatever its name."""

import os
from pathlib import Path

from mrcnn_fpn.checkpoints.downloads import release_path
from mrcnn_fpn.checkpoints.from_matterport import import_matterport
from mrcnn_fpn.checkpoints.from_torchvision import import_state_dict, is_stem
from mrcnn_fpn.checkpoints.keras_files import HDF5_START, read_hdf5
from mrcnn_fpn.checkpoints.releases import RELEASES, with_release_facts
from mrcnn_fpn.checkpoints.stored import StoredModel, is_ours, parse_model, read_safetensors
from mrcnn_fpn.checkpoints.torch_files import PICKLE_START, ZIP_START, read_state_dict
from mrcnn_fpn.errors import WeightsError

MODEL_FILE = "model.safetensors"
_LFS_START = b"version https://git-lfs"


def weights_path(source: str | os.PathLike[str]) -> Path:
    """The file that `source` means: itself, the model in a run's folder, or a release by name.

    A release's name, as text, always means the release; a folder of that name is "./coco".
    """
    if isinstance(source, str) and source.lower() in RELEASES:
        return release_path(RELEASES[source.lower()])
    path = Path(source).expanduser()
    if path.is_dir():
        path /= MODEL_FILE
    if not path.is_file():
        is_name = len(path.parts) == 1 and not path.suffix
        names = f" Weights that download by name: {', '.join(sorted(RELEASES))}." * is_name
        raise WeightsError(f"There is no weights file at {path}.{names}")
    return path


def open_weights(source: str | os.PathLike[str]) -> StoredModel:
    """Read our files, torchvision's and Matterport's. Nothing in the file is run."""
    path = weights_path(source)
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(_LFS_START):
        raise WeightsError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    # The length that opens a safetensors file can look like the start of a pickle.
    if start.startswith((ZIP_START, PICKLE_START)) and start[4:9] != b"\0\0\0\0{":
        stored = import_state_dict(read_state_dict(path, is_stem), str(path))
        return with_release_facts(stored, path)
    is_hdf5 = start.startswith(HDF5_START)
    tensors, metadata = read_hdf5(path) if is_hdf5 else read_safetensors(path)
    if is_ours(metadata):
        return parse_model(str(path), tensors, metadata)
    importer = import_matterport if is_hdf5 else import_state_dict
    return with_release_facts(importer(tensors, str(path)), path)
