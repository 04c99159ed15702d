"""Which settings a model takes from the weights that it loads."""

import copy
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mrcnn_fpn.checkpoints.stored import FUNCTION, StoredModel, plain
from mrcnn_fpn.config import Config
from mrcnn_fpn.errors import ConfigError, WeightsError
from mrcnn_fpn.settings.systems import USUAL_ARRANGEMENT

FROM_WEIGHTS = "from the weights"
CLASS_LAYERS = ("mrcnn_class_logits", "mrcnn_bbox_fc", "mrcnn_mask")
CLASS_SETTINGS = ("NUM_CLASSES", "CLASS_NAMES", "CATEGORY_IDS")
RESIZE_SETTINGS = ("IMAGE_RESIZE_MODE", "IMAGE_MIN_DIM", "IMAGE_MAX_DIM", "IMAGE_MIN_SCALE")
# Settings that the shapes of weights depend on.
SHAPE_SETTINGS = (
    "BACKBONE",
    "NUM_CLASSES",
    "IMAGE_CHANNEL_COUNT",
    "TOP_DOWN_PYRAMID_SIZE",
    "RPN_HEAD_SIZE",
    "FPN_CLASSIF_FC_LAYERS_SIZE",
    "MASK_HEAD_SIZE",
    "POOL_SIZE",
    "MASK_POOL_SIZE",
    "MASK_SHAPE",
    *USUAL_ARRANGEMENT,
    "SEGMENT_HEAD_SIZE",
    "SEGMENT_MASK_SIZE",
)
# Settings that change what a layer's weights mean, though they would still fit.
_MEANING = {
    "RPN_BBOX_STD_DEV": "rpn_bbox_pred",
    "BBOX_STD_DEV": "mrcnn_bbox_fc",
    "MASK_POOL_SIZE": "mrcnn_mask_conv1",
    "ROI_POOLING": "mrcnn_bbox_fc",
    "PYRAMID": "fpn_c5p5",
    "PYRAMID_OUTPUT": "fpn_c5p5",
}
MACHINE_SETTINGS = ("GPU_COUNT", "WORKERS", "JIT_COMPILE")
_OF_THE_DATA = ("NUM_CLASSES", "IMAGE_CHANNEL_COUNT")
# What even a start for fine-tuning decides.
_OF_THE_WEIGHTS = (*SHAPE_SETTINGS, *_MEANING, "RPN_ANCHOR_RATIOS", "MEAN_PIXEL", "STD_PIXEL")


def inherit(
    config: Config, stored: StoredModel, excluded: Collection[str], fine_tuning: bool
) -> Config:
    """A copy of `config` with what the user left unset taken from `stored`.

    `Config.from_dataset`'s choices give way to a saved model's, unless that is only a start for
    `fine_tuning` or comes from another library; then they give way only where the weights insist.
    """
    config = copy.copy(config)
    if stored.system:
        stored = replace(stored, settings=USUAL_ARRANGEMENT | stored.settings)
        for name in [name for name, why in config.reasons.items() if why == FROM_WEIGHTS]:
            config.unset(name)
    chosen = set(config.reasons)
    kept = {name for name in stored.settings if config.is_fixed(name)} | set(MACHINE_SETTINGS)
    kept |= chosen & set(_OF_THE_DATA)
    if fine_tuning or not stored.complete:
        kept |= chosen - set(_OF_THE_WEIGHTS) - set(CLASS_SETTINGS)
    if CLASS_LAYERS[0] in excluded:
        kept |= set(CLASS_SETTINGS)
    if any(config.is_fixed(name) for name in RESIZE_SETTINGS):
        kept.add("IMAGE_SCALE")
    if "IMAGE_CHANNEL_COUNT" in kept and _differs(config, stored, "IMAGE_CHANNEL_COUNT"):
        kept.add("INTENSITY_RANGE")
    if "NUM_CLASSES" in kept and _differs(config, stored, "NUM_CLASSES"):
        kept |= set(CLASS_SETTINGS)

    for name, value in stored.settings.items():
        if name == "BACKBONE" and value == FUNCTION and not callable(config.BACKBONE):
            raise WeightsError(f"{stored.name} was built on a function: pass it as BACKBONE.")
        if name not in kept and value != FUNCTION:
            is_array = isinstance(getattr(Config, name), np.ndarray) and np.ndim(value)
            config.fill(name, np.array(value) if is_array else value, FROM_WEIGHTS)
    for name, layer in _MEANING.items():
        if (
            layer not in excluded
            and f"{layer}/kernel" in stored.tensors
            and _differs(config, stored, name)
        ):
            raise ConfigError(
                f"{name} is {plain(getattr(config, name))}, but {stored.name} was trained with "
                f"{plain(stored.settings[name])}. Leave it unset."
            )
    return config


def disagreements(config: Config, stored: StoredModel) -> str:
    """A sentence on each setting that makes the model's shapes differ from the file's."""
    names = [name for name in SHAPE_SETTINGS if _differs(config, stored, name)]
    ratios = list(config.RPN_ANCHOR_RATIOS)
    per_cell = stored.tensors.get("rpn_class_raw/bias")
    anchors = ""
    if not stored.complete and per_cell is not None and per_cell.size != len(ratios):
        anchors = (
            f" RPN_ANCHOR_RATIOS is {plain(ratios)} here, and the file has {per_cell.size} "
            "anchors at each place: set the ratios that it was trained with."
        )
    elif len(stored.settings.get("RPN_ANCHOR_RATIOS", ratios)) != len(ratios):
        names.append("RPN_ANCHOR_RATIOS")
    return anchors + "".join(
        f" {name} is {plain(getattr(config, name))} here and "
        f"{plain(stored.settings[name])} in the file."
        for name in names
    )


def _differs(config: Config, stored: StoredModel, name: str) -> bool:
    if name not in stored.settings:
        return False
    ours, theirs = plain(getattr(config, name)), plain(stored.settings[name])
    if name.endswith("STD_DEV"):
        return not np.allclose(ours, theirs)
    return bool(ours != theirs)
