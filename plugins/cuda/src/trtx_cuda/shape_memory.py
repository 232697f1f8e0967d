"""Watches the host memory that TensorRT-RTX keeps for every shape that an engine has met."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from trtx.ext import parse_bytes

_SHARE_OF_HOST = 5
_FEWEST_SHAPES = 16  # so that no model forgets at every call, as when another thread took the memory


class ShapeMemory:
    """Growth can hide in memory that the process freed earlier, so once it has met the limit, shapes are counted."""

    def __init__(self) -> None:
        default = psutil.virtual_memory().total // _SHARE_OF_HOST
        self._limit = parse_bytes(os.environ.get("TRTX_SHAPE_MEMORY") or default, "TRTX_SHAPE_MEMORY")
        self._nbytes = self._shapes = 0
        self._most_shapes = math.inf

    @contextmanager
    def new_shape(self, *, counted: bool = False) -> Iterator[None]:
        """Around a stage's first run at a shape. A call has one shape, which an earlier stage may have `counted`."""
        before = psutil.Process().memory_info().rss
        yield
        self._nbytes += psutil.Process().memory_info().rss - before
        self._shapes += not counted
        if self._nbytes > self._limit:
            self._most_shapes = min(self._most_shapes, max(self._shapes, _FEWEST_SHAPES))

    @property
    def full(self) -> bool:
        return self._shapes > self._most_shapes

    def clear(self) -> None:
        """After the engines have forgotten their shapes."""
        self._nbytes = self._shapes = 0
        if platform.libc_ver()[0] == "glibc":  # it keeps freed pages, and reuses them so badly that the process grows
            ctypes.CDLL(None).malloc_trim(0)
