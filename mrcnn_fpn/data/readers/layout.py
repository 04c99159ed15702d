"""What the names of folders and files say about a dataset."""

import os
import re
import unicodedata
from functools import lru_cache
from itertools import takewhile


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
IMAGE_WORDS = vocabulary("image images img imgs jpegimages pngimages photos pictures raw")
MASK_WORDS = vocabulary(
    "mask masks label labels lbl seg segmentation segmentations gt groundtruth instances "
    "annotation annotations pedmasks"
)
LABEL_WORDS = MASK_WORDS | vocabulary(
    "ann anns annots json jsons xml xmls geojson geojsons imagesets segmentationobject "
    "segmentationclass"
)
_STRUCTURE = IMAGE_WORDS | LABEL_WORDS | SPLITS.keys() | {"main"}
_ROLE = re.compile(
    rf"(?<![^\W\d_])(cp_masks|{'|'.join(sorted(IMAGE_WORDS | MASK_WORDS))})(?![^\W\d_])[-_. ]?",
    re.IGNORECASE,
)


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case: "instances_train2017" has two."""
    return re.findall(r"[^\W\d_]+", name.lower())


@lru_cache(maxsize=4096)
def holds_labels(folder: str) -> bool:
    found = words(os.path.basename(folder))
    return not LABEL_WORDS.isdisjoint(found) and IMAGE_WORDS.isdisjoint(found)


def is_structural(folder: str) -> bool:
    """Whether a folder is named as a part of a dataset, such as "val2017" or "train_images"."""
    found = words(os.path.basename(folder))
    return bool(found) and _STRUCTURE.issuperset(found)


def in_mask_folder(path: str, root: str) -> bool:
    """Whether the nearest folder below `root` that says "images" or "masks" says "masks"."""
    for part in reversed(os.path.dirname(path)[len(root) :].split(os.sep)):
        if not IMAGE_WORDS.isdisjoint(words(part)):
            return False
        if holds_labels(part):
            return True
    return False


def is_mask(path: str, root: str) -> bool:
    """Whether an image file is, by its name or folder, labels and not a picture."""
    if path.lower().endswith((".jpg", ".jpeg")) and not _says_masks(os.path.dirname(path)):
        return False
    return in_mask_folder(path, root) or not MASK_WORDS.isdisjoint(words(stem(path)))


def _says_masks(folder: str) -> bool:
    return words(os.path.basename(folder))[-1:] in (["mask"], ["masks"], ["labels"])


def bare(name: str) -> str:
    """A name without the words for "image" and "mask": "a_mask" and "img_a" are both "a"."""
    return _ROLE.sub("", name).strip("-_. ")


def bare_stem(path: str) -> str:
    return bare(stem(path))


@lru_cache(maxsize=4096)
def split_in(path: str, strict: bool = False) -> str | None:
    """The split that a relative path names. `strict` takes "images/valid" but not "drug_test"."""
    for part in reversed(path.split(os.sep)):
        found = {SPLITS[word] for word in words(part) if word in SPLITS}
        if len(found) == 1 and (not strict or is_structural(part)):
            return found.pop()
    return None


def folded(name: str) -> str:
    """A file's name as macOS and Windows compare it."""
    if name.isascii():
        return name.lower()
    # In an ASCII locale, Python hands over a name's other bytes as escapes.
    text = name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
    return unicodedata.normalize("NFC", text).casefold()


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def shared_tail(first: list[str], second: list[str]) -> int:
    """How many names two paths have in common at their ends."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
