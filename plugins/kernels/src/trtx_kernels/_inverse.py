"""The shape rule and the launch of inverse.cu."""

import math

import numpy as np

from trtx import TensorType
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx_kernels._source import BLOCK, instance, source, takes_any


def _infer(input: TensorType) -> TensorType:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise ValueError("the last two axes must have one size")
    takes_any(input, TensorType(input.dtype, [2, *input.shape[-2:]]))
    return TensorType(input.dtype, input.shape)


def _launches(call: KernelCall, input: Buffer) -> list[Launch]:
    (out,), count, size = call.outputs["Output"], math.prod(input.shape[:-2]), input.shape[-1]
    arguments = [input, out, Scratch(8 * count * (2 * size + 3) * size), call.status, np.int32(size)]
    return [Launch(instance("invert", input, out), [count], [min(32 * (size * size // 16 + 1), BLOCK // 2)], arguments)]


KERNEL = Kernel("inverse", source("inverse.cu"), _infer, _launches, checks=["a matrix is singular"])
