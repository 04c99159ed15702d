"""Where a GeoTIFF lies on the map, and how large a TIFF's pixels are."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from mrcnn_fpn.data.tiff import SIGNATURES
from mrcnn_fpn.errors import DataError, MissingPackageError

_SCALE, _TIEPOINTS, _MATRIX, _ORIENTATION = 33550, 33922, 34264, 274
_KEY_TAGS = (34735, 34736, 34737)
_USER_DEFINED, _GEOGRAPHIC, _PIXEL_IS_POINT, _WEB_MERCATOR = 32767, 2, 2, 3857
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937, 9036: 1000.0}
_DEGREES = 9102
_EARTH_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # WGS 84
_MICROMETRES = {
    **dict.fromkeys(["µm", "μm", "um", "\\u00b5m", "micron", "microns"], 1.0),
    "pm": 1e-6,
    "å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "inch": 25400.0,
}
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
# Cameras and editors write these dots per inch whatever the picture shows.
_PRINT_DPI = np.array([1, 2.54, 72, 75, 96, 100, 120, 144, 150, 180, 200, 220, 240, 300, 330, 350])


@dataclass(frozen=True, eq=False)
class Georeference:
    """An image's place on a map.

    Attributes:
        transform: [2, 3], from (x, y, 1) in upright pixels, with (0, 0) at the image's corner,
            to (easting, northing) or (longitude, latitude).
        epsg: The reference system's code; None if the file spells its system out, or has none.
        keys: The file's GeoTIFF keys by name.
        path: The file.
    """

    transform: np.ndarray
    epsg: int | None
    keys: dict[str, Any]
    path: str

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """[N, (x, y)] pixels to map coordinates."""
        return points @ self.transform[:, :2].T + self.transform[:, 2]

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """[N, (x, y)] map coordinates to pixels."""
        return (points - self.transform[:, 2]) @ np.linalg.inv(self.transform[:, :2]).T

    @property
    def is_geographic(self) -> bool:
        return self.keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC

    def crs_name(self) -> str:
        """The reference system in words that GDAL reads: a URN, or else well-known text."""
        if self.epsg == 4326:
            return "urn:ogc:def:crs:OGC:1.3:CRS84"  # The same, with longitude first.
        if self.epsg:
            return f"urn:ogc:def:crs:EPSG::{self.epsg}"
        unknown = 'LOCAL_CS["Unknown"]'
        if "GTModelTypeGeoKey" not in self.keys:
            return unknown
        try:
            import rasterio
        except ImportError as error:
            raise MissingPackageError(
                f"{self.path} has a reference system with no EPSG code. To read it, "
                "run: pip install '.[geo]'"
            ) from error
        with rasterio.open(os.path.abspath(self.path), driver="GTiff") as raster:
            crs = raster.crs or raster.gcps[1]
            return crs.to_wkt() if crs else unknown

    def ground_steps(self, points: np.ndarray) -> np.ndarray | None:
        """[N, 2, 2] from a step (dx, dy) in pixels to metres, at each of [N, (x, y)] points."""
        northing = self.to_map(points)[:, 1]
        if self.is_geographic:
            if self.keys.get("GeogAngularUnitsGeoKey", _DEGREES) != _DEGREES:
                return None
            metres = _earth_radii(np.radians(northing)) * np.pi / 180
        elif self.epsg == _WEB_MERCATOR:
            # Its "metres" are true at the equator only, and twice too long at 60 degrees.
            latitude = np.arctan(np.sinh(northing / _EARTH_RADIUS))
            metres = _earth_radii(latitude) / _EARTH_RADIUS
            metres[:, 1] *= np.cos(latitude)
        elif (unit := self.keys.get("ProjLinearUnitsGeoKey", self._implied_unit())) in _METRES:
            metres = np.full((len(points), 2), _METRES[unit])
        else:
            return None
        return metres[:, :, None] * self.transform[:, :2]

    def _implied_unit(self) -> int | None:
        """Files may leave the unit to their EPSG code. UTM zones are in metres."""
        return 9001 if 32601 <= (self.epsg or 0) <= 32760 else None


def read_georeference(path: str | os.PathLike[str]) -> Georeference | None:
    """The georeference of a GeoTIFF; None for any other image."""
    with _opened(path) as file:
        if file is None:
            return None
        page = file.pages.first
        scale, ties, matrix = (page.tags.valueof(tag) for tag in (_SCALE, _TIEPOINTS, _MATRIX))
        if matrix is not None:
            transform = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]]
        elif ties is not None and scale is not None:
            column, row, _, east, north = ties[:5]
            transform = np.array(
                [[scale[0], 0, east - column * scale[0]], [0, -scale[1], north + row * scale[1]]]
            )
        elif ties is not None:
            transform = _fit_control_points(np.reshape(ties, (-1, 6)), os.fspath(path))
        else:
            return None
        keys = page.geotiff_tags or {}
        to_stored = _upright_to_stored(page)
    if not np.isfinite(transform).all() or not np.linalg.det(transform[:, :2]):
        raise DataError(f"{os.fspath(path)} has a georeference that gives its pixels no area.")
    if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
        to_stored[:2, 2] -= 0.5
    geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC
    code = int(keys.get("GeographicTypeGeoKey" if geographic else "ProjectedCSTypeGeoKey", 0))
    epsg = code if 0 < code < _USER_DEFINED else None
    return Georeference(transform @ to_stored, epsg, keys, os.fspath(path))


def read_pixel_size(path: str | os.PathLike[str]) -> tuple[float, float] | None:
    """An upright pixel's (width, height) in micrometres, if the file is a calibrated TIFF."""
    with _opened(path) as file:
        if file is None:
            return None
        size = _stored_pixel_size(file)
        turned = file.pages.first.tags.valueof(_ORIENTATION, 1) > 4
    if size is None or not all(0 < side < np.inf for side in size):
        return None
    return (size[1], size[0]) if turned else size


