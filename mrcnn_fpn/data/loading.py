"""`load_dataset`: point at a folder or an annotation file and get a prepared `Dataset`."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mrcnn_fpn.data.annotated import AnnotatedDataset
from mrcnn_fpn.data.annotations import Source
from mrcnn_fpn.data.dataset import BACKGROUND, Dataset
from mrcnn_fpn.data.problems import Problems
from mrcnn_fpn.data.readers.discovery import read_path
from mrcnn_fpn.data.readers.layout import split_in
from mrcnn_fpn.errors import DataError

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]


def load_dataset(
    path: Locations,
    split: str | None = None,
    *,
    classes: Sequence[str] | None = None,
    skip_bad: bool = False,
) -> Dataset:
    """Read labelled images in any supported format.

    Args:
        path: A dataset's folder, its annotation file, or one split's own folder or list file.
            Several combine, with classes matched by name.
        split: "train", "val", "trainval" or "test". By default, every image under `path`.
        classes: The class names in the order wanted. An object of another class is an error.
        skip_bad: Leave out images that cannot be read, listing each in `problems`, where the
            default is an error. This decodes every image.
    """
    with _collector_paused():
        problems = Problems()
        found = _read(path, problems, skip_bad)
        if split is not None:
            found = [(place, _only(source, split, place)) for place, source in found]
        return _dataset(found, problems, skip_bad, classes)


def load_splits(
    path: Locations, *, classes: Sequence[str] | None = None, skip_bad: bool = False
) -> tuple[Dataset, Dataset | None]:
    """(train, val) by the data's own splits, with the same classes. Test images are in neither.

    `val` is None if the data has no validation split. Arguments are as for `load_dataset`.
    """
    with _collector_paused():
        problems = Problems()
        found = _read(path, problems, skip_bad)
        for place, source in found:
            source.entries = [entry for entry in source.entries if entry.split != "test"]
            if not source.entries:
                raise DataError(
                    f"{place} has only a test split. To train on those images all the same, "
                    "give that split's own folder or file."
                )
        whole = _dataset(found, problems, skip_bad, classes)
    val = [i for i, info in enumerate(whole.image_info) if info["split"] == "val"]
    if len(val) in (0, len(whole)):
        return whole, None
    return whole.subset(sorted(set(range(len(whole))) - set(val))), whole.subset(val)


def _read(path: Locations, problems: Problems, skip_bad: bool) -> list[tuple[str, Source]]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    places = list(dict.fromkeys(os.path.abspath(os.path.expanduser(each)) for each in paths))
    if not places:
        raise DataError("No dataset was given: the list of paths is empty.")
    return [(place, read_path(place, problems, skip_bad)) for place in places]


def _only(source: Source, split: str, place: str) -> Source:
    wanted = split_in(split)
    names = {"trainval": ("trainval", "train", "val")}.get(wanted or "", (wanted,))
    present = {entry.split for entry in source.entries}
    if wanted == "train" and "train" not in present:
        names = ("trainval",)
    if wanted and present == {None} and split_in(os.path.basename(place)) == wanted:
        return source
    if wanted is None or present.isdisjoint(names):
        have = ", ".join(sorted(name for name in present if name)) or "none"
        raise DataError(f"{place} has no split {split!r}. Its splits: {have}.")
    return replace(source, entries=[entry for entry in source.entries if entry.split in names])


def _dataset(
    found: list[tuple[str, Source]],
    problems: Problems,
    skip_bad: bool,
    classes: Sequence[str] | None,
) -> Dataset:
    dataset = AnnotatedDataset([source for _, source in found], problems, skip_bad)
    if not len(dataset):
        raise DataError(f"No image in {found[0][0]} can be used. The first fault: {problems[0]}")
    if classes is None:
        return dataset
    names = [classes] if isinstance(classes, str) else list(classes)
    return dataset.with_classes(names if names[:1] == [BACKGROUND] else [BACKGROUND, *names])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles; searching them would double the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
