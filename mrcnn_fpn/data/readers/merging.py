"""Making one dataset of a folder's annotation files, which may label the same images."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from mrcnn_fpn.data.annotations import Annotation, Entry, Source, blame
from mrcnn_fpn.data.dataset import spelling_key
from mrcnn_fpn.data.geometry import Box
from mrcnn_fpn.data.readers.class_attributes import name_objects
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import split_in
from mrcnn_fpn.errors import DataError

# Best first: what a labelling program saves, before what is converted from it.
_FORMATS = ("labelme", "cvat", "labelstudio", "coco", "via", "geojson", "voc", "yolo", "labels")
# An image in two splits stays in the one that it must not be trained on.
_SPLITS = ("test", "val", "train", "trainval", None)


def merge(sources: Sequence[Source], folder: Folder) -> Source:
    """One source, in which each image is labelled once and every class is declared."""
    _name_splits(sources, folder)
    for source in sources:
        source.has_masks |= any(
            not isinstance(o.shape, Box | str) for o in _objects(source.entries)
        )
    kept = _without_repeats([source for source in sources if source.entries], folder)
    whole = Source(kept[0].format if kept else "", [e for s in kept for e in s.entries])
    for kind in ("via", "geojson"):
        entries = [entry for source in kept if source.format == kind for entry in source.entries]
        if objects := [o for o in _objects(entries) if o.attributes is not None]:
            with blame(entries[0].files[0]):
                name_objects(objects, kind == "via", entries[0].files[0], folder)
    for source in kept:
        whole.has_masks |= source.has_masks
        for name, own in source.classes.items():
            whole.classes.setdefault(name, own)
    drawn = (o for o in _objects(whole.entries) if not isinstance(o.shape, str))
    counts = Counter(o.name for o in drawn if o.name)
    counts.update(name for source in kept for name in source.names)
    # Of one name's spellings the commonest comes first, and so stands for them all.
    for name in sorted(counts, key=lambda name: (spelling_key(name), -counts[name], name)):
        whole.classes.setdefault(name, None)
    return whole


def _objects(entries: Sequence[Entry]) -> list[Annotation]:
    return [item for entry in entries if not callable(entry.objects) for item in entry.objects]


def _name_splits(sources: Sequence[Source], folder: Folder) -> None:
    """Splits from the names of folders and files. A lone "drug_test" is not a test split."""
    start = len(folder.root)
    places = []
    for source in sources:
        for entry in source.entries:
            if entry.split is None:
                file = entry.files[0] if entry.files else entry.name
                own = file[start:].rpartition(os.sep)[0] if source.per_image else file[start:]
                places.append((entry, own, entry.name[start:].rpartition(os.sep)[0]))
    names = {name for _, own, home in places for name in (own, home)}
    strict = not any(split_in(name) in ("train", "trainval") for name in names)
    for entry, own, home in places:
        entry.split = split_in(own, strict) or split_in(home, strict)


def _without_repeats(sources: list[Source], folder: Folder) -> list[Source]:
    with_masks = {source.format for source in sources if source.has_masks}
    with_splits = {source.format for source in sources if source.entries[0].split}

    def rank(source: Source) -> tuple[int, ...]:
        first = source.entries[0]
        return (
            source.predicted,
            source.format not in with_masks,
            source.format not in with_splits,
            _FORMATS.index(source.format),
            any(file.lower().endswith(".csv") for file in first.files[:1]),
            _SPLITS.index(first.split),
        )

    has_labels = not all(source.predicted for source in sources)
    ranks = {id(source): rank(source) for source in sources}
    owners: dict[str | bytes, tuple[Source, Entry]] = {}
    passed_over: dict[str, list[tuple[Entry, Entry]]] = defaultdict(list)
    for source in sorted(sources, key=lambda each: ranks[id(each)]):
        if source.predicted and has_labels:
            message = "not used: it holds a model's detections. To train on them, give its path too"
            folder.note(source.entries[0].files[0], message)
            source.entries = []
        own = []
        for entry in source.entries:
            owner, first = owners.setdefault(entry.image, (source, entry))
            if owner is source and (first is entry or not source.per_image):
                own.append(entry)
            elif entry.files:
                if ranks[id(owner)] == ranks[id(source)] and not _agree(first, entry):
                    raise DataError(
                        f"{first.files[0]} and {entry.files[0]} both label {entry.name}, and "
                        "differ. Give the path of the one to use, or move the other away."
                    )
                key = source.format if source.per_image else entry.files[0]
                passed_over[key].append((entry, first))
        source.entries = own
    for (entry, first), *rest in passed_over.values():
        used = first.files[0] if first.files else "another file"
        folder.note(
            entry.files[0], f"not used for {len(rest) + 1} image(s) that {used} also labels"
        )
    return [source for source in sources if source.entries]


def _agree(first: Entry, second: Entry) -> bool:
    """Whether two files hold the same labels, as a project and its export do."""
    if callable(first.objects) or callable(second.objects):
        return False
    size = first.size or (1, 1)
    one, other = (
        [(o.name, o.attributes, isinstance(o.shape, str) or o.shape.bounds(size)) for o in objects]
        for objects in (first.objects, second.objects)
    )
    return one == other
