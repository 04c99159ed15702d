"""The `mrcnn-fpn` command."""

import argparse
import io
import sys
import time
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from mrcnn_fpn import __version__
from mrcnn_fpn.errors import UserError
from mrcnn_fpn.messages import log

COMMANDS = ("demo", "check", "train", "evaluate", "detect", "export")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    parser = _Parser(prog="mrcnn-fpn", description="Find and outline objects with Mask R-CNN.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"mrcnn_fpn.commands.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run, started=started)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale lacks.

    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return args.run(args) or 0
        except (UserError, OSError) as error:
            print(f"mrcnn-fpn: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("mrcnn-fpn: interrupted. Run the same command to go on.", file=sys.stderr)
            return 130


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    log.warning("warning: %s", message)
