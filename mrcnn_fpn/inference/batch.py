"""Detection over many files. Reading the next and writing the last overlap with the network."""

import errno
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mrcnn_fpn.data.georeference import Georeference, read_georeference, read_pixel_size
from mrcnn_fpn.data.windows import Raster, open_image
from mrcnn_fpn.errors import ConfigError, DataError, UserError
from mrcnn_fpn.inference import tiling, video, writers
from mrcnn_fpn.inference.folder import Job, ResultsFolder, output_file
from mrcnn_fpn.inference.record import Record
from mrcnn_fpn.inference.results import Result
from mrcnn_fpn.inference.sources import Source
from mrcnn_fpn.inference.writers.pictures import save_pixels
from mrcnn_fpn.visualize import draw_instances

log = logging.getLogger("mrcnn_fpn")

# Frames that may wait to be written. With the one read ahead, this bounds memory.
_WRITES_BEHIND = 2


@dataclass
class Summary:
    """Counts of inputs and of the objects newly found, and why each failed input failed."""

    finished: int = 0
    already_done: int = 0
    objects: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Frame:
    job: Job
    number: int
    seconds: float | None
    image: Raster


@dataclass(frozen=True)
class _End:
    job: Job
    error: BaseException | None = None


def detect_files(
    model: Any,
    sources: Sequence[Source],
    out: Path,
    formats: Collection[str],
    origin: Any,
    *,
    polygons: bool = False,
    overwrite: bool = False,
) -> Summary:
    """Write the results of `sources` to `out`, leaving out what an earlier run finished.

    `origin` is JSON data that changes whenever the model or its settings do.
    """
    if "labels" in formats and not model.has_masks:
        raise ConfigError("--format labels needs masks, and this model finds boxes only.")
    with closing(Record(out, model.class_names)) as record:
        folder = ResultsFolder(record, sources, overwrite)
        jobs = folder.plan(origin, formats)
        summary = Summary(already_done=len(sources) - len(jobs))
        try:
            _run(model, jobs, folder, summary)
        except KeyboardInterrupt:
            log.warning("Stopped. Saving what is finished; the same command goes on from here.")
            folder.write_tables(model.config.CATEGORY_IDS, polygons)
            raise
        folder.write_tables(model.config.CATEGORY_IDS, polygons)
    return summary


def _run(model: Any, jobs: Sequence[Job], folder: ResultsFolder, summary: Summary) -> None:
    failed: dict[str, BaseException] = {}
    writes: deque[Future[None]] = deque()
    with (
        closing(_Bars(jobs)) as bars,
        closing(_Outputs(folder, failed, summary)) as outputs,
        ThreadPoolExecutor(1, "read") as reader,
        ThreadPoolExecutor(1, "write") as writer,
    ):
        for item in _read_ahead(_read(jobs, failed), reader):
            if isinstance(item, _End):
                writes.append(writer.submit(outputs.end, item))
                bars.end(item.job)
            elif item.job.key not in failed:
                try:
                    result, table = folder.record.frame(item.job.key, item.number) or (None, None)
                    if result is None:
                        with tiling.watch_tiles(bars.show_tiles):
                            (result,) = model.detect([item.image])
                        summary.objects += result.count
                    writes.append(writer.submit(outputs.add, item, result, table))
                except (UserError, MemoryError) as error:
                    failed[item.job.key] = error
                bars.advance(item.job)
            while len(writes) > 2 * _WRITES_BEHIND or (writes and writes[0].done()):
                writes.popleft().result()
        for write in writes:
            write.result()


def _read(jobs: Sequence[Job], failed: Collection[str]) -> Iterator[_Frame | _End]:
    for job in jobs:
        try:
            if not job.source.is_video:
                yield _Frame(job, 0, None, open_image(job.source.path))
            else:
                for number, (seconds, pixels) in enumerate(video.read_frames(job.source.path)):
                    if job.key in failed:
                        break
                    yield _Frame(job, number, round(seconds, 6), pixels)
        except (UserError, MemoryError) as error:
            yield _End(job, error)
        else:
            yield _End(job)


def _read_ahead(
    items: Iterator[_Frame | _End], reader: ThreadPoolExecutor
) -> Iterator[_Frame | _End]:
    """Two ahead, because every image is followed by an `_End`."""
    coming = deque(reader.submit(next, items, None) for _ in range(2))
    while (item := coming.popleft().result()) is not None:
        coming.append(reader.submit(next, items, None))
        yield item


