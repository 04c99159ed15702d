"""Saving and loading through `keras_model`, as Matterport's scripts and Keras's callbacks do."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import keras

from mrcnn_fpn.checkpoints.keras_files import write_hdf5
from mrcnn_fpn.checkpoints.opening import open_weights
from mrcnn_fpn.checkpoints.stored import StoredModel, write_model
from mrcnn_fpn.errors import WeightsError

Location = str | os.PathLike[str]


def use_our_files(
    model: keras.Model,
    snapshot: Callable[[], StoredModel],
    load: Callable[[StoredModel, Collection[str]], None],
) -> None:
    """Make `model`'s weights files hold settings and conventions too. `.keras` stays Keras's.

    Keras's own weights files go by the order of layers, and say nothing of what they were for.
    """

    def save_weights(filepath: Location, overwrite: bool = True) -> None:
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        (write_hdf5 if _is_hdf5(filepath) else write_model)(filepath, snapshot())

    def save(filepath: Location, overwrite: bool = True, **options: Any) -> None:
        if _is_hdf5(filepath):
            save_weights(filepath, overwrite)
        else:
            keras.Model.save(model, filepath, overwrite, **options)

    def load_weights(filepath: Location, skip_mismatch: bool = False, by_name: bool = True) -> None:
        if Path(filepath).suffix == ".keras":
            keras.Model.load_weights(model, filepath, skip_mismatch)
        elif skip_mismatch:
            raise WeightsError("Name the layers to skip: model.load_weights(path, exclude=[...]).")
        else:
            load(open_weights(filepath), ())

    model.save_weights, model.save, model.load_weights = save_weights, save, load_weights


def _is_hdf5(path: Location) -> bool:
    return Path(path).suffix.lower() in (".h5", ".hdf5")
