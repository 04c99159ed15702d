"""Results as a COCO dataset file."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from pycocotools import mask as coco_mask

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.writers.outlines import outlines

# pycocotools counts pixels in 32 bits, and its text encoder has room for 30 bits a run.
_MOST_COMPRESSED_PIXELS = 2**29


def write_coco(
    path: str | os.PathLike[str],
    results: Iterable[tuple[str, Result]],
    category_ids: Sequence[int | str] | None = None,
    *,
    polygons: bool = False,
) -> None:
    """Write a dataset file, holding one image's objects in memory at a time.

    Args:
        path: The JSON file.
        results: Each image's `file_name`, best relative to `path`'s folder, and its result.
        category_ids: The id of each class, background first, as in `config.CATEGORY_IDS`.
            None numbers the classes from 1.
        polygons: Write polygons in place of RLE. COCO's polygons cannot hold a hole, so an
            object that has one stays RLE.
    """
    categories: list[dict[str, Any]] = []
    count = 0
    with (
        atomic_path(path) as scratch,
        scratch.open("w", encoding="ascii") as file,
        tempfile.TemporaryFile("w+", encoding="ascii", dir=scratch.parent) as annotations,
    ):
        file.write('{"info": {"description": "Detections by mrcnn_fpn"}, "licenses": [],\n')
        file.write('"images": [')
        for image_id, (name, result) in enumerate(results, 1):
            ids = range(len(result.class_names)) if category_ids is None else category_ids
            if not categories:
                pairs = list(zip(ids, result.class_names, strict=True))[1:]
                categories = [{"id": number, "name": label} for number, label in pairs]
            height, width = map(int, result.shape)
            image = {"id": image_id, "file_name": name, "width": width, "height": height}
            file.write(_list_item(image, image_id))
            for fields in _annotations(result, ids, polygons):
                count += 1
                annotations.write(_list_item({"id": count, "image_id": image_id, **fields}, count))
        file.write(f'],\n"categories": {json.dumps(categories)},\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        file.write("]}\n")


def _list_item(value: dict[str, Any], number: int) -> str:
    return ("\n" if number == 1 else ",\n") + json.dumps(value, separators=(",", ":"))


def _annotations(
    result: Result, ids: Sequence[int | str], polygons: bool
) -> Iterator[dict[str, Any]]:
    boxes = result.boxes.astype(float)[:, [1, 0, 3, 2]].round(3)
    boxes[:, 2:] = (boxes[:, 2:] - boxes[:, :2]).round(3)
    scores = result.scores.astype(float).round(6).tolist()
    shapes = outlines(result) if polygons else None
    for index, box in enumerate(boxes.tolist()):
        fields = {
            "category_id": ids[result.class_ids[index]],
            "score": scores[index],
            "bbox": box,
            "area": round(box[2] * box[3], 3),
            "iscrowd": 0,
        }
        if result.box_masks is not None:
            mask = result.box_masks[index]
            fields["area"] = mask.area
            rings = _rings(shapes[index]) if shapes and fields["area"] else None
            fields["segmentation"] = rings or _run_lengths(mask, result.shape)
        yield fields


def _rings(shape: shapely.Geometry) -> list[list[int]] | None:
    """[x1, y1, x2, y2, ...] for each part; None if any part has a hole."""
    parts = shapely.get_parts(shape)
    if shapely.get_num_interior_rings(parts).any():
        return None
    return [shapely.get_coordinates(part)[:-1].astype(np.int64).ravel().tolist() for part in parts]


def _run_lengths(mask: BoxMask, shape: tuple[int, int]) -> dict[str, Any]:
    height, width = map(int, shape)
    runs = mask.rle((height, width))
    if height * width < _MOST_COMPRESSED_PIXELS:
        runs["counts"] = coco_mask.frPyObjects(runs, height, width)["counts"].decode()
    return runs
