"""The launches of counting.cu."""

import math

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch, is_float
from trtx_kernels._source import BLOCK, c_type, check_countable, instance, over, source, takes_any

_SOURCE = source("blocks.cu", "counting.cu")


def _to_lengths(call: KernelCall, x: Buffer, *, offset: int) -> list[Launch]:
    return [Launch(instance("to_lengths", x), [1], [math.prod(x.shape)], [x, call.count, np.int64(offset)])]


def _takes_floats(*bounds: TensorType) -> None:
    if not all(is_float(bound.dtype) and c_type(bound) for bound in bounds):
        raise Unsupported("it counts only in floats")


def _range(call: KernelCall, start: Buffer, end: Buffer, step: Buffer) -> list[Launch]:
    (out,) = call.outputs["Out"]
    check_countable(out)
    arguments = [start, end, step, out, call.count, call.status, np.int32(out.shape[0])]
    return [over(out.shape[0], instance("float_range", start, end, step, out), arguments)]


def _takes_repeats(x: TensorType, repeats: TensorType | None) -> None:
    if repeats is None or repeats.value is not None:
        raise Unsupported("its repeats are constant")
    takes_any(x, repeats)


def _repeat_interleave(call: KernelCall, x: Buffer, repeats: Buffer, *, dim: int) -> list[Launch]:
    (out,), axis = call.outputs["Out"], dim % len(x.shape)
    check_countable(out)
    size, stride = x.shape[axis], math.prod(repeats.shape) != 1
    ends, layout = Scratch(4 * size), [math.prod(x.shape[:axis]), size, math.prod(x.shape[axis + 1 :]), out.shape[axis]]
    adding = [repeats, ends, call.count, call.status, np.int32(size), np.int32(stride)]
    copying = [x, ends, call.count, out, *np.array(layout, np.int32)]
    return [
        Launch(instance("repeat_ends", repeats), [1], [BLOCK], adding),
        over(math.prod(out.shape), instance("repeat_slices", x, out), copying),
    ]


KERNELS = [
    Kernel("trtx_to_lengths", _SOURCE, takes_any, _to_lengths),
    Kernel("range", _SOURCE, _takes_floats, _range, checks=["the step must not be 0, and the length must be finite"]),
    Kernel(
        "repeat_interleave",
        _SOURCE,
        _takes_repeats,
        _repeat_interleave,
        checks=["the repeats must not be negative, and must add up to less than 2^31"],
    ),
]
