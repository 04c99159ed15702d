"""From a path to its labelled images: find the annotation files and hand each to its reader."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mrcnn_fpn.data.annotations import Source, blame
from mrcnn_fpn.data.readers import (
    coco,
    cvat,
    geojson,
    label_images,
    label_studio,
    labelme,
    split_lists,
    via,
    voc,
    yolo,
)
from mrcnn_fpn.data.readers.documents import read_json, read_text, read_xml
from mrcnn_fpn.data.readers.folder import Folder, Options
from mrcnn_fpn.data.readers.layout import (
    holds_labels,
    is_mask,
    is_structural,
    is_within,
    split_in,
    stem,
)
from mrcnn_fpn.data.readers.merging import merge
from mrcnn_fpn.errors import DataError

FORMATS = (
    "COCO, VIA 1 or 2, LabelMe, CVAT, Label Studio, YOLO, Pascal VOC, GeoJSON, "
    "or label images in a folder named labels or masks"
)
_DOCUMENTS = (".json", ".geojson", ".xml", ".csv")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
# COCO and CVAT put these beside instances_*.json, for other tasks on the same images.
_OTHER_TASKS = ("person_keypoints_", "captions_", "panoptic_", "stuff_", "image_info_", "labels_")


def read_path(path: str, options: Options) -> Source:
    """The labelled images that an absolute `path` to a folder or a file stands for."""
    if not os.path.exists(path):
        raise DataError(f"{path} does not exist.")
    if path.lower().endswith(_ARCHIVES) and os.path.isfile(path):
        raise DataError(f"{path} is an archive. Unpack it and give the folder.")
    source = _read_folder(path, options) if os.path.isdir(path) else _read_file(path, options)
    if not source.entries:
        fault = f" The first fault: {options.problems[0]}" if options.problems else ""
        raise DataError(f"{path} holds no labelled images. Expected {FORMATS}.{fault}")
    return source


def _read_folder(path: str, options: Options) -> Source:
    folder = Folder(path, options)
    embedded = not folder.images and not is_structural(path)
    if (folder.images or embedded) and (source := _read_all(folder)).entries:
        _count_unlabelled(source, folder, folder.images)
        return source
    # Perhaps only the images or only the labels, with the rest beside them.
    folder = _surroundings(path, replace(options, split=split_in(os.path.basename(path))))
    try:
        source = _read_all(folder)
    except DataError as error:
        if path in str(error):
            raise
        raise DataError(f"{path} is not a whole dataset, and beside it: {error}") from error
    _count_unlabelled(source, folder, [p for p in folder.images if is_within(p, path)])
    source.entries = [
        entry
        for entry in source.entries
        if any(is_within(file, path) for file in (entry.name, *entry.files))
    ]
    return _as_whole(source)


def _read_file(path: str, options: Options) -> Source:
    home, suffix = os.path.dirname(path), os.path.splitext(path)[1].lower()
    if suffix in (".yaml", ".yml"):
        root = yolo.data_folder(path)
        folder = Folder(root, options)
        source = merge(yolo.read(folder, folder.with_suffix(".txt"), path), folder)
        _count_unlabelled(source, folder, folder.images)
        return source
    folder = Folder(home, options)
    if not folder.images or holds_labels(home):
        # Beside a folder called "annotations", the images may be in a folder of any name.
        every = suffix in _DOCUMENTS and holds_labels(home) and is_structural(home)
        folder = _surroundings(home, options, every)
    if suffix == ".txt" and not yolo.has_label_line(path):
        source = _read_all(folder)
        source.entries = split_lists.listed(source.entries, path, folder)
    elif suffix == ".txt":
        source = merge(yolo.read(folder, [path], backgrounds=False), folder)
    elif suffix in _DOCUMENTS:
        with blame(path):
            found = _read_document(path, folder)
        if found is None:
            raise DataError(f"{path} is in no format that can be read. Expected {FORMATS}.")
        source = merge([found], folder)
    else:
        raise DataError(f"{path} is not an annotation file. Give the dataset's folder.")
    return _as_whole(source)


def _surroundings(path: str, options: Options, every: bool = False) -> Folder:
    """`path` and the folders around it that are named as parts of one dataset, or `every` one."""
    root = os.path.dirname(path)
    if is_structural(root):
        root = os.path.dirname(root)
    with os.scandir(root) as listing:
        parts = sorted(
            item.path
            for item in listing
            if is_within(path, item.path)
            or (item.name[0] != "." and (every or item.is_file() or is_structural(item.path)))
        )
    return Folder(root, options, parts)


def _as_whole(source: Source) -> Source:
    """A split that was asked for by its own path is a dataset like any other."""
    if len({entry.split for entry in source.entries}) == 1:
        source.split = source.entries[0].split
        for entry in source.entries:
            entry.split = None
    return source


def _read_all(folder: Folder) -> Source:
    sources = []
    for file in _wanted(folder.with_suffix(*_DOCUMENTS), folder.options.split):
        with folder.reading(file):
            if source := _read_document(file, folder):
                sources.append(source)
    sources += yolo.read(folder, folder.with_suffix(".txt"))
    if all(source.predicted or not source.entries for source in sources):
        sources += label_images.read(folder)
    source = merge(sources, folder)
    if source.format != "yolo" or not any(entry.split for entry in source.entries):
        split_lists.assign_splits(source.entries, folder)
    return source


def _wanted(files: list[str], split: str | None) -> list[str]:
    """Without COCO's files for other tasks and other splits, which are large."""
    instances = {file for file in files if os.path.basename(file).startswith("instances_")}
    homes = {os.path.dirname(file) for file in instances}
    has_split = split and any(split_in(stem(file)) == split for file in instances)
    return [
        file
        for file in files
        if not (os.path.dirname(file) in homes and stem(file).startswith(_OTHER_TASKS))
        and not (has_split and file in instances and split_in(stem(file)) not in (split, None))
    ]


def _read_document(file: str, folder: Folder) -> Source | None:
    """None if the file is something other than annotations."""
    document: Any
    suffix = os.path.splitext(file)[1].lower()
    if suffix == ".csv":
        with open(file, "rb") as stream:
            head = stream.read(4096).replace(b"\0", b"").lower()
        for table in (via, label_studio):
            if table.CSV_COLUMN.encode() in head.replace(b" ", b"_"):
                records = table.from_csv(read_text(file))
                if table.recognises(records):
                    return table.read(records, file, folder)
        return None
    document = read_xml(file) if suffix == ".xml" else read_json(file)
    for reader in (voc, cvat) if suffix == ".xml" else (coco, labelme, geojson, via, label_studio):
        if reader.recognises(document):
            return reader.read(document, file, folder)
    return None


def _count_unlabelled(source: Source, folder: Folder, images: Sequence[str]) -> None:
    used = folder.accounted.union(entry.name for entry in source.entries)
    wanted = folder.options.split
    rest = [
        path
        for path in images
        if path not in used
        and not (wanted and folder.split_of(os.path.dirname(path)) not in (wanted, None))
        and not is_mask(path, folder.root)
    ]
    if rest and source.entries:
        more = f" and {len(rest) - 1:,} more image(s)" if rest[1:] else ""
        folder.note(rest[0], f"left out{more}: no labels were found", left_out=len(rest))
