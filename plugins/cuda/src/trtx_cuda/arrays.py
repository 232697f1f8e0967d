"""Arrays on the GPU, and how ours go out to other libraries: by DLPack or the CUDA array interface."""

import ctypes
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import Array
from trtx.ext import BFLOAT16
from trtx_cuda.backlog import Verdict, raise_earlier
from trtx_cuda.driver import Gpu, checked
from trtx_cuda.memory import as_bytes
from trtx_cuda.pools import Lease, Readers
from trtx_cuda.streams import CallerStream, Event

DL_CUDA = 2
_DL_CPU, _DL_BFLOAT = 1, 4
_UNORDERED = -1


class DeviceArray:
    """A contiguous array on the GPU. Hand it to `torch.from_dlpack` or `cupy.asarray`, or copy it with `numpy()`."""

    def __init__(self, gpu: Gpu, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> None:
        self.address, self.shape, self.dtype = address, shape, dtype
        self._gpu, self._owner = gpu, owner
        self._readers = owner.readers if isinstance(owner, Lease) else Readers()
        self.writable = True
        self.stream: CallerStream | None = None
        """The stream whose queued work fills it."""
        self.verdicts: Sequence[Verdict] = ()
        """The calls that it came from, and that were not waited for."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def filled_on(self, stream: CallerStream | None, verdicts: Sequence[Verdict] = ()) -> None:
        self.stream, self.verdicts = stream, verdicts
        if stream:
            self._readers.add(stream)

    def overlaps(self, other: "DeviceArray") -> bool:
        return max(self.address, other.address) < min(self.address + self.nbytes, other.address + other.nbytes)

    def numpy(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        with self._gpu:
            if self.stream:
                checked(bindings.cuStreamSynchronize(self.stream.handle))
            raise_earlier(self.verdicts)
            if array.size:
                pycuda.memcpy_dtoh(as_bytes(array), self.address)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A DeviceArray is on the GPU, so NumPy cannot have it without a copy.")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._readers.any_stream = True  # this protocol does not say where the consumer works
        address = self.address if self.nbytes else 0
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": None}
        return {**layout, "data": (address, False), "stream": self.stream and self.stream.handle, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DL_CUDA, self._gpu.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The capsule is of DLPack's first form, which a consumer takes whatever its `max_version`."""
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) == (_DL_CPU, 0):
            if copy is False:
                raise BufferError("A DeviceArray is on the GPU, so the CPU cannot have it without a copy.")
            host = self.numpy()
            return _capsule(host, host.ctypes.data, (_DL_CPU, 0))
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError(f"A DeviceArray is exported as it lies on GPU {device[1]}, or as a copy on the CPU.")
        if stream == _UNORDERED:
            self._readers.any_stream = True
        else:
            consumer = CallerStream(stream)
            self._readers.add(consumer)
            with self._gpu:
                if self.stream and self.stream.handle != consumer.handle:
                    Event().record(self.stream.handle).delay(consumer.handle)
        return _capsule(self, self.address, device)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype.name}{list(self.shape)} on GPU {self._gpu.index}>"


class _TensorHead(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _capsule(array: DeviceArray | Array, address: int, device: tuple[int, int]) -> Any:
    """NumPy makes one that keeps the array alive, without touching its data. cuda.core cannot export bfloat16."""
    typestr = "<u2" if array.dtype == BFLOAT16 else array.dtype.str
    interface = {"shape": array.shape, "typestr": typestr, "data": (address, False), "version": 3}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).__dlpack__()
    head = _TensorHead.from_address(_capsule_pointer(capsule, b"dltensor"))
    head.device[:] = device
    if array.dtype == BFLOAT16:
        head.code = _DL_BFLOAT
    return capsule
