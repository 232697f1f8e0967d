"""Puts constants into a network, and notes those that do not survive being narrowed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from trtx._ir.types import BFLOAT16, FLOAT16, FLOAT32, Array, DType, largest
from trtx._net.tensorrt import to_trt, trt

if TYPE_CHECKING:
    from trtx._net.net import Net

_HALF = np.finfo(np.float16)
_SMALL = 64  # constants of up to this many elements are shared by value


def narrowed(net: "Net", value: Array, dtype: DType) -> Array:
    """The value in `dtype` and contiguous, kept for as long as the network lives."""
    if dtype == FLOAT16 == net.dtype and value.dtype != FLOAT16 and net.network.is_trial:
        peak = largest(value)
        if peak > float(_HALF.max) or 0 < peak < float(_HALF.smallest_normal):
            net.network.misfits.append(peak)
    with np.errstate(over="ignore"):
        if value.size <= _SMALL:
            array = np.array(value, dtype, order="C")
        elif net.network.is_trial:
            array = np.zeros(value.shape, dtype)  # nothing reads it, so it takes no memory
        else:
            array = np.require(value, dtype, ["C", "A"])
    net.network.arrays.append(array)
    return array


def as_weights(array: Array) -> Any:
    dtype = to_trt(array.dtype)
    return trt.Weights(dtype, array.ctypes.data, array.size) if array.size else trt.Weights(dtype)


def add_constant(net: "Net", value: Array, dtype: DType) -> Any:
    # bfloat16 weights cannot be read back, and uint8 ones are refused.
    stored = FLOAT32 if dtype in (BFLOAT16, np.dtype(np.uint8)) else dtype
    array = narrowed(net, value, stored)

    def add() -> Any:
        raw = net.layer(net.raw.add_constant(array.shape, as_weights(array)))
        return raw.to(dtype).raw

    return net.once((dtype, array.shape, array.tobytes()), add) if array.size <= _SMALL else add()
