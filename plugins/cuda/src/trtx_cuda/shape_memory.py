"""Watches the host memory that TensorRT-RTX keeps for every shape that an engine has met."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from trtx import TrtxError

_VARIABLE = "TRTX_SHAPE_MEMORY_BYTES"
_SHARE_OF_HOST = 5


class ShapeMemory:
    """Memory that was freed stays with the process, so growth shows only once. From then on, shapes are counted."""

    def __init__(self) -> None:
        text = os.environ.get(_VARIABLE, str(psutil.virtual_memory().total // _SHARE_OF_HOST))
        if not text.isdecimal():
            raise TrtxError(f"{_VARIABLE} must be a whole number, not {text!r}.")
        self._limit = int(text)
        self._nbytes = self._shapes = 0
        self._most_shapes = math.inf

    @contextmanager
    def new_shape(self) -> Iterator[None]:
        before = psutil.Process().memory_info().rss
        yield
        self._nbytes += psutil.Process().memory_info().rss - before
        self._shapes += 1
        if self._nbytes > self._limit:
            self._most_shapes = min(self._most_shapes, self._shapes)

    @property
    def full(self) -> bool:
        return self._shapes >= self._most_shapes

    def clear(self) -> None:
        self._nbytes = self._shapes = 0
