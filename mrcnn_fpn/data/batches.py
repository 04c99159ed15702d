"""Batches for training, made ahead on threads. Batch n depends only on the seed and n."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mrcnn_fpn.data.examples import Example, ExampleMaker, crop_size
from mrcnn_fpn.data.objects import stretch_mask
from mrcnn_fpn.data.resizing import padded_side
from mrcnn_fpn.errors import ConfigError, DataError
from mrcnn_fpn.hardware import processor_count

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config
    from mrcnn_fpn.data.dataset import Dataset

Batch = dict[str, np.ndarray]
# One for each image, so that its draws do not depend on how a batch is shared out.
Generators = Sequence[np.random.Generator]

_LEAST_OBJECT_SLOTS = 16
# With USE_MINI_MASK off, masks have this many pixels a side for each that the mask head predicts.
_FINE_MASK_FACTOR = 8
_ORDER_STREAM, _BATCH_STREAM, _IMAGE_STREAM = 0, 1, 2


class Loader:
    """An endless iterator of batches. Each pass over the dataset takes every image once.

    A batch is a dict of arrays, for B = BATCH_SIZE images and G object slots (a power of two):

    - `images` [B, H, W, C] uint8 or float32 from 0 to 255, at the top left, padded with zeros
    - `windows` [B, (0, 0, height, width)] float32
    - `boxes` [B, G, (y1, x1, y2, x2)] float32 and `class_ids` [B, G] int32
    - `valid` [B, G] bool for objects to learn; `ignore` for crowds, slivers and any surplus
    - `masks` [B, G, h, w] uint8 from 0 to 255, each stretched over its box, where `has_mask` [B, G]
    - `labelled_classes` [B, NUM_CLASSES] bool

    Args:
        start: The number of the first batch, to resume from.
        augment: False makes no random change but the place of a crop.
        augmentation: An imgaug augmenter or a function, in place of the built-in geometry.
        no_augmentation_sources: Sources whose images are left as they are.
        transform: `transform(batch, rngs)` gives the batch to yield. It runs on the worker.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        *,
        start: int = 0,
        augment: bool = True,
        augmentation: Any = None,
        no_augmentation_sources: Collection[str] | None = None,
        transform: Callable[[Batch, Generators], Batch] | None = None,
        shuffle: bool = True,
    ) -> None:
        self._image_ids = np.asarray(dataset.image_ids)
        if not len(self._image_ids):
            raise DataError("The dataset has no images. If you added some, call prepare().")
        if len(dataset.class_names) != config.NUM_CLASSES:
            raise ConfigError(
                f"NUM_CLASSES is {config.NUM_CLASSES}, but the dataset has "
                f"{len(dataset.class_names)} classes. Both count the background."
            )
        self._dataset, self._config = dataset, config
        self._transform, self._shuffle = transform, shuffle
        self._maker = ExampleMaker(dataset, config, augment, augmentation, no_augmentation_sources)
        tall = np.array([_is_tall(dataset.image_info[i]) for i in self._image_ids])
        tall &= crop_size(config) is None
        self._order = lru_cache(maxsize=4)(partial(_order, config.SEED, tall, config.BATCH_SIZE))
        self._next_number, self._closed = start, False
        self._workers = _worker_count(config)
        self._pool = ThreadPoolExecutor(max(self._workers, 1), "mrcnn_fpn-loader")
        self._ahead: deque[Future[Any]] = deque()
        self._prefetch()

    def image_ids(self, number: int) -> list[int]:
        """The images in batch `number`."""
        size = self._config.BATCH_SIZE
        places = (divmod(number * size + slot, len(self._image_ids)) for slot in range(size))
        return [
            int(self._image_ids[self._order(lap)[i] if self._shuffle else i]) for lap, i in places
        ]

    def batch(self, number: int) -> Any:
        """Make batch `number` now, on the calling thread."""
        return self._parts(number, range(self._config.BATCH_SIZE), self._config.BATCH_SIZE)[0]

    def _parts(self, number: int, slots: Sequence[int], size: int) -> list[Batch]:
        """The images at `slots` of a batch, `size` to a part. The parts are padded alike."""
        seed, every = self._config.SEED, self.image_ids(number)
        shared = np.random.default_rng([seed, _BATCH_STREAM, number]).random(2)
        rngs = [np.random.default_rng([seed, _IMAGE_STREAM, number, slot]) for slot in slots]
        image_ids = [every[slot] for slot in slots]
        examples = [self._maker.make(*each, shared) for each in zip(image_ids, rngs, strict=True)]
        batch = _stack(examples, self._config, rngs)
        labelled = [self._dataset.labelled_classes(image_id) for image_id in image_ids]
        batch["labelled_classes"] = np.array(labelled, bool)
        parts = []
        for rows in (slice(start, start + size) for start in range(0, len(slots), size)):
            part = {name: values[rows] for name, values in batch.items()}
            parts.append(self._transform(part, rngs[rows]) if self._transform else part)
        return parts

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._closed:
            raise ValueError("The loader is closed.")
        try:
            batch = self._ahead[0].result() if self._workers else self.batch(self._next_number)
        except StopIteration as error:  # From a user's code, it would quietly end their loop.
            self.close()
            raise RuntimeError("Making a batch raised StopIteration.") from error
        except Exception:
            self.close()
            raise
        if self._workers:
            self._ahead.popleft()
        self._next_number += 1
        self._prefetch()
        return batch

    def _prefetch(self) -> None:
        while self._workers and len(self._ahead) < self._workers + 2:
            self._ahead.append(self._pool.submit(self.batch, self._next_number + len(self._ahead)))

    def close(self) -> None:
        """Stop the workers, without waiting for a batch that is half made."""
        self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._ahead.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PartLoader(Loader):
    """Gives each batch as a list of parts, of IMAGES_PER_GPU images each.

    Args:
        parts: The numbers of the parts to make, where other machines make the rest.
    """

    def __init__(
        self, dataset: Dataset, config: Config, parts: Iterable[int], **options: Any
    ) -> None:
        self._size = size = config.IMAGES_PER_GPU
        self._slots = [part * size + row for part in parts for row in range(size)]
        super().__init__(dataset, config, **options)

    def batch(self, number: int) -> list[Batch]:
        return self._parts(number, self._slots, self._size)


