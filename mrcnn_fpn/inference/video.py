"""Reading and writing video a frame at a time, through PyAV."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from mrcnn_fpn.errors import DataError, MissingPackageError
from mrcnn_fpn.files import atomic_path

VIDEO_SUFFIXES = frozenset(
    {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
)
# FFmpeg also reads playlists, which would let a file name other files and addresses.
_CONTAINERS = "asf,avi,matroska,mov,mpeg,mpegts,mpegvideo"
_USUAL_RATE = Fraction(25)


@dataclass(frozen=True)
class VideoInfo:
    """Frames a second, and the count of frames that the header gives or implies (0: unknown)."""

    rate: Fraction
    frames: int


def video_info(path: str | os.PathLike[str]) -> VideoInfo:
    with _opened(path) as (container, stream):
        rate = _rate(stream)
        return VideoInfo(rate, stream.frames or round((container.duration or 0) / 1e6 * rate))


def read_frames(path: str | os.PathLike[str]) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame's time in seconds from the first, and its upright [H, W, 3] uint8 pixels.

    A damaged video gives the frames before the damage, and then raises `DataError`.
    """
    with _opened(path) as (container, stream):
        start, count, reached = None, 0, 0.0
        for packet in container.demux():
            if packet.pts is not None:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                reached = max(reached, end)
            for frame in packet.decode() if packet.stream.index == stream.index else ():
                time = float(count / _rate(stream)) if frame.time is None else frame.time
                start = time if start is None else start
                # Phones store their frames sideways and say how to turn them.
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield time - start, np.ascontiguousarray(pixels)
                count += 1
        if not count:
            raise DataError("it holds no frame")
        if _is_cut_short(container, stream, count, reached):
            raise DataError(f"it is cut short after {count} frames")


@contextmanager
def video_writer(
    path: str | os.PathLike[str], rate: Fraction, shape: tuple[int, int]
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds an [H, W, 3] uint8 frame to an H.264 MP4 file."""
    av = _pyav(path)
    with atomic_path(path) as scratch, scratch.open("wb") as file, av.open(file, "w", "mp4") as out:
        height, width = (side + side % 2 for side in shape)  # Players need even sides.
        stream = out.add_stream(
            "h264", rate.limit_denominator(1001), {"preset": "veryfast"}, width=width, height=height
        )

        def add(pixels: np.ndarray) -> None:
            even = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)])
            out.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))

        yield add
        out.mux(stream.encode())


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Any, Any]]:
    av = _pyav(path)
    try:
        options = {"format_whitelist": _CONTAINERS}
        with av.open(os.path.abspath(path), options=options) as container:
            if not container.streams.video:
                raise DataError("it holds no video")
            yield container, container.streams.best("video")
    except (av.FFmpegError, DataError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {os.fspath(path)}: {reason}.") from error


def _rate(stream: Any) -> Fraction:
    rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
    return Fraction(rate.numerator, rate.denominator)


def _is_cut_short(container: Any, stream: Any, frames: int, seconds: float) -> bool:
    """FFmpeg ends quietly where a file does, so the header's promises are checked here."""
    if container.format.name.startswith("matroska"):
        return seconds + 1 < (container.duration or 0) / 1e6
    if frames >= stream.frames:
        return False
    # Fewer frames are no proof: a trimmed MP4 lists unplayed ones, and an AVI dropped ones.
    if container.format.name == "avi":
        return seconds + 1 < stream.frames / _rate(stream)
    return any(entry.pos + entry.size > container.size for entry in stream.index_entries)


def _pyav(path: str | os.PathLike[str]) -> Any:
    try:
        import av
    except ImportError as error:
        raise MissingPackageError(
            f"{os.fspath(path)} is a video, which needs PyAV: pip install '.[video]'"
        ) from error
    return av
