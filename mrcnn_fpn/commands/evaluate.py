"""Score a model on labelled images: AP, precision and recall, and its errors by kind."""

import argparse
import json
import logging
from pathlib import Path

from mrcnn_fpn.commands.framework import load_framework
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a saved model")
    parser.add_argument("data", metavar="DATA", help="a folder or file of labelled images")
    parser.add_argument("--split", help="the part of DATA to use, such as val")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="write a page with charts and worst images"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="score at which to take precision, recall and errors (default: the model's own)",
    )
    parser.add_argument(
        "--max-detections",
        type=int,
        metavar="N",
        help="keep N detections for each image and class; COCO keeps 100 (default: all)",
    )
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    from mrcnn_fpn import evaluate, load_dataset
    from mrcnn_fpn.evaluation.metrics import check_threshold
    from mrcnn_fpn.evaluation.scorer import check_max_detections

    # Mistakes are caught before the framework loads.
    if args.report and (
        args.report.suffix.lower() not in (".html", ".htm") or args.report.is_dir()
    ):
        raise ConfigError(f"--report must name an .html file, not {args.report}.")
    if args.threshold is not None:
        check_threshold(args.threshold)
    check_max_detections(args.max_detections)
    settings = parse_settings(args)
    dataset = load_dataset(args.data, split=args.split)

    load_framework()
    from mrcnn_fpn import load_model

    model = load_model(args.model, **settings)
    metrics = evaluate(model, dataset, threshold=args.threshold, max_detections=args.max_detections)
    print(json.dumps(metrics.to_dict(), indent=2, allow_nan=False) if args.json else metrics)
    if args.report:
        from mrcnn_fpn.visualize.report import write_report

        subtitle = f"{args.model} on {args.data}" + (f" ({args.split})" if args.split else "")
        write_report(args.report, metrics, model, dataset, subtitle=subtitle)
        logging.getLogger("mrcnn_fpn").info("Wrote %s", args.report)
