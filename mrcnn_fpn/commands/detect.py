"""Find objects in images and videos, and write the results for other programs."""

import argparse
import logging
from pathlib import Path
from typing import Any

from mrcnn_fpn import __version__
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.errors import DataError

FORMATS = ("coco", "geojson", "labels", "csv", "picture")
DEFAULT_FORMATS = ("coco", "csv", "picture")
_WEIGHTS_SUFFIXES = (".safetensors", ".xml", ".bin")

log = logging.getLogger("mrcnn_fpn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a saved model")
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="an image, video, folder or quoted pattern"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="folder for the results; run again with the same one to go on after a stop",
    )
    parser.add_argument(
        "--format",
        dest="formats",
        action="append",
        choices=FORMATS,
        help=f"what to write; may be repeated (default: {', '.join(DEFAULT_FORMATS)})",
    )
    parser.add_argument(
        "--polygons", action="store_true", help="write COCO masks as polygons, not run lengths"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="discard the earlier results in DIR"
    )
    add_settings(parser)


def run(args: argparse.Namespace) -> int:
    import mrcnn_fpn
    from mrcnn_fpn.inference.sources import find_sources

    settings = parse_settings(args)
    sources, problems = find_sources(args.inputs)
    if not sources:
        raise DataError(" ".join(problems))
    for problem in problems:
        log.error("%s", problem)

    from mrcnn_fpn.commands.framework import load_framework
    from mrcnn_fpn.inference.batch import detect_files

    load_framework()
    origin = _origin(args.model, settings)
    model = mrcnn_fpn.load_model(args.model, **settings)
    if not model.names_known:
        log.warning("The weights name no classes. To name them, pass --set CLASS_NAMES=[...].")
    summary = detect_files(
        model,
        sources,
        args.out,
        args.formats or DEFAULT_FORMATS,
        origin,
        polygons=args.polygons,
        overwrite=args.overwrite,
    )
    failed = len(problems) + len(summary.failures)
    notes = [f"{summary.finished:,} file(s) finished", f"{summary.objects:,} new object(s)"]
    if summary.already_done:
        notes.append(f"{summary.already_done:,} file(s) done before")
    if failed:
        notes.append(f"{failed:,} input(s) FAILED")
    print(f"{', '.join(notes)}. The results are in {args.out}.")
    return 1 if failed else 0


def _origin(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    """What the results depend on, besides the images."""
    from mrcnn_fpn.inference.record import file_stamp

    path = Path(model).expanduser()
    files = [path]
    if path.is_dir():  # A run's folder or an export; whatever else it holds may change.
        files = [file for file in sorted(path.iterdir()) if file.suffix in _WEIGHTS_SUFFIXES]
    return {
        "model": file_stamp(files) if path.exists() else model,
        "settings": repr(sorted(settings.items())),
        "version": __version__,
    }
