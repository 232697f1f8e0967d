"""Takes in the arrays that other libraries hold on the GPU."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx_cuda.arrays import DL_CUDA, DeviceArray
from trtx_cuda.driver import Gpu, checked
from trtx_cuda.streams import CallerStream

_DL_MANAGED = 13
_REFUSALS = (BufferError, KeyError, RuntimeError, TypeError)


def adopt(gpu: Gpu, array: Any, stream: Any) -> DeviceArray | None:
    """A view of an array that is on a GPU, or None if it is not."""
    if isinstance(array, np.ndarray):
        return None
    if isinstance(array, DeviceArray):
        _check_place(gpu, array.__dlpack_device__()[1])
        return array
    interface: Mapping[str, Any] = {}
    try:
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (DL_CUDA, _DL_MANAGED):
            view = _from_dlpack(gpu, array, CallerStream(stream))
            with suppress(*_REFUSALS):  # only for its flags, which an array may lack in DLPack
                interface = getattr(array, "__cuda_array_interface__", {})
        elif interface := getattr(array, "__cuda_array_interface__", {}):
            view = _from_interface(gpu, array, interface, stream)
        else:
            return None
    except _REFUSALS as error:
        raise TrtxError(f"An array on the GPU cannot be taken: {error}") from error
    if interface.get("mask") is not None:
        raise TrtxError("An array on the GPU has a mask, which a model would ignore. Give it as a plain array.")
    if interface and interface["data"][1]:
        view.writable = False
    return view


def _from_dlpack(gpu: Gpu, array: Any, stream: CallerStream) -> DeviceArray:
    try:
        from cuda.core.utils import StridedMemoryView  # slow to import, and NumPy's users never need it
    except ImportError as error:
        raise TrtxError(f"An array on the GPU needs cuda.core ({error}). Run: pip install -U cuda-core") from error

    _check_place(gpu, array.__dlpack_device__()[1])
    with gpu:
        view = StridedMemoryView.from_dlpack(array, stream.handle)  # the producer orders its work before that stream's
    _check_contiguous(view.shape, view.strides)
    adopted = DeviceArray(gpu, view.ptr, view.shape, view.dtype, view)
    adopted.stream, adopted.writable = stream, not view.readonly
    return adopted


def _from_interface(gpu: Gpu, array: Any, interface: Mapping[str, Any], stream: Any) -> DeviceArray:
    """Read here, since cuda.core takes only the interface's third version."""
    shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), int(interface["data"][0] or 0)
    _check_contiguous(shape, [stride / dtype.itemsize for stride in interface.get("strides") or ()])
    if address:
        ordinal = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with gpu:
            _check_place(gpu, int(checked(bindings.cuPointerGetAttribute(ordinal, address))))
    adopted = DeviceArray(gpu, address, shape, dtype, array)
    adopted.stream = CallerStream(interface.get("stream") or stream)
    return adopted


def _check_place(gpu: Gpu, index: int) -> None:
    if index != gpu.index:
        raise TrtxError(f'An array is on GPU {index}, the model on GPU {gpu.index}. Move it, or use "cuda:{index}".')


def _check_contiguous(shape: tuple[int, ...], strides: Sequence[float] | None) -> None:
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if strides and 0 not in shape and any(n > 1 and a != b for n, a, b in zip(shape, strides, dense, strict=True)):
        raise TrtxError(
            "An array on the GPU is strided or in Fortran order. Make it contiguous first, "
            "with tensor.contiguous() or cupy.ascontiguousarray(array)."
        )
