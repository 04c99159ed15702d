"""Putting a file's tensors into a network: all that was asked for, or nothing and an error."""

from collections.abc import Collection

import numpy as np

from mrcnn_fpn.checkpoints.inheritance import CLASS_LAYERS, disagreements
from mrcnn_fpn.checkpoints.stored import StoredModel
from mrcnn_fpn.config import Config
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.messages import some
from mrcnn_fpn.network.detector import HEAD_PREFIXES, Network

OPTIMIZER_PREFIX = "optimizer/"


def layer_of(tensor_name: str) -> str:
    return tensor_name.partition("/")[0]


def fit_weights(
    network: Network, config: Config, stored: StoredModel, excluded: Collection[str], partial: bool
) -> set[str]:
    """Assign the file's tensors, and name the layers that got them.

    Args:
        excluded: Layers to leave as they are.
        partial: The file is a start for training, so it may lack whole heads and have other bands.
    """
    variables = {
        name: variable
        for name, variable in network.weights().items()
        if layer_of(name) not in excluded
    }
    tensors = {
        name: value
        for name, value in stored.tensors.items()
        if layer_of(name) not in excluded and not name.startswith(OPTIMIZER_PREFIX)
    }
    if partial and "conv1/kernel" in tensors:
        tensors["conv1/kernel"] = _with_bands(tensors["conv1/kernel"], config.IMAGE_CHANNEL_COUNT)
    tensors = network.offered(tensors, as_start=partial)

    def absent(names: Collection[str], within: Collection[str], may_lack: bool) -> list[str]:
        """Layers of `names` that `within` lacks, leaving out whole heads if it `may_lack` them."""
        present = {_part(name) for name in within}
        lacking = (n for n in names if n not in within)
        kept = (n for n in lacking if not may_lack or _part(n) in present | {"backbone"})
        return list(dict.fromkeys(map(layer_of, kept)))

    faults = []
    misfits = [
        n for n, v in variables.items() if n in tensors and tensors[n].shape != tuple(v.shape)
    ]
    if misfits:
        shapes = (
            f"{tensors[misfits[0]].shape} in the file, {tuple(variables[misfits[0]].shape)} here"
        )
        layers = list(dict.fromkeys(map(layer_of, misfits)))
        faults.append(f"Shapes differ in {some(layers)} ({misfits[0]} is {shapes}).")
        if set(layers) <= set(CLASS_LAYERS):
            faults.append(
                f"To train on other classes, pass exclude={list(CLASS_LAYERS)} to load_weights, "
                "or name the file in WEIGHTS (--weights)."
            )
    if missing := absent(variables, tensors, partial):
        faults.append(f"The file lacks {some(missing)}.")
    if extra := absent(tensors, variables, True):
        faults.append(f"The model has no {some(extra)}.")
    if not faults and (bad := [n for n, v in tensors.items() if not np.isfinite(v).all()]):
        faults.append(f"It holds values that are not finite in {some(bad)}.")
    if faults:
        causes = disagreements(config, stored)
        raise WeightsError(f"{stored.name} does not fit the model.{causes} {' '.join(faults)}")

    for name in variables.keys() & tensors.keys():
        variables[name].assign(np.asarray(tensors[name], variables[name].dtype, order="C"))
    loaded = {layer_of(name) for name in variables.keys() & tensors.keys()}
    network.mark_set(loaded.__contains__)
    return loaded


def _part(name: str) -> str:
    if name.startswith("mrcnn_"):
        return "mask head" if name.startswith("mrcnn_mask") else "box head"
    return name.partition("_")[0] if name.startswith(HEAD_PREFIXES) else "backbone"


def _with_bands(kernel: np.ndarray, bands: int) -> np.ndarray:
    """A first kernel [h, w, C, units] for other bands, with the same response to a grey image."""
    if kernel.ndim != 4 or kernel.shape[2] == bands:
        return kernel
    mean = kernel.mean(axis=2, keepdims=True)
    kept = kernel[:, :, : kernel.shape[2] if bands > kernel.shape[2] else 0]
    spread = np.concatenate([kept, np.repeat(mean, bands - kept.shape[2], axis=2)], axis=2)
    return spread * (kernel.shape[2] / bands)
