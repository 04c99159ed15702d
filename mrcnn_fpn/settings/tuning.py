"""The rules by which `Config.from_dataset` chooses settings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from mrcnn_fpn import hardware
from mrcnn_fpn.config import Config
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.settings.survey import FROM_DATA, Objects, Pixels, survey_objects, survey_pixels

if TYPE_CHECKING:
    from mrcnn_fpn.data.dataset import Dataset


class Choice(NamedTuple):
    value: Any
    reason: str


class Tier(NamedTuple):
    """A model for runs of at least `work` core-minutes, on images of at most `longest` pixels."""

    work: float
    backbone: str
    pyramid: int
    box_head: int
    mask_head: int
    longest: int
    rois: int
    rate: float


TIERS = (
    Tier(0, "resnet18", 64, 256, 48, 512, 64, 0.001),
    Tier(150, "resnet18", 128, 512, 128, 640, 128, 0.0007),
    Tier(2000, "resnet50", 256, 1024, 256, 1024, 256, 0.0004),
)
# A GPU counts as these many cores, and native bfloat16 as this many times the cores.
_GPU_CORES, _BFLOAT16_GAIN = 400, 3
# Sides in the network's pixels at which a typical object, and a small one, are outlined well.
_TYPICAL_SIDE, _SMALL_SIDE, _SMALL_CLASS_SIDE = 34, 14, 24
_MOST_ENLARGEMENT, _LEAST_IMAGE_SIDE = 4.0, 384
_UPRIGHT_SCALES = (0.5, 1.6)
_RESIZE_SETTINGS = ("IMAGE_RESIZE_MODE", "IMAGE_MIN_DIM", "IMAGE_MAX_DIM", "IMAGE_MIN_SCALE")


def choose_settings(
    dataset: Dataset, given: Mapping[str, Any], minutes: float | None
) -> dict[str, Choice]:
    """A value and its reason for each setting that matters and is not `given`."""
    if not len(dataset.image_ids):
        raise DataError("The dataset has no images. If you added some, call prepare().")
    objects = survey_objects(dataset)
    if not len(objects.sides):
        raise DataError(f"None of the {len(objects.image_shapes)} images looked at has an object.")
    tuner = _Tuner(given, objects, survey_pixels(dataset))
    tuner.choose(FROM_DATA, NUM_CLASSES=len(dataset.class_names))
    tuner.choose_model(10 if minutes is None else minutes, len(dataset.class_names))
    tuner.choose_pixels()
    tuner.choose_scale()
    tuner.choose_anchors()
    tuner.choose_samples()
    tuner.choose_augmentation()
    return tuner.choices


def _has_heads(weights: str | None) -> bool:
    """Whether training starts from a whole detector, which then decides the network's size."""
    if weights in (None, "imagenet"):
        return False
    try:
        with safe_open(str(weights), "numpy") as file:
            return "conv1.weight" not in set(file.keys())  # As in a downloaded ImageNet backbone.
    except (OSError, SafetensorError):
        return True


