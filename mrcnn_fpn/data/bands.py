"""An image's bands: telling alpha from data, and fitting them to a model's channels."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mrcnn_fpn.errors import DataError

_SAMPLE_PIXELS = 65536


def sample_grid(pixels: np.ndarray) -> np.ndarray:
    """A copy of [H, W, C] pixels on a grid coarse enough for cheap statistics."""
    step = max(1, int((pixels.shape[0] * pixels.shape[1] / _SAMPLE_PIXELS) ** 0.5))
    return pixels[::step, ::step].copy()


def is_alpha(band: np.ndarray) -> bool:
    """Whether a band's values are transparency: most of what is not clear has one top value."""
    top = band.max()
    return bool(top > 0 and np.count_nonzero(band == top) > 0.8 * np.count_nonzero(band))


def ends_in_alpha(pixels: np.ndarray) -> bool | None:
    """Whether the last band of [H, W, C] pixels is transparency; None if too blank to tell.

    The white that fills out a mosaic is left out: it would make any band look like alpha.
    """
    sample = sample_grid(pixels)
    last = sample[..., -1]
    telling = last[(last != 0) & (sample != last[..., None]).any(axis=-1)]
    return is_alpha(telling) if len(telling) else None


def is_grey(pixels: np.ndarray) -> bool:
    """Whether three bands are equal, so that one can do the work of all."""
    return pixels.shape[2] == 3 and all(
        np.array_equal(part[..., 0], part[..., band])
        for part in (pixels[::16, ::16], pixels)
        for band in (1, 2)
    )


def picture_pixels(picture: Image.Image) -> np.ndarray:
    """A Pillow image as [H, W] grey or [H, W, 3] RGB, at its own bit depth."""
    if picture.mode in ("1", "LA", "La"):
        picture = picture.convert("L")
    elif picture.mode in ("P", "PA"):
        return np.asarray(picture.convert("RGBA"))[..., :3]
    elif picture.mode != "RGB" and len(picture.getbands()) > 1:
        picture = picture.convert("RGB")
    return np.asarray(picture)


def as_bands(image: Any) -> np.ndarray:
    """An array or Pillow image as [H, W, C] numbers in native byte order. May share memory."""
    if isinstance(image, Image.Image):
        image = picture_pixels(ImageOps.exif_transpose(image))
    elif np.ma.isMaskedArray(image):
        image = image.filled(np.nan if image.dtype.kind == "f" else np.iinfo(image.dtype).min)
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "buif":
        raise DataError(
            "An image must be numbers of shape (height, width) or (height, width, channels); "
            f"got {pixels.dtype} of shape {pixels.shape}."
        )
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def fit_bands(pixels: np.ndarray, channels: int) -> np.ndarray:
    """[H, W, C] pixels with `channels` bands, or with one where grey stands for RGB."""
    found = pixels.shape[2]
    if found == channels:
        return pixels
    fitted = pixels
    if channels in (1, 3):
        if found in (2, 4) and _could_be_alpha(pixels):
            fitted = pixels[..., :-1]
        if fitted.shape[2] in (1, channels):
            return fitted
        if is_grey(fitted):
            return fitted[..., :1]
    hint = " Put the channels last." if pixels.shape[0] == channels else ""
    raise DataError(
        f"The image has {found} band(s) (shape {pixels.shape}), "
        f"but IMAGE_CHANNEL_COUNT is {channels}.{hint}"
    )


def _could_be_alpha(pixels: np.ndarray) -> bool:
    band = pixels[..., -1]
    if band.dtype == np.uint8 or ends_in_alpha(pixels) is not False:
        return True
    if band.dtype.kind == "f":
        return bool(band.min() >= 0 and band.max() == 1)
    return bool(band.max() == np.iinfo(band.dtype).max)
