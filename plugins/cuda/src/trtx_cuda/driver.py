"""The CUDA driver: PyCUDA in each GPU's primary context, which PyTorch and CuPy share, and cuda-bindings beside it."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx_cuda import forking
from trtx_cuda.engine_gate import EngineGate


class Gpu:
    """A context manager that makes the GPU current. PyCUDA aborts the process if one is still pushed at exit."""

    def __init__(self, index: int) -> None:
        self.index = index
        try:
            pycuda.init()
            device = pycuda.Device(index)
            # Unlike PyCUDA, this lets other threads run while the driver makes the context.
            bindings.cuDevicePrimaryCtxRetain(checked(bindings.cuDeviceGet(index)))
            self.context = device.retain_primary_context()
        except pycuda.Error as error:
            raise TrtxError(f"GPU {index} cannot be opened: {error}. Check nvidia-smi.") from error
        self.capability: tuple[int, int] = device.compute_capability()
        self.multiprocessors: int = device.get_attribute(pycuda.device_attribute.MULTIPROCESSOR_COUNT)
        self.description = f"{device.name()} (sm_{self.capability[0]}{self.capability[1]})"
        with self:
            self.green_context = _green_context(index)
            """It shares the primary context's memory and kernels, and holds the streams that are safe to capture."""
        self.green_lock = threading.Lock()
        """A green context may be current on only one thread at a time."""
        self.engine_gate = EngineGate()
        self.kept: dict[str, Any] = {}
        """What closed models have left for later ones, oldest first."""
        self.tried: dict[str, bytes] = {}
        """The machine code of the sources that a stopwatch has timed, until that is closed."""
        self.finalize(self, self.kept.clear)  # at exit, after the models, while CUDA is still there

    def finalize(self, holder: object, release: Callable[..., object], *arguments: object) -> Any:
        """As `weakref.finalize`, but with this GPU current, and never in a forked child."""
        forking.protect(holder)
        return weakref.finalize(holder, self._release, release, arguments)

    def _release(self, release: Callable[..., object], arguments: tuple[object, ...]) -> None:
        if not forking.inherited:
            with self:
                release(*arguments)

    def __enter__(self) -> None:
        if forking.inherited:
            forking.refuse_child()
        self.context.push()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pycuda.Context.pop()
        if error is None:
            return
        if isinstance(error, pycuda.MemoryError):
            raise TrtxError(
                f"{self.description} is out of memory ({error}). Free some, or use smaller shapes or fp16."
            ) from error
        if isinstance(error, pycuda.Error):
            raise TrtxError(f"CUDA failed on {self.description}: {error}") from error


def _green_context(index: int) -> Any:
    """One over all of the GPU's multiprocessors, or None where the driver gives none."""
    try:
        device = checked(bindings.cuDeviceGet(index))
        resource = checked(bindings.cuDeviceGetDevResource(device, bindings.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
        description = checked(bindings.cuDevResourceGenerateDesc([resource], 1))
        flags = bindings.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
        return checked(bindings.cuCtxFromGreenCtx(checked(bindings.cuGreenCtxCreate(description, device, flags))))
    except TrtxError:
        return None


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    if result[0]:
        raise TrtxError(f"CUDA failed: {result[0].name}")
    return result[-1]


class Handle:
    """An object of cuda-bindings that any thread may destroy, with no context current."""

    def __init__(self, raw: Any, destroy: Callable[[Any], object]) -> None:
        self.raw, self._destroy = raw, destroy

    def __del__(self, process: Any = forking) -> None:  # bound early, for the interpreter's exit
        if not process.inherited and hasattr(self, "raw"):
            self._destroy(self.raw)
