"""GeoJSON: in pixels as QuPath writes it, or in map coordinates over GeoTIFFs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.geometry import NOWHERE, Polygon, Shape, Without, joined, numbers
from mrcnn_fpn.data.problems import Problem
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import bare_stem, is_mask, stem
from mrcnn_fpn.data.readers.maps import LONGITUDE_LATITUDE, Atlas, Polygons
from mrcnn_fpn.errors import DataError

_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_QUPATH_KEYS = ("objectType", "object_type", "isLocked")
_MOST_NESTED = 2  # Objects that an unclassified annotation can hold and still be one itself.


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and first.get("type") in ("FeatureCollection", "Feature")


def read(document: Any, file: str, folder: Folder) -> Source:
    header = document if isinstance(document, dict) else {"features": document}
    features = [header] if header.get("type") == "Feature" else header["features"]
    objects, outlines, is_qupath = [], [], False
    for number, feature in enumerate(features, 1):
        with blame(f"feature {number}"):
            geometry, properties = feature["geometry"], dict(feature.get("properties") or {})
            outlines.append(list(_polygons(geometry)))
            is_qupath = is_qupath or any(key in properties for key in _QUPATH_KEYS)
            if isinstance(named := properties.get("classification"), dict):
                properties["classification"] = named.get("name") or ": ".join(named["names"])
            kind = geometry["type"] if geometry else "null geometry"
            objects.append(Annotation(UNNAMED, kind, f"feature {number}", attributes=properties))
    image = _named_image(file, folder)
    rings = [polygon[0] for polygons in outlines for polygon in polygons if len(polygon[0])]
    crs = None if is_qupath else _declared_crs(header) or _implied_crs(rings)
    entries = None if is_qupath else _on_maps(objects, outlines, crs, image, file, folder)
    if entries is None:
        image = image or _only_image(file, folder)
        objects = [_drawn(item, each) for item, each in zip(objects, outlines, strict=True)]
        entries = [Entry(image, (file,), _qupath(objects, file, folder) if is_qupath else objects)]
    return Source("geojson", entries, per_image=len(entries) == 1, predicted=_has_scores(features))


def _has_scores(features: list[dict[str, Any]]) -> bool:
    properties = (feature.get("properties") or {} for feature in features)
    return bool(features) and all("score" in (p.get("measurements") or p) for p in properties)


def _polygons(geometry: dict[str, Any] | None) -> Iterator[list[np.ndarray]]:
    if not geometry or geometry["type"] in _WITHOUT_AREA:
        return
    if geometry["type"] == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member)
    elif geometry["type"] in ("Polygon", "MultiPolygon"):
        single = geometry["type"] == "Polygon"
        for rings in filter(None, [geometry["coordinates"]] if single else geometry["coordinates"]):
            # A position may have a height as its third number.
            yield [numbers([point[:2] for point in ring]).reshape(len(ring), 2) for ring in rings]
    else:
        raise DataError(f"the geometry {geometry['type']!r} is unknown")


def _drawn(item: Annotation, polygons: Polygons) -> Annotation:
    parts: list[Shape] = [
        Without(Polygon(outline), [Polygon(hole) for hole in holes]) if holes else Polygon(outline)
        for outline, *holes in polygons
    ]
    return replace(item, shape=joined(parts)) if parts else item


def _declared_crs(header: dict[str, Any]) -> str | None:
    given = (header.get("crs") or {}).get("properties") or {}
    name = f"EPSG:{given['code']}" if "code" in given else given.get("name")
    return str(name) if name and not name.startswith("LOCAL_CS") else None


def _implied_crs(rings: Sequence[np.ndarray]) -> str | None:
    """The standard's default, if the numbers can be degrees: no object is under a pixel wide."""
    fits = (np.abs(r).max(axis=0) <= (180, 90) for r in rings)
    small = (np.ptp(ring, axis=0) < 1 for ring in rings)
    return LONGITUDE_LATITUDE if rings and all(map(all, fits)) and all(map(all, small)) else None


def _named_image(file: str, folder: Folder) -> str | None:
    """For a.geojson, a.tif.geojson or a_labels.geojson: a.tif or a.ome.tif."""
    name = stem(file)
    return (
        folder.find_stem(name, file)
        or folder.find(name, file)
        or folder.find_stem(f"{name}.ome", file)
        or folder.find_stem(bare_stem(file), file)
    )


def _only_image(file: str, folder: Folder) -> str:
    pictures = [path for path in folder.images_near(file) if not is_mask(path, folder.root)]
    if len(pictures) == 1 and len(folder.with_suffix(".geojson")) <= 1:
        return pictures[0]
    raise DataError(
        "the image that it was drawn on is missing. Put it in "
        f"{os.path.dirname(file)} under the same name, such as {stem(file)}.tif"
    )


def _on_maps(
    objects: list[Annotation],
    outlines: list[Polygons],
    crs: str | None,
    image: str | None,
    file: str,
    folder: Folder,
) -> list[Entry] | None:
    """An entry for each GeoTIFF that the features lie on; None if they are in pixels."""
    if not any(outlines):
        return None if image else []
    nearby = [image] if image else folder.images_near(file)
    key = ("atlas", image or folder.scope(file))
    if key not in folder.cache:
        folder.cache[key] = Atlas([p for p in nearby if image or not is_mask(p, folder.root)])
    atlas: Atlas = folder.cache[key]
    placed = atlas.place(outlines, crs, one_image=len(folder.with_suffix(".geojson")) > 1)
    if not placed and crs:
        fault = "none of the GeoTIFFs beside it covers them" if atlas else "its GeoTIFF is missing"
        raise DataError(f"its features are in map coordinates ({crs!r:.60}), but {fault}")
    if not placed:
        return None
    seen = {index for found in placed.values() for index in found}
    for index, item in enumerate(objects):
        if index not in seen:
            reason = "it lies on no image" if outlines[index] else f"a {item.shape} has no area"
            folder.problems.add(Problem(file, item.label, f"dropped: {reason}", dropped=1))
    return [
        Entry(path, (file,), [_drawn(objects[index], found[index]) for index in found])
        for path, found in placed.items()
    ]


def _qupath(objects: list[Annotation], file: str, folder: Folder) -> list[Annotation]:
    """Apply QuPath's conventions: ignored classes, and regions drawn to hold other objects."""
    import shapely

    bounds = [NOWHERE if isinstance(o.shape, str) else o.shape.bounds((0, 0)) for o in objects]
    boxes = shapely.box(*np.transpose(bounds))
    holders = shapely.STRtree(boxes).query(boxes, predicate="contains_properly")[0]
    kept = []
    for item, held in zip(objects, np.bincount(holders, minlength=len(objects)), strict=True):
        properties = item.attributes or {}
        name = properties.get("classification")
        kind = properties.get("objectType") or properties.get("object_type") or "annotation"
        holds_others = not name and kind in ("annotation", "tmaCore") and held > _MOST_NESTED
        if holds_others or name == "Region*":
            message = "dropped: it is a region drawn around objects, not an object"
            folder.problems.add(Problem(file, item.label, message, dropped=1))
        elif isinstance(name, str) and name.endswith("*"):
            kept.append(replace(item, name=None, attributes=None))
        else:
            kept.append(item)
    return kept
