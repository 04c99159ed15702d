"""What the package tells its user. Silence or redirect it through the "mrcnn_fpn" logger."""

import logging
import sys
from collections.abc import Sequence


class _Fallback(logging.Handler):
    """Prints to standard error, until the program sets up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(record.getMessage(), file=sys.stderr, flush=True)


log = logging.getLogger("mrcnn_fpn")
log.addHandler(_Fallback())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def some(names: Sequence[str], limit: int = 8) -> str:
    """A list for a message, cut short if it is long."""
    listed = ", ".join(names[:limit])
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"
