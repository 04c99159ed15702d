"""COCO JSON: polygons, both kinds of RLE, or boxes alone."""

from collections.abc import Sequence
from functools import partial
from numbers import Number
from typing import Any

from mrcnn_fpn.data.annotations import (
    CHECKED_ON_OPENING,
    Annotation,
    Entry,
    Source,
    blame,
    class_name,
    declared_size,
)
from mrcnn_fpn.data.geometry import Box, Polygon, Runs, Shape, Size, joined
from mrcnn_fpn.data.problems import Problem
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.errors import DataError

_BACKGROUNDS = ("background", "_background_", "__background__", "bg")


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and not _is_other_task(document)


def _is_other_task(document: dict[str, Any]) -> bool:
    """Captions, or the list of a test set's images."""
    records = document.get("annotations")
    first = records[0] if isinstance(records, list) and records else {}
    return records is None or (isinstance(first, dict) and "caption" in first)


def read(document: dict[str, Any], file: str, folder: Folder) -> Source:
    records: dict[Any, list[dict[str, Any]]] = {}
    for image in document["images"]:
        if _key(image["id"]) in records:
            raise DataError(f"two images have the id {image['id']!r}")
        records[image["id"]] = records[_key(image["id"])] = []
    annotations = document["annotations"]
    if any("segments_info" in record for record in annotations[:1]):
        raise DataError("it is in COCO's panoptic format. Convert it to the instances format")
    for record in annotations:
        mine = records.get(record["image_id"])
        if mine is None:
            mine = records.get(_key(record["image_id"]))
        if mine is None:
            message = f"its image_id {record['image_id']!r} is not in `images`"
            if not folder.options.skip_bad:
                raise DataError(f"{_label(record)}: {message}")
            folder.problems.add(Problem(file, _label(record), f"dropped: {message}", dropped=1))
        else:
            mine.append(record)
    used = {record["category_id"] for record in annotations}
    has_masks = any(any(record.get("segmentation") or ()) for record in annotations)
    predicted = bool(annotations) and all("score" in record for record in annotations)
    names, classes = _categories(document["categories"], {_key(each) for each in used})
    entries, files = [], (file,)
    for image in document["images"]:
        with folder.reading(file, f"image {image['id']}"):
            name = image.get("file_name") or image.get("coco_url") or image["file_name"]
            size = declared_size(image.get("height"), image.get("width"))
            objects = partial(_objects, records[image["id"]], names)
            now = len(document["images"]) <= CHECKED_ON_OPENING
            path = folder.image(name, file)
            entries.append(Entry(path, files, objects() if now else objects, size, image["id"]))
    return Source("coco", entries, classes, has_masks, predicted=predicted)


def _key(value: Any) -> str:
    """Ids are compared as text, since converters write 7 in one place and "7" in another."""
    return str(int(value) if type(value) is float and value.is_integer() else value)


def _label(record: dict[str, Any]) -> str:
    return f"annotation {record['id']}" if "id" in record else "an annotation"


def _categories(
    categories: Sequence[dict[str, Any]], used: set[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each id's name, and each class's id in order of ids."""
    names: dict[str, str] = {}
    for category in categories:
        name = class_name(category["name"])
        if names.setdefault(_key(category["id"]), name) != name:
            raise DataError(f"two categories have the id {category['id']!r}")
    for unknown in sorted(used - names.keys()):
        raise DataError(f"an annotation's category_id {unknown} is not in `categories`")
    # Roboflow lists the project itself as a category, the parent of the real ones.
    parents = {str(c.get("supercategory")) for c in categories}
    real = [
        c
        for c in categories
        if _key(c["id"]) in used
        or not (
            (c.get("supercategory") == "none" and str(c["name"]) in parents)
            or str(c["name"]).lower() in _BACKGROUNDS
        )
    ]
    classes: dict[str, Any] = {}
    for category in sorted(real, key=lambda c: (len(_key(c["id"])), _key(c["id"]))):
        classes.setdefault(names[_key(category["id"])], category["id"])
    return names, classes


def _objects(
    records: Sequence[dict[str, Any]], names: dict[str, str], size: Size | None = None
) -> list[Annotation]:
    objects, labels = [], set()
    for number, record in enumerate(records, 1):
        label = _label(record)
        if label in labels:
            label = f"{label} (the image's object {number})"
        labels.add(label)
        with blame(label):
            box = _box(record)
            shape = _mask(record.get("segmentation")) or box
            if shape is None and "segmentation" not in record and "keypoints" not in record:
                raise DataError("it has neither a `segmentation` nor a `bbox`")
            area = float(record.get("area") or 0)
            name, crowd = names[_key(record["category_id"])], _is_crowd(record)
            objects.append(
                Annotation(name, shape or "point", label, crowd, box, area if area > 0 else None)
            )
    return objects


def _box(record: dict[str, Any]) -> Box | None:
    if not record.get("bbox"):
        return None
    if len(record["bbox"]) != 4:
        raise DataError("its `bbox` is not [x, y, width, height]")
    if record.get("bbox_mode") == 0:  # detectron2's BoxMode.XYXY_ABS
        return Box.between(*record["bbox"])
    return Box.sized(*record["bbox"])


def _mask(segmentation: Any) -> Shape | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        return Runs(segmentation["counts"], (int(height), int(width)))
    if isinstance(segmentation[0], Number):
        segmentation = [segmentation]
    parts = [_mask(p) if isinstance(p, dict) else Polygon(p) for p in segmentation if len(p)]
    return joined([part for part in parts if part]) if parts else None


def _is_crowd(record: dict[str, Any]) -> bool:
    attributes = record.get("attributes")
    # CVAT marks every painted mask and ellipse `iscrowd`, to say that it is stored as RLE.
    if isinstance(attributes, dict) and "occluded" in attributes:
        return attributes.get("iscrowd", attributes.get("is_crowd")) in (True, "true", "1")
    return bool(int(record.get("iscrowd") or 0))
