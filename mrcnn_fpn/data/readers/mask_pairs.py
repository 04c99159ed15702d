"""Which mask files go with which image, from their names and folders alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mrcnn_fpn.data.annotations import class_name
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import (
    bare,
    bare_stem,
    folded,
    in_mask_folder,
    is_mask,
    split_in,
    stem,
)
from mrcnn_fpn.errors import DataError

# A path below the root without the words that say "image" or "mask".
Key = tuple[str, ...]


class MaskFile(NamedTuple):
    path: str
    name: str


def pair_masks(folder: Folder) -> tuple[dict[str, list[MaskFile]], dict[str, list[MaskFile]]]:
    """{image: its mask files}: those named just as the image is, and those for a part of it."""
    masks = [path for path in folder.images if is_mask(path, folder.root)]
    # An image may have "mask" in its own name, if a folder of masks settles which is which.
    in_folders = [path for path in masks if in_mask_folder(path, folder.root)]
    masks = in_folders or masks
    folder.accounted.update(masks)
    index = _Index(sorted(set(folder.images) - set(masks)), folder.root)
    whole: dict[str, list[MaskFile]] = {}
    pieces: dict[str, list[MaskFile]] = defaultdict(list)
    rest = []
    for path in masks:
        with folder.reading(path):
            if not (image := index.exact(path)):
                rest.append(path)
            elif whole.setdefault(image, [MaskFile(path, UNNAMED)])[0].path != path:
                raise DataError(f"{whole[image][0].path} also labels {image}. Keep one")
    for path in rest:
        with folder.reading(path):
            found = index.by_object(path)
            if found and found[0] not in whole:
                pieces[found[0]].append(MaskFile(path, found[1]))
            elif in_folders:
                raise DataError(f"its image is missing: none is named {bare_stem(path)!r}")
            elif whole or pieces:
                folder.note(path, "not used: it is named like a mask, but has no image")
    return whole, dict(pieces)


class _Index:
    def __init__(self, images: list[str], root: str) -> None:
        self.root = root
        # In order of trust: by full name, by bare name, and both again in a folder of any name.
        self.tiers: list[dict[Key, list[str]]] = [defaultdict(list) for _ in range(4)]
        self.by_folder: dict[Key, list[str]] = defaultdict(list)
        for path in images:
            folders = self._folders(path)
            self.by_folder[folders].append(path)
            for tier, name in enumerate((folded(stem(path)), folded(bare_stem(path)))):
                self.tiers[tier][*folders, name].append(path)
                if folders and not split_in(folders[-1]):
                    self.tiers[tier + 2][*folders[:-1], name].append(path)

    def _folders(self, path: str, fold: bool = True) -> Key:
        parts = os.path.dirname(path)[len(self.root) :].split(os.sep)
        return tuple(filter(None, (folded(bare(p)) if fold else bare(p) for p in parts)))

    def _get(self, *keys: Key) -> str | None:
        for tier in self.tiers:
            for key in keys:
                match tier.get(key):
                    case [image]:
                        return image
                    case [first, second, *_]:
                        raise DataError(f"it could label either {first} or {second}")
        return None

    def exact(self, mask: str) -> str | None:
        """labels/a.png, a_mask.png or a.jpg_mask.png for images/a.jpg."""
        folders, name = self._folders(mask), folded(bare_stem(mask))
        names = folded(stem(mask)), name, re.sub(r"\.(jpe?g|png|tiff?|bmp)$", "", name)
        return self._get(*((*folders, each) for each in names))

    def by_object(self, mask: str) -> tuple[str, str] | None:
        """The image and class of a file that holds one object, or one class."""
        for reading, name in self._readings(mask):
            if image := self._get(reading):
                return image, class_name(name)
        folders, written = self._folders(mask), self._folders(mask, fold=False)
        # a/masks/x.png or a/masks/cat/x.png beside the one image in a/images/
        for key, name in [(folders, ""), *((folders[:-1], last) for last in written[-1:])]:
            if len(alone := self.by_folder.get(key, [])) == 1:
                return alone[0], class_name(name)
        return None

    def _readings(self, mask: str) -> Iterator[tuple[Key, str]]:
        folders, written = self._folders(mask), self._folders(mask, fold=False)
        name = bare_stem(mask)
        prefixes = [(name[: m.start()], name[m.end() :]) for m in re.finditer(r"[-_. ]", name)]
        for prefix, rest in reversed(prefixes):  # masks/a_1.png, masks/a_cat_1.png
            yield (*folders, folded(prefix)), re.sub(r"(^|[-_. ])\d+$", "", rest)
        if written:
            yield folders, ""  # masks/a/1.png
            yield folders[:-1], written[-1]  # masks/a/cat/1.png
            for prefix in (name, *(prefix for prefix, _ in reversed(prefixes))):
                yield (*folders[:-1], folded(prefix)), written[-1]  # masks/cat/a.png
