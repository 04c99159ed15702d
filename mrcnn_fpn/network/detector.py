"""`Network`: the parts of one model, joined in a functional graph."""

import zlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from mrcnn_fpn.backend.devices import compute_dtype, uses_xla
from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.network.heads import BoxHead, MaskHead, RPNHead
from mrcnn_fpn.network.layers import Affine
from mrcnn_fpn.network.pyramid import pyramid
from mrcnn_fpn.network.resnet import resnet
from mrcnn_fpn.network.rois import (
    DetectionLayer,
    JoinLevels,
    PerClass,
    ProposalLayer,
    PyramidROIAlign,
)
from mrcnn_fpn.ops.anchors import AnchorLayout
from mrcnn_fpn.ops.types import Tensor

USUAL_PROPOSALS = 1000
HEAD_PREFIXES = ("fpn_", "rpn_", "mrcnn_")


class Network:
    """Backbone, pyramid and heads. Training and detection compile their own uses of these parts.

    Attributes:
        trunk: From molded images to the list of maps that the heads read.
        model: The whole graph at fixed counts, with Matterport's inputs and outputs.
        maps: The symbolic C, P, lateral and top-down maps, by name.
        layers: Every layer with weights of its own, under the name that files use.
    """

    levels = (2, 3, 4, 5, 6)

    def __init__(self, config: Config, conventions: Conventions, *, masks: bool) -> None:
        self.conventions = conventions
        self.xla = uses_xla(config.JIT_COMPILE)
        self.precision = compute_dtype(config.PRECISION, self.xla)
        dtype = "float32" if self.precision == "float32" else f"mixed_{self.precision}"
        width, classes = config.TOP_DOWN_PYRAMID_SIZE, config.NUM_CLASSES

        self.image = keras.Input((None, None, config.IMAGE_CHANNEL_COUNT), name="input_image")
        stages = _backbone(self.image, config, conventions, dtype)
        self.maps = {f"C{level}": stages[level - 1] for level in (2, 3, 4, 5)}
        self.maps |= pyramid(stages[1:], width, conventions, dtype)
        outputs = [self.maps[f"P{level}"] for level in self.levels]
        self.trunk = keras.Model(self.image, outputs, name="trunk")

        self.rpn = RPNHead(
            config.RPN_HEAD_SIZE or width,
            len(config.RPN_ANCHOR_RATIOS),
            conventions.rpn_convolutions,
            config.RPN_ANCHOR_STRIDE,
            name="rpn_model",
            dtype=dtype,
        )
        self.proposer = ProposalLayer(conventions, name="ROI")
        self.box_pool = PyramidROIAlign(
            conventions, size=config.POOL_SIZE, name="roi_align_classifier"
        )
        self.box_head = BoxHead(
            classes, config.FPN_CLASSIF_FC_LAYERS_SIZE, width, conventions, dtype
        )
        self.selector = DetectionLayer(conventions, name="mrcnn_detection")
        self.mask_pool = PyramidROIAlign(
            conventions, size=config.MASK_POOL_SIZE, name="roi_align_mask"
        )
        enlargement = config.MASK_SHAPE[0] // config.MASK_POOL_SIZE
        self.mask_head = (
            MaskHead(classes, config.MASK_HEAD_SIZE, enlargement, conventions, dtype)
            if masks
            else None
        )
        self.configure(config)
        self.model = self._join(outputs, config.IMAGE_META_SIZE)
        self.layers = _weighted_layers(self.model)
        # Layers that were neither loaded nor trained, with a checksum that shows a later change.
        self._unset: dict[str, int | None] = {
            name: None for name, layer in self.layers.items() if isinstance(layer, Affine)
        }

    def configure(self, config: Config) -> None:
        """Take over the settings that no weight's shape depends on."""
        self.anchors = AnchorLayout(
            tuple(2**level for level in self.levels),
            tuple((float(scale),) for scale in config.RPN_ANCHOR_SCALES),
            tuple(map(float, config.RPN_ANCHOR_RATIOS)),
            config.RPN_ANCHOR_STRIDE,
            self.conventions,
        )
        self.proposer.configure(
            count=config.POST_NMS_ROIS_INFERENCE or USUAL_PROPOSALS,
            candidates=config.PRE_NMS_LIMIT,
            threshold=float(config.RPN_NMS_THRESHOLD),
            units=tuple(map(float, config.RPN_BBOX_STD_DEV)),
        )
        self.selector.configure(
            count=config.DETECTION_MAX_INSTANCES or DetectionLayer.SETTINGS["count"],
            min_score=float(config.DETECTION_MIN_CONFIDENCE),
            threshold=float(config.DETECTION_NMS_THRESHOLD),
            class_agnostic=bool(config.DETECTION_CLASS_AGNOSTIC_NMS),
            units=tuple(map(float, config.BBOX_STD_DEV)),
        )

    def _join(self, maps: list[Tensor], meta_size: int) -> keras.Model:
        meta = keras.Input((meta_size,), name="input_image_meta")
        anchors = keras.Input((None, 4), name="input_anchors")
        logits, moves = self.rpn(maps)
        rois = self.proposer(logits, moves, anchors, meta)
        class_logits, deltas = self.box_head(self.box_pool(rois, meta, maps))
        chances = keras.layers.Softmax(name="mrcnn_class", dtype="float32")(class_logits)
        deltas = PerClass(name="mrcnn_bbox", dtype="float32")(deltas)
        detections = self.selector(rois, chances, deltas, meta)
        masks = [self.mask_head(self.mask_pool(detections, meta, maps))] if self.mask_head else []
        rpn_class = JoinLevels(name="rpn_class", dtype="float32")(logits)
        rpn_bbox = JoinLevels(name="rpn_bbox", dtype="float32")(moves)
        outputs = [detections, chances, deltas, *masks, rois, rpn_class, rpn_bbox]
        return keras.Model([self.image, meta, anchors], outputs, name="mask_rcnn")

    def weights(self) -> dict[str, keras.Variable]:
        """Every variable, as "layer/weight"."""
        return {
            f"{name}/{variable.name}": variable
            for name, layer in self.layers.items()
            for variable in own_weights(layer)
        }

    def initialise_unset(self, seed: int) -> None:
        """Give fresh random weights to the layers that have none."""
        for name in self.unset():
            if self._unset[name] is None:
                self.layers[name].initialise(seed)
                self._unset[name] = _checksum(self.layers[name])

    def unset(self) -> list[str]:
        """The layers that nothing has loaded, trained or assigned to."""
        for name, checksum in list(self._unset.items()):
            layer = self.layers[name]
            blank = checksum is None and not np.asarray(layer.kernel).any()
            if not blank and checksum != _checksum(layer):
                del self._unset[name]
        return list(self._unset)

    def has_weights(self) -> bool:
        return len(self.unset()) < sum(isinstance(layer, Affine) for layer in self.layers.values())

    def mark_set(self, which: Callable[[str], Any]) -> None:
        """Count the layers whose names satisfy `which` as loaded or trained."""
        self._unset = {name: value for name, value in self._unset.items() if not which(name)}


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """A layer's variables, without those of the layers that it holds."""
    inner = {id(variable) for child in _children(layer) for variable in child.weights}
    return [variable for variable in layer.weights if id(variable) not in inner]


