import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference outputs beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def tiny_config():
    """Makes configs of the demo's small network, with keywords on top."""
    from mrcnn_fpn import Config
    from mrcnn_fpn.commands.demo import SETTINGS

    return lambda **settings: Config(**{**SETTINGS, "PRECISION": "float32", **settings})


@pytest.fixture(scope="session")
def shapes_file():
    """The model that `mrcnn-fpn demo` trains, in the first version of the file format."""
    return Path(__file__).parent / "stored" / "format1.safetensors"


@pytest.fixture(scope="session")
def shapes_model(shapes_file):
    """Tests must not change it."""
    from mrcnn_fpn import load_model

    return load_model(shapes_file, PRECISION="float32")


@pytest.fixture(params=["own kernels", "xla"])
def compiled(request):
    """Runs `function(*arrays)` as the package would, with and without XLA; gives arrays back."""
    from mrcnn_fpn import backend
    from mrcnn_fpn.backend.compiling import Compiled

    if backend.NAME == "jax" and request.param != "xla":
        pytest.skip("JAX always compiles with XLA")

    def run(function, *arrays):
        def by_name(inputs):
            return {f"out{i}": v for i, v in enumerate(function(*(inputs[k] for k in names)))}

        names = [f"in{i}" for i in range(len(arrays))]
        graph = Compiled(by_name, xla=request.param == "xla", varying={})
        outputs = graph(dict(zip(names, arrays, strict=True)))
        return [np.asarray(outputs[f"out{i}"]) for i in range(len(outputs))]

    return run


@pytest.fixture(scope="session")
def python():
    """Runs the interpreter with arguments in a new process; keywords are environment variables."""

    def run(*arguments, cwd=None, **variables):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **variables}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=600
        )

    return run
