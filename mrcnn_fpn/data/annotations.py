"""The one model of annotations that every format's reader produces."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.geometry import Box, Shape, Size, joined
from mrcnn_fpn.errors import DataError

# Up to this many images are checked on opening. In a larger set, each is checked as it loads.
CHECKED_ON_OPENING = 5000
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")


@dataclass(slots=True)
class Annotation:
    """One labelled object.

    Attributes:
        name: Its class. None marks a region that is neither background nor any class.
        shape: A word such as "point" stands in for a shape that has no area.
        label: How to find it in its file, for messages.
        box, area: As the file declares them beside a mask.
        attributes: Where the class is one of these, until it is known which.
    """

    name: str | None
    shape: Shape | str
    label: str
    crowd: bool = False
    box: Box | None = None
    area: float | None = None
    attributes: dict[str, Any] | None = None


@dataclass(slots=True)
class Entry:
    """One labelled image.

    Attributes:
        image: Its path, or its bytes if the annotation file embeds it.
        files: Where its labels are.
        objects: Or a function of the image's size that reads them when they are needed.
        size: (height, width) as the annotation declares it.
    """

    image: str | bytes
    files: Sequence[str]
    objects: Sequence[Annotation] | Callable[[Size], Sequence[Annotation]]
    size: Size | None = None
    id: Any = None
    split: str | None = None

    @property
    def name(self) -> str:
        if isinstance(self.image, str):
            return self.image
        return f"{self.files[0]} ({self.id})" if self.id else self.files[0]


@dataclass
class Source:
    """What a reader found in one file, or in one folder of files.

    Attributes:
        classes: The classes declared, in order, each with the file's id for it or None.
        has_masks: Whether any object that is read later is more than a box.
        names: The classes of objects that are read later, if they are not declared.
        per_image: Each file holds one image's labels, so its name says nothing about splits.
        predicted: A model wrote it.
        split: The split that all of it is, when that was asked for by its path.
    """

    format: str
    entries: list[Entry]
    classes: dict[str, Any] = field(default_factory=dict)
    has_masks: bool = False
    names: set[str] = field(default_factory=set)
    per_image: bool = False
    predicted: bool = False
    split: str | None = None


def class_name(value: Any) -> str:
    """A label as typed, without the differences that nobody can see."""
    if isinstance(value, dict | list):
        raise DataError(f"a class name must be text, not a {type(value).__name__}")
    text = "" if value is None else " ".join(str(value).split())
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)) or UNNAMED


def grouped(objects: Sequence[Annotation], groups: Sequence[Any]) -> list[Annotation]:
    """Join the shapes that share a class and a group other than None into one object."""
    members: dict[Any, list[Annotation]] = {}
    for index, (item, group) in enumerate(zip(objects, groups, strict=True)):
        alone = group in (None, "") or isinstance(item.shape, str)
        members.setdefault(index if alone else (item.name, str(group)), []).append(item)
    return [
        replace(parts[0], shape=joined([p.shape for p in parts if not isinstance(p.shape, str)]))
        if len(parts) > 1
        else parts[0]
        for parts in members.values()
    ]


def declared_size(height: Any, width: Any) -> Size | None:
    """(height, width), or None where a file leaves them out or writes zeros."""
    size = round(float(height or 0)), round(float(width or 0))
    return size if min(size) > 0 else None


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Report whatever goes wrong in reading as a fault of `place`: a file, or a part of one."""
    try:
        yield
    except DataError as error:
        if place in str(error):
            raise
        raise DataError(f"{place}: {str(error).rstrip('.')}.") from error
    except KeyError as error:
        raise DataError(f"{place}: the field {error} is missing.") from error
    except OSError as error:
        raise DataError(f"{place}: {error.strerror or error}.") from error
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise DataError(f"{place}: a value is not of the form expected ({error}).") from error
    except RecursionError as error:
        raise DataError(f"{place}: it is nested too deeply.") from error
