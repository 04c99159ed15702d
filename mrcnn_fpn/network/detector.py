"""`Network`: the parts of one model, joined in a functional graph."""

import zlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from mrcnn_fpn.backend.devices import compute_dtype, uses_xla
from mrcnn_fpn.config import Config
from mrcnn_fpn.conventions import Conventions
from mrcnn_fpn.data.intensity import pixel_statistics
from mrcnn_fpn.errors import ConfigError
from mrcnn_fpn.network.heads import BoxHead, MaskHead, RPNHead, RPNHeadPerLevel
from mrcnn_fpn.network.layers import Affine
from mrcnn_fpn.network.rois import (
    DetectionLayer,
    JoinLevels,
    PerClass,
    ProposalLayer,
    PyramidROIAlign,
    WholeImage,
)
from mrcnn_fpn.network.segments import USUAL_WINDOWS, SegmentHeads
from mrcnn_fpn.network.trunk import build_trunk
from mrcnn_fpn.ops.anchors import AnchorLayout
from mrcnn_fpn.ops.pooling import FeatureTable
from mrcnn_fpn.ops.types import Tensor

USUAL_PROPOSALS = 1000
HEAD_PREFIXES = ("fpn_", "rpn_", "mrcnn_", "segment_")
# In files, the layers of a trunk that only the RPN reads.
RPN_TRUNK_PREFIX = "proposer_"


