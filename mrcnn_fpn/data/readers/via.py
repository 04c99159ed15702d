"""VGG Image Annotator 1 and 2: JSON exports, project files and CSV."""

import json
from collections.abc import Sequence
from typing import Any

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame, class_name
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.geometry import Box, Ellipse, Polygon, Shape
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.errors import DataError


def recognises(document: Any) -> bool:
    return any(isinstance(r, dict) and "regions" in r for r in _records(document))


def read(document: Any, file: str, folder: Folder) -> Source:
    entries = []
    for record in _records(document):
        with folder.reading(file, record["filename"]):
            regions = record["regions"]
            regions = regions.values() if isinstance(regions, dict) else regions
            objects = [
                Annotation(UNNAMED, _shape(r["shape_attributes"]), f"region {n}")
                for n, r in enumerate(regions, 1)
            ]
            entries.append(Entry(folder.image(record["filename"], file), (file,), objects))
    return Source("via", entries)


def _records(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get("_via_img_metadata", document)
    if isinstance(document, dict):
        return list(document.values())
    return document if isinstance(document, list) else []


def _shape(shape: dict[str, Any]) -> Shape | str:
    if shape["name"] != "polygon":
        raise DataError(f"the shape {shape['name']!r} is unknown")
    return Polygon(list(zip(shape["all_points_x"], shape["all_points_y"], strict=True)))
