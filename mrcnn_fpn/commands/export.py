"""Write a model as one graph for TensorFlow, ONNX Runtime or OpenVINO, and check it."""

import argparse
from pathlib import Path

from mrcnn_fpn.commands.framework import load_framework
from mrcnn_fpn.commands.options import add_settings, parse_settings
from mrcnn_fpn.export import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a saved model")
    parser.add_argument("--format", choices=FORMATS, required=True)
    parser.add_argument(
        "--out", metavar="PATH", type=Path, required=True, help="a file for onnx; else a folder"
    )
    parser.add_argument(
        "--images",
        metavar="INPUT",
        nargs="+",
        default=[],
        help="images, folders or patterns to check the export on, and to calibrate int8 with",
    )
    parser.add_argument("--int8", action="store_true", help="for openvino; needs --images")
    parser.add_argument("--overwrite", action="store_true", help="replace an export at PATH")
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    settings = parse_settings(args)
    load_framework()
    from mrcnn_fpn import load_model

    agreement = load_model(args.model, **settings).export(
        args.out, args.format, images=args.images, int8=args.int8, overwrite=args.overwrite
    )
    print(f"Wrote {args.out}. In its check, {agreement}.")
