"""What each setting may be, alone and beside the others."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.settings.systems import PYRAMIDS, check_arrangement

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config

LOSS_NAMES = (
    "rpn_class_loss",
    "rpn_bbox_loss",
    "mrcnn_class_loss",
    "mrcnn_bbox_loss",
    "mrcnn_mask_loss",
)
SEGMENT_LOSS_NAMES = ("segment_score_loss", "segment_mask_loss")
BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "tiny")
DERIVED = {
    "BATCH_SIZE": "IMAGES_PER_GPU",
    "IMAGE_SHAPE": "IMAGE_MIN_DIM, IMAGE_MAX_DIM and IMAGE_CHANNEL_COUNT",
    "IMAGE_META_SIZE": "NUM_CLASSES",
}


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _whole(least: int) -> Rule:
    return Rule(
        f"a whole number from {least}",
        lambda v: _is_number(v) and isinstance(v, Integral) and int(v) >= least,
    )


def _one_of(*options: Any) -> Rule:
    return Rule(
        "one of " + ", ".join(map(repr, options)),
        lambda v: isinstance(v, str | int | None) and v in options,
    )


def _either(first: Rule, second: Rule) -> Rule:
    return Rule(
        f"{first.expected}, or {second.expected}", lambda v: first.accepts(v) or second.accepts(v)
    )


def _optional(rule: Rule) -> Rule:
    return _either(rule, Rule("None", lambda v: v is None))


def _list(item: Rule, length: int | None = None) -> Rule:
    def accepts(value: Any) -> bool:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(value, list | tuple) or not value:
            return False
        return length in (None, len(value)) and all(map(item.accepts, value))

    return Rule(f"a list of {length or 'one or more'} items, each {item.expected}", accepts)


_COUNT = _whole(1)
_NUMBER = Rule("a number", _is_number)
_POSITIVE = Rule("a number above 0", lambda v: _is_number(v) and v > 0)
_NOT_NEGATIVE = Rule("a number from 0", lambda v: _is_number(v) and v >= 0)
_SHARE = Rule("a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1)
_SWITCH = _one_of(True, False)
_TEXT = Rule("text", lambda v: isinstance(v, str))
_FUNCTION = Rule("a function", callable)
_LOSS_WEIGHTS = Rule(
    "a dict from " + ", ".join(LOSS_NAMES + SEGMENT_LOSS_NAMES) + " to numbers from 0",
    lambda v: (
        isinstance(v, Mapping)
        and all(
            name in LOSS_NAMES + SEGMENT_LOSS_NAMES and _NOT_NEGATIVE.accepts(v[name]) for name in v
        )
    ),
)

RULES: dict[str, Rule] = {
    "NAME": _optional(_TEXT),
    "NUM_CLASSES": _COUNT,
    "CLASS_NAMES": _optional(_list(_TEXT)),
    "CATEGORY_IDS": _optional(_list(_either(_NUMBER, _TEXT))),
    "GPU_COUNT": _COUNT,
    "IMAGES_PER_GPU": _COUNT,
    "GRADIENT_ACCUMULATION": _COUNT,
    "PRECISION": _one_of("auto", "float32", "bfloat16", "float16"),
    "JIT_COMPILE": _one_of("auto", True, False),
    "WORKERS": _optional(_whole(0)),
    "BACKBONE": _either(_one_of(*BACKBONES), _FUNCTION),
    "WEIGHTS": _optional(Rule("a name or a path", lambda v: isinstance(v, str | os.PathLike))),
    "COMPUTE_BACKBONE_SHAPE": _optional(_FUNCTION),
    "BACKBONE_STRIDES": _list(_COUNT, 5),
    "TOP_DOWN_PYRAMID_SIZE": _COUNT,
    "RPN_HEAD_SIZE": _optional(_COUNT),
    "FPN_CLASSIF_FC_LAYERS_SIZE": _COUNT,
    "MASK_HEAD_SIZE": _COUNT,
    "POOL_SIZE": _whole(2),
    "MASK_POOL_SIZE": _whole(2),
    "MASK_SHAPE": _list(_COUNT, 2),
    "TRAIN_BN": _one_of(True, False, None),
    "PYRAMID": _one_of(*PYRAMIDS),
    "PYRAMID_MERGE": _one_of("sum", "concat"),
    "PYRAMID_OUTPUT": _one_of("conv", "none", "conv_relu", "residual"),
    "RPN_HEAD_PER_LEVEL": _SWITCH,
    "ROI_POOLING": _one_of("align", "max"),
    "SHARED_FEATURES": _SWITCH,
    "ALTERNATING_TRAINING": _SWITCH,
    "PROPOSALS": _optional(Rule("a name or a path", lambda v: isinstance(v, str | os.PathLike))),
    "GLOBAL_CONTEXT": _SWITCH,
    "HARD_EXAMPLE_MINING": _SWITCH,
    "BOX_ITERATIONS": _COUNT,
    "TEST_SCALES": _list(_POSITIVE),
    "SEGMENT_WINDOWS": _optional(_list(_one_of(5, 7))),
    "SEGMENT_HEAD_SIZE": _COUNT,
    "SEGMENT_MASK_SIZE": _whole(2),
    "SEGMENT_SAMPLES_PER_IMAGE": _whole(4),
    "IMAGE_RESIZE_MODE": _one_of("square", "pad64", "crop", "none", "fit"),
    "IMAGE_MIN_DIM": _whole(0),
    "IMAGE_MAX_DIM": _COUNT,
    "IMAGE_MIN_SCALE": _NOT_NEGATIVE,
    "IMAGE_SCALE": _optional(_POSITIVE),
    "IMAGE_CHANNEL_COUNT": _COUNT,
    "INTENSITY_RANGE": _optional(_list(_list(_NUMBER, 2))),
    "MEAN_PIXEL": _either(_list(_NUMBER), _NUMBER),
    "STD_PIXEL": _either(_list(_POSITIVE), _POSITIVE),
    "TILING": _one_of("auto", True, False),
    "TILE_SIZE": _optional(_whole(64)),
    "TRAINED_IMAGE_SIDES": _optional(_list(_COUNT, 2)),
    "TRAINED_OBJECT_SIZES": _optional(_list(_POSITIVE, 2)),
    "RPN_ANCHOR_SCALES": _list(_POSITIVE, 5),
    "RPN_ANCHOR_RATIOS": _list(_POSITIVE),
    "RPN_ANCHOR_STRIDE": _COUNT,
    "RPN_NMS_THRESHOLD": _SHARE,
    "PRE_NMS_LIMIT": _optional(_COUNT),
    "POST_NMS_ROIS_TRAINING": _COUNT,
    "POST_NMS_ROIS_INFERENCE": _optional(_COUNT),
    "USE_RPN_ROIS": _one_of(True),
    "RPN_BBOX_STD_DEV": _list(_POSITIVE, 4),
    "BBOX_STD_DEV": _list(_POSITIVE, 4),
    "DETECTION_MIN_CONFIDENCE": _SHARE,
    "DETECTION_NMS_THRESHOLD": _SHARE,
    "DETECTION_MAX_INSTANCES": _optional(_COUNT),
    "DETECTION_CLASS_AGNOSTIC_NMS": _SWITCH,
    "TRAIN_CROP_SIZE": _optional(_whole(32)),
    "RPN_TRAIN_ANCHORS_PER_IMAGE": _whole(2),
    "TRAIN_ROIS_PER_IMAGE": _whole(2),
    "ROI_POSITIVE_RATIO": Rule("a number between 0 and 1", lambda v: _is_number(v) and 0 < v < 1),
    "MAX_GT_INSTANCES": _optional(_COUNT),
    "USE_MINI_MASK": _SWITCH,
    "MINI_MASK_SHAPE": _list(_whole(2), 2),
    "AUGMENT_FLIP": _SWITCH,
    "AUGMENT_TURNS": _SWITCH,
    "AUGMENT_SCALE": _list(_POSITIVE, 2),
    "AUGMENT_COLOR": _SHARE,
    "AUGMENT_SSD_CROP": _SHARE,
    "AUGMENT_COPY_PASTE": _SHARE,
    "STEPS_PER_EPOCH": _optional(_POSITIVE),
    "VALIDATION_STEPS": _optional(_NOT_NEGATIVE),
    "OPTIMIZER": _one_of("auto", "adamw", "sgd"),
    "LEARNING_RATE": _POSITIVE,
    "PRETRAINED_RATE_FACTOR": _POSITIVE,
    "LEARNING_MOMENTUM": Rule("a number from 0, below 1", lambda v: _is_number(v) and 0 <= v < 1),
    "WEIGHT_DECAY": _NOT_NEGATIVE,
    "GRADIENT_CLIP_NORM": _optional(_POSITIVE),
    "LOSS_WEIGHTS": _LOSS_WEIGHTS,
    "TRAIN_LAYERS": _TEXT,
    "EARLY_STOPPING_PATIENCE": _optional(_COUNT),
    "SEED": _whole(0),
}


def require_known(name: str) -> None:
    """Refuse a keyword that is no setting."""
    if name not in RULES and name not in DERIVED:
        near = difflib.get_close_matches(name.upper(), RULES, n=1)
        raise ConfigError(
            f"{name} is not a setting." + (f" Did you mean {near[0]}?" if near else "")
        )


def check_setting(name: str, value: Any) -> None:
    """Refuse a wrong value, or a misspelt setting. Other names belong to the user."""
    if name not in RULES:
        if name not in DERIVED and difflib.get_close_matches(name, RULES, n=1, cutoff=0.86):
            require_known(name)
        return
    rule = RULES[name]
    if rule.accepts(value):
        return
    message = f"{name} must be {rule.expected}; got {value!r}."
    if isinstance(value, tuple) and len(value) == 1 and rule.accepts(value[0]):
        message += " A stray comma at the end of the line made it a tuple."
    raise ConfigError(message)


def check_together(config: Config) -> None:
    """Refuse settings that contradict each other."""
    batch = config.IMAGES_PER_GPU * config.GPU_COUNT * config.GRADIENT_ACCUMULATION
    if batch != config.BATCH_SIZE:
        raise ConfigError(
            f"BATCH_SIZE is {config.BATCH_SIZE}, but IMAGES_PER_GPU × GPU_COUNT × "
            f"GRADIENT_ACCUMULATION is {batch}. Set IMAGES_PER_GPU instead."
        )
    for name in ("CLASS_NAMES", "CATEGORY_IDS"):
        listed = getattr(config, name)
        if listed is not None and len(listed) != config.NUM_CLASSES:
            raise ConfigError(
                f"NUM_CLASSES is {config.NUM_CLASSES}, but {name} lists {len(listed)} classes. "
                "Both count the background."
            )
    if list(config.BACKBONE_STRIDES) != [4, 8, 16, 32, 64]:
        raise ConfigError("BACKBONE_STRIDES must be [4, 8, 16, 32, 64], the strides of P2 to P6.")
    doublings = math.log2(config.MASK_SHAPE[0] / config.MASK_POOL_SIZE)
    if config.MASK_SHAPE[0] != config.MASK_SHAPE[1] or doublings < 1 or doublings % 1:
        raise ConfigError(
            f"MASK_SHAPE must be a square of MASK_POOL_SIZE ({config.MASK_POOL_SIZE}) times 2, 4 "
            f"or 8; got {list(config.MASK_SHAPE)}."
        )
    if config.AUGMENT_SCALE[0] > config.AUGMENT_SCALE[1]:
        raise ConfigError(f"AUGMENT_SCALE must be (least, most); got {config.AUGMENT_SCALE}.")
    if config.IMAGE_RESIZE_MODE in ("crop", "fit") and not config.IMAGE_MIN_DIM:
        raise ConfigError(f"IMAGE_RESIZE_MODE {config.IMAGE_RESIZE_MODE!r} needs an IMAGE_MIN_DIM.")
    _check_channels(config)
    check_arrangement(config)


def _check_channels(config: Config) -> None:
    channels = config.IMAGE_CHANNEL_COUNT
    for name in ("MEAN_PIXEL", "STD_PIXEL", "INTENSITY_RANGE"):
        value = getattr(config, name) if config.is_fixed(name) else None
        if value is not None and np.ndim(value) and len(value) not in (1, channels):
            raise ConfigError(
                f"{name} has {len(value)} entries, but IMAGE_CHANNEL_COUNT is {channels}."
            )
    if config.INTENSITY_RANGE is not None and any(a >= b for a, b in config.INTENSITY_RANGE):
        raise ConfigError(f"INTENSITY_RANGE must be (low, high) pairs: {config.INTENSITY_RANGE}.")
