"""A dataset's folder: its files, and which of them an annotation means by an image's name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from mrcnn_fpn.data.annotations import blame
from mrcnn_fpn.data.images import IMAGE_SUFFIXES
from mrcnn_fpn.data.problems import Problem, Problems
from mrcnn_fpn.data.readers.layout import (
    folded,
    holds_labels,
    is_structural,
    is_within,
    shared_tail,
    split_in,
    stem,
)
from mrcnn_fpn.errors import DataError

MAX_DEPTH = 8
_CLUTTER = ("__MACOSX", "__pycache__", "node_modules")


@dataclass(frozen=True)
class Options:
    """What the caller asked for, and where findings go. `split` only saves reading other splits."""

    problems: Problems
    skip_bad: bool = False
    class_attribute: str | None = None
    split: str | None = None


class Folder:
    """The files in `parts` (all of `root` by default), and the state of one reading of them."""

    def __init__(self, root: str, options: Options, parts: Sequence[str] = ()) -> None:
        self.root, self.options, self.problems = root, options, options.problems
        self.images: list[str] = []
        self.others: list[str] = []
        # Images that an annotation names, or that are themselves labels.
        self.accounted: set[str] = set()
        # What a reader works out once for all its files.
        self.cache: dict[Any, Any] = {}
        self._scopes: dict[str, str] = {}
        for part in parts or [root]:
            for path in self._walk(part, ()) if os.path.isdir(part) else [part]:
                is_image = path[path.rfind(".") :].lower() in IMAGE_SUFFIXES
                (self.images if is_image else self.others).append(path)

    def _walk(self, folder: str, above: tuple[str, ...]) -> Iterator[str]:
        """Files in a fixed order, following links, without hidden ones."""
        real = os.path.realpath(folder)
        if real in above:
            return
        if len(above) > MAX_DEPTH:
            self.note(folder, f"not read: it is more than {MAX_DEPTH} folders deep")
            return
        try:
            with os.scandir(folder) as listing:
                items = sorted((item.name, item.is_dir()) for item in listing)
        except OSError as error:
            self.note(folder, f"not read: {error.strerror}")
            return
        prefix = os.path.join(folder, "")
        for name, is_folder in items:
            if name.startswith(".") or name in _CLUTTER:
                continue
            if is_folder:
                yield from self._walk(prefix + name, (*above, real))
            else:
                yield prefix + name

    def with_suffix(self, *suffixes: str) -> list[str]:
        if suffixes not in self.cache:
            self.cache[suffixes] = [p for p in self.others if p.lower().endswith(suffixes)]
        return self.cache[suffixes]

    def images_near(self, file: str) -> list[str]:
        """The images that the annotation `file` could be about."""
        key = "images", self.scope(file)
        if key not in self.cache:
            self.cache[key] = [path for path in self.images if is_within(path, key[1])]
        return self.cache[key]

    def split_of(self, path: str) -> str | None:
        """The split named by `path` below the root."""
        return split_in(path[len(self.root) :]) if path.startswith(self.root) else None

    @contextmanager
    def reading(self, file: str, part: str | None = None) -> Iterator[None]:
        """Read one image's labels. A fault names the place; `skip_bad` leaves the image out."""
        try:
            with blame(f"{file}, {part}" if part else file):
                yield
        except DataError as error:
            if not self.options.skip_bad:
                raise
            self.accounted.update(self._by_stem.get(folded(stem(file)), ()))
            self.problems.add(Problem(file, part, f"left out: {error}", left_out=1))

    def note(self, file: str, message: str, part: str | None = None, left_out: int = 0) -> None:
        self.problems.add(Problem(file, part, message, left_out=left_out))

    def image(self, name: str, file: str) -> str:
        """The image that the annotation `file` calls `name`."""
        found = self.find(name, file)
        if found is None:
            raise DataError(
                f"the image {name!r} is missing. It is not in {self.scope(file)} "
                "or any folder below; put the images beside the annotations"
            )
        return found

    def find(self, name: str, file: str) -> str | None:
        """As `image`, or None. Folders in `name` choose among files of the same name."""
        for spelling in (name, unquote(name)) if "%" in name else (name,):
            parts = folded(spelling).replace("\\", "/").split("/")
            found = self._choose(self._by_name.get(parts[-1], ()), parts[:-1], file)
            if found:
                return found
        beside = os.path.normpath(os.path.join(os.path.dirname(file), name.replace("\\", "/")))
        return (
            beside
            if beside.lower().endswith(tuple(IMAGE_SUFFIXES)) and os.path.isfile(beside)
            else None
        )

    def find_stem(self, name: str, file: str) -> str | None:
        """The image called `name` plus an image suffix."""
        parts = folded(name).replace("\\", "/").split("/")
        return self._choose(self._by_stem.get(parts[-1], ()), parts[:-1], file)

    def has_stem(self, name: str) -> bool:
        return folded(name) in self._by_stem or folded(name) in self._by_name

    def find_loosely(self, name: str, file: str) -> str | None:
        """The image called `name` but for spaces and punctuation."""
        return self._choose(self._by_letters.get(_letters(name), ()), [], file)

    def partner(self, name: str, file: str) -> str | None:
        """The image of a file that labels one image, and calls it `name`.

        Renaming such a pair leaves the old name inside, so the file's own name comes first.
        """
        called = stem(name.replace("\\", "/"))
        if folded(called) == folded(stem(file)) and (found := self.find(name, file)):
            return found
        return (
            self.find_stem(stem(file), file)
            or self.find(name, file)
            or self.find_stem(called, file)
        )

    def _choose(self, paths: Sequence[str], folders: list[str], file: str) -> str | None:
        paths = [path for path in paths if self._may_mean(path, file)]
        if len(paths) > 1:
            *_, second, best = sorted((self._fit(path, folders, file), path) for path in paths)
            if best[0] == second[0]:
                raise DataError(f"it could mean either {second[1]} or {best[1]}")
            paths = [best[1]]
        self.accounted.update(paths)
        return paths[0] if paths else None

    def _may_mean(self, path: str, file: str) -> bool:
        """An image of the right name is the wrong one next door, in another split or as a mask."""
        there, home = path.rpartition(os.sep)[0], file.rpartition(os.sep)[0]
        if there == home:
            return True
        split = self.split_of(home)
        return (
            is_within(path, self.scope(file))
            and (not split or self.split_of(there) in (split, None))
            and not (holds_labels(there) and is_structural(there))
        )

    def _fit(self, path: str, folders: list[str], file: str) -> tuple[int, ...]:
        """How well an image's place suits the folders in its name and its annotation's place."""
        home = os.path.dirname(path)
        own, theirs = folded(home).split(os.sep), folded(os.path.dirname(file)).split(os.sep)
        split = self.split_of(file)
        return (
            shared_tail(own, folders),
            home == os.path.dirname(file),
            split is not None and self.split_of(home) == split,
            not holds_labels(home),
            shared_tail(own, theirs),
            "images" in own[-2:] or "jpegimages" in own[-2:],
        )

    def scope(self, file: str) -> str:
        """The nearest folder around `file` that has images, so that a neighbour's are not taken."""
        if file not in self._scopes:
            scope = os.path.dirname(file)
            while len(scope) > len(self.root) and (
                scope not in self._image_folders or holds_labels(scope)
            ):
                scope = os.path.dirname(scope)
            self._scopes[file] = scope
        return self._scopes[file]

    @cached_property
    def _image_folders(self) -> set[str]:
        folders: set[str] = set()
        for folder in {path.rpartition(os.sep)[0] for path in self.images}:
            while len(folder) > len(self.root) and folder not in folders:
                folders.add(folder)
                folder = os.path.dirname(folder)
        return folders

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return self._index(folded)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return self._index(lambda name: folded(stem(name)))

    @cached_property
    def _by_letters(self) -> dict[str, list[str]]:
        return self._index(_letters)

    def _index(self, key: Callable[[str], str]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.images:
            index[key(path.rpartition(os.sep)[2])].append(path)
        return index


def _letters(name: str) -> str:
    return re.sub(r"[^-\w.]", "", folded(name).replace(" ", "_"))
