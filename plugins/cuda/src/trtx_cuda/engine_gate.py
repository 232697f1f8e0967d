"""Keeps every engine of a GPU from being queued while another thread captures one.

TensorRT-RTX 1.6 records one event of its own whenever it queues an engine, whichever the engine or the context. A
capture draws that event in, and CUDA crashes now and then if another thread records it before the capture has ended.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL_SECONDS = 0.01  # a thread that takes longer to queue an engine is probably compiling kernels


class BusyError(Exception):
    """Another thread is in an engine, and is likely to stay there for long."""


class EngineGate:
    """Take the engines' own locks first. A replay needs neither."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._entered: dict[int, float] = {}
        self._capturer: int | None = None

    @contextmanager
    def queueing(self) -> Iterator[None]:
        """Any number of threads may do so at once."""
        thread = threading.get_ident()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._capturer in (None, thread))
                self._entered[thread] = time.perf_counter()
            yield
        finally:
            with self._changed:
                self._entered.pop(thread, None)
                self._changed.notify_all()

    @contextmanager
    def capturing(self, *, insists: bool) -> Iterator[None]:
        """Unless it `insists`, this raises `BusyError` rather than wait for long."""
        thread = threading.get_ident()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._capturer is None)
                self._capturer = thread
                patience = min(self._entered.values(), default=0) + _USUAL_SECONDS - time.perf_counter()
                if not self._changed.wait_for(lambda: not self._entered, None if insists else patience):
                    raise BusyError
            yield
        finally:
            with self._changed:
                if self._capturer == thread:
                    self._capturer = None
                    self._changed.notify_all()
