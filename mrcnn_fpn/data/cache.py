"""Decoded images and their objects, kept between passes in bounded memory."""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING

import numpy as np

from mrcnn_fpn.data.bands import as_bands, fit_bands, is_grey
from mrcnn_fpn.data.intensity import Scaling, choose_scaling
from mrcnn_fpn.data.objects import Objects, Window
from mrcnn_fpn.data.resizing import image_scale, resize_pixels, scaled_shape
from mrcnn_fpn.errors import DataError

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config
    from mrcnn_fpn.data.dataset import Dataset

MEMORY_BYTES = 2**30
# Images this large that do not fit in memory go to a scratch file, to be read a crop at a time.
LARGE_BYTES = 2**23
SCRATCH_BYTES = 2**35
_BYTES_PER_OBJECT = 200
_LEAST_MASK_SIDE = 112


@dataclass(frozen=True, eq=False)
class Source:
    """An image ready to be cropped. `objects.shape` is the size at which it is held."""

    full_shape: tuple[int, int]
    objects: Objects
    pixels: Callable[[], np.ndarray]
    scaling: Scaling

    def read(self, window: Window) -> np.ndarray:
        """[h, w, C] pixels from 0 to 255, not to be changed. Grey may be one band."""
        y1, x1, y2, x2 = window
        return self.scaling(np.asarray(self.pixels()[y1:y2, x1:x2]))


class SourceCache:
    """Reads each image of a dataset once, as far as room allows. Safe across threads.

    Nothing is evicted: when every image is needed once a pass, keeping the first ones gives the
    most hits. `most_zoom` is the largest factor that augmentation puts on an image's scale.
    """

    def __init__(self, dataset: Dataset, config: Config, most_zoom: float = 1.0) -> None:
        self._dataset, self._config, self._most_zoom = dataset, config, most_zoom
        self._sources: dict[int, Source] = {}
        self._loading: dict[int, threading.Lock] = {}
        self._lock = threading.Lock()
        self._free = MEMORY_BYTES
        self._scratch = _Scratch()
        # A user's own class may share a file handle between calls. Setting WORKERS vouches for it.
        self._turns: AbstractContextManager[object] = (
            nullcontext()
            if _is_built_in(dataset) or config.WORKERS is not None
            else threading.Lock()
        )

    def __getitem__(self, image_id: int) -> Source:
        with self._loading.setdefault(image_id, threading.Lock()):
            return self._sources.get(image_id) or self._keep(image_id, self._load(image_id))

    def _load(self, image_id: int) -> Source:
        with self._turns:
            image = self._dataset.load_image(image_id)
            instances = self._dataset.load_instances(image_id)
        pixels = fit_bands(as_bands(image), self._config.IMAGE_CHANNEL_COUNT)
        shape = pixels.shape[0], pixels.shape[1]
        if tuple(instances.shape) != shape:
            raise DataError(
                f"It is {shape[1]} x {shape[0]} pixels, but its labels are for "
                f"{instances.shape[1]} x {instances.shape[0]}."
            )
        scaling = choose_scaling(pixels, self._config)
        objects = replace(Objects.from_instances(instances), shape=shape)
        if is_grey(pixels):
            pixels = pixels[..., :1].copy()
        scale = image_scale(shape, self._config) * self._most_zoom
        if scale < 1:
            objects = objects.resized(scaled_shape(shape, scale)).coarsened(_LEAST_MASK_SIDE)
            pixels, scaling = resize_pixels(scaling(pixels), objects.shape), np.asarray
        return Source(shape, objects, lambda: pixels, scaling)

    def _keep(self, image_id: int, source: Source) -> Source:
        pixels, masks = source.pixels(), source.objects.masks
        labels = sum(_BYTES_PER_OBJECT + (0 if mask is None else mask.size) for mask in masks)
        is_large = pixels.nbytes >= LARGE_BYTES
        with self._lock:
            # Large images leave half of the memory to the labels of those in the scratch file.
            if pixels.nbytes + labels + is_large * MEMORY_BYTES // 2 <= self._free:
                self._free -= pixels.nbytes + labels
            elif is_large and labels <= self._free and (stored := self._scratch.put(pixels)):
                self._free -= labels
                source = replace(source, pixels=stored)
            else:
                return source
            self._sources[image_id] = source
        return source


class _Scratch:
    """Arrays in one nameless temporary file, which takes at most half of the free disk."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._used = 0

    def put(self, array: np.ndarray) -> Callable[[], np.ndarray] | None:
        """Store `array` and return a function that maps it, or None if there is no room."""
        offset, dtype, shape = self._used, array.dtype, array.shape
        free = shutil.disk_usage(tempfile.gettempdir()).free
        if offset + array.nbytes > min(SCRATCH_BYTES, (free + offset) // 2):
            return None
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        file = self._file
        with self._lock:
            file.seek(offset)
            file.write(np.ascontiguousarray(array).data)
            file.flush()
        self._used += array.nbytes

        def mapped() -> np.ndarray:
            with self._lock:  # Mapping moves the file's position.
                return np.memmap(file, dtype, "r", offset, shape)

        return mapped


def _is_built_in(dataset: Dataset | None) -> bool:
    """Whether a dataset, and any that it is a view of, runs only this package's code."""
    return dataset is None or (
        type(dataset).__module__.startswith("mrcnn_fpn.")
        and _is_built_in(getattr(dataset, "parent", None))
    )
