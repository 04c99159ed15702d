"""From an image's own values to the 0-255 scale of the network. Training and detection share it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mrcnn_fpn.data.bands import as_bands, ends_in_alpha, fit_bands, sample_grid
from mrcnn_fpn.errors import DataError

if TYPE_CHECKING:
    from mrcnn_fpn.config import Config

# Values outside INTENSITY_RANGE keep their contrast for one more range on either side. Past that
# (hot pixels, glints) they are held, so that they cannot overflow half precision.
LOWEST, HIGHEST = -255.0, 510.0
# Rasters mark no-data with values near the end of float32's range, or with one of these.
NO_DATA_MAGNITUDE = 1e30
NO_DATA_VALUES = (-9999, -32767, -32768, -99999)
_REMEDY = "Set INTENSITY_RANGE, or let Config.from_dataset choose it."

Scaling = Callable[[np.ndarray], np.ndarray]


def network_pixels(image: Any, config: Config) -> np.ndarray:
    """Any array or Pillow image as [H, W, IMAGE_CHANNEL_COUNT] uint8 or float32, scaled 0-255.

    The input is never changed, and may be returned as it is. No-data pixels become 0.
    """
    pixels = scaled_bands(image, config)
    if pixels.shape[2] != config.IMAGE_CHANNEL_COUNT:
        return np.repeat(pixels, config.IMAGE_CHANNEL_COUNT, axis=2)
    return pixels


def scaled_bands(image: Any, config: Config) -> np.ndarray:
    """As `network_pixels`, but grey stays one band where all channels would be equal."""
    pixels = fit_bands(as_bands(image), config.IMAGE_CHANNEL_COUNT)
    return choose_scaling(pixels, config)(pixels)


def pixel_statistics(config: Config) -> tuple[np.ndarray, np.ndarray]:
    """MEAN_PIXEL and STD_PIXEL for each channel. RGB values are averaged for other channels."""
    channels = config.IMAGE_CHANNEL_COUNT

    def each(setting: Any) -> np.ndarray:
        values = np.asarray(setting, np.float32).reshape(-1)
        return values if len(values) == channels else np.full(channels, values.mean(), np.float32)

    return each(config.MEAN_PIXEL), each(config.STD_PIXEL)


def choose_scaling(pixels: np.ndarray, config: Config) -> Scaling:
    """The function that takes [H, W, C] `pixels`, or any part of them, to the 0-255 scale.

    The whole image decides whether the scaling fits, so that a dark crop is treated as the rest.
    """
    if config.INTENSITY_RANGE is None:
        return _whole_range(pixels)
    return _stated_range(pixels, config.INTENSITY_RANGE)


def choose_intensity(images: Iterable[Any]) -> tuple[int, list[tuple[float, float]] | None]:
    """IMAGE_CHANNEL_COUNT and INTENSITY_RANGE for images like these.

    Grey and RGB give three channels. 8-bit data needs no range; otherwise each band's range
    spans the images' values, leaving out no-data and the outer 0.05% of each image.
    """
    samples = [sample_grid(as_bands(image)) for image in images]
    channels = _channel_count(samples)
    if all(sample.dtype == np.uint8 for sample in samples):
        return channels, None

    limits = np.array([_limits(fit_bands(sample, channels), channels) for sample in samples])
    _require_one_scale(limits, [sample.dtype.name for sample in samples])
    return channels, [_common_range(limits[:, :, band]) for band in range(channels)]


def display_pixels(image: Any) -> np.ndarray:
    """Any image as a new [H, W, 3] uint8 array to look at.

    8-bit images keep their values and others are stretched. Of many bands, the first three show.
    """
    pixels = as_bands(image)[..., :3]
    if pixels.shape[2] == 2 and ends_in_alpha(pixels):
        pixels = pixels[..., :1]
    if pixels.dtype != np.uint8:
        limits = _limits(sample_grid(pixels), pixels.shape[2])
        low, high = _common_range(limits.T)
        stretched = np.nan_to_num((_unit_values(pixels) - low) * (255 / (high - low)))
        pixels = np.rint(stretched.clip(0, 255)).astype(np.uint8)
    shown = np.zeros((*pixels.shape[:2], 3), np.uint8)
    shown[..., : 2 if pixels.shape[2] == 2 else 3] = pixels
    return shown


def _channel_count(samples: list[np.ndarray]) -> int:
    counts, data_counts = set(), set()
    for sample in samples:
        bands = sample.shape[2]
        has_alpha = bands in (2, 4) and ends_in_alpha(sample)
        counts.add(bands)
        if has_alpha is not None:
            data_counts.add(bands - has_alpha)
    if data_counts <= {1, 3}:
        return 3
    if len(counts) > 1:
        raise DataError(f"The images differ in their number of bands: {sorted(counts)}.")
    return counts.pop()


def _unit_values(pixels: np.ndarray) -> np.ndarray:
    """A float32 copy in the units of INTENSITY_RANGE, with NaN for no-data."""
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32)
    if pixels.dtype.kind != "u":
        values[np.isin(values, NO_DATA_VALUES)] = np.nan
    if pixels.dtype.kind == "f":
        values[np.abs(values) > NO_DATA_MAGNITUDE] = np.nan
        return values
    limits = np.iinfo(pixels.dtype)
    if limits.min:
        values[pixels == limits.min] = np.nan
    # Wider integers are containers for 16-bit data; nothing fills their own range.
    values /= min(limits.max, 65535)
    return values


def _whole_range(pixels: np.ndarray) -> Scaling:
    """The scaling with no INTENSITY_RANGE. Values that it does not plainly fit are refused."""
    if pixels.dtype == np.uint8:
        return np.asarray
    if pixels.dtype == np.uint16:
        if not (sample_grid(pixels) % 257).any() and not (pixels % 257).any():
            return lambda part: (part // 257).astype(np.uint8)  # Widened from 8 bits.
        if pixels.max() < 2**12:
            raise DataError(
                f"The image is uint16 but its values stop at {pixels.max()}, so on the full "
                f"16-bit range it would be almost black. {_REMEDY}"
            )
        return lambda part: part.astype(np.float32) / 257
    is_float = pixels.dtype.kind == "f"

    def known(part: np.ndarray) -> np.ndarray:
        return np.nan_to_num(_unit_values(part), copy=False) if is_float else part

    values = known(pixels)
    low, high = values.min(), values.max()
    if is_float and low >= -0.01 and high <= 1.01:
        return lambda part: known(part) * 255
    if low >= 0 and high <= 255 and (values == np.round(values)).all():
        return lambda part: known(part).astype(np.uint8)
    raise DataError(
        f"The image is {pixels.dtype} with values from {low:g} to {high:g}, which is neither 0 to "
        f"1 nor whole numbers from 0 to 255. Pass it as it was read, not normalised. {_REMEDY}"
    )


def _stated_range(pixels: np.ndarray, ranges: Sequence[Sequence[float]]) -> Scaling:
    pairs = np.asarray(ranges, np.float64)
    low, high = (pairs[:1] if (pairs == pairs[0]).all() else pairs).T

    def stretched(part: np.ndarray) -> np.ndarray:
        return (_unit_values(part) - low.astype(np.float32)) * (255 / (high - low)).astype("f4")

    # An image on another scale would come out as one flat tone.
    sample = sample_grid(pixels)
    sample = stretched(sample[_has_data(sample)])
    sample = sample[~np.isnan(sample)]
    outside = np.count_nonzero((sample < LOWEST) | (sample > HIGHEST)) / max(len(sample), 1)
    if outside > 0.5 or _is_lost_in(pixels, (high - low).min()):
        raise DataError(
            f"The image ({pixels.dtype}, values from {np.nanmin(pixels):g} to "
            f"{np.nanmax(pixels):g}) is on another scale than INTENSITY_RANGE, {low.min():.4g} to "
            f"{high.max():.4g} (integers count as a share of their type's maximum). Pass images "
            "as they were for training, or set INTENSITY_RANGE to suit them."
        )
    if outside > 0.01:
        warnings.warn(
            "Over 1% of an image lies far outside INTENSITY_RANGE and was clipped. If its bit "
            "depth or exposure differs from the training images', set INTENSITY_RANGE to suit it.",
            stacklevel=2,
        )
    return lambda part: np.nan_to_num(stretched(part).clip(LOWEST, HIGHEST), copy=False)


def _is_lost_in(pixels: np.ndarray, span: float) -> bool:
    """Whether an image that counts from 0 to 1 has met a range meant for raw measurements."""
    if pixels.dtype.kind != "f":
        return pixels.itemsize <= 2 and span > 8
    values = np.nan_to_num(_unit_values(sample_grid(pixels)))
    return bool(span > 200 and values.min() >= 0 and 0.5 < values.max() <= 1)


def _has_data(pixels: np.ndarray) -> np.ndarray:
    """[H, W] bool. Mosaics and rotated scenes are filled out with zero in every band."""
    return np.asarray(pixels.any(axis=-1))


def _limits(pixels: np.ndarray, channels: int) -> np.ndarray:
    """[(low, high), channels] of one image, in unit values; NaN for a band with no data."""
    has_data = _has_data(pixels)
    values = _unit_values(pixels)[has_data]
    limits = np.full((2, pixels.shape[2]), np.nan)
    for band, column in enumerate(values.T):
        known = column[~np.isnan(column)]
        if len(known):
            limits[:, band] = np.percentile(known, [0.05, 99.95])
    if not has_data.all():
        # Zero may be a true black. It is kept in range unless that would cost most of the contrast.
        near = limits[0] <= limits[1] - limits[0]
        limits[0] = np.where(near | (limits[0] == limits[1]), np.minimum(limits[0], 0), limits[0])
    return np.broadcast_to(limits, (2, channels))


def _common_range(limits: np.ndarray) -> tuple[float, float]:
    """One range for [N, (low, high)] limits. The brightest few may reach into the headroom."""
    limits = limits[~np.isnan(limits).any(axis=1)]
    if not len(limits):
        return 0.0, 1.0
    low, top = float(limits[:, 0].min()), float(limits[:, 1].max())
    high = max(float(np.percentile(limits[:, 1], 90, method="higher")), (low + top) / 2)
    return (low, high) if high > low else (min(low, 0.0), max(high, 1.0))


def _require_one_scale(limits: np.ndarray, dtypes: list[str]) -> None:
    """Refuse a mix of types, such as 8-bit with 12-bit, that no one range can serve."""
    tops = np.nan_to_num(np.abs(limits)).max(axis=(1, 2))
    by_type = {name: tops[np.array(dtypes) == name].max() for name in sorted(set(dtypes))}
    lit = [top for top in by_type.values() if top > 0]
    if lit and max(lit) > 8 * min(lit):
        found = ", ".join(f"{name} up to {top:.3g}" for name, top in by_type.items())
        raise DataError(
            f"The images are on different scales ({found}; integers as a share of their type's "
            "maximum). Convert them to one type and scale."
        )
