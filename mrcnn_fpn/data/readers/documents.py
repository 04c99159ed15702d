"""Parsing annotation files, within limits."""

import csv
import io
import json
from array import array
from typing import Any
from xml.etree.ElementTree import Element, ParseError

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
    """Pack COCO's polygons as they are parsed: as lists of floats they fill gigabytes."""
    parts = record.get("segmentation")
    if type(parts) is list:
        try:  # noqa: SIM105 (this runs for every object)
            record["segmentation"] = [array("d", part) for part in parts]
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


def read_rows(text: str, delimiter: str) -> list[list[str]]:
    # One cell holds a whole polygon, which can pass the module's default limit.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    try:
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True))
    except csv.Error as error:
        raise DataError(f"it is not valid CSV: {error}") from error
