"""HDF5 weights in the layout of Keras 2: Matterport's files, and ours under an `.h5` name."""

import os
import re
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np

from mrcnn_fpn.checkpoints.stored import StoredModel, model_metadata
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.files import atomic_path

HDF5_START = b"\x89HDF"
_MOST_COMPRESSION = 20
# Keras 1's names, which its ImageNet ResNet-50 still has: "conv1_W:0", "bn_conv1_running_std:0".
_OLD_NAMES = {
    "W": "kernel",
    "b": "bias",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",
}
_WEIGHT = re.compile(
    r"(?:.*/)?([^/]+?)(?:_\d+)?[/_]"
    r"(kernel|bias|gamma|beta|moving_mean|moving_variance|W|b|running_mean|running_std)"
    r"(?:_\d+)?:\d+"
)


def read_hdf5(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Tensors by "layer/weight", and the file's text attributes."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            root = _inside(file, "model_weights") if "model_weights" in file else file
            if "layer_names" not in root.attrs:
                raise WeightsError(
                    f"{path} is an HDF5 file, but not weights that Matterport's library or this "
                    "one saved: it lists no layer_names."
                )
            arrays = _arrays(root)
            if sum(a.nbytes for a in arrays.values()) > _MOST_COMPRESSION * path.stat().st_size:
                raise ValueError(f"it would unpack to over {_MOST_COMPRESSION} times its size")
            metadata = {key: text for key, text in file.attrs.items() if isinstance(text, str)}
            return {name: np.asarray(array[()]) for name, array in arrays.items()}, metadata
    except (WeightsError, PermissionError):
        raise
    except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise WeightsError(f"{path} is cut short, damaged or not a weights file: {error}") from None


def write_hdf5(path: str | os.PathLike[str], model: StoredModel) -> None:
    """What `write_model` stores, as HDF5."""
    layers = defaultdict(list)
    for name in model.tensors:
        layers[name.partition("/")[0]].append(name)
    with atomic_path(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file.attrs.update({**model_metadata(model), "layer_names": list(layers)})
        for layer, names in layers.items():
            group = file.create_group(layer)
            group.attrs["weight_names"] = names
            for name in names:
                group[name] = model.tensors[name]


def _arrays(root: h5py.Group) -> dict[str, h5py.Dataset]:
    arrays = {}
    for layer in _names(root, "layer_names"):
        group = _inside(root, layer)
        matches = {name: _WEIGHT.fullmatch(name) for name in _names(group, "weight_names")}
        # A nested model, such as the RPN, holds several layers in one group.
        is_nested = len({match[1] for match in matches.values() if match}) > 1
        for name, match in matches.items():
            array = _inside(group, name)
            if array.external or array.is_virtual or array.dtype.kind not in "fiub":
                raise ValueError(f"{name} is not an array of numbers held in the file")
            if match:
                name = f"{match[1] if is_nested else layer}/{_OLD_NAMES.get(match[2], match[2])}"
            if name in arrays:
                raise ValueError(f"it has two tensors named {name}")
            arrays[name] = array
    return arrays


def _names(group: h5py.Group, attribute: str) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else name for name in group.attrs[attribute]]


def _inside(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    """A member of a group. Links could lead to other files, and are not followed."""
    for part in name.split("/"):
        if not isinstance(group.get(part, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is missing, or is a link")
        group = group[part]
    return group
