"""Results as GeoJSON: on the map for a GeoTIFF, and otherwise in pixels, as QuPath has them."""

import json
import os
from typing import Any

import numpy as np
import shapely

from mrcnn_fpn.data.georeference import Georeference
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.writers.measurements import Columns, rows
from mrcnn_fpn.inference.writers.outlines import outlines

_BATCH = 1024


def write_geojson(
    path: str | os.PathLike[str],
    result: Result,
    place: Georeference | None = None,
    measurements: Columns | None = None,
) -> None:
    """Write one feature for each object.

    Args:
        path: The GeoJSON file.
        result: The objects.
        place: The image's `read_georeference`. None writes pixels, with y downwards.
        measurements: Further properties, from `measure`.
    """
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if place is not None:
        head["crs"] = {"type": "name", "properties": {"name": place.crs_name()}}
    properties = rows(
        {
            "object": np.arange(1, result.count + 1),
            "class": [result.class_names[index] for index in result.class_ids],
            "score": result.scores.astype(float).round(6),
            **(measurements or {}),
        }
    )
    with atomic_path(path) as scratch, scratch.open("w", encoding="ascii") as file:
        file.write(json.dumps(head)[:-1] + ', "features": [')
        separator = "\n"
        for start in range(0, result.count, _BATCH):
            for geometry in _geometries(result.select(slice(start, start + _BATCH)), place):
                values = next(properties) if place else _qupath_properties(next(properties))
                file.write(
                    f'{separator}{{"type":"Feature","geometry":{geometry},'
                    f'"properties":{json.dumps(values, separators=(",", ":"))}}}'
                )
                separator = ",\n"
        file.write("]}\n")


def _geometries(result: Result, place: Georeference | None) -> list[str]:
    shapes: Any = outlines(result)
    if place is not None:
        # A thousandth of a pixel, in whatever unit the map has.
        digits = int(np.ceil(3 - np.log10(abs(np.linalg.det(place.transform[:, :2]))) / 2))
        shapes = shapely.transform(shapes, lambda points: place.to_map(points).round(digits))
    return list(shapely.to_geojson(shapely.orient_polygons(shapes)))


def _qupath_properties(values: dict[str, Any]) -> dict[str, Any]:
    # QuPath lets its user reshape annotations, but not detections; its measurements are numbers.
    name = values.pop("class")
    return {
        "objectType": "annotation",
        "classification": {"name": name},
        "measurements": {key: value for key, value in values.items() if value is not None},
    }
