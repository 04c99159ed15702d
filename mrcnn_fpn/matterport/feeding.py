"""Training data in Matterport's arrays, as its notebooks inspect it. `train` has its own loader."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.config import Config
from mrcnn_fpn.data.custom_augmentation import CustomAugmentation
from mrcnn_fpn.data.dataset import Dataset
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.intensity import network_pixels
from mrcnn_fpn.data.masks import expand_masks
from mrcnn_fpn.data.objects import Objects
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.matterport import boxes as box_utils
from mrcnn_fpn.matterport.molding import compose_image_meta, compute_backbone_shapes, mold_image
from mrcnn_fpn.matterport.resizing import minimize_mask, place_image, resize_mask
from mrcnn_fpn.matterport.targets import (
    build_detection_targets,
    build_rpn_targets,
    generate_random_rois,
)

# Rows for objects, unless MAX_GT_INSTANCES is set or an image has more.
_USUAL_SLOTS = 100


def load_image_gt(
    dataset: Dataset,
    config: Config,
    image_id: int,
    augment: bool = False,
    augmentation: Any = None,
    use_mini_mask: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """An image as `resize_image` gives it, and the objects still in view.

    Args:
        augment: Flip left to right half of the time.
        augmentation: As for `train`.

    Returns:
        The image from 0 to 255, its metadata, [N] class ids (negative for a crowd), [N, 4] int32
        boxes and [h, w, N] bool masks.
    """
    original = network_pixels(dataset.load_image(image_id), config)
    mode = config.IMAGE_RESIZE_MODE if config.IMAGE_SCALE is None else "pad64"
    scale, side = image_scale(original.shape, config), int(config.IMAGE_SHAPE[0])
    image, window, scale, padding, crop = place_image(original, scale, mode, side)
    found = dataset.load_instances(image_id)
    masks, class_ids = _planes(Objects.from_instances(found.select(found.class_ids > 0)))
    masks = resize_mask(masks, scale, padding, crop)

    rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002  (scripts seed this one)
    if augment and rng.random() < 0.5:
        image, masks = np.fliplr(image), np.fliplr(masks)
        window = window[0], image.shape[1] - window[3], window[2], image.shape[1] - window[1]
    if augmentation is not None:
        found = Instances.from_masks(image.shape[:2], box_utils.box_masks(masks), class_ids)
        image, moved = CustomAugmentation(augmentation)(image, Objects.from_instances(found), rng)
        masks, class_ids = _planes(moved)

    in_view = masks.any(axis=(0, 1))
    masks, class_ids = masks[..., in_view], class_ids[in_view]
    boxes = box_utils.extract_bboxes(masks)
    if use_mini_mask:
        masks = minimize_mask(boxes, masks, config.MINI_MASK_SHAPE)
    active = dataset.labelled_classes(image_id)
    meta = compose_image_meta(image_id, original.shape, image.shape, window, scale, active)
    return image, meta, class_ids, boxes, masks


def data_generator(
    dataset: Dataset,
    config: Config,
    shuffle: bool = True,
    augment: bool = False,
    augmentation: Any = None,
    random_rois: int = 0,
    batch_size: int = 1,
    detection_targets: bool = False,
    no_augmentation_sources: Collection[str] | None = None,
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
    """Endless (inputs, outputs), each a list of arrays padded with zeros to the batch's largest.

    Inputs are molded images, metadata, `rpn_match`, `rpn_bbox`, class ids, boxes and masks; then
    `random_rois` proposals; then, with `detection_targets`, the RoIs sampled from those, whose
    class ids, deltas and masks are the outputs.
    """
    if not len(dataset.image_ids):
        raise DataError("The dataset has no images. If you added some, call prepare().")
    if detection_targets and not random_rois:
        raise ConfigError("detection_targets needs random_rois to sample from.")
    image_ids = _passes(dataset.image_ids, shuffle)
    while True:
        truths = []
        for _, image_id in zip(range(batch_size), image_ids, strict=False):
            spared = dataset.image_info[image_id]["source"] in (no_augmentation_sources or ())
            options = augment, None if spared else augmentation, config.USE_MINI_MASK
            truths.append(load_image_gt(dataset, config, image_id, *options))
        # One canvas, so that all rows of `rpn_match` mean the same anchors.
        images = mold_image(_stacked([truth[0] for truth in truths]), config)
        rows = [
            _targets(config, images.shape[1:], *truth[1:], random_rois, detection_targets)
            for truth in truths
        ]
        arrays = [images, *map(_stacked, zip(*rows, strict=True))]
        yield arrays[:9], arrays[9:]


def _passes(image_ids: np.ndarray, shuffle: bool) -> Iterator[int]:
    while True:
        yield from np.random.permutation(image_ids) if shuffle else image_ids  # noqa: NPY002


def _targets(
    config: Config,
    shape: tuple[int, ...],
    meta: np.ndarray,
    class_ids: np.ndarray,
    boxes: np.ndarray,
    masks: np.ndarray,
    random_rois: int,
    detection_targets: bool,
) -> list[np.ndarray]:
    anchors = box_utils.generate_pyramid_anchors(
        config.RPN_ANCHOR_SCALES,
        config.RPN_ANCHOR_RATIOS,
        compute_backbone_shapes(config, shape),
        config.BACKBONE_STRIDES,
        config.RPN_ANCHOR_STRIDE,
    )
    match, deltas = build_rpn_targets(shape, anchors, class_ids, boxes, config)
    slots = config.MAX_GT_INSTANCES or max(_USUAL_SLOTS, len(boxes))
    kept = np.sort(np.random.permutation(len(boxes))[:slots])  # noqa: NPY002
    spare, none = (0, slots - len(kept)), (0, 0)
    row = [meta, match[:, None], deltas, np.pad(class_ids[kept], spare)]
    row += [np.pad(boxes[kept], [spare, none]), np.pad(masks[..., kept], [none, none, spare])]
    if random_rois:
        row.append(generate_random_rois(shape, random_rois, class_ids, boxes))
    if detection_targets:
        rois, ids, *others = build_detection_targets(row[-1], class_ids, boxes, masks, config)
        row += [rois, ids[:, None], *others]
    return row


def _planes(objects: Objects) -> tuple[np.ndarray, np.ndarray]:
    """[H, W, N] masks, in which a bare box is filled, and class ids with crowds negative."""
    masks = expand_masks([objects.on_grid(i) for i in range(len(objects))], objects.shape)
    return masks, np.where(objects.ignore, -objects.class_ids, objects.class_ids).astype(np.int32)


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = np.max([array.shape for array in arrays], axis=0)
    return np.stack([np.pad(a, [(0, spare) for spare in shape - a.shape]) for a in arrays])
