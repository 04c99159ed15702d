"""What this machine offers, found without importing a framework."""

import os
import platform
import shutil
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np


@cache
def has_native_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulating it is slower than float32."""
    listing = Path("/proc/cpuinfo")
    flags = listing.read_text().split() if listing.exists() else []
    return "avx512_bf16" in flags or "amx_bf16" in flags


@cache
def lacks_avx512() -> bool:
    """Whether this is an x86 processor without AVX-512, as most laptops' are.

    TensorFlow turns oneDNN on for some of these, though its float32 convolution of a single image
    then falls back to reference code, hundreds of times slower than TensorFlow's own.
    """
    found = np.show_config(mode="dicts")["SIMD Extensions"]
    names = " ".join([*found.get("baseline", ()), *found.get("found", ())])
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and "AVX512" not in names and "X86_V4" not in names


def processor_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def may_have_gpu() -> bool:
    """False when asking the framework, which takes seconds, is pointless."""
    return bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi") or find_spec("libtpu"))
