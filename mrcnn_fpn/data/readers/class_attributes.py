"""VIA and GeoJSON leave it to the user where the class goes: find the attribute that holds it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mrcnn_fpn.data.annotations import Annotation, class_name
from mrcnn_fpn.data.dataset import UNNAMED
from mrcnn_fpn.data.readers.folder import Folder
from mrcnn_fpn.data.readers.layout import vocabulary, words
from mrcnn_fpn.errors import DataError

# Best first. These are a class whatever their values.
CLASS_KEYS = (
    *("classification", "classname", "class", "classes", "label", "labels", "category"),
    *("categoryname", "species", "classid", "categoryid"),
)
# These are a class if their values look like one.
_LIKELY_KEYS = ("type", "object", "objects", "name", "names")
_NEVER = vocabulary(
    "id occluded truncated difficult crowd iscrowd pose quality note notes comment comments "
    "description caption score confidence"
)
_FEW = 10


def name_objects(objects: Sequence[Annotation], any_key: bool, file: str, folder: Folder) -> None:
    """Set each object's class from its attributes. `any_key`: one of any name may hold it."""
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for row, item in enumerate(objects):
        for key, value in (item.attributes or {}).items():
            if text := _text(value):
                columns[key.strip().lower()][row] = text
        item.attributes = None
    names = _class_column(columns, len(objects), any_key, folder.options.class_attribute)
    for row, item in enumerate(objects):
        item.name = class_name(names.get(row))
    nameless = sum(item.name == UNNAMED and not isinstance(item.shape, str) for item in objects)
    if names and nameless and len(names) < len(objects):
        folder.note(file, f"{nameless} object(s) have no class, and are read as {UNNAMED!r}")


def class_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _text(value: Any) -> str:
    if isinstance(value, dict):  # Ticked boxes.
        return ", ".join(sorted(key for key, ticked in value.items() if ticked is True))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None or isinstance(value, list) else str(value).strip()
    return "" if text in ("undefined", "not_defined") else text  # VIA's words for "not set".


def _class_column(
    columns: dict[str, dict[int, str]], rows: int, any_key: bool, chosen: str | None
) -> dict[int, str]:
    if chosen is not None:
        if chosen.lower() not in columns:
            raise DataError(f"no object has the attribute {chosen!r}; found {sorted(columns)}")
        return columns[chosen.lower()]
    by_key = {class_key(key): column for key, column in columns.items()}
    for key in CLASS_KEYS:
        if key in by_key:
            return by_key[key]
    columns = {key: c for key, c in columns.items() if _NEVER.isdisjoint(words(key))}
    likely = [by_key[k] for k in _LIKELY_KEYS if k in by_key and _is_categorical(by_key[k], rows)]
    if likely:
        return next((column for column in likely if len(set(column.values())) > 1), likely[0])
    # One attribute for each class, as OpenStreetMap's building=yes.
    flags = [
        (row, key)
        for key, column in columns.items()
        for row, text in column.items()
        if text.lower() in (("yes", "true") if any_key else ("yes",))
    ]
    if len(flags) == len(dict(flags)) == rows:
        return dict(flags)
    others = [key for key, column in columns.items() if any_key and _is_categorical(column, rows)]
    if len(others) > 1:
        raise DataError(
            f"the class could be any of the attributes {others}. Rename the right one to 'class', "
            "or pass class_attribute= to load_dataset"
        )
    return columns[others[0]] if others else {}


def _is_categorical(column: dict[int, str], rows: int) -> bool:
    """Whether most objects have a value, and the values are neither free text nor numbering."""
    distinct = set(column.values())
    # One value on only some of the objects is a remark about those.
    needed = 0.9 if len(distinct) == 1 else 0.6
    if len(column) < needed * rows or {text.lower() for text in distinct} <= {"yes", "no"}:
        return False
    if len(distinct) < len(column):
        return len(distinct) <= max(_FEW, len(column) // 2)
    numbered = rows > 1 and len({tuple(words(text)) for text in distinct}) == 1
    return len(column) == rows <= _FEW and not numbered
