"""Label Studio's JSON, JSON-MIN and CSV exports."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame, class_name, declared_size
from mrcnn_fpn.data.geometry import Bitmap, Bounds, Box, Ellipse, Polygon, Shape, Size, numbers
from mrcnn_fpn.data.images import IMAGE_SUFFIXES, image_size, read_label_image
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.readers.documents import decode_base64, read_table
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.runs import mask_from_rows
from mrcnn_fpn.errors import DataError

CSV_COLUMN = "annotation_id"
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_GEOMETRY = frozenset(("x", "points", "rle", "imageDataURL", "vertices"))

Record = dict[str, Any]


def recognises(document: Any) -> bool:
    return any(
        isinstance(task, dict)
        and (
            ("data" in task and ("annotations" in task or "completions" in task))
            or {"task", "result"} <= task.keys()
            or {"annotation_id", "annotator", "lead_time"} <= task.keys()
            or any(_is_short_regions(value) for value in task.values())
        )
        for task in (document if isinstance(document, list) else [document])
    )


def read(document: Any, file: str, folder: Folder) -> Source:
    tasks: dict[str, list[Record]] = defaultdict(list)
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        with folder.reading(file, f"task {number}"):
            data, annotations = _unpack(task)
            tasks[_image_name(data)] += [a for a in annotations if not a.get("was_cancelled")]
    entries = []
    for name, annotations in tasks.items():
        with folder.reading(file, name):
            path = _find(name, file, folder)
            if not annotations:
                folder.note(file, "left out: it was skipped or never labelled", name, left_out=1)
                continue
            if len(annotations) > 1:
                folder.note(file, "labelled twice: the ground truth or the latest is used", name)
            best = max(
                reversed(annotations),
                key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""),
            )
            entries.append(_entry(path or folder.image(name, file), best["result"], file))
    return Source("labelstudio", entries)


def from_csv(text: str) -> list[Record]:
    """JSON-MIN's records, from the CSV export that holds them a row each."""
    return [
        {key: json.loads(cell) if cell.startswith("[{") else cell for key, cell in row.items()}
        for _, row in read_table(text, CSV_COLUMN)
    ]


def _is_short_regions(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "original_width" in first


def _unpack(task: Record) -> tuple[Record, list[Record]]:
    """A task's data and its annotations, from any of the forms that it is exported in."""
    if "result" in task and "task" in task:  # One annotation, as synced to storage.
        return task["task"]["data"], [task]
    if "data" in task:
        return task["data"], task.get("annotations") or task.get("completions") or []
    regions = [
        {**region, "value": region}
        for value in task.values()
        if _is_short_regions(value)
        for region in value
    ]
    labelled = regions or task.get("annotation_id")
    return task, [{"result": regions, "updated_at": task.get("updated_at")}] if labelled else []


def _image_name(data: Record) -> str:
    texts = [data.get("image"), *data.values()]
    for text in (text for text in texts if isinstance(text, str)):
        name = text.split("?d=")[1] if "?d=" in text else text.split("?")[0]
        if name[name.rfind(".") :].lower() in IMAGE_SUFFIXES:
            return unquote(name)
    raise DataError("its data names no image file")


def _find(name: str, file: str, folder: Folder) -> str | None:
    """Uploading adds a prefix to a file's name and drops its punctuation."""
    original = _UPLOAD_PREFIX.sub("", name.rpartition("/")[2])
    return (
        folder.find(name, file)
        or folder.find(original, file)
        or folder.find_loosely(original, file)
    )


def _entry(path: str, results: list[Record], file: str) -> Entry:
    # A region's shape and its label are separate results when separate tools made them.
    regions: dict[Any, Record] = {}
    size = None
    for number, result in enumerate(results):
        value, key = result.get("value") or {}, result.get("id", number)
        if any(regions.get(key, {}).get(k, value[k]) != value[k] for k in _GEOMETRY & value.keys()):
            key = number  # Converters reuse ids.
        regions.setdefault(key, {}).update(value)
        size = size or declared_size(result.get("original_height"), result.get("original_width"))
    size = size or image_size(path)
    objects = []
    for number, value in enumerate((v for v in regions.values() if _GEOMETRY & v.keys()), 1):
        with blame(f"region {number}"):
            names = [v for key, v in value.items() if key.endswith("labels") and v]
            chosen = (names or [value.get("choices") or []])[0]
            name = class_name(chosen if isinstance(chosen, str) else ", ".join(chosen))
            objects.append(Annotation(name, _shape(value, size), f"region {number}"))
    return Entry(path, (file,), objects, size)


def _shape(value: Record, size: Size) -> Shape | str:
    percent = np.array([size[1], size[0]]) / 100
    if "rle" in value:
        return _Brush(bytes(list(value["rle"])))
    if "imageDataURL" in value:
        return Bitmap(BoxMask.tight(read_label_image(decode_base64(value["imageDataURL"]))))
    if "vertices" in value:
        points = [[vertex["x"], vertex["y"]] for vertex in value["vertices"]]
        return Polygon(numbers(points) * percent) if value.get("closed") else "polyline"
    if "points" in value:
        return Polygon(Polygon(value["points"]).outline * percent)
    x, y = numbers([value["x"], value["y"]]) * percent
    degrees = float(value.get("rotation") or 0)
    if "radiusX" in value:  # (x, y) is the centre here.
        rx, ry = numbers([value["radiusX"], value["radiusY"]]) * percent
        return Ellipse(x, y, rx, ry, math.radians(degrees))
    if "height" not in value and "rectanglelabels" not in value:
        return "point"
    width, height = numbers([value["width"], value["height"]]) * percent
    return Box.between(x, y, x + width, y + height).turned(degrees, pivot=(x, y))


@dataclass(frozen=True, slots=True)
class _Brush:
    """An RGBA picture of the strokes, packed in bits.

    The header gives the number of values (32 bits), the bits in a value (5) and four widths for
    run lengths (4 each). A run is a flag for "one value repeated", which width (2 bits), its
    length, and its value or values. Widths and lengths are stored less one.
    """

    data: bytes

    def bounds(self, size: Size) -> Bounds:
        if int.from_bytes(self.data[:4]) != 4 * size[0] * size[1]:
            raise DataError(f"its brush strokes are not for {size[1]} x {size[0]} pixels")
        return 0, 0, *size

    def fill(self, size: Size) -> BoxMask:
        bits, position = f"{int.from_bytes(self.data):0{8 * len(self.data)}b}", 0

        def take(count: int) -> int:
            nonlocal position
            position += count
            if position > len(bits):
                raise DataError("its brush strokes are cut short")
            return int(bits[position - count : position], 2)

        total, depth = take(32), take(5) + 1
        widths = [take(4) + 1 for _ in range(4)]
        ends, values = [0], []
        while ends[-1] < total:
            repeated, length = take(1), take(widths[take(2)]) + 1
            for step in [length] if repeated else [1] * length:
                ends.append(min(ends[-1] + step, total))
                values.append(take(depth))
        # Alpha is every fourth value, so the run ending before value n ends before pixel n // 4.
        pixels, alpha = np.diff(np.array(ends) // 4), np.array(values)
        painted = alpha > alpha[pixels > 0].max() / 2
        counts = np.stack([pixels * ~painted, pixels * painted], axis=1).ravel()
        return mask_from_rows(counts, size[1])