def _worker_count(config: Config) -> int:
    if config.WORKERS is not None:
        return config.WORKERS
    return min(max(processor_count() // 2, 1), 8)


def _is_tall(info: Mapping[str, Any]) -> bool:
    """By the size on record, if any: finding it out could mean reading every image."""
    return bool((info.get("height") or 0) > (info.get("width") or 0))


def _order(seed: int, tall: np.ndarray, batch_size: int, lap: int) -> np.ndarray:
    """One pass over the images, shuffled. Tall ones share batches, which saves padding."""
    rng = np.random.default_rng([seed, _ORDER_STREAM, lap])
    order = rng.permutation(len(tall))
    # The first few complete the previous pass's last batch, and the last few start the next's.
    rest = order[-lap * len(tall) % batch_size :]
    whole = rest[: len(rest) // batch_size * batch_size]
    grouped = whole[np.argsort(tall[whole], kind="stable")].reshape(-1, batch_size)
    whole[:] = rng.permutation(grouped).ravel()
    return order


def _stack(examples: Sequence[Example], config: Config, rngs: Generators) -> Batch:
    shapes = np.array([example.objects.shape for example in examples])
    padded = [padded_side(int(side)) for side in shapes.max(axis=0)]
    most = max(_LEAST_OBJECT_SLOTS, *(len(example.objects) for example in examples))
    slots = len(examples), 1 << (most - 1).bit_length()
    mask_shape = tuple(config.MINI_MASK_SHAPE)
    if not config.USE_MINI_MASK:
        mask_shape = tuple(side * _FINE_MASK_FACTOR for side in config.MASK_SHAPE)
    dtype = np.result_type(*(example.pixels for example in examples))
    batch = {
        "images": np.zeros((len(examples), *padded, config.IMAGE_CHANNEL_COUNT), dtype),
        "windows": np.hstack([np.zeros_like(shapes), shapes]).astype(np.float32),
        "boxes": np.zeros((*slots, 4), np.float32),
        "class_ids": np.zeros(slots, np.int32),
        "valid": np.zeros(slots, bool),
        "ignore": np.zeros(slots, bool),
        "has_mask": np.zeros(slots, bool),
        "masks": np.zeros((*slots, *mask_shape), np.uint8),
    }
    for row, (pixels, objects) in enumerate(examples):
        _place(batch["images"][row], pixels)
        valid, cap = ~objects.ignore, config.MAX_GT_INSTANCES
        if cap is not None:
            valid[rngs[row].permutation(np.flatnonzero(valid))[cap:]] = False
        has_mask = valid & objects.has_mask
        used = row, slice(len(objects))
        batch["boxes"][used], batch["class_ids"][used] = objects.boxes, objects.class_ids
        batch["valid"][used], batch["ignore"][used] = valid, ~valid
        batch["has_mask"][used] = has_mask
        for slot in np.flatnonzero(has_mask):
            batch["masks"][row, slot] = stretch_mask(objects.masks[slot], mask_shape)
    return batch


def _place(canvas: np.ndarray, pixels: np.ndarray) -> None:
    window = canvas[: pixels.shape[0], : pixels.shape[1]]
    if pixels.shape[2] > 1:
        window[...] = pixels
        return
    for channel in range(canvas.shape[2]):  # Several times as fast as broadcasting grey.
        window[..., channel] = pixels[..., 0]
