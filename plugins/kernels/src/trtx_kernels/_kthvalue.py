"""The shape rule and the launch of kthvalue.cu."""

import math

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Kernel, KernelCall, Launch
from trtx_kernels._source import BLOCK, instance, source, takes_any


def _infer(x: TensorType, *, k: int, axis: int, keepdim: bool) -> tuple[TensorType, TensorType]:
    takes_any(x)
    if not x.ndim:
        raise Unsupported("it takes no 0-d tensor")
    if not 1 <= k <= x.shape[axis]:
        raise ValueError(f"k must be from 1 to the size of the axis ({x.shape[axis]}), not {k}")
    shape = [*x.shape[:axis], *[1] * keepdim, *x.shape[axis % x.ndim + 1 :]]
    return TensorType(x.dtype, shape), TensorType(np.int64, shape)


def _launches(call: KernelCall, x: Buffer, *, k: int, axis: int) -> list[Launch]:
    (out,), (indices,) = (call.outputs.get(slot, [None]) for slot in ("Out", "Indices"))
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis % len(x.shape) + 1 :])
    arguments = [x, out, indices, *np.array([x.shape[axis], inner, k], np.int32)]
    return [Launch(instance("kth_smallest", x, out or x), [outer * inner], [BLOCK], arguments)]


KERNEL = Kernel("kthvalue", source("blocks.cu", "kthvalue.cu"), _infer, _launches)
