"""Type aliases. A tensor's class depends on the backend, so docstrings carry the shapes."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
# `numpy` or `keras.ops`: geometry that the loader and the graph share is written over either.
Namespace: TypeAlias = Any
