"""Fetching released weights. A file gets its name only once its checksum is right."""

import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from mrcnn_fpn.checkpoints.releases import Release
from mrcnn_fpn.errors import WeightsError
from mrcnn_fpn.files import atomic_path
from mrcnn_fpn.messages import log

_TIMEOUT_SECONDS, _CHUNK = 30, 1 << 20
# Four times the largest release.
_MOST_BYTES = 1 << 30


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mrcnn_fpn")
    return Path(os.environ.get("MRCNN_FPN_CACHE") or usual).expanduser()


def release_path(release: Release) -> Path:
    """The release's file in the cache. It is downloaded unless a whole copy is there."""
    path = cache_folder() / release.file_name
    if path.is_file():
        if release.matches(path):
            return path
        log.warning("%s is incomplete or damaged.", path)
    download(release, path)
    return path


def download(release: Release, path: Path, verbose: bool = True) -> None:
    """Fetch from the release's address, or from the folder at the URL in MRCNN_FPN_MIRROR."""
    mirror = os.environ.get("MRCNN_FPN_MIRROR")
    url = f"{mirror.rstrip('/')}/{release.file_name}" if mirror else release.url
    remedy = f"Run again, or fetch it some other way and save it as {path}"
    if verbose:
        log.info("Downloading %s to %s", url, path)
    with atomic_path(path) as scratch:
        try:
            _fetch(url, scratch, verbose)
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise WeightsError(f"Could not download {url} ({cause}). {remedy}") from None
        if not release.matches(scratch):
            raise WeightsError(f"The download of {url} has the wrong checksum. {remedy}")


def _fetch(url: str, path: Path, verbose: bool) -> None:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    hidden = not verbose or not (console.is_terminal or console.is_jupyter)
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        path.open("wb") as file,
        Progress(*columns, console=console, transient=True, disable=hidden) as progress,
    ):
        size = int(response.headers.get("Content-Length") or 0)
        task = progress.add_task("Downloading", total=size or None)
        while chunk := response.read(_CHUNK):
            progress.advance(task, file.write(chunk))
            if file.tell() > _MOST_BYTES:
                raise ValueError(f"it is over {_MOST_BYTES:,} bytes")
        if file.tell() < size:
            raise ValueError(f"cut off after {file.tell():,} of {size:,} bytes")
