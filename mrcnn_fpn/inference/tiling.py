"""Detection on images that are too large for one pass of the network."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from mrcnn_fpn.data import intensity
from mrcnn_fpn.data.bands import as_bands, fit_bands
from mrcnn_fpn.data.images import read_image
from mrcnn_fpn.data.resizing import image_scale
from mrcnn_fpn.data.windows import Raster, TiffWindows, open_image, sample_windows, thin_out
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.tiles import TilePlan, plan_tiles

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config

# One pass of the network over pixels as they were read, resized by a factor (None: as the
# config's rule has it). The result is in those pixels' own coordinates.
Detect = Callable[[np.ndarray, float | None], Result]

# No camera's photograph is shrunk by more than this, and a sample of this side shows any image.
_LEAST_PHOTO_SCALE, _THOROUGH_SAMPLE = 1 / 12, 2048

_watcher: ContextVar[Callable[[int, int], None] | None] = ContextVar("watcher", default=None)


def detect_image(image: Any, detect: Detect, config: Config) -> Result:
    """The objects in an array, a Pillow image or a file, found in tiles if it needs them."""
    if isinstance(image, str | os.PathLike):
        image = open_image(image)
    raster = image if isinstance(image, TiffWindows) else as_bands(image)
    plan = plan_tiles(raster.shape, config)
    if plan is None:
        _warn_if_lost(raster.shape, config)
        return detect(_whole(raster), None)

    from mrcnn_fpn.inference.seams import add_large_objects, join_tiles

    prepare = _preparation(raster, config)
    result = join_tiles(plan, _detect_tiles(raster, plan, prepare, detect))
    if plan.largest is not None:
        result = add_large_objects(result, detect(_whole(raster), None), plan.largest)
    cap = config.DETECTION_MAX_INSTANCES
    if cap is not None and result.count > cap:
        warnings.warn(
            f"The image has more objects than DETECTION_MAX_INSTANCES; the best {cap} are kept.",
            stacklevel=2,
        )
        return result.select(slice(cap))
    return result


@contextmanager
def watch_tiles(watcher: Callable[[int, int], None]) -> Iterator[None]:
    """Within the block, this thread's tiled detections call `watcher(tiles_done, tiles)`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def _detect_tiles(
    image: Raster, plan: TilePlan, prepare: intensity.Scaling, detect: Detect
) -> Iterator[tuple[int, Result]]:
    watcher = _watcher.get() or (lambda done, total: None)
    for index, (y1, x1, y2, x2) in enumerate(plan.windows.tolist()):
        watcher(index, len(plan.windows))
        pixels = image[y1:y2, x1:x2]
        # Surveys are padded out with no-data. The first tile always runs, and names the classes.
        if not index or not _is_blank(pixels):
            yield index, detect(prepare(pixels), plan.scale)
    watcher(len(plan.windows), len(plan.windows))


def _is_blank(pixels: np.ndarray) -> bool:
    if pixels.dtype.kind != "u":
        pixels = np.nan_to_num(intensity._unit_values(pixels), copy=False)
    return not pixels.any()


def _whole(image: Raster) -> np.ndarray:
    return read_image(image.path) if isinstance(image, TiffWindows) else image


def _warn_if_lost(shape: tuple[int, ...], config: Config) -> None:
    unknown = config.TILING == "auto" and not (config.IMAGE_SCALE or config.TRAINED_IMAGE_SIDES)
    if unknown and (scale := image_scale(shape, config)) < _LEAST_PHOTO_SCALE:
        warnings.warn(
            f"An image of {shape[1]} x {shape[0]} is shrunk {1 / scale:.0f} times, and the weights "
            "do not say what sizes they were trained on. Set TILING=True to see it at full size.",
            stacklevel=3,
        )


def _preparation(image: Raster, config: Config) -> intensity.Scaling:
    """A function that gives each tile the bands and intensities that the whole image implies.

    Judged alone, a dark tile would look like 12-bit data, and a cloud like another unit. So tiles
    are scaled here, and handed on as floats that `detect` can read in one way only.
    """
    sample = _fitting_sample(image, config)
    scaling, bands = intensity.choose_scaling(sample, config), sample.shape[2]
    if config.INTENSITY_RANGE is not None:
        ranges = np.asarray(config.INTENSITY_RANGE, np.float32)
        low, high = (ranges[:1] if (ranges == ranges[0]).all() else ranges).T
        limits = intensity.LOWEST + 1, intensity.HIGHEST - 1
        return lambda tile: scaling(tile[..., :bands]).clip(*limits) * ((high - low) / 255) + low
    if image.dtype == np.uint8:
        return lambda tile: tile[..., :bands]

    def to_unit_range(tile: np.ndarray) -> np.ndarray:
        # The tile is judged with the sample, so that values which that missed are still refused.
        both = np.concatenate([part[..., :bands].reshape(-1, 1, bands) for part in (tile, sample)])
        return intensity.choose_scaling(both, config)(tile[..., :bands]) / np.float32(255)

    return to_unit_range


def _fitting_sample(image: Raster, config: Config) -> np.ndarray:
    """Pixels that stand for the image: a few windows, unless those are blank or misleading."""
    with suppress(DataError):
        sample = fit_bands(sample_windows(image, side=64), config.IMAGE_CHANNEL_COUNT)
        intensity.choose_scaling(sample, config)
        if not _is_blank(sample):
            return sample
    step = max(1, max(image.shape[:2]) // _THOROUGH_SAMPLE)
    return fit_bands(thin_out(image, step), config.IMAGE_CHANNEL_COUNT)