class _Outputs:
    """Writes each input's own files. One thread uses it."""

    def __init__(
        self, folder: ResultsFolder, failed: dict[str, BaseException], summary: Summary
    ) -> None:
        self.folder, self.failed, self.summary = folder, failed, summary
        self._film = ExitStack()
        self._add_to_film: Callable[[Any], None] | None = None

    def add(self, frame: _Frame, result: Result, table: dict[str, Any] | None) -> None:
        try:
            self._write(frame, result, table)
        except (UserError, MemoryError) as error:
            self.failed.setdefault(frame.job.key, error)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # A full disk would fail every other input too.
                raise
            self.failed.setdefault(frame.job.key, error)

    def end(self, end: _End) -> None:
        self.close()
        error = end.error or self.failed.get(end.job.key)
        if error is None:
            self.folder.finish(end.job)
            self.summary.finished += 1
            return
        message = str(error) or "There is not enough memory."
        if end.job.source.path.name not in message:
            message = f"{end.job.source.path}: {message}"
        self.summary.failures.append(message)
        log.error("%s", message)

    def close(self) -> None:
        self._film.close()
        self._add_to_film = None

    def _write(self, frame: _Frame, result: Result, table: dict[str, Any] | None) -> None:
        job, place, pixel_size, unplaced = frame.job, None, None, None
        if not job.source.is_video:
            try:
                place = read_georeference(job.source.path)
                pixel_size = read_pixel_size(job.source.path)
            except DataError as error:
                unplaced = error
                if "geojson" not in job.formats:
                    log.warning("%s Its results are in pixels only.", error)
        if table is None:
            table = writers.measure(result, frame.image, place=place, pixel_size=pixel_size)
            self.folder.record.add_frame(job.key, frame.number, frame.seconds, result, table)

        for kind in ("coco", "labels", "picture", "geojson"):
            file = output_file(job.source, kind, frame.number)
            if kind not in job.formats or file is None:
                continue
            if kind == "picture" and job.source.is_video:
                self._film_frame(file, frame, result)
                continue
            if kind == "geojson" and unplaced:
                raise unplaced
            with self.folder.writing(file, job.key) as path:
                _write_file(kind, path, frame.image, result, table, place, pixel_size)

    def _film_frame(self, file: str, frame: _Frame, result: Result) -> None:
        if self._add_to_film is None:
            rate = video.video_info(frame.job.source.path).rate
            path = self._film.enter_context(self.folder.writing(file, frame.job.key))
            self._add_to_film = self._film.enter_context(
                video.video_writer(path, rate, result.shape)
            )
        self._add_to_film(draw_instances(frame.image, result))


def _write_file(
    kind: str,
    path: Path,
    image: Raster,
    result: Result,
    table: dict[str, Any],
    place: Georeference | None,
    pixel_size: tuple[float, float] | None,
) -> None:
    if kind == "coco":
        save_pixels(path, image[:, :])
    elif kind == "labels":
        writers.write_labels(path, result, place, pixel_size)
    elif kind == "picture":
        writers.write_picture(path, result, image)
    else:
        writers.write_geojson(path, result, place, table)


class _Bars:
    """One progress bar for images and frames, and one for the tiles of the image in hand."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.left = {job.key: _frame_count(job.source) for job in jobs}
        console = Console(stderr=True)
        self.progress = Progress(
            *(TextColumn("{task.description}"), BarColumn()),
            *(MofNCompleteColumn(), TimeRemainingColumn()),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self.frames = self.progress.add_task("Images", total=sum(self.left.values()))
        self.tiles = self.progress.add_task("Tiles", visible=False)
        self.progress.start()

    def show_tiles(self, done: int, total: int) -> None:
        if not done:
            self.progress.reset(self.tiles)
        self.progress.update(self.tiles, completed=done, total=total, visible=done < total)

    def advance(self, job: Job) -> None:
        if self.left[job.key]:
            self.left[job.key] -= 1
            self.progress.advance(self.frames)

    def end(self, job: Job) -> None:
        self.progress.advance(self.frames, self.left[job.key])

    def close(self) -> None:
        if not self.progress.disable:
            self.progress.stop()


def _frame_count(source: Source) -> int:
    if source.is_video:
        with suppress(UserError):  # It is reported when its turn comes.
            return video.video_info(source.path).frames
    return 1
