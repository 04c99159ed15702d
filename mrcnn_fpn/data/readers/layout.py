"""What the names of folders and files say about a dataset."""

import os
import re
import unicodedata
from functools import lru_cache

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
IMAGE_WORDS = frozenset("image images img imgs jpegimages photos pictures raw".split())  # noqa: SIM905
MASK_WORDS = frozenset("mask masks label labels lbl seg gt instances".split())  # noqa: SIM905
LABEL_WORDS = MASK_WORDS | set(
    "annotation annotations ann anns annots json jsons xml xmls geojson geojsons".split()  # noqa: SIM905
)


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case: "instances_train2017" has two."""
    return re.findall(r"[^\W\d_]+", name.lower())


def named(folder: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(os.path.basename(folder)))


@lru_cache(maxsize=4096)
def split_in(path: str) -> str | None:
    """The split that a relative path names, such as "val" for "images/valid"."""
    for part in reversed(path.split(os.sep)):
        found = {SPLITS[word] for word in words(part) if word in SPLITS}
        if len(found) == 1:
            return found.pop()
    return None


def folded(name: str) -> str:
    """A file's name as macOS and Windows compare it."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
