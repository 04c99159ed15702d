"""PyTorch's `.pth` files, zip and legacy, read without PyTorch and without running anything.

The unpickler knows a handful of names, and each stands for a plain record. Arrays are made
afterwards, from checked numbers, so a file never gets hold of one.
"""

import math
import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mrcnn_fpn.errors import WeightsError

ZIP_START, PICKLE_START = b"PK\x03\x04", b"\x80"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": "<u2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
# Where a training checkpoint holds several sets of weights, these come first.
_USUAL_KEYS = ("model", "state_dict", "model_state_dict")
_MOST_NESTING = 4
# PyTorch does not compress, and weights that were zipped again shrink by far less than this.
_MOST_COMPRESSION = 20

State = dict[str, np.ndarray]


class _Storage(NamedTuple):
    kind: str
    key: str
    elements: int

    @property
    def size(self) -> int:
        return self.elements * np.dtype(_DTYPES[self.kind]).itemsize


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], name: Path) -> None:
        super().__init__(file)
        self._name = name
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        # The functions are made anew, as a pickle can set attributes on what it is given.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", kind if kind in _DTYPES:
                return kind
        raise WeightsError(
            f"{self._name} holds more than tensors: it names {f'{module}.{name}'[:100]!r}, and "
            "loading that could run code. If you trust the file, open it in PyTorch and save the "
            "weights alone, with torch.save(model.state_dict(), path)."
        )

    def persistent_load(self, pid: Any) -> _Storage:
        tag, kind, key, _device, elements, *view = pid
        if tag != "storage" or kind not in _DTYPES or any(view) or not _are_counts(elements):
            raise ValueError("a storage is described wrongly")
        return self.storages.setdefault(key, _Storage(kind, key, elements))


def read_state_dict(path: Path, is_wanted: Callable[[str], bool]) -> State:
    """The tensors of the first dict in the file, however nested, with a key that `is_wanted`.

    Without such a dict, the tensors at the top level.
    """
    try:
        with path.open("rb") as file:
            opener = _zipped if file.peek(4).startswith(ZIP_START) else _legacy
            with opener(file, path) as (content, read):
                values = cache(lambda storage: _values(storage, read(storage)))
                tensors = _find(content, is_wanted)
                return {key: _array(t, values(t.storage)) for key, t in tensors.items()}
    except (WeightsError, PermissionError):
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        cause = str(error)[:200] or type(error).__name__
        raise WeightsError(f"{path} is cut short, damaged or not a weights file: {cause}") from None


@contextmanager
def _zipped(file: IO[bytes], path: Path) -> Iterator[tuple[Any, Callable[[_Storage], bytes]]]:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        index = next((name for name in names if name.endswith("/data.pkl")), None)
        if index is None:
            raise WeightsError(f"{path} is a zip archive, but not one that torch.save wrote.")
        if sum(m.file_size for m in archive.infolist()) > _MOST_COMPRESSION * path.stat().st_size:
            raise ValueError(f"it would unpack to over {_MOST_COMPRESSION} times its size")
        root = index.removesuffix("data.pkl")
        if f"{root}byteorder" in names and archive.read(f"{root}byteorder") != b"little":
            raise WeightsError(f"{path} is big-endian. Load and save it on a usual machine.")
        with archive.open(index) as pickled:
            content = _Unpickler(pickled, path).load()
        yield content, lambda storage: archive.read(f"{root}data/{storage.key}")


@contextmanager
def _legacy(file: IO[bytes], path: Path) -> Iterator[tuple[Any, Callable[[_Storage], bytes]]]:
    """Five pickles in a row; then each storage's count of elements and its bytes."""
    if _Unpickler(file, path).load() != _LEGACY_MAGIC:
        raise WeightsError(f"{path} is a pickle, but not one that torch.save wrote.")
    _version, _system = (_Unpickler(file, path).load() for _ in range(2))
    unpickler = _Unpickler(file, path)
    content, order = unpickler.load(), _Unpickler(file, path).load()
    starts, end = {}, file.tell()
    for key in order:
        starts[key] = end + 8
        end = starts[key] + unpickler.storages[key].size
    if end > (size := os.fstat(file.fileno()).st_size):
        raise ValueError(f"it has {size:,} of {end:,} bytes")

    def read(storage: _Storage) -> bytes:
        file.seek(starts[storage.key])
        return file.read(storage.size)

    yield content, read


def _find(content: Any, is_wanted: Callable[[str], bool]) -> dict[str, _Tensor]:
    def tensors_of(holder: dict[Any, Any]) -> dict[str, _Tensor]:
        return {k: v for k, v in holder.items() if isinstance(k, str) and isinstance(v, _Tensor)}

    if not isinstance(content, dict):
        return {}
    level = [content]
    for _ in range(_MOST_NESTING):
        for holder in level:
            if any(map(is_wanted, tensors := tensors_of(holder))):
                return tensors
        inner = (h[key] for h in level for key in sorted(h, key=lambda k: k not in _USUAL_KEYS))
        level = list({id(value): value for value in inner if isinstance(value, dict)}.values())
    return tensors_of(content)


def _values(storage: _Storage, data: bytes) -> np.ndarray:
    values = np.frombuffer(data, _DTYPES[storage.kind], storage.elements)
    if storage.kind == "BFloat16Storage":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values


def _array(tensor: _Tensor, values: np.ndarray) -> np.ndarray:
    _, offset, shape, strides = tensor
    if not _are_counts(offset, *shape, *strides):
        raise ValueError("a tensor is described wrongly")
    last = offset + sum((side - 1) * step for side, step in zip(shape, strides, strict=True))
    count: int = math.prod(shape)
    if count > len(values) or (count and last >= len(values)):
        raise ValueError("a tensor reaches beyond its storage")
    steps = [step * values.itemsize for step in strides]
    return np.lib.stride_tricks.as_strided(values[offset:], shape, steps, writeable=False)


def _are_counts(*numbers: Any) -> bool:
    return all(type(number) is int and number >= 0 for number in numbers)
