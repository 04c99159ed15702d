"""A dataset's folder: its files, and which of them an annotation means by an image's name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import unquote

from mrcnn_fpn.data.annotations import blame
from mrcnn_fpn.data.images import IMAGE_SUFFIXES
from mrcnn_fpn.data.problems import Problem, Problems
from mrcnn_fpn.data.readers.layout import LABEL_WORDS, folded, is_within, named, split_in, stem
from mrcnn_fpn.errors import DataError

MAX_DEPTH = 6
_CLUTTER = ("__MACOSX", "__pycache__", "node_modules")


class Folder:
    """The files in `parts` (all of `root` by default), and the state of one reading of them."""

    def __init__(
        self, root: str, problems: Problems, skip_bad: bool, parts: Sequence[str] = ()
    ) -> None:
        self.root, self.problems, self.skip_bad = root, problems, skip_bad
        self.images: list[str] = []
        self.others: list[str] = []
        # Images that an annotation mentions but leaves unlabelled, or that are themselves labels.
        self.accounted: set[str] = set()
        self._scopes: dict[str, str] = {}
        for part in parts or [root]:
            for path in _walk(part, MAX_DEPTH, ()) if os.path.isdir(part) else [part]:
                is_image = path[path.rfind(".") :].lower() in IMAGE_SUFFIXES
                (self.images if is_image else self.others).append(path)

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [path for path in self.others if path.lower().endswith(suffixes)]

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
            if not self.skip_bad:
                raise
            self.problems.add(Problem(file, part, f"left out: {error}", left_out=1))

    def note(self, file: str, message: str, part: str | None = None, left_out: int = 0) -> None:
        self.problems.add(Problem(file, part, message, left_out=left_out))

    def image(self, name: str, file: str) -> str:
        """The image that the annotation `file` calls `name`."""
        found = self.find(name, file)
        if found is None:
            raise DataError(
                f"the image {name!r} is missing. It is not in {self._scope(file)} "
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
        return beside if os.path.isfile(beside) and beside != file else None

    def find_stem(self, name: str, file: str) -> str | None:
        """The image called `name` plus an image suffix."""
        parts = folded(name).replace("\\", "/").split("/")
        return self._choose(self._by_stem.get(parts[-1], ()), parts[:-1], file)

    def _choose(self, paths: Sequence[str], folders: list[str], file: str) -> str | None:
        scope, split = self._scope(file), self.split_of(os.path.dirname(file))
        paths = [
            path
            for path in paths
            if is_within(path, scope)
            and (not split or self.split_of(os.path.dirname(path)) in (split, None))
        ]
        if len(paths) < 2:
            return paths[0] if paths else None
        ranked = sorted((self._fit(path, folders, file), path) for path in paths)
        if ranked[-1][0] == ranked[-2][0]:
            raise DataError(f"it could mean either {ranked[-2][1]} or {ranked[-1][1]}")
        return ranked[-1][1]

    def _fit(self, path: str, folders: list[str], file: str) -> tuple[int, ...]:
        """How well an image's place suits the folders in its name and its annotation's place."""
        home = os.path.dirname(path)
        own, theirs = folded(home).split(os.sep), folded(os.path.dirname(file)).split(os.sep)
        split = self.split_of(file)
        return (
            len(os.path.commonprefix([own[::-1], folders[::-1]])),
            home == os.path.dirname(file),
            split is not None and self.split_of(home) == split,
            not named(home, LABEL_WORDS),
            len(os.path.commonprefix([own[::-1], theirs[::-1]])),
            "images" in own[-2:] or "jpegimages" in own[-2:],
        )

    def _scope(self, file: str) -> str:
        """The nearest folder around `file` that has images, so that a neighbour's are not taken."""
        if file not in self._scopes:
            scope = os.path.dirname(file)
            while len(scope) > len(self.root) and (
                scope not in self._image_folders or named(scope, LABEL_WORDS)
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
        index = defaultdict(list)
        for path in self.images:
            index[folded(path.rpartition(os.sep)[2])].append(path)
        return index

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.images:
            index[folded(stem(path))].append(path)
        return index


def _walk(folder: str, depth: int, above: tuple[str, ...]) -> Iterator[str]:
    """Files in a fixed order, following links, without hidden ones or a training run's own."""
    real = os.path.realpath(folder)
    if real in above or depth < 0:
        return
    with os.scandir(folder) as listing:
        items = sorted((item.name, item.is_dir()) for item in listing)
    if above and ("history.csv", False) in items:
        return
    prefix = os.path.join(folder, "")
    for name, is_folder in items:
        if name.startswith(".") or name in _CLUTTER:
            continue
        if is_folder:
            yield from _walk(prefix + name, depth - 1, (*above, real))
        else:
            yield prefix + name