def _children(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def _weighted_layers(model: keras.Model) -> dict[str, keras.Layer]:
    """Layers of a user's backbone go by position: Keras numbers unnamed ones anew in each run."""
    layers = [layer for layer in model._flatten_layers() if own_weights(layer)]
    ours = {id(part) for a in layers if isinstance(a, Affine) for part in (a, a.norm)}
    foreign = [layer for layer in layers if id(layer) not in ours]
    named = {f"backbone_{index}": layer for index, layer in enumerate(foreign)}
    return named | {layer.name: layer for layer in layers if id(layer) in ours}


def _checksum(layer: Affine) -> int:
    return zlib.crc32(np.ascontiguousarray(layer.kernel).data)


def _backbone(image: Tensor, config: Config, conventions: Conventions, dtype: str) -> list[Tensor]:
    if isinstance(config.BACKBONE, str):
        return resnet(image, config.BACKBONE, conventions, dtype)
    stages = config.BACKBONE(image, stage5=True, train_bn=config.TRAIN_BN)
    if not isinstance(stages, list | tuple) or len(stages) != 5:
        raise ConfigError("A BACKBONE function must return the five maps C1 to C5.")
    probe = keras.Model(image, list(stages[1:]))
    found = probe.compute_output_spec(keras.KerasTensor((1, 256, 256, image.shape[-1])))
    strides = [256 / level.shape[1] for level in found]
    if strides != [4, 8, 16, 32]:
        raise ConfigError(f"BACKBONE's C2 to C5 must have strides 4, 8, 16 and 32; got {strides}.")
    return list(stages)
