"""A user's own augmentation: an imgaug augmenter, or a function of an image and its labels."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.objects import Objects
from mrcnn_fpn.errors import ConfigError

# Objects are numbered in steps of this, so that blending two numbers gives itself away.
_ID_STEP = 101
_CONTRACT = "augmentation must take (image, labels) and return (image, labels)"


class CustomAugmentation:
    """Runs `augmentation` on an image and on label images of its objects, and reads them back."""

    def __init__(self, augmentation: Any) -> None:
        self._apply: Callable[..., Any]
        if hasattr(augmentation, "augment_segmentation_maps"):
            self._apply = lambda image, labels, rng: _imgaug(augmentation, image, labels, rng)
        elif not callable(augmentation):
            raise ConfigError(
                f"augmentation must be an imgaug augmenter or a function; got {augmentation!r}."
            )
        else:
            self._apply = _taking_rng(augmentation)

    def __call__(
        self, pixels: np.ndarray, objects: Objects, rng: np.random.Generator
    ) -> tuple[np.ndarray, Objects]:
        result = self._apply(pixels.copy(), _label_layers(objects), rng=rng)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ConfigError(f"{_CONTRACT}; it returned {type(result).__name__}.")
        image, labels = (np.atleast_3d(part) for part in result)
        if image.shape[2:] != pixels.shape[2:] or image.shape[:2] != labels.shape[:2]:
            raise ConfigError(
                f"{_CONTRACT}, both of one height and width, the image with its {pixels.shape[2]} "
                f"channel(s); it returned shapes {image.shape} and {labels.shape}."
            )
        if image.dtype != np.uint8:
            image = image.astype(np.float32, copy=False)
            if not np.isfinite(image).all() or (
                image.max() <= 1 and pixels.max() > 32 and image.std() > 0
            ):
                raise ConfigError("augmentation must return finite pixels on the 0-255 scale.")
        return image, _read_back(labels, objects)


def _taking_rng(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    takes_rng = "rng" in signature.parameters
    try:
        signature.bind("image", "labels", **({"rng": None} if takes_rng else {}))
    except TypeError as error:
        raise ConfigError(f"{_CONTRACT}; it takes {signature}.") from error
    return function if takes_rng else lambda image, labels, rng: function(image, labels)


def _imgaug(
    augmenter: Any, image: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    from imgaug.augmentables.segmaps import SegmentationMapsOnImage

    own = augmenter.deepcopy()  # Its random state cannot be shared between threads.
    own.seed_(int(rng.integers(2**31 - 1)))
    image, maps = own(image=image, segmentation_maps=SegmentationMapsOnImage(labels, image.shape))
    return image, maps.get_arr()


def _label_layers(objects: Objects) -> np.ndarray:
    """[H, W, L] int32: each object's number on its pixels. Overlaps go to further layers."""
    layers = [np.zeros(objects.shape, np.int32)]
    for index in range(len(objects)):
        mask = objects.on_grid(index)
        layer = next((one for one in layers if not one[mask.window][mask.pixels].any()), None)
        if layer is None:
            layers.append(layer := np.zeros(objects.shape, np.int32))
        layer[mask.window][mask.pixels] = (index + 1) * _ID_STEP
    return np.stack(layers, axis=-1)


def _read_back(labels: np.ndarray, objects: Objects) -> Objects:
    """`objects` where the augmented [H, W, L] `labels` now show them."""
    from scipy import ndimage

    numbers = (labels // _ID_STEP).astype(np.int32)
    if (numbers * _ID_STEP != labels).any() or numbers.min() < 0 or numbers.max() > len(objects):
        raise ConfigError(
            "augmentation changed the values in labels, which number the objects. Move labels "
            "with nearest-neighbour interpolation (order 0), and fill with 0."
        )
    boxes, masks = np.zeros_like(objects.boxes), objects.masks.copy()
    for layer in np.moveaxis(numbers, 2, 0):
        for index, window in enumerate(ndimage.find_objects(layer)):
            if window is not None:
                mask = BoxMask(window[0].start, window[1].start, layer[window] == index + 1)
                boxes[index] = mask.box
                if masks[index] is not None:
                    masks[index] = mask.pixels * np.uint8(255)
    moved = replace(objects, shape=labels.shape[:2], boxes=boxes, masks=masks)
    return moved.select(boxes[:, 2] > 0)
