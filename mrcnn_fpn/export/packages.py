"""Importing the optional packages that export needs."""

import sys
from importlib import import_module
from typing import Any

from mrcnn_fpn.errors import MissingPackageError

_TELEMETRY = "openvino_telemetry"


def require(name: str, extra: str) -> Any:
    """The module. OpenVINO and NNCF report their use over the network unless this is hidden."""
    hidden = sys.modules.setdefault(_TELEMETRY, None) is None  # type: ignore[arg-type]
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingPackageError(
            f"This needs {name}: install mrcnn_fpn's {extra} extra, as in "
            f'`pip install ".[{extra}]"`. ({error})'
        ) from error
    finally:
        if hidden:
            del sys.modules[_TELEMETRY]