class _Tuner:
    """Later rules see earlier choices, and the user's own settings, through `config`."""

    def __init__(self, given: Mapping[str, Any], objects: Objects, pixels: Pixels) -> None:
        self.given, self.objects, self.pixels = given, objects, pixels
        self.choices: dict[str, Choice] = {}
        self.config = Config(**given)
        self.sizes = np.sqrt(objects.sides.prod(axis=1))
        self.frames = objects.image_shapes.max(axis=1)[objects.images]
        self.slants = np.log(objects.sides[:, 1] / objects.sides[:, 0])
        self.per_image = len(self.sizes) / len(objects.image_shapes)
        self.from_above = self._is_from_above()
        self.tier, self.on_gpu, self.training_factor = TIERS[0], False, 1.0

    def choose(self, reason: str, **settings: Any) -> None:
        for name, value in settings.items():
            if name not in self.given:
                self.choices[name] = Choice(value, reason)
                setattr(self.config, name, value)

    def _is_from_above(self) -> bool:
        """Whether this is a microscope's or a survey's view: no up, and no perspective."""
        many_small = self.per_image >= 3 or np.median(self.sizes / self.frames) < 0.1
        if not many_small or abs(self.slants.mean()) > 0.25:
            return False
        ids, logs = self.objects.class_ids, np.log(self.sizes)
        centres = {class_id: np.median(logs[ids == class_id]) for class_id in np.unique(ids)}
        scatter = np.median(np.abs(logs - [centres[class_id] for class_id in ids]))
        return not self.pixels.is_picture or self.pixels.tilt < 0.3 or scatter < 0.2

    def choose_model(self, minutes: float, classes: int) -> None:
        cores = hardware.processor_count()
        machine = f"{cores} cores"
        if hardware.may_have_gpu():
            from mrcnn_fpn.backend.devices import gpu_count

            self.on_gpu = gpu_count() > 0
        if self.on_gpu:
            cores, machine = _GPU_CORES, "a GPU"
        elif hardware.has_native_bfloat16():
            cores, machine = cores * _BFLOAT16_GAIN, f"{machine} with bfloat16"
        self.tier = tier = [tier for tier in TIERS if tier.work <= cores * minutes][-1]
        reason = f"suits {minutes:g} minutes on {machine}"
        has_heads = _has_heads(self.config.WEIGHTS)
        if not has_heads:
            self.choose(
                reason,
                BACKBONE=tier.backbone,
                TOP_DOWN_PYRAMID_SIZE=tier.pyramid,
                FPN_CLASSIF_FC_LAYERS_SIZE=max(tier.box_head, 512 if classes > 10 else 0),
                MASK_HEAD_SIZE=tier.mask_head,
            )
        self.choose(
            reason,
            LEARNING_RATE=tier.rate / 2 if has_heads else tier.rate,
            WEIGHT_DECAY=0.0 if tier is TIERS[0] else 0.05,
            IMAGES_PER_GPU=4 if self.on_gpu else 2,
        )
        has_start = self.config.WEIGHTS is not None and self.config.BACKBONE != "tiny"
        if has_start and isinstance(self.config.BACKBONE, str) and self.pixels.channels <= 3:
            self.choose("the first layers' pretrained filters serve as they are", TRAIN_LAYERS="3+")

    def choose_pixels(self) -> None:
        channels, limits = self.pixels[:2]
        self.choose(f"the images give {channels} channels", IMAGE_CHANNEL_COUNT=channels)
        if limits is None:
            self.choose("the images are 8-bit", INTENSITY_RANGE=None)
        elif channels == self.config.IMAGE_CHANNEL_COUNT:
            self.choose("spans the images' values", INTENSITY_RANGE=[list(pair) for pair in limits])
        else:
            whole = [min(low for low, _ in limits), max(high for _, high in limits)]
            self.choose("spans the images' values", INTENSITY_RANGE=[whole])

    def _needed_scale(self, sizes: np.ndarray) -> float:
        """The factor that brings objects of `sizes` to where the network sees them well."""
        ids, counts = np.unique(self.objects.class_ids, return_counts=True)
        common = ids[counts >= min(10, counts.max())]
        smallest_class = min(np.median(sizes[self.objects.class_ids == i]) for i in common)
        typical = _TYPICAL_SIDE * (1 if self.tier is TIERS[0] else 1.25) / np.median(sizes)
        for_small = max(_SMALL_SIDE / np.percentile(sizes, 10), _SMALL_CLASS_SIDE / smallest_class)
        return float(max(typical, min(for_small, 2 * typical)))

    def choose_scale(self) -> None:
        if any(name in self.given for name in _RESIZE_SETTINGS):
            self.choose("the resize settings were given", IMAGE_SCALE=None)
            return
        longest, typical = self.tier.longest, np.median(self.sizes)
        frame = float(np.median(self.objects.image_shapes.max(axis=1)))
        needed_side = self._needed_scale(self.sizes / self.frames)
        # Objects that grow with their images are sized by the frame, whatever the view.
        varies = np.log(self.frames).std() > 0.3
        follows_frame = varies and np.corrcoef(np.log(self.frames), np.log(self.sizes))[0, 1] > 0.7
        if not follows_frame and (
            self.from_above or np.median(self.sizes / self.frames) * longest < 16
        ):
            scale = max(self._needed_scale(self.sizes), min(_LEAST_IMAGE_SIDE / frame, 1.0))
            steps = 2 if scale > 1 else 2 ** math.ceil(3 - math.log2(scale))
            scale = min(round(scale * steps) / steps, _MOST_ENLARGEMENT)
            reason = (
                f"objects have a size in pixels: about {typical:.0f}, seen as {typical * scale:.0f}"
            )
            self.choose(reason, IMAGE_SCALE=scale)
            return
        side = min(max(needed_side, min(longest * 0.75, frame), 128), longest, 2 * frame)
        side = 32 * math.ceil(side / 32)
        seen = side if self.from_above else self._detection_side(side, frame)
        self.training_factor = side / seen
        self.choose(
            "objects scale with the frame, so every image is brought to one size",
            IMAGE_SCALE=None,
            IMAGE_RESIZE_MODE="fit",
            IMAGE_MIN_DIM=seen,
            IMAGE_MAX_DIM=seen,
        )

    def _detection_side(self, side: int, frame: float) -> int:
        """New photos hold objects farther off than the labelled ones, so detection looks at the
        top of training's range of scales, as long as near objects stay a size that it has seen."""
        if "AUGMENT_SCALE" in self.given:
            return side
        near = np.percentile(self.objects.sides.max(axis=1) / self.frames, 95)
        most = min(_UPRIGHT_SCALES[1] * side, 0.75 * self.tier.longest / near, frame, 1024)
        return max(side, 32 * round(most / 32))

    def _scales(self) -> np.ndarray:
        """[images] the factor by which each is typically resized in training."""
        scales = [image_scale(tuple(shape), self.config) for shape in self.objects.image_shapes]
        return np.array(scales) * self.training_factor

    def choose_anchors(self) -> None:
        small, large = np.percentile(self.sizes * self._scales()[self.objects.images], [5, 99])
        first = float(np.clip(2 ** (round(2 * math.log2(small)) / 2), 8, 32))
        growth = max(2.0, (large / 1.4 / first) ** 0.25)
        scales = [round(first * growth**level) for level in range(5)]
        reason = f"objects are {small:.0f} to {large:.0f} pixels after resizing"
        self.choose(reason, RPN_ANCHOR_SCALES=scales)
        if np.mean(np.abs(self.slants) > math.log(4)) > 0.15:
            self.choose("many objects are long and thin", RPN_ANCHOR_RATIOS=[0.2, 0.5, 1, 2, 5])

    def choose_samples(self) -> None:
        scales, tier = self._scales(), self.tier
        shapes = self.objects.image_shapes * scales[:, None]
        extent = np.percentile(self.objects.sides.max(axis=1) * scales[self.objects.images], 95)
        side = 32 * math.ceil(np.clip(2 * extent, tier.longest / 2, 2 * tier.longest) / 32)
        if side < shapes.max():
            self.choose("crops hold whole objects and keep steps short", TRAIN_CROP_SIZE=side)
        crop = self.config.TRAIN_CROP_SIZE or math.inf
        counts = np.bincount(self.objects.images, minlength=len(shapes))
        seen = np.percentile(counts * np.minimum(crop / shapes, 1).prod(axis=1), 90)
        rois = int(np.clip(32 * math.ceil(4 * seen / 32), tier.rois, 4 * tier.rois))
        self.choose(
            f"a busy training image has about {seen:.0f} objects",
            TRAIN_ROIS_PER_IMAGE=rois,
            ROI_POSITIVE_RATIO=0.25,
            POST_NMS_ROIS_TRAINING=max(4 * self.given.get("TRAIN_ROIS_PER_IMAGE", rois), 256),
        )
        self.choose(
            "keeps objects that touch",
            DETECTION_NMS_THRESHOLD=0.5,
        )
        self.choose("until validation finds a better one", DETECTION_MIN_CONFIDENCE=0.5)

    def choose_augmentation(self) -> None:
        if self.from_above:
            self.choose(
                "the view is from above: no way is up, and sizes vary little",
                AUGMENT_TURNS=True,
                AUGMENT_SCALE=(0.85, 1.2),
                AUGMENT_COLOR=0.2,
            )
        else:
            self.choose(
                "the images are upright, with objects near and far",
                AUGMENT_TURNS=False,
                AUGMENT_SCALE=tuple(round(s * self.training_factor, 2) for s in _UPRIGHT_SCALES),
                AUGMENT_COLOR=0.3,
            )
