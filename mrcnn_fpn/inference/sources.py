"""Finding inputs among files, folders and patterns, and giving each a name of its own."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path, PurePosixPath

from mrcnn_fpn.data.images import IMAGE_SUFFIXES
from mrcnn_fpn.inference.video import VIDEO_SUFFIXES

# A results folder is known by its record, and these folders of it are not searched for inputs.
RECORD_NAME = ".mrcnn-fpn-results.sqlite"
_RESULT_FOLDERS = ("frames", "labels", "pictures")
_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Source:
    """An input file, and the `name` that its results go by, such as "plate1/a.png"."""

    path: Path
    name: str

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @property
    def stem(self) -> str:
        """`name` without its suffix."""
        return _stem(self.name)

    @property
    def label(self) -> str:
        """`name` for tables: a.png beside a.jpg is named a.png.png, to keep a stem of its own."""
        return self.stem if self.stem.endswith(self.path.name) else self.name


def find_sources(inputs: Iterable[str | os.PathLike[str]]) -> tuple[list[Source], list[str]]:
    """Each file once, in order, and a message for each input that gave none.

    Folders are searched with their subfolders. Names may still clash: see `name_apart`.
    """
    found: dict[Path, Source] = {}
    problems: list[str] = []
    for given in inputs:
        # An existing name is never a pattern: "scan [1].png" is a file.
        path = Path(os.path.expanduser(given))
        if path.is_dir():
            files, reason = list(_walk(path, path, problems)), "holds no image or video"
        elif path.is_file():
            files, reason = [(path, path.parent)], ""
        else:
            is_pattern = re.search(r"[*?[]", str(path))
            files = list(_matches(path, problems)) if is_pattern else []
            reason = "matches no image or video" if is_pattern else "is not a file or a folder"
        if not files:
            problems.append(f"{given} {reason}.")
        for file, root in files:
            if not file.is_file():
                problems.append(f"Cannot read {file}: it is a broken link, or not a plain file.")
                continue
            whole = file.parent.resolve() / file.name
            found.setdefault(whole, Source(whole, file.relative_to(root).as_posix()))
    return list(found.values()), problems


def name_apart(sources: Sequence[Source], taken: Iterable[str] = ()) -> list[Source]:
    """Rename sources until no two, and none of the `taken` names, would share an output file."""
    used = {_key(name) for name in taken}
    clashes = Counter(_key(source.name) for source in sources)
    in_place = Counter((_key(source.name), source.path.parent) for source in sources)
    named = []
    for source in sources:
        key, name = _key(source.name), PurePosixPath(source.name)
        # Namesakes from different folders each get their folder's name, not just the later ones.
        first = 0 if clashes[key] == in_place[key, source.path.parent] else 1
        parts = source.path.parts[1:]
        longer = ("/".join(parts[-n:]) for n in range(len(name.parts) + first, len(parts) + 1))
        if in_place[key, source.path.parent] > 1:  # a.png and a.jpg
            longer = (f"{candidate}{name.suffix}" for candidate in longer)
        numbered = (f"{source.stem}-{n}{name.suffix}" for n in count(2))
        choice = next(option for option in chain(longer, numbered) if _key(option) not in used)
        used.add(_key(choice))
        named.append(Source(source.path, choice))
    return named


def _stem(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def _key(name: str) -> str:
    """Many file systems tell neither case nor the forms of an accent apart."""
    return unicodedata.normalize("NFC", _stem(name)).casefold()


def _walk(folder: Path, root: Path, problems: list[str]) -> Iterator[tuple[Path, Path]]:
    seen = set()

    def note(error: OSError) -> None:
        problems.append(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, files in os.walk(folder, onerror=note, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        here = Path(parent)
        folders[:] = sorted((f for f in folders if not _is_left_out(here / f)), key=_natural)
        for name in sorted(files, key=_natural):
            if not name.startswith(".") and Path(name).suffix.lower() in _SUFFIXES:
                yield here / name, root


def _matches(pattern: Path, problems: list[str]) -> Iterator[tuple[Path, Path]]:
    root = next((p for p in pattern.parents if p.is_dir()), Path())
    relative = str(pattern.relative_to(root))
    for name in sorted(glob.glob(relative, root_dir=root, recursive=True), key=_natural):
        path = root / name
        between = [root / parent for parent in Path(name).parents[:-1]]
        if any(map(_is_output, [*between, path])):
            continue
        if path.is_dir():
            yield from _walk(path, root, problems)
        elif path.suffix.lower() in _SUFFIXES:
            yield path, root


def _is_output(folder: Path) -> bool:
    return folder.name in _RESULT_FOLDERS and (folder.parent / RECORD_NAME).exists()


def _is_left_out(folder: Path) -> bool:
    """Hidden folders, earlier results, and the label images of a dataset."""
    is_truth = folder.name in ("labels", "masks") and (folder.parent / "images").is_dir()
    return folder.name.startswith((".", "__MACOSX")) or is_truth or _is_output(folder)


def _natural(name: str) -> list[tuple[int, str]]:
    """Sorts a2 before a10."""
    parts = re.split(r"([0-9]+)", name)
    return [(int(part) if index % 2 else 0, part) for index, part in enumerate(parts)]
