"""A folder of results: which file holds what, and what may be replaced."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mrcnn_fpn.errors import DataError
from mrcnn_fpn.inference.record import Entry, Record, file_id, file_stamp
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.sources import Source, name_apart
from mrcnn_fpn.inference.writers.coco import write_coco
from mrcnn_fpn.inference.writers.measurements import rows
from mrcnn_fpn.inference.writers.tables import write_rows

log = logging.getLogger("mrcnn_fpn")

_TABLES = {"coco": ["detections.json"], "csv": ["measurements.csv", "counts.csv"]}
_REMEDY = "Choose another --out, or pass --overwrite to start afresh."


@dataclass(frozen=True)
class Job:
    """An input (`key` in the record), and the formats that it still lacks."""

    source: Source
    key: str
    entry: Entry
    formats: frozenset[str]


def output_file(source: Source, kind: str, frame: int = 0) -> str | None:
    """The file that a format gives one image or frame; None if it only has rows in a table.

    No image gets its input's own name, or programs that find a dataset's images by name would
    take it for the input.
    """
    stem = f"{source.stem}/{frame:06d}" if source.is_video else source.stem
    if kind == "picture":
        is_photo = source.path.suffix.lower() in (".jpg", ".jpeg")
        suffix = "mp4" if source.is_video else "jpg" if is_photo else "png"
        return f"pictures/{source.stem}_detected.{suffix}"
    if kind == "coco":  # A dataset needs its images as files.
        return f"frames/{stem}.jpg" if source.is_video else None
    return {"geojson": f"geojson/{stem}.geojson", "labels": f"labels/{stem}_labels.tif"}.get(kind)


class ResultsFolder:
    """The results of one model with one set of settings, over any number of runs."""

    def __init__(self, record: Record, sources: Sequence[Source], overwrite: bool) -> None:
        self.record, self.overwrite = record, overwrite
        self.root = record.folder
        self.sources = {self._key(source.path): source for source in sources}
        self.inputs = {file_id(source.path) for source in sources}
        self.formats: set[str] = set()

    def plan(self, origin: Any, formats: Collection[str]) -> list[Job]:
        """The work left to do. `origin` is JSON data that stands for the model and settings.

        Nothing is changed unless everything to be written can be written without loss.
        """
        earlier = self.record.entries()
        afresh = self.overwrite or self.record.note("origin") != origin
        kept = set() if self.overwrite else set(self.record.note("formats") or ())
        # No table, and no file from another model, is left to go stale.
        self.formats = {*formats, *(kept if afresh else kept & set(_TABLES))}
        others = [
            key for key in earlier if key not in self.sources and self.record.frame_times(key)
        ]
        if afresh and others and not self.overwrite:
            raise DataError(
                f"{self.root} holds results of another model or other settings for "
                f"{earlier[others[0]].name}, which this run would lose. {_REMEDY}"
            )
        known = {} if afresh else earlier
        jobs = list(self._jobs(known))
        for job in jobs:
            for kind in job.formats:
                self.require_free(output_file(job.source, kind))
        for kind in self.formats:
            for file in _TABLES.get(kind, ()):
                self.require_free(file)

        changed = [j.key for j in jobs if j.key in known and known[j.key].stamp != j.entry.stamp]
        for key in [*earlier, None] if afresh else changed:
            self.record.forget(key, spare=self.inputs)
        self.record.set_note("origin", origin)
        self.record.set_note("formats", sorted(self.formats | kept))
        self.record.set_entries({job.key: job.entry for job in jobs})
        if others and not afresh:
            log.info("The tables also keep the results of %d earlier input(s).", len(others))
        return [job for job in jobs if job.formats]

    def require_free(self, file: str | None) -> None:
        """Refuse to replace an input, or a file that someone else wrote or edited."""
        if file is None or not os.path.exists(path := self.root / file):
            return
        if file_id(path) in self.inputs:
            raise DataError(f"{path} is an input, and would be overwritten. Choose another --out.")
        if not self.overwrite and not self.record.wrote(file):
            raise DataError(f"{path} was written or edited by something else. {_REMEDY}")

    @contextmanager
    def writing(self, file: str, key: str | None = None) -> Iterator[Path]:
        self.require_free(file)
        with self.record.writing(file, key) as path:
            yield path

    def finish(self, job: Job) -> None:
        done = sorted({*job.entry.formats, *job.formats})
        self.record.set_entries({job.key: replace(job.entry, formats=done)})

    def write_tables(self, category_ids: Sequence[int | str] | None, polygons: bool) -> None:
        """Write the files that cover every input, one frame in memory at a time."""
        has_video = any(Source(Path(key), "").is_video for key in self.record.entries())
        where = ["image", "frame", "seconds"] if has_video else ["image"]
        if "coco" in self.formats:
            with self.writing("detections.json") as path:
                images = ((file, result) for file, _, result, _ in self._frames())
                write_coco(path, images, category_ids, polygons=polygons)
        if "csv" in self.formats:
            with self.writing("measurements.csv") as path:
                objects = (at | row for _, at, _, table in self._frames() for row in rows(table))
                write_rows(path, where + self.record.columns(), objects)
            with self.writing("counts.csv") as path:
                classes = [f"count {name}" for name in self.record.class_names[1:]]
                header = [*where, "count", *dict.fromkeys(classes)]
                write_rows(path, header, (at | _counts(r) for _, at, r, _ in self._frames()))

    def _frames(self) -> Iterator[tuple[str, dict[str, Any], Result, dict[str, Any]]]:
        """Each frame's image file, the table cells that name it, its objects and measurements."""
        for key, entry in self.record.entries().items():
            source = Source(Path(key), entry.name)
            for frame, seconds in self.record.frame_times(key):
                stored = self.record.frame(key, frame)
                assert stored is not None
                cells: dict[str, Any] = {"image": source.label}
                if source.is_video:
                    cells |= {"frame": frame, "seconds": seconds}
                yield output_file(source, "coco", frame) or key, cells, *stored

    def _jobs(self, known: dict[str, Entry]) -> Iterator[Job]:
        new = {key: source for key, source in self.sources.items() if key not in known}
        named = name_apart(list(new.values()), (entry.name for entry in known.values()))
        names = {key: entry.name for key, entry in known.items()}
        names |= {key: source.name for key, source in zip(new, named, strict=True)}
        for key, source in self.sources.items():
            source, stamp = replace(source, name=names[key]), file_stamp([source.path])
            done = known[key].formats if key in known and known[key].stamp == stamp else []
            files = {kind: output_file(source, kind) for kind in done}
            done = [kind for kind, file in files.items() if not file or (self.root / file).exists()]
            lacking = self.formats - set(done)
            yield Job(source, key, Entry(source.name, stamp, done), frozenset(lacking))

    def _key(self, path: Path) -> str:
        root = self.root.resolve()
        return (
            Path(os.path.relpath(path, root)) if path.anchor == root.anchor else path
        ).as_posix()


def _counts(result: Result) -> dict[str, int]:
    counts = {"count": result.count}
    found = np.bincount(result.class_ids, minlength=len(result.class_names)).tolist()
    for name, number in zip(result.class_names[1:], found[1:], strict=True):
        counts[f"count {name}"] = counts.get(f"count {name}", 0) + number
    return counts
