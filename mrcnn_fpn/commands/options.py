"""Options that several commands share."""

import argparse
import ast
from typing import Any

from mrcnn_fpn.errors import ConfigError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        dest="settings",
        help="override a setting, such as DETECTION_MIN_CONFIDENCE=0.9; may be repeated",
    )


def parse_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The checked values of `--set`. A value is a Python literal, or else text."""
    from mrcnn_fpn.settings.checks import RULES, check_setting, require_known

    settings = {}
    for pair in args.settings:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE; got {pair!r}.")
        require_known(name)
        value = _literal(text)
        if name in RULES and not RULES[name].accepts(value) and RULES[name].accepts(text):
            value = text
        check_setting(name, value)
        settings[name] = value
    return settings


def positive_number(text: str) -> float:
    value = _literal(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e9:
        raise argparse.ArgumentTypeError(f"expected a number above 0; got {text!r}")
    return value


def _literal(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
