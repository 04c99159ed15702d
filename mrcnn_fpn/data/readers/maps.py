"""Placing map features on the GeoTIFFs that they cover."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mrcnn_fpn.data.annotations import blame
from mrcnn_fpn.data.georeference import Georeference, read_georeference
from mrcnn_fpn.data.images import image_size
from mrcnn_fpn.errors import DataError, MissingPackageError

LONGITUDE_LATITUDE = "EPSG:4326"
# One feature's polygons, each an outline followed by its holes, all [N, (x, y)].
Polygons = list[list[np.ndarray]]


class Atlas:
    """The georeferenced images among `paths`, by reference system."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._sheets: dict[int | str, list[Georeference]] = defaultdict(list)
        extents = defaultdict(list)
        for path in paths:
            if path.lower().endswith((".tif", ".tiff")):
                height, width = image_size(path)
                with blame(path):
                    sheet = read_georeference(path)
                if sheet:
                    system = sheet.epsg or repr(
                        sorted(k for k in sheet.keys.items() if "GeoKey" in k[0])
                    )
                    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
                    self._sheets[system].append(sheet)
                    extents[system].append(_extent(sheet.to_map(corners)))
        self._extents = {system: np.array(rows) for system, rows in extents.items()}

    def __bool__(self) -> bool:
        return bool(self._sheets)

    def place(
        self, features: Sequence[Polygons], crs: str | None, one_image: bool
    ) -> dict[str, dict[int, Polygons]]:
        """{image: {index: the feature in its pixels}}. `crs` None means each image's own.

        With `one_image`, an image that holds all the features is the only one to get them:
        a tile's own labels may overhang its neighbours without labelling them.
        """
        placed: dict[str, dict[int, Polygons]] = {}
        for system, sheets in self._sheets.items():
            moved = _reprojected(features, crs, sheets[0])
            indices = [i for i, f in enumerate(moved) if any(len(polygon[0]) for polygon in f)]
            if not indices:
                continue
            boxes = np.array([_extent(np.vstack([p[0] for p in moved[i]])) for i in indices])
            extents = self._extents[system]
            near = np.flatnonzero(_overlap(extents, _extent(boxes.reshape(-1, 2)))).tolist()
            self._refuse_twins(sheets, extents, near)
            centres = np.tile((boxes[:, :2] + boxes[:, 2:]) / 2, 2)
            holders = [n for n in near if _overlap(centres, extents[n]).all()]
            for n in holders if one_image and len(holders) == 1 else near:
                sheet = sheets[n]
                for row in np.flatnonzero(_overlap(boxes, extents[n])):
                    # Rounded, so that a vertex on a pixel's edge is not left a hair to one side.
                    placed.setdefault(sheet.path, {})[indices[row]] = [
                        [sheet.to_pixels(ring).round(4) for ring in polygon]
                        for polygon in moved[indices[row]]
                    ]
        return placed

    @staticmethod
    def _refuse_twins(sheets: list[Georeference], extents: np.ndarray, near: list[int]) -> None:
        seen: dict[bytes, str] = {}
        for n in near:
            twin = seen.setdefault(extents[n].tobytes(), sheets[n].path)
            if twin != sheets[n].path:
                raise DataError(
                    f"{twin} and {sheets[n].path} cover the same ground. "
                    "Name this file after the one that it labels"
                )


def _extent(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def _overlap(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return np.asarray(((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(axis=1))


def _epsg(crs: str) -> int | None:
    if crs.upper().endswith("CRS84"):
        return 4326
    match = re.search(r"EPSG[:/](?:[\d.]*[:/])?(\d+)$", crs, re.IGNORECASE)
    return int(match[1]) if match else None


def _reprojected(
    features: Sequence[Polygons], crs: str | None, sheet: Georeference
) -> Sequence[Polygons]:
    code = _epsg(crs) if crs else None
    if crs is None or (code and code == sheet.epsg) or "GTModelTypeGeoKey" not in sheet.keys:
        return features
    try:
        from rasterio import warp
        from rasterio.crs import CRS
    except ImportError as error:
        raise MissingPackageError(
            f"The labels ({crs!r:.60}) and {sheet.path} use different reference systems. "
            "To convert between them, run: pip install '.[geo]'"
        ) from error
    rings = [ring for polygons in features for polygon in polygons for ring in polygon]
    try:
        # Never `from_user_input`, which would open a path or address found in the file.
        source = CRS.from_epsg(code) if code else CRS.from_wkt(crs)
        target = CRS.from_epsg(sheet.epsg) if sheet.epsg else CRS.from_wkt(sheet.crs_name())
        points = np.transpose(warp.transform(source, target, *np.vstack(rings).T))
    except Exception as error:  # GDAL's errors share no public base class.
        raise DataError(f"its coordinates ({crs!r:.60}) cannot be converted: {error}") from error
    pieces = iter(np.split(points, np.cumsum([len(ring) for ring in rings])))
    return [[[next(pieces) for _ in polygon] for polygon in polygons] for polygons in features]
