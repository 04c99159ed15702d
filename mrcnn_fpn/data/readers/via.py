"""VGG Image Annotator 1 and 2: JSON exports, project files and CSV."""

import json
from typing import Any

import numpy as np

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.geometry import Box, Ellipse, Polygon, Shape
from mrcnn_fpn.data.readers.class_attributes import CLASS_KEYS, class_key
from mrcnn_fpn.data.readers.documents import decode_base64, read_table
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.errors import DataError

CSV_COLUMN = "region_shape_attributes"
# People also outline objects with polylines. The ends then meet, to this share of the length.
_CLOSING_GAP = 0.05


def recognises(document: Any) -> bool:
    return any(isinstance(record, dict) and "regions" in record for record in _records(document))


def read(document: Any, file: str, folder: Folder) -> Source:
    menus = _class_menus(document)
    entries = []
    for record in _records(document):
        with folder.reading(file, record["filename"]):
            regions = record["regions"]
            objects = [
                _object(region, f"region {number}", menus)
                for number, region in enumerate(
                    regions.values() if isinstance(regions, dict) else regions, 1
                )
                if region is not None
            ]
            name, embedded = record["filename"], record.get("base64_img_data")
            if embedded and not folder.find(name, file):
                entries.append(Entry(decode_base64(embedded), (file,), objects, id=name))
            else:
                entries.append(Entry(folder.image(name, file), (file,), objects))
    return Source("via", entries)


def from_csv(text: str) -> list[dict[str, Any]]:
    """The records of the JSON export, from the CSV export's row for each region."""
    records: dict[str, dict[str, Any]] = {}
    for line, row in read_table(text, CSV_COLUMN):
        with blame(f"row {line}"):
            shape, attributes = _cell(row, CSV_COLUMN), _cell(row, "region_attributes")
            if not shape and row.get("region_count", "0") not in ("0", ""):
                raise DataError(f"it counts {row['region_count']} regions, but has no shape")
            if not (name := row["filename"]):
                raise DataError("it has no filename")
            record = records.setdefault(name, {"filename": name, "regions": []})
            if shape:
                record["regions"].append(
                    {"shape_attributes": shape, "region_attributes": attributes}
                )
    return list(records.values())


def _cell(row: dict[str, str], column: str) -> Any:
    try:
        return json.loads(row[column] or "{}")
    except json.JSONDecodeError as error:
        raise DataError(
            f"its {column} is not JSON as VIA writes it: {row[column]!r:.60}"
        ) from error


def _records(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get("_via_img_metadata", document)
    if isinstance(document, dict):
        return list(document.values())
    return document if isinstance(document, list) else []


def _class_menus(document: Any) -> dict[str, dict[str, str]]:
    """A project's lists of classes to choose from: {attribute: {option: description}}."""
    declared = document.get("_via_attributes", {}) if isinstance(document, dict) else {}
    return {
        key: attribute["options"]
        for key, attribute in declared.get("region", {}).items()
        if class_key(key) in CLASS_KEYS and attribute.get("options")
    }


def _object(region: dict[str, Any], label: str, menus: dict[str, dict[str, str]]) -> Annotation:
    with blame(label):
        attributes = dict(region.get("region_attributes") or {})
        for key, options in menus.items():
            value = attributes.get(key)
            if isinstance(value, str) and value.strip() not in ("", "undefined"):
                if value.strip() not in map(str.strip, options):
                    raise DataError(f"its {key} {value!r} is not among {list(options)}")
                attributes[key] = (value.isdigit() and options.get(value)) or value
        return Annotation(UNNAMED, _shape(region["shape_attributes"]), label, attributes=attributes)


def _shape(shape: dict[str, Any]) -> Shape | str:
    match shape["name"]:
        case "rect":
            return Box.sized(shape["x"], shape["y"], shape["width"], shape["height"])
        case "circle":
            return Ellipse(shape["cx"], shape["cy"], shape["r"], shape["r"])
        case "ellipse":
            return Ellipse(
                shape["cx"], shape["cy"], shape["rx"], shape["ry"], shape.get("theta") or 0
            )
        case "polygon" | "polyline":
            xs, ys = shape["all_points_x"], shape["all_points_y"]
            if len(xs) != len(ys):
                raise DataError(f"it has {len(xs)} x values but {len(ys)} y values")
            polygon = Polygon(list(zip(xs, ys, strict=True)))
            return polygon if shape["name"] == "polygon" or _closes(polygon.outline) else "polyline"
        case "point":
            return "point"
    raise DataError(f"the shape {shape['name']!r} is unknown")


def _closes(line: np.ndarray) -> bool:
    length = np.hypot(*np.diff(line, axis=0).T).sum()
    return len(line) > 3 and np.hypot(*(line[0] - line[-1])) <= _CLOSING_GAP * length
