"""Streams, ours and the caller's, and the events that order them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx_cuda.driver import Gpu, Handle, checked

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2  # another stream on each thread
_HANDLE_ATTRIBUTES = ("cuda_stream", "ptr", "handle")


class Event(Handle):
    """The end of the work that was queued when it was last recorded."""

    def __init__(self) -> None:
        created = bindings.cuEventCreate(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        super().__init__(checked(created), bindings.cuEventDestroy)

    def record(self, stream: int) -> "Event":
        checked(bindings.cuEventRecord(self.raw, stream))
        return self

    def delay(self, stream: int) -> None:
        """Make the stream's later work wait for it."""
        checked(bindings.cuStreamWaitEvent(stream, self.raw, 0))

    def has_passed(self) -> bool:
        return _has_ended(bindings.cuEventQuery(self.raw))

    def wait(self) -> None:
        checked(bindings.cuEventSynchronize(self.raw))


class Stream:
    """A stream of our own, in the green context or the primary one. The legacy stream does not wait for it."""

    def __init__(self, gpu: Gpu, *, green: bool = True) -> None:
        self.gpu, self.is_green = gpu, green and bool(gpu.green_context)
        self.context: Any = gpu.green_context if self.is_green else gpu.context.handle
        self._helpers: list[Stream] = []
        self._inner: Stream | None = None
        self.captured: list[Any] | None = None
        """While it is capturing, the graphs of the conditional nodes so far."""
        self._twin: Stream | None = None
        self._turns: Event | None = None
        with gpu.green_lock:
            checked(bindings.cuCtxPushCurrent(self.context))
            try:
                self.raw = pycuda.Stream(int(bindings.CUstream_flags.CU_STREAM_NON_BLOCKING))
            finally:
                bindings.cuCtxPopCurrent()
        self.handle: int = self.raw.handle

    def helpers(self, count: int) -> list[int]:
        """The handles of further streams of the same context, for work that forks off this one."""
        self._helpers += [Stream(self.gpu, green=self.is_green) for _ in range(count - len(self._helpers))]
        return [helper.handle for helper in self._helpers[:count]]

    def inner(self) -> "Stream":
        """For capturing the body of a conditional node, while this one captures what lies around it."""
        self._inner = self._inner or Stream(self.gpu, green=self.is_green)
        return self._inner

    def within(self, *, green: bool) -> "Stream":
        """Itself, or its twin in the other context."""
        if green == self.is_green:
            return self
        self._twin = self._twin or Stream(self.gpu, green=green)
        return self._twin

    def is_done(self) -> bool:
        return _has_ended(bindings.cuStreamQuery(self.handle))

    @contextmanager
    def uncaptured(self) -> Iterator["Stream"]:
        """A stream of the primary context, whose work takes this one's place in its order.

        On a green context's stream, TensorRT-RTX takes about 100 µs longer to launch each convolution.
        """
        if not self.is_green:
            yield self
            return
        plain = self.within(green=False)
        event = self._turns = self._turns or Event()
        event.record(self.handle).delay(plain.handle)
        try:
            yield plain
        finally:
            event.record(plain.handle).delay(self.handle)

    def close(self) -> None:
        """PyCUDA destroys a stream only while the GPU is current, so this is not left to the garbage collector."""
        self._helpers.clear()
        self._twin = self._inner = None
        del self.raw


class CallerStream:
    """A stream of any library, or its handle. This keeps the stream's object alive."""

    def __init__(self, stream: Any) -> None:
        self._handle, self._stream = _handle(stream), stream
        self._thread = threading.current_thread() if self._handle == PER_THREAD_STREAM else None

    @property
    def handle(self) -> int:
        """Another thread's own stream has no name here. The legacy stream stands in, since it waits for that one."""
        return LEGACY_STREAM if self._thread and self._thread is not threading.current_thread() else self._handle

    def is_alive(self) -> bool:
        """Whether the handle surely still names the stream. A bare handle's stream may have been destroyed."""
        if self.handle in (LEGACY_STREAM, PER_THREAD_STREAM):
            return self.handle == LEGACY_STREAM
        try:
            is_object = any(hasattr(self._stream, name) for name in ("__cuda_stream__", *_HANDLE_ATTRIBUTES))
            return is_object and _handle(self._stream) == self.handle
        except (TrtxError, RuntimeError):  # it was closed
            return False


def _has_ended(result: tuple[Any, ...]) -> bool:
    if result[0] == bindings.CUresult.CUDA_ERROR_NOT_READY:
        return False
    checked(result)
    return True


def _handle(stream: Any) -> int:
    """The null stream is given as the legacy one, as DLPack wants."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1]) or LEGACY_STREAM
    handle = next((getattr(stream, name) for name in _HANDLE_ATTRIBUTES if hasattr(stream, name)), stream)
    try:
        return int(handle or 0) or LEGACY_STREAM
    except (TypeError, ValueError):
        raise TrtxError(f"stream must be a CUDA stream or its handle, not {stream!r}.") from None
