"""The shape rules and the launches of complex.cu."""

import math

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Kernel, KernelCall, Launch
from trtx_kernels._source import c_type, check_countable, over, source

_SOURCE = source("complex.cu")


def _joined(x: TensorType) -> TensorType:
    if x.shape[-1:] != (2,):
        raise ValueError("the last axis must have the size 2")
    c_type(x)
    check_countable(x)
    return TensorType(np.complex64, x.shape[:-1])


def _parts(x: TensorType) -> TensorType:
    if x.dtype != np.complex64:
        raise Unsupported(f"it has no code for {x.dtype.name}")
    parts = TensorType(np.float32, [*x.shape, 2])
    check_countable(parts)
    return parts


def _join(call: KernelCall, x: Buffer) -> list[Launch]:
    (out,), total = call.outputs["Out"], math.prod(x.shape)
    return [over(total, f"copy_parts<{c_type(x)}, float>", [x, out, np.int32(total)])]


def _split(call: KernelCall, x: Buffer) -> list[Launch]:
    (out,), total = call.outputs["Out"], 2 * math.prod(x.shape)
    return [over(total, f"copy_parts<float, {c_type(out)}>", [x, out, np.int32(total)])]


KERNELS = [Kernel("as_complex", _SOURCE, _joined, _join), Kernel("as_real", _SOURCE, _parts, _split)]
