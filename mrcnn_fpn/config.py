"""`Config`: every setting, with its default."""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.settings import checks

if TYPE_CHECKING:
    from mrcnn_fpn.data.dataset import Dataset


class Config:
    """Settings of a model. Subclass it, pass keywords, or let `from_dataset` choose.

    >>> class CellConfig(Config):
    ...     NUM_CLASSES = 1 + 2
    >>> config = CellConfig(IMAGES_PER_GPU=4)
    """

    # --- The task ---
    NAME: str | None = None
    # Classes, counting the background.
    NUM_CLASSES: int = 1
    # Names (background first) and the ids that the annotation files use. `train` fills them in.
    CLASS_NAMES: Sequence[str] | None = None
    CATEGORY_IDS: Sequence[int | str] | None = None

    # --- Hardware ---
    # Devices that train together, on this machine or on all that TF_CONFIG names.
    GPU_COUNT: int = 1
    IMAGES_PER_GPU: int = 2
    # Each update averages this many passes, which enlarges the batch at no cost in memory.
    GRADIENT_ACCUMULATION: int = 1
    # "auto" takes half precision where the hardware has it; or "float32", "bfloat16", "float16".
    PRECISION: str = "auto"
    # Compile with XLA. "auto" does on a GPU; JAX always does.
    JIT_COMPILE: bool | str = "auto"
    # Threads that prepare training batches; 0 prepares them between steps. None suits the machine.
    WORKERS: int | None = None

    # --- The network ---
    # "resnet18", 34, 50, 101 or 152; "tiny", which has no pretrained weights; or a function from
    # an image to C1..C5.
    BACKBONE: str | Callable[..., Any] = "resnet50"
    # Where training starts unless weights were loaded: "imagenet", a name, a path, or None.
    WEIGHTS: str | None = "imagenet"
    # Matterport's companion to a callable BACKBONE. Unused: shapes are read from the graph.
    COMPUTE_BACKBONE_SHAPE: Callable[..., Any] | None = None
    BACKBONE_STRIDES: Sequence[int] = [4, 8, 16, 32, 64]
    # Channels of the pyramid, the RPN's hidden layer (None: as the pyramid) and the two heads.
    TOP_DOWN_PYRAMID_SIZE: int = 256
    RPN_HEAD_SIZE: int | None = None
    FPN_CLASSIF_FC_LAYERS_SIZE: int = 1024
    MASK_HEAD_SIZE: int = 256
    # Sides of the pooled RoI for each head. Masks are MASK_POOL_SIZE times 2, 4, 8, ...
    POOL_SIZE: int = 7
    MASK_POOL_SIZE: int = 14
    MASK_SHAPE: Sequence[int] = [28, 28]
    # False keeps batch norm fixed. True or None trains it, which needs large batches.
    TRAIN_BN: bool | None = False

    # --- Variants from the FPN paper (docs/paper.md) ---
    # "fpn"; one map, "c4", "c5" or "p2"; "no_top_down"; "no_lateral"; or an "image" pyramid.
    PYRAMID: str = "fpn"
    # Lateral and top-down maps meet by "sum", or by "concat" and a 1×1 convolution.
    PYRAMID_MERGE: str = "sum"
    # What follows on each level: a 3×3 "conv", "none", "conv_relu" or a "residual" block.
    PYRAMID_OUTPUT: str = "conv"
    RPN_HEAD_PER_LEVEL: bool = False
    # RoIAlign, or Fast R-CNN's "max" over whole cells.
    ROI_POOLING: str = "align"
    # False gives the RPN a backbone and pyramid of its own.
    SHARED_FEATURES: bool = True
    # Train a FasterRCNN in four steps, not jointly.
    ALTERNATING_TRAINING: bool = False
    # For FastRCNN: "selective_search", a saved RPN, or a .npz or COCO .json file of boxes.
    PROPOSALS: str | None = None
    # The box head also sees the whole image, pooled as one RoI.
    GLOBAL_CONTEXT: bool = False
    # Train the box head on the RoIs with the highest loss, not on random ones.
    HARD_EXAMPLE_MINING: bool = False
    # Times that detection pools and regresses each box. With more than one, boxes also vote.
    BOX_ITERATIONS: int = 1
    # Detect at each of these factors on the usual scale, and merge.
    TEST_SCALES: Sequence[float] = (1.0,)
    # Sides of the segment heads: 5, 7 or both. None is both in a SegmentProposer, else no head.
    SEGMENT_WINDOWS: Sequence[int] | None = None
    SEGMENT_HEAD_SIZE: int = 512
    SEGMENT_MASK_SIZE: int = 28
    SEGMENT_SAMPLES_PER_IMAGE: int = 128

    # --- Images ---
    # The short side is enlarged to IMAGE_MIN_DIM, and by IMAGE_MIN_SCALE at least. Then "square"
    # holds the long side to IMAGE_MAX_DIM; "pad64" does not; "crop" is as "pad64" but trains on
    # IMAGE_MIN_DIM squares; "none" never resizes. "fit" also shrinks to IMAGE_MIN_DIM.
    IMAGE_RESIZE_MODE: str = "square"
    IMAGE_MIN_DIM: int = 800
    IMAGE_MAX_DIM: int = 1024
    IMAGE_MIN_SCALE: float = 0
    # One factor for every image, in place of the four settings above.
    IMAGE_SCALE: float | None = None
    IMAGE_CHANNEL_COUNT: int = 3
    # (low, high) for each channel: the values that become 0 and 255. Integer images are first
    # divided by their dtype's maximum. None takes that whole range, or 0 to 1 for floats.
    INTENSITY_RANGE: Sequence[Sequence[float]] | None = None
    # The network sees (pixel - MEAN_PIXEL) / STD_PIXEL, with pixels from 0 to 255.
    MEAN_PIXEL: Any = np.array([123.7, 116.8, 103.9])
    STD_PIXEL: Any = np.array([58.395, 57.12, 57.375])
    # Detect in tiles: "auto" does where one pass would be too large, or would shrink objects away.
    TILING: bool | str = "auto"
    # A tile's side after resizing. None suits the objects.
    TILE_SIZE: int | None = None
    # What `train` saw, for tiling to go by: the least and greatest long side of the images, and
    # the sides of small and large objects after resizing.
    TRAINED_IMAGE_SIDES: Sequence[int] | None = None
    TRAINED_OBJECT_SIZES: Sequence[float] | None = None

    # --- Proposals ---
    # The anchor's side on each of P2..P6, and width / height of the anchors at each position.
    RPN_ANCHOR_SCALES: Sequence[float] = (32, 64, 128, 256, 512)
    RPN_ANCHOR_RATIOS: Sequence[float] = [0.5, 1, 2]
    RPN_ANCHOR_STRIDE: int = 1
    RPN_NMS_THRESHOLD: float = 0.7
    # Anchors that enter NMS, over all levels (from each, for torchvision's weights). None follows
    # the number of proposals.
    PRE_NMS_LIMIT: int | None = None
    POST_NMS_ROIS_TRAINING: int = 2000
    # None starts at 1,000 and grows while confident proposals fill the budget.
    POST_NMS_ROIS_INFERENCE: int | None = None
    USE_RPN_ROIS: bool = True
    # Units of (dy, dx, log dh, log dw) for the RPN and the box head.
    RPN_BBOX_STD_DEV: Any = np.array([0.1, 0.1, 0.2, 0.2])
    BBOX_STD_DEV: Any = np.array([0.1, 0.1, 0.2, 0.2])

    # --- Detection ---
    DETECTION_MIN_CONFIDENCE: float = 0.7
    DETECTION_NMS_THRESHOLD: float = 0.3
    # None keeps every detection.
    DETECTION_MAX_INSTANCES: int | None = None
    # Let overlapping detections suppress each other whatever their classes.
    DETECTION_CLASS_AGNOSTIC_NMS: bool = False

    # --- Training samples ---
    # Side of the random crops to train on, in pixels after resizing. None takes whole images.
    TRAIN_CROP_SIZE: int | None = None
    RPN_TRAIN_ANCHORS_PER_IMAGE: int = 256
    TRAIN_ROIS_PER_IMAGE: int = 200
    ROI_POSITIVE_RATIO: float = 0.33
    # None trains on every object. Objects over a cap are ignored, not taught as background.
    MAX_GT_INSTANCES: int | None = None
    # True masks reach the training step stretched over their boxes at MINI_MASK_SHAPE.
    USE_MINI_MASK: bool = True
    MINI_MASK_SHAPE: Sequence[int] = (56, 56)

    # --- Built-in augmentation ---
    # Left-right flips; quarter turns (with flips, all eight orientations).
    AUGMENT_FLIP: bool = True
    AUGMENT_TURNS: bool = False
    # Range of the random factor on an image's scale.
    AUGMENT_SCALE: Sequence[float] = (1.0, 1.0)
    # Strength of brightness, contrast and colour changes: 0.2 is about ±20%.
    AUGMENT_COLOR: float = 0.0
    # Chances of an SSD-style crop, and of pasting in objects from another image.
    AUGMENT_SSD_CROP: float = 0.0
    AUGMENT_COPY_PASTE: float = 0.0

    # --- Optimisation ---
    # None makes an epoch one pass over the images, and validates on all of the validation set.
    STEPS_PER_EPOCH: int | None = None
    VALIDATION_STEPS: int | None = None
    # "adamw" or "sgd". "auto" is AdamW, unless the rate is over 0.003 and so was meant for SGD.
    OPTIMIZER: str = "auto"
    # The peak rate, between a linear warm-up and a cosine decay.
    LEARNING_RATE: float = 0.001
    # Under AdamW, layers that start from pretrained weights learn at this share of the rate.
    PRETRAINED_RATE_FACTOR: float = 0.2
    LEARNING_MOMENTUM: float = 0.9
    # Each step shrinks kernels by rate × WEIGHT_DECAY.
    WEIGHT_DECAY: float = 0.0001
    GRADIENT_CLIP_NORM: float | None = 5.0
    LOSS_WEIGHTS: Mapping[str, float] = dict.fromkeys(checks.LOSS_NAMES, 1.0)
    # Layers that train unless `train(layers=...)` names others; see there.
    TRAIN_LAYERS: str = "all"
    # Stop after this many epochs with no better validation AP, and go back to the best weights.
    EARLY_STOPPING_PATIENCE: int | None = None
    SEED: int = 0

    # For each setting that `from_dataset`, weights or training filled in: why.
    reasons: Mapping[str, str] = {}

    def __init__(self, **settings: Any) -> None:
        for name, value in settings.items():
            checks.require_known(name)
            setattr(self, name, value)
        for name in self._set_by_user():
            checks.check_setting(name, getattr(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in checks.DERIVED and isinstance(getattr(type(self), name), property):
            if np.array_equal(value, getattr(self, name)):
                return
            raise ConfigError(f"{name} is derived: set {checks.DERIVED[name]} instead.")
        if name.isupper():
            checks.check_setting(name, value)
        if name in self.reasons:
            self.reasons = {other: why for other, why in self.reasons.items() if other != name}
        super().__setattr__(name, value)

    @property
    def BATCH_SIZE(self) -> int:
        return self.IMAGES_PER_GPU * self.GPU_COUNT * self.GRADIENT_ACCUMULATION

    @property
    def IMAGE_SHAPE(self) -> np.ndarray:
        side = self.IMAGE_MIN_DIM if self.IMAGE_RESIZE_MODE == "crop" else self.IMAGE_MAX_DIM
        return np.array([side, side, self.IMAGE_CHANNEL_COUNT])

    @property
    def IMAGE_META_SIZE(self) -> int:
        return 12 + self.NUM_CLASSES

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, *, minutes: float | None = None, **settings: Any
    ) -> Config:
        """Choose settings that suit a dataset, this machine and `minutes` of training.

        Keywords, and whatever a subclass sets, win over the choices; `reasons` explains the rest.
        """
        from mrcnn_fpn.settings.tuning import choose_settings

        config = cls(**settings)
        choices = choose_settings(dataset, config.explicit(), minutes)
        for name, choice in choices.items():
            config.fill(name, choice.value, choice.reason)
        config.validate()
        return config

    def fill(self, name: str, value: Any, reason: str) -> None:
        """Set a value on the user's behalf. It stays open to change, unlike one that they set."""
        setattr(self, name, value)
        self.reasons = {**self.reasons, name: reason}

    def unset(self, name: str) -> None:
        """Take back what `fill` set."""
        delattr(self, name)
        self.reasons = {other: why for other, why in self.reasons.items() if other != name}

    def is_fixed(self, name: str) -> bool:
        """Whether the user set `name`, in a subclass, as a keyword or by assignment."""
        return name not in self.reasons and name in self._set_by_user()

    def to_dict(self) -> dict[str, Any]:
        """Every setting, without the derived ones."""
        return {name: getattr(self, name) for name in checks.RULES}

    def explicit(self) -> dict[str, Any]:
        """The settings that are not left to their default, whoever set them."""
        return {name: getattr(self, name) for name in self._set_by_user() if name in checks.RULES}

    def validate(self) -> None:
        """Raise `ConfigError` if a setting is misspelt, out of range or contradicts another."""
        for name in self._set_by_user():
            checks.check_setting(name, getattr(self, name))
        checks.check_together(self)

    def display(self) -> None:
        """Print every setting, with the reason where `from_dataset` chose it."""
        for name, value, reason in self._rows():
            print(f"{name:30} {value}" + (f"  # {reason}" if reason else ""))

    def _set_by_user(self) -> list[str]:
        own = [vars(base) for base in type(self).__mro__ if base not in (Config, object)]
        return sorted({name for names in (vars(self), *own) for name in names if name.isupper()})

    def _rows(self) -> list[tuple[str, str, str]]:
        names = [name for name in dir(self) if name.isupper()]
        return [(name, str(getattr(self, name)), self.reasons.get(name, "")) for name in names]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.explicit().items())
        return f"{type(self).__name__}({settings})"

    def _repr_html_(self) -> str:
        chosen = self.explicit()
        rows = "".join(
            "<tr>"
            + "".join(f"<td style='text-align:left'>{html.escape(c)}</td>" for c in row)
            + "</tr>"
            for row in self._rows()
            if row[0] in chosen
        )
        return (
            f"<table><caption>Settings that are not left to their default</caption>{rows}</table>"
        )