def geo_tags(place: Georeference) -> list[tuple[Any, ...]]:
    """`extratags` for tifffile that put an upright raster of the same size at `place`."""
    transform = place.transform.copy()
    if place.keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
        transform[:, 2] += transform[:, :2].sum(axis=1) / 2
    matrix = np.diag([0.0, 0.0, 0.0, 1.0])
    matrix[:2, [0, 1, 3]] = transform
    with tifffile.TiffFile(place.path) as file:
        tags = [file.pages.first.tags.get(code) for code in _KEY_TAGS]
        keys = [tag.astuple() for tag in tags if tag is not None]
    return [(_MATRIX, "d", 16, matrix.ravel().tolist(), True), *keys]


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tifffile.TiffFile | None]:
    """The open file, or None if it is not a TIFF."""
    try:
        with open(path, "rb") as stream:
            is_tiff = stream.read(4) in SIGNATURES
        with tifffile.TiffFile(path) if is_tiff else nullcontext() as file:
            yield file
    except DataError:
        raise
    except Exception as error:  # Damaged tags fail in many ways.
        raise DataError(f"Cannot read the scale or place of {os.fspath(path)}: {error}.") from error


def _stored_pixel_size(file: tifffile.TiffFile) -> tuple[float, float] | None:
    page = file.pages.first
    if file.ome_metadata:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        if pixels is not None and "PhysicalSizeX" in pixels.attrib:
            width, height = (
                float(pixels.get(key, "nan"))
                * _MICROMETRES.get(pixels.get(f"{key}Unit", "um").lower(), np.nan)
                for key in ("PhysicalSizeX", "PhysicalSizeY")
            )
            return width, height
    if file.is_svs and (found := re.search(r"\|MPP = (\d+\.?\d*)", page.description)):
        return float(found[1]), float(found[1])
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    across, down = page.resolution
    if file.imagej_metadata and "unit" in file.imagej_metadata:
        unit = str(file.imagej_metadata["unit"]).lower()
    else:
        unit = _RESOLUTION_UNITS.get(page.resolutionunit, "")
    if unit not in _MICROMETRES:
        return None
    length = _MICROMETRES[unit]
    if unit in ("inch", "cm") and np.isclose(across * 25400 / length, _PRINT_DPI, 0.002).any():
        return None
    return length / across, length / down


def _earth_radii(latitude: np.ndarray) -> np.ndarray:
    """[N, (east, north)] metres in a radian of longitude and of latitude."""
    squash = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    east = np.cos(latitude) / np.sqrt(squash)
    return _EARTH_RADIUS * np.stack([east, (1 - _ECCENTRICITY_SQUARED) / squash**1.5], axis=1)


def _fit_control_points(ties: np.ndarray, path: str) -> np.ndarray:
    pixels = np.column_stack([ties[:, :2], np.ones(len(ties))])
    fit, _, rank, _ = np.linalg.lstsq(pixels, ties[:, 3:5])
    pixel_side = np.sqrt(abs(np.linalg.det(fit[:2])))
    if rank < 3 or np.abs(pixels @ fit - ties[:, 3:5]).max() > pixel_side / 2:
        raise DataError(
            f"{path} is placed by control points that no even grid fits. "
            "Warp it to a map first, for example with gdalwarp."
        )
    return fit.T


def _upright_to_stored(page: tifffile.TiffPage) -> np.ndarray:
    """[3, 3] on (x, y, 1). A georeference describes the stored pixels, not the turned ones."""
    orientation = page.tags.valueof(_ORIENTATION, 1)
    sides = [page.imagewidth, page.imagelength][:: -1 if orientation > 4 else 1]
    matrix = np.eye(3)
    for axis, mirrored in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
        if orientation in mirrored:
            matrix[axis, [axis, 2]] = -1, sides[axis]
    return matrix[[1, 0, 2]] if orientation > 4 else matrix
