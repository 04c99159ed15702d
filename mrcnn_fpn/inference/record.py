"""What a results folder holds and where it came from, so that a run can go on where it stopped."""

import hashlib
import io
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mrcnn_fpn.data.masks import BoxMask
from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.sources import RECORD_NAME

# Names are stored as JSON text, which can hold any file name, even one that is not UTF-8.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS inputs (input TEXT PRIMARY KEY, entry TEXT);
CREATE TABLE IF NOT EXISTS frames (
    input TEXT, frame INTEGER, seconds REAL, columns TEXT, arrays BLOB, PRIMARY KEY (input, frame)
);
CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, input TEXT, digest TEXT);
CREATE INDEX IF NOT EXISTS files_by_input ON files (input);
COMMIT;
"""


@dataclass(frozen=True)
class Entry:
    """An input: the name of its results, its size and time when read, and the formats finished."""

    name: str
    stamp: list[int]
    formats: list[str]


class Record:
    """The record of one folder. It locks other processes out; threads may share it.

    An `input` is a file's path from the folder, so the two can be moved together.
    """

    def __init__(self, folder: Path, class_names: Sequence[str]) -> None:
        self.folder, self.class_names = folder, class_names
        self._lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        with self._errors():
            self._db = sqlite3.connect(folder / RECORD_NAME, timeout=1, check_same_thread=False)
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def note(self, key: str) -> Any:
        found = self._run("SELECT value FROM notes WHERE key = ?", key)
        return json.loads(found[0][0]) if found else None

    def set_note(self, key: str, value: Any) -> None:
        self._run("REPLACE INTO notes VALUES (?, ?)", key, json.dumps(value))

    def entries(self) -> dict[str, Entry]:
        """Every input, in the order in which they were first given."""
        found = self._run("SELECT input, entry FROM inputs ORDER BY rowid")
        return {json.loads(key): Entry(**json.loads(entry)) for key, entry in found}

    def set_entries(self, entries: dict[str, Entry]) -> None:
        with self._lock, self._errors(), self._db:
            self._db.executemany(
                "INSERT INTO inputs VALUES (?, ?) "
                "ON CONFLICT (input) DO UPDATE SET entry = excluded.entry",
                ((json.dumps(key), json.dumps(vars(entry))) for key, entry in entries.items()),
            )

    def forget(self, key: str | None, spare: set[tuple[int, int]]) -> None:
        """Drop an input (None: the tables) and its files, except edited and `spare` ones."""
        for file in self.files(key):
            path = self.folder / file
            inside = path.parent.resolve().is_relative_to(self.folder.resolve())
            if inside and path.is_file() and file_id(path) not in spare and self.wrote(file):
                path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()
        with self._lock, self._errors(), self._db:
            for table in ("files", "frames", "inputs"):
                self._db.execute(f"DELETE FROM {table} WHERE input = ?", (json.dumps(key),))

    def add_frame(
        self, key: str, frame: int, seconds: float | None, result: Result, table: dict[str, Any]
    ) -> None:
        """Keep an image's (frame 0) or a video frame's objects, and their measurements."""
        row = json.dumps(key), frame, seconds, json.dumps(list(table)), _packed(result, table)
        self._run("REPLACE INTO frames VALUES (?, ?, ?, ?, ?)", *row)

    def frame_times(self, key: str) -> list[tuple[int, float | None]]:
        query = "SELECT frame, seconds FROM frames WHERE input = ? ORDER BY frame"
        return self._run(query, json.dumps(key))

    def frame(self, key: str, frame: int) -> tuple[Result, dict[str, Any]] | None:
        query = "SELECT columns, arrays FROM frames WHERE input = ? AND frame = ?"
        found = self._run(query, json.dumps(key), frame)
        return _unpacked(json.loads(found[0][0]), found[0][1], self.class_names) if found else None

    def columns(self) -> list[str]:
        """The names of all measurements that any frame has."""
        found = [json.loads(names) for (names,) in self._run("SELECT DISTINCT columns FROM frames")]
        longest_first = sorted(found, key=lambda names: (-len(names), names))
        return list(dict.fromkeys(name for names in longest_first for name in names))

    def files(self, key: str | None) -> list[str]:
        found = self._run("SELECT file FROM files WHERE input = ?", json.dumps(key))
        return [json.loads(file) for (file,) in found]

    def wrote(self, file: str) -> bool:
        """Whether an existing file is one that was written here, and has not been edited since."""
        found = self._run("SELECT digest FROM files WHERE file = ?", json.dumps(file))
        return bool(found) and found[0][0] in (None, _digest(self.folder / file))

    @contextmanager
    def writing(self, file: str, key: str | None) -> Iterator[Path]:
        """Claim a file before it is written, so that a crash leaves none unaccounted for."""
        claim = "REPLACE INTO files VALUES (?, ?, ?)", json.dumps(file), json.dumps(key)
        self._run(*claim, None)
        yield self.folder / file
        self._run(*claim, _digest(self.folder / file))

    def _run(self, query: str, *values: Any) -> list[Any]:
        with self._lock, self._errors(), self._db:
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise DataError(f"Another run is writing to {self.folder}.") from error
            raise OSError(f"Cannot use {self.folder / RECORD_NAME}: {error}") from error


def file_id(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The same for every name of a file, links included."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def file_stamp(paths: Iterable[Path]) -> list[int]:
    """Changes when any of the files is rewritten."""
    return [n for status in map(os.stat, paths) for n in (status.st_size, status.st_mtime_ns)]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _packed(result: Result, table: dict[str, Any]) -> bytes:
    masks = result.box_masks or []
    numbers = [values for name, values in table.items() if name != "class"]
    arrays = [
        np.array([*result.shape, result.box_masks is not None]),
        *(result.boxes, result.class_ids, result.scores),
        np.array([(mask.top, mask.left, *mask.pixels.shape) for mask in masks], np.int64),
        np.frombuffer(b"".join(np.packbits(mask.pixels).tobytes() for mask in masks), np.uint8),
        *numbers,
    ]
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def _unpacked(
    columns: list[str], data: bytes, class_names: Sequence[str]
) -> tuple[Result, dict[str, Any]]:
    stream = io.BytesIO(data)
    head, boxes, class_ids, scores, places, bits = (np.load(stream) for _ in range(6))
    masks, start = [], 0
    for top, left, rows, wide in places.tolist():
        pixels = np.unpackbits(bits[start:], count=rows * wide).view(bool)
        masks.append(BoxMask(top, left, pixels.reshape(rows, wide)))
        start += -(-rows * wide // 8)
    height, width, has_masks = head.tolist()
    result = Result(
        (height, width), boxes, class_ids, scores, masks if has_masks else None, class_names
    )
    names = [class_names[index] for index in class_ids]
    return result, {name: names if name == "class" else np.load(stream) for name in columns}
