"""Parsing annotation files, within limits."""

import base64
import csv
import io
import json
import re
from array import array
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from mrcnn_fpn.errors import DataError


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", newline="") as stream:
            return stream.read()
    except UnicodeDecodeError as error:
        raise DataError("it is not UTF-8 text. Save it again as UTF-8") from error


def read_json(path: str) -> Any:
    try:
        return json.loads(read_text(path), object_hook=_packed)
    except json.JSONDecodeError as error:
        raise DataError(f"it is not valid JSON: {error}") from error


def _packed(record: dict[str, Any]) -> dict[str, Any]:
    """Pack COCO's coordinates as they are parsed: as lists of floats they fill gigabytes."""
    if "category_id" in record:
        parts, box = record.get("segmentation"), record.get("bbox")
        try:
            if type(parts) is list and len(parts) == 1:
                record["segmentation"] = array("d", parts[0] if type(parts[0]) is list else parts)
            elif type(parts) is list and all(type(part) is list for part in parts):
                record["segmentation"] = [array("d", part) for part in parts]
            if type(box) is list:
                record["bbox"] = array("d", box)
        except (TypeError, OverflowError):
            pass  # The reader names what is wrong with it.
    return record


def read_xml(path: str) -> Element:
    try:
        return ElementTree.parse(path).getroot()
    except DefusedXmlException as error:
        raise DataError("it declares XML entities, which are never expanded") from error
    except (ParseError, LookupError) as error:
        raise DataError(f"it is not valid XML: {error}") from error


def read_yaml(path: str) -> dict[str, Any]:
    """A mapping whose scalars are all text, so that a class named "no" or "1.0" keeps its name."""
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DataError(f"it is not valid YAML: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}


def read_table(text: str, column: str) -> list[tuple[int, dict[str, str]]]:
    """Numbered rows under the header that has `column`, as a spreadsheet may have saved them."""
    header = re.search(rf"""(.?)["' ]*{column.replace("_", "[_ ]")}["' ]*(.?)""", text, re.I)
    delimiter = next((c for c in header.groups() if c and c in ",;\t|"), ",") if header else ","
    # One cell holds a whole polygon, which can pass the module's default limit.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    stream = io.StringIO(text, newline="")
    keys: list[str] = []
    rows = []
    try:
        for line, cells in enumerate(
            csv.reader(stream, delimiter=delimiter, skipinitialspace=True), 1
        ):
            cells = [cell.strip() for cell in cells]
            names = [cell.lstrip("#").lower().replace(" ", "_") for cell in cells]
            if column in names:
                keys = names
            elif keys and any(cells):
                rows.append((line, dict(zip(keys, cells, strict=False))))
    except csv.Error as error:
        raise DataError(f"it is not valid CSV: {error}") from error
    return rows


def decode_base64(text: str) -> bytes:
    """An embedded file, with or without a "data:" prefix."""
    return base64.b64decode(text.rpartition(",")[2])
