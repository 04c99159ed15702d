"""What this machine offers, found without importing a framework."""

import os
import shutil
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def has_native_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulating it is slower than float32."""
    listing = Path("/proc/cpuinfo")
    flags = listing.read_text().split() if listing.exists() else []
    return "avx512_bf16" in flags or "amx_bf16" in flags


def processor_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def may_have_gpu() -> bool:
    """False when asking the framework, which takes seconds, is pointless."""
    return bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi") or find_spec("libtpu"))
