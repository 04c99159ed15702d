"""Check labelled images before training: counts, problems, settings and a contact sheet."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from mrcnn_fpn.commands.options import add_settings, parse_settings, positive_number
from mrcnn_fpn.errors import ConfigError, DataError

if TYPE_CHECKING:
    from mrcnn_fpn.data.dataset import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", nargs="+", help="folders or files of labelled images"
    )
    parser.add_argument("--val", metavar="DATA", help="validation images, in place of DATA's own")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE.jpg",
        help="where to draw labels on images (default: a temporary file; none with --json)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="read every label, but only a few images' pixels"
    )
    parser.add_argument(
        "--minutes",
        type=positive_number,
        metavar="M",
        help="the training time to choose settings for",
    )
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    from mrcnn_fpn.checking.report import make_report
    from mrcnn_fpn.checking.sheet import write_sheet
    from mrcnn_fpn.checking.survey import survey
    from mrcnn_fpn.checking.text import report_text
    from mrcnn_fpn.config import Config
    from mrcnn_fpn.data.problems import DataWarning

    settings, sheet = parse_settings(args), args.sheet
    Config(**settings)
    if sheet and sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise ConfigError(f"--sheet must name a .jpg or .png file, not {sheet}.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # The report lists them.
        dataset, faults = _load(args.data, args.val)
        found = survey(dataset, decode=not args.quick)
        if not found.images:
            raise DataError(f"No image can be used. The first fault: {dataset.problems[0]}")
        report = make_report(found, settings, args.minutes)
        if sheet is None and not args.json:
            sheet = Path(tempfile.mkdtemp(prefix="mrcnn-fpn-"), "labels.jpg")
        if sheet:
            write_sheet(found, sheet)
    report["sheet"] = sheet and os.fspath(sheet)
    if args.json:
        print(json.dumps(report, indent=2, allow_nan=False))
    else:
        print(f"{report_text(report)}\n\nLabels drawn on images: {sheet}")
    if faults := faults or found.faults:
        raise DataError(f"Training would stop on this data. The first fault: {faults[0]}")


def _load(paths: list[str], val: str | None) -> tuple[Dataset, list[str]]:
    """Every image that opens, with `val` as the validation split, and the first fault if any."""
    from mrcnn_fpn.data.loading import load_dataset

    if val and os.path.abspath(val) in map(os.path.abspath, paths):
        raise ConfigError(f"--val names the training data itself: {val}.")
    paths = [*paths, val] if val else paths
    try:
        dataset, faults = load_dataset(paths), []
    except DataError as error:
        dataset, faults = load_dataset(paths, skip_bad=True), [str(error)]
    if val:
        given, infos = dataset.sources[-1], dataset.image_info
        kept = (i for i, m in enumerate(infos) if m["source"] == given or m["split"] != "val")
        dataset = dataset.subset(kept)
        for info in dataset.image_info:
            if info["source"] == given:
                info["split"] = "val"
    return dataset, faults
