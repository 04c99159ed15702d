"""Tables as CSV files for spreadsheets."""

import csv
import os
from collections.abc import Iterable, Sequence
from typing import Any

from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.inference.writers.measurements import Columns, rows

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: str | os.PathLike[str], columns: Columns) -> None:
    """Write a table such as `measure` gives."""
    write_rows(path, list(columns), rows(columns))


def write_rows(
    path: str | os.PathLike[str], header: Sequence[str], table: Iterable[dict[str, Any]]
) -> None:
    """Write rows as they come, in UTF-8 with the mark that Excel needs. A row may lack columns."""
    with (
        atomic_path(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
    ):
        # All text is quoted, so that a semicolon starts no new cell where it is the separator.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, header))
        writer.writerows([_cell(row.get(name)) for name in header] for row in table)


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
