"""`load_dataset`: point at a folder or an annotation file and get a prepared `Dataset`."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mrcnn_fpn.data.annotated import AnnotatedDataset
from mrcnn_fpn.data.annotations import Source
from mrcnn_fpn.data.dataset import BACKGROUND, Dataset
from mrcnn_fpn.data.problems import Problem, Problems
from mrcnn_fpn.data.readers.discovery import read_path
from mrcnn_fpn.data.readers.folder import Options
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
    class_attribute: str | None = None,
) -> Dataset:
    """Read labelled images in any supported format.

    Args:
        path: A dataset's folder, its annotation file, or one split's own folder or list file.
            Several combine, with classes matched by name.
        split: "train", "val", "trainval" or "test". By default, every image under `path`.
        classes: The class names in the order wanted. An object of another class is an error.
        skip_bad: Leave out images that cannot be read, listing each in `problems`, where the
            default is an error. This decodes every image.
        class_attribute: For VIA and GeoJSON, the attribute that holds the class, if its name
            does not show it.
    """
    options = Options(Problems(), skip_bad, class_attribute, split and split_in(split))
    with _collector_paused():
        found = _read(path, options)
        if split is not None:
            found = {place: _only(source, split, place) for place, source in found.items()}
        return _dataset(found, options, classes)


def load_splits(
    path: Locations,
    *,
    classes: Sequence[str] | None = None,
    skip_bad: bool = False,
    class_attribute: str | None = None,
) -> tuple[Dataset, Dataset | None]:
    """(train, val) by the data's own splits, with the same classes. Test images are in neither.

    `val` is None if the data has no validation split. Arguments are as for `load_dataset`.
    """
    options = Options(Problems(), skip_bad, class_attribute)
    with _collector_paused():
        found = _read(path, options)
        found = {place: _for_training(source, place, options) for place, source in found.items()}
        whole = _dataset(found, options, classes)
    val = [i for i, info in enumerate(whole.image_info) if info["split"] == "val"]
    if len(val) in (0, len(whole)):
        return whole, None
    return whole.subset(sorted(set(range(len(whole))) - set(val))), whole.subset(val)


def _read(path: Locations, options: Options) -> dict[str, Source]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    places = dict.fromkeys(os.path.abspath(os.path.expanduser(each)) for each in paths)
    if not places:
        raise DataError("No dataset was given: the list of paths is empty.")
    return {place: read_path(place, options) for place in places}


def _only(source: Source, split: str, place: str) -> Source:
    wanted = split_in(split)
    names = {"trainval": ("trainval", "train", "val")}.get(wanted or "", (wanted,))
    present = {entry.split for entry in source.entries}
    if wanted == "train" and "train" not in present:
        names = ("trainval",)
    if wanted and present == {None} and wanted in (source.split, split_in(os.path.basename(place))):
        return source
    if wanted is None or present.isdisjoint(names):
        have = ", ".join(sorted(name for name in present if name)) or "none"
        raise DataError(f"{place} has no split {split!r}. Its splits: {have}.")
    return replace(source, entries=[entry for entry in source.entries if entry.split in names])


def _for_training(source: Source, place: str, options: Options) -> Source:
    entries = [entry for entry in source.entries if entry.split != "test"]
    if not entries:
        raise DataError(
            f"{place} has only a test split. To train on those images all the same, "
            "give that split's own folder or file."
        )
    # Beside a training split, images in no split may be anything, such as copies of the others.
    strays = [entry for entry in entries if entry.split is None]
    if strays and any(entry.split in ("train", "trainval") for entry in entries):
        message = f"left out, with all {len(strays):,} image(s) that are in no split"
        options.problems.add(Problem(strays[0].name, None, message, left_out=len(strays)))
        entries = [entry for entry in entries if entry.split]
    return replace(source, entries=entries)


def _dataset(found: dict[str, Source], options: Options, classes: Sequence[str] | None) -> Dataset:
    dataset = AnnotatedDataset(list(found.values()), options.problems, options.skip_bad)
    if not len(dataset):
        raise DataError(f"No image can be used. The first fault: {options.problems[0]}")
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
        if not gc.get_freeze_count():  # Files them as old, so that they are not searched now.
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()
