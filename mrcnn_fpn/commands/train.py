"""Train a model on labelled images, or resume the run in the output folder."""

import argparse
from pathlib import Path

from mrcnn_fpn.commands.options import add_settings, parse_settings, positive_number
from mrcnn_fpn.messages import log
from mrcnn_fpn.settings.systems import SYSTEMS

MODELS = tuple(SYSTEMS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", nargs="+", help="folders or files of labelled images"
    )
    parser.add_argument("--val", metavar="DATA", help="default: DATA's own split, or a tenth of it")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the run's folder")
    parser.add_argument("--model", choices=MODELS, default=MODELS[0], help="default: %(default)s")
    parser.add_argument(
        "--backbone", metavar="B", help="such as resnet50; default: to suit the time"
    )
    parser.add_argument(
        "--weights", metavar="W", help="where to start: imagenet (default), coco, none, or a file"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--minutes", metavar="M", type=positive_number, help="for the whole command (default: 10)"
    )
    length.add_argument(
        "--epochs", metavar="E", type=positive_number, help="passes over the images"
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave out unreadable images")
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    from mrcnn_fpn import Config
    from mrcnn_fpn.commands.framework import load_framework
    from mrcnn_fpn.data.loading import load_dataset, load_splits

    settings = parse_settings(args)
    if args.backbone:
        settings["BACKBONE"] = args.backbone
    if args.weights:
        settings["WEIGHTS"] = None if args.weights.lower() == "none" else args.weights
    train, val = load_splits(args.data, skip_bad=args.skip_bad)
    if args.val:
        val = load_dataset(args.val, skip_bad=args.skip_bad)
    config = Config.from_dataset(train, minutes=args.minutes, **settings)
    log.info("%r", train)
    for reason in dict.fromkeys(config.reasons.values()):
        names = [name for name, why in config.reasons.items() if why == reason]
        log.info("  %s  # %s", " ".join(f"{n}={getattr(config, n)}" for n in names), reason)

    load_framework()
    import mrcnn_fpn

    model = getattr(mrcnn_fpn, args.model)(config=config, model_dir=args.out)
    model.train(train, val, epochs=args.epochs, minutes=args.minutes, started=args.started)
    log.info("The model is in %s", args.out / "model.safetensors")