class Network:
    """Backbone, pyramid and heads. Training and detection compile their own uses of these parts.

    The keywords are a system's `Parts`. A head that it lacks is None.

    Attributes:
        trunk: From molded images to the list of maps that the heads read, one for each of `levels`.
        rpn_trunk: The RPN's own, if it does not share that one.
        model: The whole graph at fixed counts, with Matterport's inputs and outputs.
        maps: The symbolic C, P, lateral and top-down maps, by name.
        layers: Every layer with weights of its own, under the name that files use.
    """

    def __init__(
        self,
        config: Config,
        conventions: Conventions,
        *,
        masks: bool,
        rpn: bool = True,
        boxes: bool = True,
        segments: bool = False,
    ) -> None:
        self.conventions = conventions
        self.xla = uses_xla(config.JIT_COMPILE)
        self.precision = compute_dtype(config.PRECISION, self.xla)
        dtype = "float32" if self.precision == "float32" else f"mixed_{self.precision}"

        # `model` takes Matterport's molded pixels, not yet divided by STD_PIXEL; `trunk` starts
        # after that division, which the host has done already.
        self.image = keras.Input((None, None, config.IMAGE_CHANNEL_COUNT), name="input_image")
        self.pixel_spread = pixel_statistics(config)[1]
        factors = (1 / self.pixel_spread).tolist()
        scaled = keras.layers.Rescaling(factors, name="input_scale", dtype="float32")(self.image)
        trunk = build_trunk(scaled, config, conventions, dtype)
        self.trunk, outputs, self.levels, self.maps, stage5 = trunk
        self.rpn_trunk = None
        if rpn and boxes and not config.SHARED_FEATURES:
            own = keras.Input(self.image.shape[1:])
            self.rpn_trunk = build_trunk(own, config, conventions, dtype, "rpn_trunk").model
        self.has_stage5 = "C5" in self.maps or (boxes and stage5 is not None)

        self.rpn: Any = self._rpn_head(config, dtype) if rpn else None
        self.proposer = ProposalLayer(conventions, name="ROI")
        self.selector = DetectionLayer(conventions, name="mrcnn_detection")
        self._make_roi_heads(config, dtype, stage5, boxes=boxes, masks=masks)
        self.segment_heads = None
        if segments or config.SEGMENT_WINDOWS is not None:
            windows = USUAL_WINDOWS if config.SEGMENT_WINDOWS is None else config.SEGMENT_WINDOWS
            sizes = (
                sorted(set(map(int, windows))),
                config.SEGMENT_HEAD_SIZE,
                config.SEGMENT_MASK_SIZE,
            )
            self.segment_heads = SegmentHeads(*sizes, name="segment_heads", dtype=dtype)
        self.configure(config)
        self.meta_size = config.IMAGE_META_SIZE
        self.model = self._join(scaled, outputs)
        self.layers = self._named_layers()
        # Layers that were neither loaded nor trained, with a checksum that shows a later change.
        self._unset: dict[str, int | None] = {
            name: None for name, layer in self.layers.items() if isinstance(layer, Affine)
        }

    def _rpn_head(self, config: Config, dtype: str) -> keras.Layer:
        arguments = (
            config.RPN_HEAD_SIZE or config.TOP_DOWN_PYRAMID_SIZE,
            len(config.RPN_ANCHOR_RATIOS) * len(config.RPN_ANCHOR_SCALES) // len(self.levels),
            self.conventions.rpn_convolutions,
            config.RPN_ANCHOR_STRIDE,
        )
        if config.RPN_HEAD_PER_LEVEL:
            return RPNHeadPerLevel(self.levels, arguments, name="rpn_model", dtype=dtype)
        return RPNHead(*arguments, name="rpn_model", dtype=dtype)

    def _make_roi_heads(
        self, config: Config, dtype: str, stage5: keras.Model | None, *, boxes: bool, masks: bool
    ) -> None:
        rules, classes = self.conventions, config.NUM_CLASSES
        levels = tuple(level for level in self.levels if level < 6)
        pool = partial(PyramidROIAlign, rules, levels=levels, pooling=config.ROI_POOLING)
        # The last stage halves a RoI, so it is pooled at twice the size.
        size = config.POOL_SIZE * (2 if stage5 else 1)
        self.box_pool = pool(size=size, name="roi_align_classifier")
        self.mask_pool = pool(size=config.MASK_POOL_SIZE, name="roi_align_mask")
        widths = config.FPN_CLASSIF_FC_LAYERS_SIZE, config.TOP_DOWN_PYRAMID_SIZE
        self.box_head: Any = BoxHead(classes, *widths, rules, dtype, stage5) if boxes else None
        self.has_context = boxes and config.GLOBAL_CONTEXT
        sizes = config.MASK_HEAD_SIZE, config.MASK_SHAPE[0] // config.MASK_POOL_SIZE
        self.mask_head = MaskHead(classes, *sizes, rules, dtype, stage5) if masks else None

    def configure(self, config: Config) -> None:
        """Take over the settings that no weight's shape depends on."""
        scales = tuple(map(float, config.RPN_ANCHOR_SCALES))
        self.anchors = AnchorLayout(
            tuple(2**level for level in self.levels),
            (scales,) if len(self.levels) == 1 else tuple((scale,) for scale in scales),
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

    def _join(self, scaled: Tensor, maps: list[Tensor]) -> keras.Model:
        meta = keras.Input((self.meta_size,), name="input_image_meta")
        inputs, outputs = [self.image], []
        if self.rpn:
            anchors = keras.Input((None, 4), name="input_anchors")
            logits, moves = self.rpn(self.rpn_maps(scaled, maps))
            rois = self.proposer(logits, moves, anchors, meta)
            rpn_class = JoinLevels(name="rpn_class", dtype="float32")(logits)
            rpn_bbox = JoinLevels(name="rpn_bbox", dtype="float32")(moves)
            inputs, outputs = [self.image, meta, anchors], [rois, rpn_class, rpn_bbox]
        elif self.box_head:
            rois = keras.Input((None, 4), name="input_roi")
            inputs = [self.image, meta, rois]
        if self.box_head:
            outputs = self._join_roi_heads(rois, meta, maps) + outputs
        if self.segment_heads:
            outputs += self.segment_heads(maps)
        return keras.Model(inputs, outputs, name="mask_rcnn")

    def _join_roi_heads(self, rois: Tensor, meta: Tensor, maps: list[Tensor]) -> list[Tensor]:
        pooled, context = self.box_pool(rois, meta, maps), None
        if self.has_context:
            whole = WholeImage(self.conventions, name="whole_image")(meta)
            context = self.box_head.describe(self.box_pool(whole, meta, maps))
        class_logits, deltas = self.box_head(pooled, context)
        chances = keras.layers.Softmax(name="mrcnn_class", dtype="float32")(class_logits)
        deltas = PerClass(name="mrcnn_bbox", dtype="float32")(deltas)
        detections = self.selector(rois, chances, deltas, meta)
        masks = [self.mask_head(self.mask_pool(detections, meta, maps))] if self.mask_head else []
        return [detections, chances, deltas, *masks]

    def _named_layers(self) -> dict[str, keras.Layer]:
        theirs = _weighted_layers(self.rpn_trunk) if self.rpn_trunk else {}
        if {id(a) for a in theirs.values()} & {id(a) for a in self.trunk._flatten_layers()}:
            raise ConfigError(
                "With SHARED_FEATURES=False, BACKBONE must make new layers each time."
            )
        ours = _weighted_layers(self.model, without=theirs.values())
        return ours | {RPN_TRUNK_PREFIX + name: layer for name, layer in theirs.items()}

    def features(self, images: Tensor, **mode: bool) -> list[Tensor]:
        """The trunk's maps, as a list even of one."""
        return keras.tree.flatten(self.trunk(images, **mode))

    def rpn_maps(self, images: Tensor, maps: list[Tensor], **mode: bool) -> list[Tensor]:
        """What the RPN reads: `maps`, unless it has a trunk of its own."""
        return keras.tree.flatten(self.rpn_trunk(images, **mode)) if self.rpn_trunk else maps

    def classify(
        self, table: FeatureTable, rois: Tensor, images: Tensor, frame: Any, **mode: bool
    ) -> tuple[Tensor, Tensor]:
        """The box head's outputs for [M, 4] RoIs on [M] images.

        `frame` maps "canvas" to the padded size [2], and "windows" to the images' [B, 4] boxes.
        """
        pool, context = partial(self.box_pool.pool, table, canvas=frame["canvas"]), None
        if self.has_context:
            every = ops.arange(ops.shape(frame["windows"])[0], dtype="int32")
            scenes = self.box_head.describe(pool(frame["windows"], every))
            context = ops.take(scenes, images, axis=0)
        return self.box_head(pool(rois, images), context, **mode)

    def offered(self, tensors: dict[str, np.ndarray], as_start: bool) -> dict[str, np.ndarray]:
        """A file's tensors, less a trunk or a stage that this network has no use for.

        As a start for training, one trunk's weights serve both.
        """
        second = {n: v for n, v in tensors.items() if n.startswith(RPN_TRUNK_PREFIX)}
        if second and not (self.rpn and self.box_head):
            tensors = {n: v for n, v in tensors.items() if n not in second}
            if self.rpn:
                tensors |= {n.removeprefix(RPN_TRUNK_PREFIX): v for n, v in second.items()}
        if not self.has_stage5:
            tensors = {n: v for n, v in tensors.items() if not n.startswith(("res5", "bn5"))}
        sources = {n: n.removeprefix(RPN_TRUNK_PREFIX) for n in self.weights()} if as_start else {}
        return {n: tensors[source] for n, source in sources.items() if source in tensors} | tensors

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


def _weighted_layers(model: keras.Model, without: Iterable[Any] = ()) -> dict[str, keras.Layer]:
    """Layers of a user's backbone go by position: Keras numbers unnamed ones anew in each run."""
    skipped = set(map(id, without))
    layers = [a for a in model._flatten_layers() if own_weights(a) and id(a) not in skipped]
    ours = {id(part) for a in layers if isinstance(a, Affine) for part in (a, a.norm)}
    foreign = [layer for layer in layers if id(layer) not in ours]
    named = {f"backbone_{index}": layer for index, layer in enumerate(foreign)}
    return named | {layer.name: layer for layer in layers if id(layer) in ours}


def _checksum(layer: Affine) -> int:
    return zlib.crc32(np.ascontiguousarray(layer.kernel).data)
