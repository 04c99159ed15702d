"""Everything that differs between TensorFlow and JAX. Importing this package loads Keras."""

import os
import sys
from importlib.util import find_spec

from mrcnn_fpn.errors import MissingPackageError
from mrcnn_fpn.hardware import lacks_avx512

_INSTALL = "Run `pip install --upgrade keras tensorflow` (or `keras jax`)."


def _load_keras() -> str:
    if "keras" not in sys.modules and not find_spec("tensorflow") and find_spec("jax"):
        os.environ.setdefault("KERAS_BACKEND", "jax")
    if "tensorflow" not in sys.modules and lacks_avx512():
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # Reusing tensors' memory halves the time of layers that would wait for fresh pages.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    try:
        import keras
    except ImportError as error:
        raise MissingPackageError(f"Keras could not start: {error}. {_INSTALL}") from error
    if int(keras.__version__.split(".")[0]) < 3:
        raise MissingPackageError(f"Keras 3 is needed; found {keras.__version__}. {_INSTALL}")
    name = keras.backend.backend()
    if name not in ("tensorflow", "jax"):
        raise MissingPackageError(
            f"The Keras backend is {name!r}; set KERAS_BACKEND to 'tensorflow' or 'jax'."
        )
    return name


NAME = _load_keras()
