"""Keeps every engine of a GPU from being queued while another thread captures one.

TensorRT-RTX 1.6 records one event of its own whenever it queues an engine, whichever the engine or the context. A
capture draws that event in, and CUDA crashes now and then if another thread records it before the capture has ended.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_USUAL_SECONDS = 0.1  # a thread that takes longer to queue an engine is probably compiling kernels


class BusyError(Exception):
    """Another thread is in an engine, and is likely to stay there for long."""


class EngineGate:
    """Take the engines' own locks first. A replay needs neither.

    Only the bare lock is used in `with`, since Ctrl-C can break into a context manager that is written in Python.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._due: dict[int, float] = {}
        """When each thread that is queueing an engine should have done."""
        self._capturer: int | None = None

    def queue(self, work: Callable[[], T], *, compiles: bool) -> T:
        """Any number of threads may do so at once."""
        thread = threading.get_ident()
        try:
            with self._lock:
                self._changed.wait_for(lambda: self._capturer in (None, thread))
                self._due[thread] = time.perf_counter() + (0 if compiles else _USUAL_SECONDS)
            return work()
        finally:
            with self._lock:
                self._due.pop(thread, None)
                self._changed.notify_all()

    def capture(self, work: Callable[[], T], *, insists: bool) -> T:
        """Unless it `insists`, this raises `BusyError` rather than wait for kernels to be compiled."""
        thread = threading.get_ident()
        try:
            with self._lock:
                while not self._shut(thread):
                    if not insists:
                        raise BusyError
                    self._changed.wait_for(lambda: self._patience() > 0)
            return work()
        finally:
            with self._lock:
                if self._capturer == thread:
                    self._capturer = None
                    self._changed.notify_all()

    def _shut(self, thread: int) -> bool:
        """It stays open to others if those inside do not leave in time."""
        self._changed.wait_for(lambda: self._capturer in (None, thread))
        self._capturer = thread
        while self._due and self._patience() > 0:
            self._changed.wait(self._patience())
        if self._due:
            self._capturer = None
            self._changed.notify_all()
        return not self._due

    def _patience(self) -> float:
        return min(self._due.values(), default=math.inf) - time.perf_counter()
