"""Pascal VOC XML, as LabelImg, Roboflow and CVAT write it, with the splits in `ImageSets`."""

import math
import os
from dataclasses import replace
from functools import partial
from xml.etree.ElementTree import Element

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame, class_name, declared_size
from mrcnn_fpn.data.geometry import Bitmap, Box, Polygon, Shape, Size
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.label_images import read_ids, split_ids
from mrcnn_fpn.data.readers.layout import stem
from mrcnn_fpn.errors import DataError

_MASKS, _BORDER = "SegmentationObject", 255
_TURNED = ("cx", "cy", "w", "h", "angle")


def recognises(root: Element) -> bool:
    return root.tag == "annotation"


def read(root: Element, file: str, folder: Folder) -> Source:
    name = (root.findtext("filename") or f"{stem(file)}.jpg").strip()
    size = declared_size(root.findtext("size/height"), root.findtext("size/width"))
    objects = [_object(node, f"object {n}") for n, node in enumerate(root.findall("object"), 1)]
    entry = Entry(folder.partner(name, file) or folder.image(name, file), (file,), objects, size)
    source = Source("voc", [entry], per_image=True)
    masks = os.path.join(os.path.dirname(os.path.dirname(file)), _MASKS, f"{stem(file)}.png")
    if os.path.isfile(masks):
        entry.files, entry.objects = (file, masks), partial(_with_masks, objects, masks)
        source.has_masks = True
        source.names = {item.name for item in objects if item.name}
    return source


def _with_masks(objects: list[Annotation], file: str, size: Size) -> list[Annotation]:
    """In the challenge's own masks, id n is the file's nth object, and 255 is a border."""
    masks = {n: mask for n, mask in split_ids(read_ids(file, size)) if n != _BORDER}
    if max(masks, default=0) > len(objects):
        raise DataError(f"{file} has ids for more than its {len(objects)} objects. Export as COCO")
    return [
        replace(item, shape=Bitmap(masks[n])) if n in masks else item
        for n, item in enumerate(objects, 1)
    ]


def _object(node: Element, label: str) -> Annotation:
    with blame(label):
        name = class_name(_text(node, "name"))
        # The VOC protocol counts a difficult object neither as a hit nor as a miss.
        difficult = (node.findtext("difficult") or "").strip().lower() in ("1", "true")
        return Annotation(name, _shape(node), label, crowd=difficult)


def _shape(node: Element) -> Shape:
    polygon = node.find("polygon")
    if polygon is not None:  # x1, y1, x2, ... from Roboflow; <pt> from MIT's LabelMe.
        values = [leaf.text for leaf in polygon.iter() if leaf.tag[0] in "xy"]
        if values:
            return Polygon(values)
    if node.find("robndbox") is not None:  # roLabelImg
        x, y, w, h, angle = (float(_text(node, f"robndbox/{k}")) for k in _TURNED)
        return Box.sized(x - w / 2, y - h / 2, w, h).turned(math.degrees(angle))
    return Box.between(*(_text(node, f"bndbox/{k}") for k in ("xmin", "ymin", "xmax", "ymax")))


def _text(node: Element, path: str) -> str:
    text = node.findtext(path)
    if text is None:
        raise DataError(f"it has no <{path}>")
    return text
