"""The `Dataset` behind `load_dataset`: annotations from any reader, filled in on demand."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mrcnn_fpn.data import images
from mrcnn_fpn.data.annotations import CHECKED_ON_OPENING, Annotation, Entry, Source, blame
from mrcnn_fpn.data.dataset import UNNAMED, Dataset, spelling_key
from mrcnn_fpn.data.fingerprints import file_digest
from mrcnn_fpn.data.geometry import Bounds, Box, Shape, Size, clip, has_area
from mrcnn_fpn.data.instances import Instances
from mrcnn_fpn.data.masks import BoxMask, expand_masks
from mrcnn_fpn.data.problems import Problem, Problems
from mrcnn_fpn.errors import DataError


class AnnotatedDataset(Dataset):
    """The images of `sources`, each a dataset of its own, with classes matched by name."""

    _fingerprinted = 2000

    def __init__(self, sources: Sequence[Source], problems: Problems, skip_bad: bool) -> None:
        super().__init__()
        self.problems, self.has_masks = problems, any(source.has_masks for source in sources)
        self._entries: list[Entry] = []
        self._sizes: dict[str, Size] = {}
        self._file_digests: dict[str, int] = {}
        titles = _titles(sources)
        self._index = self._add_classes(sources, titles)
        check = skip_bad or sum(len(source.entries) for source in sources) <= CHECKED_ON_OPENING
        for title, source in zip(titles, sources, strict=True):
            for entry in source.entries:
                if not check or self._is_usable(entry, skip_bad):
                    self._add_entry(title, entry)
        self.prepare()
        self.sources = ["", *titles]
        for title, source in zip(titles, sources, strict=True):
            self.source_class_ids[title] = [0, *sorted({self._index[n] for n in source.classes})]
            for name, own in source.classes.items():
                index = self._index[name]
                key = self.category_ids[index] if own is None else own
                self.class_from_source_map[f"{title}.{key}"] = index

    def _add_classes(self, sources: Sequence[Source], titles: list[str]) -> dict[str, int]:
        """Declare the classes, and return the index of every spelling of their names."""
        declared: dict[str, tuple[str, Any]] = {}
        firsts: dict[str, str] = {}
        aliases = {}
        for title, source in zip(titles, sources, strict=True):
            for name, own in source.classes.items():
                first = firsts.setdefault(spelling_key(name), name)
                # Two spellings that one file gives different ids are meant to differ.
                distinct = own is not None and source.classes.get(first) is not None
                if name == first or name in declared or distinct:
                    declared.setdefault(name, (title, own))
                else:
                    aliases[name] = first
                    message = f"the class {name!r} is read as {first!r}"
                    self.problems.add(Problem(source.entries[0].name, None, message))
        declared = declared or {UNNAMED: (titles[0], None)}
        spare = max((own for _, own in declared.values() if isinstance(own, int)), default=0)
        taken = set()
        for name, (title, own) in declared.items():
            if own is None or own in taken:
                own = spare = spare + 1
            taken.add(own)
            self.class_info.append({"source": title, "id": own, "name": name})
        indices = {name: index for index, name in enumerate(declared, 1)}
        return {alias: indices[name] for alias, name in aliases.items()} | indices

    def _add_entry(self, title: str, entry: Entry) -> None:
        path = entry.image if isinstance(entry.image, str) else None
        image_id = os.path.basename(entry.name) if entry.id is None else entry.id
        size = self._sizes.get(entry.name) or entry.size
        extra = {"height": size[0], "width": size[1]} if size else {}
        self.add_image(title, image_id, path, split=entry.split, **extra)
        self._entries.append(entry)

    def _is_usable(self, entry: Entry, skip_bad: bool) -> bool:
        try:
            self._size(entry)
            if skip_bad:
                images.read_image(entry.image)
                self._instances(entry)
            elif not callable(entry.objects):
                list(self._objects(entry))
        except DataError as error:
            if not skip_bad:
                raise
            self.problems.add(Problem(entry.name, None, f"left out: {error}", left_out=1))
            return False
        return True

    def image_name(self, image_id: int) -> str:
        return self._entries[image_id].name

    def image_reference(self, image_id: int) -> str:
        return self._entries[image_id].name

    def image_size(self, image_id: int) -> Size:
        return self._size(self._entries[image_id])

    def load_instances(self, image_id: int) -> Instances:
        entry = self._entries[image_id]
        return self._instances(entry, self.source_class_ids[self.image_info[image_id]["source"]])

    def load_mask(self, image_id: int) -> tuple[np.ndarray, np.ndarray]:
        """Full-size masks, for Matterport's scripts. An object with only a box is that box.

        Regions marked to be ignored have no class, and so are in `load_instances` only.
        """
        found = self._instances(self._entries[image_id])
        masks = [
            mask or Box(tuple(box)).fill(found.shape)
            for mask, box in zip(found.masks, found.boxes.tolist(), strict=True)
        ]
        signed = np.where(found.crowd, -found.class_ids, found.class_ids)
        return expand_masks(masks, found.shape), signed

    def _size(self, entry: Entry) -> Size:
        if entry.name not in self._sizes:
            with blame(entry.name):
                self._sizes[entry.name] = images.image_size(entry.image)
        height, width = size = self._sizes[entry.name]
        if entry.size and entry.size != size:
            turned = entry.size == (width, height)
            raise DataError(
                f"{entry.name} is {width} x {height} pixels when upright, but {entry.files[0]} "
                f"says {entry.size[1]} x {entry.size[0]}. The labels were drawn on a "
                f"{'turned view (see its EXIF orientation)' if turned else 'different image'}."
            )
        return size

    def _annotations(self, entry: Entry) -> Sequence[Annotation]:
        if not callable(entry.objects):
            return entry.objects
        size = self._size(entry)
        with blame(entry.files[0]):
            return entry.objects(size)

    def _objects(self, entry: Entry) -> Iterator[tuple[Annotation, Shape, Bounds]]:
        """Objects that have an area within the image, with their bounds there."""
        size = self._size(entry)
        for item in self._annotations(entry):
            if isinstance(item.shape, str):
                self._drop(entry, item, f"a {item.shape} has no area")
                continue
            with blame(f"{entry.files[0]}, {item.label}"):
                bounds = item.shape.bounds(size)
            if not has_area(bounds):
                self._drop(entry, item, "it has no area")
            elif not has_area(clip(bounds, size)):
                self._drop(entry, item, "it lies wholly outside the image")
            else:
                yield item, item.shape, clip(bounds, size)

    def _instances(self, entry: Entry, classes: Sequence[int] = (0,)) -> Instances:
        size = self._size(entry)
        rows: list[tuple[Bounds, int, bool, BoxMask | None, float | None]] = []
        for item, shape, bounds in self._objects(entry):
            mask = None
            if not isinstance(shape, Box):
                with blame(f"{entry.files[0]}, {item.label}"):
                    mask = shape.fill(size)
                if not mask.pixels.size:
                    self._drop(entry, item, "it covers no pixel of the image")
                    continue
                bounds = self._declared_box(entry, item, bounds) or mask.box
            if item.name is None:  # A crowd of every class, so that nothing found there counts.
                rows += [(bounds, index, True, mask, None) for index in classes[1:]]
            else:
                rows.append((bounds, self._index[item.name], item.crowd, mask, item.area))
        if repeats := len(rows) - len({(*row[:3], row[3] and row[3].area) for row in rows}):
            message = f"{repeats} object(s) repeat another exactly, and both are kept"
            self.problems.add(Problem(entry.name, None, message))
        boxes, class_ids, crowd, masks, areas = zip(*rows, strict=True) if rows else [()] * 5
        return Instances(
            size,
            np.array(boxes, np.float32).reshape(-1, 4),
            np.array(class_ids, np.int32),
            np.array(crowd, bool),
            list(masks),
            np.array(areas, np.float64) if areas and None not in areas else None,
        )

    def _declared_box(self, entry: Entry, item: Annotation, bounds: Bounds) -> Bounds | None:
        """The file's own box, which box AP is defined on, unless its outline contradicts it."""
        box = clip(item.box.corners, self._size(entry)) if item.box else None
        if box is None or not has_area(box):
            return None
        slack = [2 + (bounds[2] - bounds[0]) / 4, 2 + (bounds[3] - bounds[1]) / 4] * 2
        if all(abs(a - b) <= most for a, b, most in zip(box, bounds, slack, strict=True)):
            return box
        message = "its box does not fit its mask, so the mask's bounds are used"
        self.problems.add(Problem(entry.name, item.label, message))
        return None

    def _drop(self, entry: Entry, item: Annotation, reason: str) -> None:
        label = f"{item.label} ({item.name})" if item.name else item.label
        self.problems.add(Problem(entry.name, label, f"dropped: {reason}", dropped=1))

    def _short_name(self, name: str) -> str:
        return name

    def _image_file(self, image_id: int) -> images.ImageSource:
        self.image_size(image_id)
        return self._entries[image_id].image

    def _classes_in(self, image_id: int) -> set[int]:
        objects = self._annotations(self._entries[image_id])
        return {self._index[o.name] for o in objects if o.name and not isinstance(o.shape, str)}

    def _digests(self, image_id: int, thorough: bool) -> list[int]:
        entry = self._entries[image_id]
        for file in entry.files:
            if file not in self._file_digests:
                self._file_digests[file] = file_digest(file, whole=True)
        digests = [self._file_digests[file] for file in entry.files]
        if isinstance(entry.image, str):
            digests.append((file_digest if thorough else os.path.getsize)(entry.image))
        return digests


def _titles(sources: Sequence[Source]) -> list[str]:
    """Each source's name in `image_info`: its format, numbered if another has the same."""
    formats = [source.format for source in sources]
    return [f if formats.count(f) == 1 else f"{f}{n}" for n, f in enumerate(formats, 1)]
