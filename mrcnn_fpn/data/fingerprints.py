"""Digests of a dataset's content that do not depend on where it is stored."""

import os
import zlib
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from mrcnn_fpn.data.instances import Instances

_CHUNK = 1 << 16
_IMAGE_CHUNKS = 16


def file_digest(path: str, whole: bool = False) -> int:
    """Checksum of a file; unless `whole`, of at most a megabyte spread evenly through it."""
    size = os.path.getsize(path)
    step = _CHUNK if whole else max(_CHUNK, size // _IMAGE_CHUNKS + 1)
    digest = size & 0xFFFFFFFF
    with open(path, "rb") as stream:
        for start in range(0, size, step):
            stream.seek(start)
            digest = zlib.crc32(stream.read(_CHUNK), digest)
    return digest


def numbers_digest(value: Any, digest: int = 0) -> int:
    """Checksum of the numbers in nested containers. Text is skipped: it may hold paths."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return zlib.crc32(np.ascontiguousarray(value).tobytes(), digest)
    if isinstance(value, Number):
        return zlib.crc32(f"{value},".encode(), digest)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            digest = numbers_digest(item, digest)
    return digest


def instances_digest(instances: Instances) -> int:
    pixels = [mask.pixels for mask in instances.masks if mask is not None]
    return numbers_digest([instances.boxes, instances.class_ids, instances.crowd, pixels])
