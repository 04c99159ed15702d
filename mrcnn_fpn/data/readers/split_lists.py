"""Text files that list a split's images: VOC's `ImageSets/Main/test.txt`, YOLO's `val.txt`."""

import os
from collections import defaultdict
from collections.abc import Sequence

from mrcnn_fpn.data.annotations import Entry, blame
from mrcnn_fpn.data.images import IMAGE_SUFFIXES
from mrcnn_fpn.data.readers.documents import read_text
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import SPLITS, folded, shared_tail, stem
from mrcnn_fpn.errors import DataError


def assign_splits(entries: Sequence[Entry], folder: Folder) -> None:
    """Give each entry the split of the list in `folder` that names it."""
    labels = {file for entry in entries for file in entry.files[:1]}
    lists = [p for p in folder.with_suffix(".txt") if folded(stem(p)) in SPLITS and p not in labels]
    lists = [p for p in lists if os.path.basename(os.path.dirname(p)) == "Main"] or lists
    # A later list wins, so that an image listed for testing is never trained on.
    order = ("trainval", "train", "val", "test")
    for file in sorted(lists, key=lambda p: order.index(SPLITS[folded(stem(p))])):
        split = SPLITS[folded(stem(file))]
        members = listed(entries, file, folder)
        training = [entry for entry in entries if entry.split == "train"]
        if split != "train" and training and set(map(id, training)) == set(map(id, members)):
            folder.note(file, "not used: it lists the training images again")
            continue
        for entry in members:
            entry.split = split


def listed(entries: Sequence[Entry], file: str, folder: Folder) -> list[Entry]:
    """The entries that the list `file` names, by path or by bare name."""
    by_stem = defaultdict(list)
    for entry in entries:
        by_stem[folded(stem(entry.name))].append(entry)
    with blame(file):
        lines = [line.strip() for line in read_text(file).splitlines()]
    found, absent = {}, []
    for line in filter(None, lines):
        *folders, name = folded(line).replace("\\", "/").split("/")
        if name not in by_stem and os.path.splitext(name)[1] in IMAGE_SUFFIXES:
            name = stem(name)
        named = by_stem.get(name, [])
        fits = [shared_tail(folded(entry.name).split(os.sep)[:-1], folders) for entry in named]
        best = [entry for entry, fit in zip(named, fits, strict=True) if fit == max(fits)]
        if len(best) > 1:
            raise DataError(f"{file}: {line!r} could mean {best[0].name} or {best[1].name}.")
        if best:
            found[id(best[0])] = best[0]
        else:
            absent.append(line)
    if absent:
        message = f"{len(absent)} listed image(s) are absent or unlabelled, such as {absent[0]!r}"
        folder.note(file, message)
    return list(found.values())
