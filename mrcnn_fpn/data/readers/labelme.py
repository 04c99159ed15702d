"""LabelMe JSON, one file for each image. AnyLabeling writes the same."""

import math
from dataclasses import replace
from typing import Any

from mrcnn_fpn.data.annotations import (
    Annotation,
    Entry,
    Source,
    blame,
    class_name,
    declared_size,
    grouped,
)
from mrcnn_fpn.data.geometry import Bitmap, Box, Ellipse, Polygon, Shape, Without, numbers
from mrcnn_fpn.data.images import read_label_image
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.readers.documents import decode_base64
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.errors import DataError

_IGNORE, _ERASE = "__ignore__", "_background_"
_LINES = ("point", "points", "line", "linestrip")


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read(document: dict[str, Any], file: str, folder: Folder) -> Source:
    objects: list[Annotation] = []
    groups, erasers = [], []
    for number, record in enumerate(document["shapes"], 1):
        with blame(f"shape {number}"):
            name, shape = class_name(record["label"]), _shape(record)
        if name != _ERASE:
            objects.append(Annotation(None if name == _IGNORE else name, shape, f"shape {number}"))
            groups.append(record.get("group_id"))
        elif not isinstance(shape, str):
            erasers.append((len(objects), shape))
    # LabelMe paints in order, so a background shape cuts a hole in those drawn before it.
    for index, item in enumerate(objects):
        holes = [shape for before, shape in erasers if index < before]
        if holes and not isinstance(item.shape, Box | str):
            objects[index] = replace(item, shape=Without(item.shape, holes))
    size = declared_size(document.get("imageHeight"), document.get("imageWidth"))
    name, embedded = document.get("imagePath") or "", document.get("imageData")
    image = folder.partner(name, file) or (
        decode_base64(embedded) if embedded else folder.image(name, file)
    )
    return Source(
        "labelme", [Entry(image, (file,), grouped(objects, groups), size)], per_image=True
    )


def _shape(record: dict[str, Any]) -> Shape | str:
    kind = record.get("shape_type") or "polygon"
    if kind in _LINES:
        return kind
    if kind in ("polygon", "oriented_rectangle", "rotation", "quadrilateral"):
        return Polygon(record["points"])
    points = numbers(record["points"]).reshape(len(record["points"]), 2)
    if kind in ("rectangle", "circle") and len(points) < 2:
        return "point"
    if kind == "rectangle":
        return Box.between(*points.min(axis=0), *points.max(axis=0))
    if kind == "circle":
        centre, rim = points
        return Ellipse(centre[0], centre[1], math.dist(centre, rim), math.dist(centre, rim))
    if kind == "mask":
        left, top = points.min(axis=0)
        pixels = read_label_image(decode_base64(record["mask"]))
        return Bitmap(BoxMask.tight(pixels, int(top), int(left)))
    raise DataError(f"the shape {kind!r} is unknown")
