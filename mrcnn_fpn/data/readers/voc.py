"""Pascal VOC XML, as LabelImg, Roboflow and CVAT write it, with the splits in `ImageSets`."""

import math
from xml.etree.ElementTree import Element

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame, class_name, declared_size
from mrcnn_fpn.data.geometry import Box, Polygon, Shape
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import stem
from mrcnn_fpn.errors import DataError


_TURNED = ("cx", "cy", "w", "h", "angle")


def recognises(root: Element) -> bool:
    return root.tag == "annotation"


def read(root: Element, file: str, folder: Folder) -> Source:
    # Renaming a pair of files leaves the old name inside, so the file's own name comes first.
    name = (root.findtext("filename") or stem(file)).strip()
    image = folder.find_stem(stem(file), file) or folder.find_stem(name, file)
    size = declared_size(root.findtext("size/height"), root.findtext("size/width"))
    objects = [_object(node, f"object {n}") for n, node in enumerate(root.findall("object"), 1)]
    entry = Entry(image or folder.image(name, file), (file,), objects, size)
    return Source("voc", [entry], per_image=True)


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
