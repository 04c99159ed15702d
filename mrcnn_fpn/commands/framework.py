"""Starting the framework without its noise."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def load_framework() -> None:
    """Import Keras and find the devices. TensorFlow logs as it does so, whatever its settings."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _without_stderr():
        from mrcnn_fpn.backend.devices import gpu_count

        gpu_count()


@contextmanager
def _without_stderr() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
