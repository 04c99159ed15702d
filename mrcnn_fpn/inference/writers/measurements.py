"""The size, shape, place and brightness of each object."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mrcnn_fpn.data.bands import as_bands
from mrcnn_fpn.data.georeference import Georeference, read_georeference, read_pixel_size
from mrcnn_fpn.data.intensity import _unit_values
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.windows import Raster, TiffWindows, open_image
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.results import Result

# One array or list for each column of a table, all of one length.
Columns = Mapping[str, Any]

# The steps (dx, dy) along which boundary crossings are counted, in order of angle.
_DIRECTIONS = np.array([[1, 0], [1, 1], [0, 1], [-1, 1]])
_READING_BAND = 512
_ROWS_AT_ONCE = 4096


def measure(
    result: Result,
    image: Any = None,
    *,
    place: Georeference | None = None,
    pixel_size: tuple[float, float] | None = None,
) -> dict[str, np.ndarray]:
    """A table with a row for each object, ready for `write_csv` or `pandas.DataFrame`.

    Args:
        result: The objects.
        image: The pixels, for mean intensities; or their file, which also gives the next two.
        place: Adds map coordinates, and sizes in metres.
        pixel_size: (width, height) of a pixel in micrometres; adds sizes in micrometres.
    """
    if isinstance(image, str | os.PathLike):
        source, image = image, open_image(image)
        if pixel_size is None:
            place, pixel_size = place or read_georeference(source), read_pixel_size(source)
    y1, x1, y2, x2 = result.boxes.astype(float).round(3).T
    columns = {
        "object": np.arange(1, result.count + 1),
        "class": np.array(result.class_names, object)[result.class_ids],
        "score": result.scores.astype(float).round(6),
        "x1": x1,
        "y1": y1,
        "x2": x2,
        "y2": y2,
    }
    sums = np.array([_sums(mask) for mask in result.box_masks or ()]).reshape(-1, 10)
    centres = np.column_stack([x1 + x2, y1 + y2]) / 2
    if result.box_masks is not None:
        centres = np.where(sums[:, :1] > 0, sums[:, 1:3], centres)
    columns["centroid_x"], columns["centroid_y"] = centres.round(3).T
    if place is not None:
        columns["map_x"], columns["map_y"] = place.to_map(centres).round(9).T
    if result.box_masks is None:
        return columns

    columns |= _sizes(sums, np.eye(2))
    columns["area"] = sums[:, 0].astype(np.int64)
    if place is not None and (steps := place.ground_steps(centres)) is not None:
        columns |= _sizes(sums, steps, "m")
    elif place is None and pixel_size is not None:
        columns |= _sizes(sums, np.diag(pixel_size), "um")
    if image is not None:
        means = _mean_bands(result, image if isinstance(image, TiffWindows) else as_bands(image))
        columns["mean_intensity"] = _significant(means.mean(axis=1))
        if means.shape[1] > 1:
            columns |= {f"mean_band_{n}": _significant(band) for n, band in enumerate(means.T, 1)}
    return columns


def rows(columns: Columns) -> Iterator[dict[str, Any]]:
    """The rows of a table as plain Python values, with None for a value that is not known."""
    for start in range(0, len(next(iter(columns.values()), ())), _ROWS_AT_ONCE):
        parts = [_plain(values[start : start + _ROWS_AT_ONCE]) for values in columns.values()]
        for values in zip(*parts, strict=True):
            yield dict(zip(columns, values, strict=True))


def _plain(values: Any) -> list[Any]:
    if not isinstance(values, np.ndarray):
        return list(values)
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, np.array(None))
    return values.tolist()


def _sums(mask: BoxMask) -> tuple[float, ...]:
    """Area, centroid (x, y), variances (xx, xy, yy), and crossings along each of _DIRECTIONS."""
    pixels = mask.pixels
    per_column, per_row = pixels.sum(axis=0), pixels.sum(axis=1)
    area = int(per_row.sum())
    if not area:
        return (0,) * 10
    x, y = np.arange(len(per_column)), np.arange(len(per_row))
    mean_x, mean_y = per_column @ x / area, per_row @ y / area
    dx, dy = x - mean_x, y - mean_y
    spread = (per_column @ dx**2, np.einsum("yx,x->y", pixels, dx) @ dy, per_row @ dy**2)
    neighbours = (
        pixels[:, :-1] & pixels[:, 1:],
        pixels[:-1, :-1] & pixels[1:, 1:],
        pixels[:-1] & pixels[1:],
        pixels[:-1, 1:] & pixels[1:, :-1],
    )
    return (
        area,
        mask.left + mean_x + 0.5,
        mask.top + mean_y + 0.5,
        *(value / area for value in spread),
        *(2 * (area - int(np.count_nonzero(pairs))) for pairs in neighbours),
    )


def _sizes(sums: np.ndarray, steps: np.ndarray, unit: str = "") -> dict[str, np.ndarray]:
    """Area, perimeter and axes, where [2, 2] or [N, 2, 2] `steps` turns pixels into `unit`."""
    pixel_area = np.abs(np.linalg.det(steps))
    spread = steps @ sums[:, [3, 4, 4, 5]].reshape(-1, 2, 2) @ np.swapaxes(steps, -1, -2)
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(spread).clip(0)).T
    # Crofton's formula: crossings × the lines' spacing × the share of angles they stand for.
    lines = steps @ _DIRECTIONS.T
    lengths = np.linalg.norm(lines, axis=-2)
    headings = lines / lengths[..., None, :]
    following = np.concatenate([headings[..., 1:], -headings[..., :1]], axis=-1)
    gaps = np.arccos((headings * following).sum(axis=-2).clip(-1, 1))
    weights = (gaps + np.roll(gaps, 1, axis=-1)) / 4 / lengths
    suffix = f"_{unit}" if unit else ""
    return {
        f"area{suffix}2" if unit else "area": _significant(sums[:, 0] * pixel_area),
        f"perimeter{suffix}": _significant((sums[:, 6:] * weights).sum(axis=1) * pixel_area),
        f"major_axis{suffix}": _significant(major),
        f"minor_axis{suffix}": _significant(minor),
    }


def _mean_bands(result: Result, image: Raster) -> np.ndarray:
    """[N, C] means of the image's own values under each mask, leaving no-data out."""
    if tuple(image.shape[:2]) != tuple(result.shape):
        raise DataError(f"The image is {image.shape[:2]}, but the result is for {result.shape}.")
    masks = result.box_masks or []
    means = np.full((len(masks), image.shape[2]), np.nan)
    # In reading order, so that a file's tiles are decoded about once.
    order = sorted(range(len(masks)), key=lambda i: (masks[i].top // _READING_BAND, masks[i].left))
    for index in order:
        values = image[masks[index].window][masks[index].pixels]
        if values.dtype.kind == "u":
            known: Any = len(values)
        else:
            valid = np.isfinite(_unit_values(values))
            values, known = np.where(valid, values, 0), valid.sum(axis=0)
        np.divide(values.sum(axis=0, dtype=float), known, out=means[index], where=known > 0)
    return means


def _significant(values: np.ndarray) -> np.ndarray:
    """Seven digits, which keeps a table readable."""
    return np.array([float(f"{value:.7g}") for value in values.tolist()])
