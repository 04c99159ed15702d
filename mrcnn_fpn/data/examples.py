"""One training example: an image cropped, augmented and resized together with its objects."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mrcnn_fpn.data import augmentation as built_in
from mrcnn_fpn.data.cache import SourceCache
from mrcnn_fpn.data.custom_augmentation import CustomAugmentation
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.objects import Objects
from mrcnn_fpn.data.resizing import image_scale, resize_pixels, scaled_shape
from mrcnn_fpn.errors import DataError, UserError

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config
    from mrcnn_fpn.data.dataset import Dataset

# SSD crops zoom in further than this, but seldom, and holding images for it would cost too much.
_SSD_HELD_ZOOM = 1.5


class Example(NamedTuple):
    """`pixels` is [h, w, C] from 0 to 255, not to be changed; grey may be one band."""

    pixels: np.ndarray
    objects: Objects


def load_example(
    dataset: Dataset,
    config: Config,
    image_id: int,
    *,
    augment: bool = False,
    augmentation: Any = None,
    rng: np.random.Generator | None = None,
) -> tuple[np.ndarray, Instances]:
    """One image as training sees it, before padding, and its objects on the same pixels.

    Args:
        augment: Apply the `AUGMENT_*` settings. An `augmentation` implies it.
        rng: Decides the crop and the changes; by default they differ with each call.

    Returns:
        [h, w, IMAGE_CHANNEL_COUNT] pixels from 0 to 255, and objects; ignored ones are crowds.
    """
    maker = ExampleMaker(dataset, config, augment or augmentation is not None, augmentation)
    pixels, objects = maker.make(image_id, rng or np.random.default_rng())
    return _with_channels(pixels, config).copy(), objects.to_instances()


def crop_size(config: Config) -> int | None:
    """The side of training crops after resizing, or None for whole images."""
    is_crop_mode = config.IMAGE_RESIZE_MODE == "crop"
    return config.TRAIN_CROP_SIZE or (config.IMAGE_MIN_DIM if is_crop_mode else None)


class ExampleMaker:
    """Makes examples from a dataset. Each depends only on the random numbers it is given."""

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        augment: bool = True,
        augmentation: Any = None,
        no_augmentation_sources: Collection[str] | None = None,
    ) -> None:
        self._dataset, self._config, self._augment = dataset, config, augment
        self._custom = None if augmentation is None else CustomAugmentation(augmentation)
        spared = no_augmentation_sources or ()
        self._spared = {spared} if isinstance(spared, str) else set(spared)
        zoom = 1.0
        if augment and augmentation is None:
            zoom = config.AUGMENT_SCALE[1] * (_SSD_HELD_ZOOM if config.AUGMENT_SSD_CROP else 1)
        self._sources = SourceCache(dataset, config, max(zoom, 1.0))

    def make(
        self, image_id: int, rng: np.random.Generator, shared: np.ndarray | None = None
    ) -> Example:
        """`shared` is two numbers from 0 to 1, which set a whole image's scale and whether it
        ends up tall or wide. Examples that have them in common need little padding in a batch."""
        config = self._config
        with self._naming(image_id):
            if not self._is_augmented(image_id):
                return self._view(image_id, rng, shared, move=False, recolor=False)
            move = self._custom is None
            pixels, objects = self._view(image_id, rng, shared, move=move, recolor=True)
        if rng.random() < config.AUGMENT_COPY_PASTE:
            pixels, objects = self._paste_into(Example(pixels, objects), image_id, rng)
        if self._custom:
            with self._naming(image_id):
                pixels, objects = self._custom(_with_channels(pixels, config), objects, rng)
        return Example(pixels, objects)

    def _is_augmented(self, image_id: int) -> bool:
        return self._augment and not (
            self._spared and self._dataset.image_info[image_id]["source"] in self._spared
        )

    def _view(
        self,
        image_id: int,
        rng: np.random.Generator,
        shared: np.ndarray | None,
        *,
        move: bool,
        recolor: bool,
    ) -> Example:
        """Crop, reorient and recolour the image's own pixels, and resize last."""
        config, crop, source = self._config, crop_size(self._config), self._sources[image_id]
        size_draw, tall_draw = rng.random(2) if shared is None else shared
        scale = image_scale(source.full_shape, config)
        if move:
            least, most = config.AUGMENT_SCALE
            scale *= least * (most / least) ** (rng.random() if crop else size_draw)

        held, shape = source.objects.shape, scaled_shape(source.full_shape, scale)
        window = (0, 0, *held)
        if crop and max(shape) > crop:
            part = min(shape[0], crop), min(shape[1], crop)
            height, width = (max(1, round(held[i] * part[i] / shape[i])) for i in (0, 1))
            window, shape = built_in.random_window(source.objects, (height, width), rng), part
        if move and rng.random() < config.AUGMENT_SSD_CROP:
            window = built_in.ssd_window(source.objects, window, rng)
        pixels, objects = source.read(window), source.objects.cropped(window)

        if move:
            turns = config.AUGMENT_TURNS
            transpose, up_down, left_right = (rng.random(3) < 0.5).tolist()
            if shape[0] != shape[1]:
                transpose = (shape[0] > shape[1]) != (tall_draw < 0.5)
            transpose, up_down = transpose and turns, up_down and turns
            if not config.AUGMENT_FLIP:
                left_right = transpose != up_down  # An even number of mirrorings is a turn.
            flips = up_down, left_right
            pixels, objects = built_in.reorient(pixels, objects, transpose=transpose, flips=flips)
            shape = (shape[1], shape[0]) if transpose else shape
        if recolor and config.AUGMENT_COLOR:
            pixels = built_in.jitter_color(pixels, config.AUGMENT_COLOR, rng)
        return Example(resize_pixels(pixels, shape), objects.resized(shape))

    def _paste_into(self, example: Example, image_id: int, rng: np.random.Generator) -> Example:
        donor_id = int(rng.choice(self._dataset.image_ids))
        if not self._is_augmented(donor_id):
            return example
        with self._naming(donor_id):
            pixels, donors = self._view(donor_id, rng, None, move=not self._custom, recolor=True)
        # Beside unlabelled objects of its class, a pasted one would teach "find what is pasted".
        donors = donors.select(self._dataset.labelled_classes(image_id)[donors.class_ids])
        target = example.pixels
        if target.shape[2] < pixels.shape[2]:
            target = _with_channels(target, self._config)
        return Example(*built_in.copy_paste(target, example.objects, pixels, donors, rng))

    @contextmanager
    def _naming(self, image_id: int) -> Iterator[None]:
        """Add the image's name to whatever goes wrong."""
        try:
            yield
        except Exception as error:
            name = self._dataset.image_name(image_id)
            if not isinstance(error, UserError):
                raise DataError(f"{name}: {type(error).__name__}: {error}") from error
            if name in str(error):
                raise
            raise type(error)(f"{name}: {error}") from error


def _with_channels(pixels: np.ndarray, config: Config) -> np.ndarray:
    channels = config.IMAGE_CHANNEL_COUNT
    return pixels if pixels.shape[2] == channels else np.dstack([pixels] * channels)
