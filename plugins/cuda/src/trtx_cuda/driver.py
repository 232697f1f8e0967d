"""The CUDA driver: PyCUDA in each GPU's primary context, which PyTorch and CuPy share, and cuda-bindings beside it."""

import functools
import weakref
from typing import Any

import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import TrtxError

LEGACY_STREAM = 1


class Gpu:
    """A context manager that makes the GPU current. PyCUDA aborts the process if one is still pushed at exit."""

    def __init__(self, index: int) -> None:
        self.index = index
        try:
            pycuda.init()
            device = pycuda.Device(index)
            self._context = device.retain_primary_context()
        except pycuda.Error as error:
            raise TrtxError(f"GPU {index} cannot be opened: {error}. Check nvidia-smi.") from error
        self.capability: tuple[int, int] = device.compute_capability()
        self.multiprocessors: int = device.get_attribute(pycuda.device_attribute.MULTIPROCESSOR_COUNT)
        self.description = f"{device.name()} (sm_{self.capability[0]}{self.capability[1]})"
        self.kept: dict[str, Any] = {}
        """What closed models have left for later ones, oldest first."""
        weakref.finalize(self, self._drop_kept)  # at exit, after the models, while CUDA is still there

    def _drop_kept(self) -> None:
        with self:
            self.kept.clear()

    def __enter__(self) -> None:
        self._context.push()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pycuda.Context.pop()
        if isinstance(error, pycuda.MemoryError):
            raise TrtxError(
                f"{self.description} is out of memory ({error}). Free some, or use smaller shapes or fp16."
            ) from error
        if isinstance(error, pycuda.Error):
            raise TrtxError(f"CUDA failed on {self.description}: {error}") from error


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    if result[0]:
        raise TrtxError(f"CUDA failed: {result[0].name}")
    return result[-1]


def stream_handle(stream: Any) -> int:
    """The handle of a stream of any library. The null stream is given as the legacy one, as DLPack wants."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1]) or LEGACY_STREAM
    handle = next((getattr(stream, name) for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name)), stream)
    try:
        return int(handle or 0) or LEGACY_STREAM
    except (TypeError, ValueError):
        raise TrtxError(f"stream must be a CUDA stream or its handle, not {stream!r}.") from None


class Stream:
    """A model's own stream. All its work runs here, in order, so that calls can share scratch memory."""

    def __init__(self) -> None:
        self.raw = pycuda.Stream(int(bindings.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.handle: int = self.raw.handle
        self._event = checked(bindings.cuEventCreate(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def wait_for(self, other: int) -> None:
        checked(bindings.cuEventRecord(self._event, other))
        checked(bindings.cuStreamWaitEvent(self.handle, self._event, 0))

    def hand_over(self, other: int) -> None:
        checked(bindings.cuEventRecord(self._event, self.handle))
        checked(bindings.cuStreamWaitEvent(other, self._event, 0))

    def close(self) -> None:
        bindings.cuEventDestroy(self._event)
        del self.raw
