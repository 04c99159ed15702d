"""The methods of Matterport's model that its notebooks use to look inside."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from mrcnn_fpn.core import Core
from mrcnn_fpn.data.intensity import pixel_statistics
from mrcnn_fpn.data.masks import expand_masks
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.inference.inspection import run_tensors
from mrcnn_fpn.inference.pasting import paste_mask
from mrcnn_fpn.inference.preparation import Frame
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.matterport.boxes import norm_boxes
from mrcnn_fpn.matterport.molding import log, mold_image, parse_image_meta
from mrcnn_fpn.ops.boxes import box_sides, pixel_boxes
from mrcnn_fpn.ops.types import Tensor
from mrcnn_fpn.training.step import select_layers

# What takes the place of the TensorFlow 1 tensors that Matterport's notebooks ask for.
_STAGES = {
    "pre_nms_anchors": "anchors",
    "refined_anchors": "proposals_before_nms",
    "rpn_non_max_suppression": "proposals",
}


class MatterportMethods:
    """Part of every model. Molded images are what `keras_model` takes: pixels less MEAN_PIXEL."""

    _core: Core
    _canvas: tuple[int, int] | None = None

    @property
    def anchors(self) -> np.ndarray:
        """[A, 4] pixels, for the last shape given to `get_anchors` or `run_graph`."""
        self._core.refresh()
        network, config = self._core.network, self._core.config
        network.configure(config)
        return network.anchors.boxes(self._canvas or tuple(config.IMAGE_SHAPE[:2].tolist())).copy()

    def get_anchors(self, image_shape: Sequence[int]) -> np.ndarray:
        """[A, 4] normalised anchors of a molded image."""
        self._canvas = int(image_shape[0]), int(image_shape[1])
        return norm_boxes(self.anchors, self._canvas)

    def mold_inputs(self, images: Iterable[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Molded images as the weights expect them, their metadata, and their [B, 4] windows."""
        frames, config = self._frames(images), self._core.config
        molded = np.stack([frame.molded for frame in frames]) * pixel_statistics(config)[1]
        metas = np.stack([frame.meta(config.NUM_CLASSES) for frame in frames])
        return molded, metas, np.array([frame.window for frame in frames], np.int64)

    def unmold_detections(
        self,
        detections: np.ndarray,
        mrcnn_mask: np.ndarray,
        original_image_shape: Sequence[int],
        image_shape: Sequence[int],
        window: Sequence[int],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """One image's outputs of `keras_model` to int32 boxes, class ids, scores and masks."""
        rules, shape = self._core.conventions, (original_image_shape[0], original_image_shape[1])
        frame = Frame(np.zeros(0), np.asarray(window, np.float32), shape, 1.0)
        on_canvas = pixel_boxes(detections[:, :4], np.array(image_shape[:2])) - rules.end_shift
        boxes, class_ids = frame.restore_inside(on_canvas, rules), detections[:, 4].astype(np.int32)
        rois = np.rint(boxes).astype(np.int32)
        kept = np.flatnonzero((class_ids > 0) & (box_sides(rois) > 0).all(axis=1))
        masks = [
            paste_mask(mrcnn_mask[i, :, :, class_ids[i]], boxes[i], shape, rules.framing)
            for i in kept
        ]
        return rois[kept], class_ids[kept], detections[kept, 5], expand_masks(masks, shape)

    def detect_molded(
        self, molded_images: Iterable[np.ndarray], image_metas: np.ndarray, verbose: int = 0
    ) -> list[Result]:
        """As `detect`, in the molded images' own pixels. uint8 images are molded first."""
        core, results = self._core, []
        for frame in self._molded_frames(molded_images, image_metas):
            found = core.predictor.detect(
                frame, core.config.DETECTION_MIN_CONFIDENCE, core.class_names
            )
            top, left = frame.window[:2].astype(int).tolist()
            masks = found.box_masks and [
                replace(mask, top=mask.top + top, left=mask.left + left) for mask in found.box_masks
            ]
            boxes = found.boxes + np.tile(frame.window[:2], 2)
            results.append(
                replace(found, shape=frame.molded.shape[:2], boxes=boxes, box_masks=masks)
            )
            if verbose:
                log(repr(results[-1]))
        return results

    def run_graph(
        self,
        images: Iterable[Any],
        outputs: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]],
        image_metas: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Batched arrays for (name, `keras_model.get_layer(...).output`) pairs.

        With `image_metas`, the images are molded already.
        """
        tensors = dict(outputs)
        for name, tensor in tensors.items():
            if not isinstance(tensor, keras.KerasTensor):
                raise ConfigError(
                    f"Output {name!r} must be one tensor, such as "
                    f"model.keras_model.get_layer('fpn_p2').output; got {tensor!r}."
                )
        network = self._core.predictor.network
        is_molded = image_metas is not None
        frames = self._molded_frames(images, image_metas) if is_molded else self._frames(images)
        self._canvas = frames[0].molded.shape[:2]
        arrays = run_tensors(network, frames, tensors)
        for name, array in arrays.items():
            log(name, array)
        return arrays

    def ancestor(self, tensor: Tensor, name: str | re.Pattern[str]) -> Tensor | None:
        """The output of the layer `name` (a regular expression) on the way to `tensor`, or None."""
        pattern = re.compile(name)
        if re.search(r":\d|/", pattern.pattern):
            stage = next((new for old, new in _STAGES.items() if old in pattern.pattern), None)
            instead = f"model.stages(image)[{stage!r}]" if stage else "model.activations(image)"
            raise ConfigError(
                f"{pattern.pattern!r} names a TensorFlow 1 tensor, which Keras 3 does not have. "
                f"Use {instead}."
            )
        inputs = self._core.network.model.inputs
        on_the_way = keras.Model(inputs, [tensor, *inputs]).layers
        return next((layer.output for layer in on_the_way if pattern.fullmatch(layer.name)), None)

    def get_trainable_layers(self) -> list[keras.Layer]:
        """Every layer that has weights, frozen or not."""
        self._core.refresh()
        self._core.network.initialise_unset(self._core.config.SEED)
        return list(self._core.network.layers.values())

    def set_trainable(self, layer_regex: str, verbose: int = 1) -> None:
        """Choose the layers that train, unless `train` is given `layers`."""
        self._core.refresh()
        chosen = select_layers(self._core.network, layer_regex, self._core.config.TRAIN_BN)
        self._core.config.TRAIN_LAYERS = layer_regex
        if verbose:
            log(f"Layers to train: {', '.join(chosen)}")

    def compile(self, learning_rate: float, momentum: float) -> None:
        """Set the momentum, and the rate that `train` takes unless it is given one."""
        self._core.config.LEARNING_RATE = learning_rate
        self._core.config.LEARNING_MOMENTUM = momentum

    def _frames(self, images: Iterable[Any]) -> list[Frame]:
        """The images as `detect` frames them, then padded to one size."""
        self._core.refresh()
        return _on_one_canvas([self._core.frame(image) for image in images])

    def _molded_frames(self, images: Iterable[np.ndarray], metas: Any) -> list[Frame]:
        """Frames whose own pixels are those of their windows."""
        self._core.refresh()
        config, frames, images = self._core.config, [], list(images)
        parsed = parse_image_meta(np.atleast_2d(metas))
        shapes = [list(np.shape(image)) for image in images]
        if shapes != parsed["image_shape"].tolist():
            raise DataError(
                f"The molded images have shapes {shapes}, but their metadata says "
                f"{parsed['image_shape'].tolist()}."
            )
        for image, window in zip(images, parsed["window"], strict=True):
            centred = mold_image(image, config) if image.dtype == np.uint8 else image
            molded = (centred / pixel_statistics(config)[1]).astype(np.float32)
            frames.append(
                Frame(molded, window.astype(np.float32), tuple(box_sides(window).tolist()), 1.0)
            )
        return frames


def _on_one_canvas(frames: list[Frame]) -> list[Frame]:
    if not frames:
        raise DataError("The list of images is empty.")
    shape = np.max([frame.molded.shape for frame in frames], axis=0)
    return [
        frame._replace(molded=np.pad(frame.molded, [(0, n) for n in shape - frame.molded.shape]))
        for frame in frames
    ]
