"""CVAT's own XML, for images and for video."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from mrcnn_fpn.data.annotations import (
    Annotation,
    Entry,
    Source,
    blame,
    class_name,
    declared_size,
    grouped,
)
from mrcnn_fpn.data.geometry import Bitmap, Bounds, Box, Ellipse, Polygon, Shape, Size
from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import split_in, stem
from mrcnn_fpn.data.runs import mask_from_rows
from mrcnn_fpn.errors import DataError

_WITHOUT_AREA = {"polyline": "polyline", "points": "point", "skeleton": "skeleton"}


def recognises(root: Element) -> bool:
    return root.tag == "annotations"


def read(root: Element, file: str, folder: Folder) -> Source:
    entries = []
    for image in root.findall("image"):
        name, subset = image.attrib["name"], image.get("subset", "")
        with folder.reading(file, name):
            # A project's images are in a folder for each subset, which their names leave out.
            where = f"{subset}/{name}" if subset else name
            path = folder.find_stem(where, file) if "." not in name else None
            size = declared_size(image.get("height"), image.get("width"))
            objects = _objects([(node, node) for node in image if node.tag != "tag"])
            entry = Entry(path or folder.image(where, file), (file,), objects, size)
            entry.split = split_in(subset)
            entries.append(entry)
    if root.find("track") is not None:
        entries += _frames(root, file, folder)
    labels = root.iterfind("meta//labels/label")
    drawn = [n for n in labels if n.findtext("type") != "tag" and n.find("parent") is None]
    return Source("cvat", entries, dict.fromkeys(class_name(n.findtext("name")) for n in drawn))


def _frames(root: Element, file: str, folder: Folder) -> list[Entry]:
    """A video's frames. The export holds each track's shape on every frame that it is in."""
    if len({track.get("task_id") for track in root.findall("track")}) > 1:
        raise DataError("it holds several videos. Export each task, or use 'CVAT for images'")
    shapes: dict[int, list[tuple[Element, Element]]] = defaultdict(list)
    for track in root.findall("track"):
        for node in track:
            if node.get("outside") != "1":
                shapes[int(node.attrib["frame"])].append((track, node))
    numbered = (re.fullmatch(r"frame_(\d{6,})", stem(path)) for path in folder.images_near(file))
    size = declared_size(*(root.findtext(f"meta//original_size/{k}") for k in ("height", "width")))
    entries = []
    for frame in sorted({*shapes, *(int(match[1]) for match in numbered if match)}):
        name = f"frame_{frame:06d}"
        with folder.reading(file, name):
            path = folder.find_stem(name, file) or folder.image(f"{name}.png", file)
            entries.append(Entry(path, (file,), _objects(shapes[frame]), size))
    return entries


def _objects(nodes: list[tuple[Element, Element]]) -> list[Annotation]:
    """From pairs of the element that has the label and the element that has the shape."""
    objects = []
    for number, (owner, node) in enumerate(nodes, 1):
        label = f"{node.tag} {number}"
        with blame(label):
            objects.append(Annotation(class_name(owner.attrib["label"]), _shape(node), label))
    return grouped(objects, [int(owner.get("group_id") or 0) or None for owner, _ in nodes])


def _shape(node: Element) -> Shape | str:
    values, degrees = node.attrib, float(node.get("rotation") or 0)
    match node.tag:
        case "box":
            return Box.between(*(values[k] for k in ("xtl", "ytl", "xbr", "ybr"))).turned(degrees)
        case "polygon":
            return Polygon([pair.split(",") for pair in values["points"].split(";") if pair])
        case "ellipse":
            x, y, rx, ry = (values[key] for key in ("cx", "cy", "rx", "ry"))
            return Ellipse(x, y, rx, ry, math.radians(degrees))
        case "mask":
            top, left, height, width = (int(values[k]) for k in ("top", "left", "height", "width"))
            return _Painted(np.array(values["rle"].split(","), np.int64), top, left, height, width)
        case "cuboid":
            xs, ys = (
                [float(v) for k, v in values.items() if re.fullmatch(axis + "[tb][lr][12]", k)]
                for axis in "xy"
            )
            return Box.between(min(xs), min(ys), max(xs), max(ys))
    if node.tag not in _WITHOUT_AREA:
        raise DataError(f"the shape <{node.tag}> is unknown")
    return _WITHOUT_AREA[node.tag]


@dataclass(frozen=True, slots=True)
class _Painted:
    """A brush's mask: runs along the rows of its own box."""

    counts: np.ndarray
    top: int
    left: int
    height: int
    width: int

    def bounds(self, size: Size) -> Bounds:
        if self.height > 2 * size[0] or self.width > 2 * size[1]:
            raise DataError(f"its {self.width} x {self.height} pixels do not fit the image")
        if self.counts.min() < 0 or sum(self.counts.tolist()) != self.height * self.width:
            raise DataError(f"its runs do not add up to {self.width} x {self.height} pixels")
        return self.top, self.left, self.top + self.height, self.left + self.width

    def fill(self, size: Size) -> BoxMask:
        mask = mask_from_rows(self.counts, self.width)
        return Bitmap(BoxMask(mask.top + self.top, mask.left + self.left, mask.pixels)).fill(size)
