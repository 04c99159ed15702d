"""YOLO text files of boxes or polygons, with `data.yaml` or a list of class names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame, class_name
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.geometry import Box, Polygon, Size, numbers
from mrcnn_fpn.data.readers import split_lists
from mrcnn_fpn.data.readers.documents import read_text, read_yaml
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import (
    SPLITS,
    folded,
    holds_labels,
    is_mask,
    is_structural,
    is_within,
    stem,
)
from mrcnn_fpn.errors import DataError

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels", "obj.names", "classes.names")
_LABEL_LINE = re.compile(rb"^\W*\d[\d.]*(?:[ \t,;]+[-+\d.eE]+){4}", re.MULTILINE)
# Coordinates are shares of the image. An object may overhang it, but a larger number is pixels.
_LARGEST_SHARE = 4

Row = tuple[int, int, np.ndarray]  # Line number, class, coordinates.


@dataclass
class _Setup:
    """What the nearest `data.yaml` or list of names says."""

    file: str | None = None
    names: dict[int, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def read(
    folder: Folder, files: Sequence[str], yaml: str | None = None, backgrounds: bool = True
) -> list[Source]:
    """`files` are text files of any kind. The result is empty if none of them holds labels."""
    files = [f for f in files if folded(os.path.basename(f)) not in _NAME_LISTS]
    certain = {file for file in files if has_label_line(file)}
    homes: set[str] = set()
    for file in certain:  # A table of numbers with no image beside it is not taken for labels.
        home = os.path.dirname(file)
        if home not in homes and (holds_labels(home) or folder.has_stem(stem(file))):
            homes.add(home)
    if not homes:
        return []
    setups: dict[str, _Setup] = {}
    if yaml:
        with blame(yaml):
            setups = dict.fromkeys(map(os.path.dirname, files), _described(yaml, read_yaml(yaml)))
    labelled: list[tuple[str, str, list[Row], _Setup]] = []
    for file in files:
        with folder.reading(file):
            image = folder.find_stem(stem(file), file) or folder.find(stem(file), file)
            if image is None and file in certain and os.path.dirname(file) in homes:
                folder.image(f"{stem(file)}.jpg", file)
            if image and (os.path.dirname(file) in homes or not os.path.getsize(file)):
                setup = _setup(os.path.dirname(file), folder.root, setups)
                labelled.append((image, file, _rows(file, setup), setup))
    used = sorted({row[1] for _, _, rows, setup in labelled if not setup.file for row in rows})
    unnamed = {n: UNNAMED if used == [0] else str(n) for n in used}
    source = Source("yolo", [], per_image=True)
    for image, file, rows, setup in labelled:
        objects = partial(_objects, rows, setup.names or unnamed)
        source.entries.append(Entry(image, (file, setup.file or file), objects))
        source.has_masks |= any(len(values) > 4 for _, _, values in rows)
    if backgrounds:
        _add_backgrounds(source, folder)
    for setup in {setup.file: setup for *_, setup in labelled}.values():
        for number, name in sorted((setup.names or unnamed).items()):
            source.classes.setdefault(name, number)
        _assign_splits(source.entries, setup, folder)
    return [source]


def data_folder(file: str) -> str:
    """The folder that a `data.yaml` describes: its own, unless `path` leads to another."""
    with blame(file):
        home = os.path.dirname(file)
        settings = read_yaml(file)
        other = os.path.normpath(os.path.join(home, settings.get("path") or "."))
        train = settings.get("train")
        if not isinstance(train, str) or os.path.exists(os.path.join(home, train)):
            return home
        return other if os.path.exists(os.path.join(other, train)) else home


def has_label_line(file: str) -> bool:
    with blame(file), open(file, "rb") as stream:
        # Zero bytes are dropped so that UTF-16 is recognised, and then refused by name.
        return bool(_LABEL_LINE.search(stream.read(400).replace(b"\0", b"")))


def _setup(home: str, root: str, known: dict[str, _Setup]) -> _Setup:
    if home not in known:
        found = _setup_in(home)
        inside = home != root and is_within(home, root)
        if not found.file and (inside or is_structural(home)):
            found = _setup(os.path.dirname(home), root, known)
        known[home] = found
    return known[home]


def _setup_in(home: str) -> _Setup:
    listing = sorted(os.listdir(home), key=lambda name: (stem(name) != "data", name))
    for name in (n for n in listing if n.lower().endswith((".yaml", ".yml")) and n[0] != "."):
        file = os.path.join(home, name)
        with blame(file):
            if "names" in (settings := read_yaml(file)):
                return _described(file, settings)
    for name in (n for n in listing if n.lower() in _NAME_LISTS or n.endswith(".names")):
        file = os.path.join(home, name)
        with blame(file):
            lines = read_text(file).strip().splitlines()
        return _Setup(file, dict(enumerate(class_name(line) for line in lines if line.strip())))
    return _Setup()


def _described(file: str, settings: dict[str, Any]) -> _Setup:
    names = settings["names"]
    if isinstance(names, str):
        raise DataError("`names` must be a list of class names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return _Setup(file, {int(number): class_name(name) for number, name in pairs}, settings)


def _rows(file: str, setup: _Setup) -> list[Row]:
    rows = []
    for line, text in enumerate(read_text(file).splitlines(), 1):
        if not (cells := text.partition("#")[0].split()):
            continue
        with blame(f"line {line}"):
            number, *_ = values = numbers(cells)
            # After a box come key points, or one confidence or track number.
            values = values[1:5] if "kpt_shape" in setup.settings or len(cells) == 6 else values[1:]
            if len(values) < 4 or len(values) % 2:
                raise DataError("expected a class, then x y width height or a polygon's x y pairs")
            if np.abs(values).max() > _LARGEST_SHARE:
                raise DataError("coordinates must be shares of the image, from 0 to 1, not pixels")
            if number < 0 or number % 1 or (setup.file and int(number) not in setup.names):
                known = f"{setup.file} names {len(setup.names)}" if setup.file else "they are whole"
                raise DataError(f"there is no class {cells[0]}: {known}, counted from 0")
            rows.append((line, int(number), values))
    return rows


def _objects(rows: list[Row], names: dict[int, str], size: Size) -> list[Annotation]:
    objects = []
    for line, number, values in rows:
        points = values.reshape(-1, 2) * size[::-1]
        box = Box.sized(*(points[0] - points[1] / 2), *points[1])
        shape = box if len(points) == 2 else Polygon(points)
        objects.append(Annotation(names[number], shape, f"line {line}"))
    return objects


def _add_backgrounds(source: Source, folder: Folder) -> None:
    """YOLO defines an image with no text file as one with no objects."""
    homes = {os.path.dirname(entry.name) for entry in source.entries}
    empty = [
        path
        for path in folder.images
        if os.path.dirname(path) in homes
        and path not in folder.accounted
        and not is_mask(path, os.path.dirname(path))
    ]
    source.entries += [Entry(path, (), ()) for path in empty]
    if empty:
        folder.note(empty[0], f"{len(empty)} image(s) with no text file are taken to be empty")


def _assign_splits(entries: Sequence[Entry], setup: _Setup, folder: Folder) -> None:
    taken = set()
    for key, places in setup.settings.items():
        if key not in SPLITS or not setup.file:
            continue
        with blame(setup.file):
            for place in filter(None, [places] if isinstance(places, str) else places):
                path = _locate(place, [os.path.dirname(setup.file), folder.root])
                if not path or not is_within(path, folder.root) or path == folder.root:
                    continue
                if path in taken or (key != "train" and place == setup.settings.get("train")):
                    continue  # The same images, given again for want of others.
                taken.add(path)
                if os.path.isfile(path):
                    members = split_lists.listed(entries, path, folder)
                else:
                    members = [entry for entry in entries if is_within(entry.name, path)]
                for entry in members:
                    entry.split = SPLITS[key]


def _locate(place: str, homes: Sequence[str]) -> str | None:
    """The longest tail of `place` that exists, since paths are written for another computer."""
    parts = [part for part in place.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    tails = (os.path.join(home, *parts[n:]) for n in range(len(parts)) for home in homes)
    return next(filter(os.path.exists, tails), None)
