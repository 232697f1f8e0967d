"""The shape rules and the launches of fourier.cu."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import TensorType
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx_kernels._source import instance, over, source, takes_any

_SOURCE = source("fourier.cu")
_LARGEST_RADIX = 8  # but for a prime above it


def _resized(x: TensorType, axes: Sequence[int], size: int, *others: TensorType) -> TensorType:
    """With another size along the last of the axes."""
    if any(other.shape != x.shape for other in others):
        raise ValueError("Real and Imag must have one shape")
    if size < 1 or not all(x.shape[axis] for axis in axes):
        raise ValueError("the axis is empty")
    shape = list(x.shape)
    shape[axes[-1]] = size
    takes_any(x, result := TensorType(x.dtype, shape))
    return result


def _c2c_types(real: TensorType, imag: TensorType, *, axes: Sequence[int]) -> tuple[TensorType, ...]:
    return (_resized(real, axes, real.shape[axes[-1]], imag),) * 2


def _r2c_types(x: TensorType, *, axes: Sequence[int], onesided: bool) -> tuple[TensorType, ...]:
    length = x.shape[axes[-1]]
    return (_resized(x, axes, length // 2 + 1 if onesided else length),) * 2


def _c2r_type(real: TensorType, imag: TensorType, *, axes: Sequence[int], last_dim_size: int) -> TensorType:
    bins = real.shape[axes[-1]]
    if last_dim_size >= 2 * bins:
        raise ValueError("the last axis must have at least half of the result's elements, and one more")
    return _resized(real, axes, last_dim_size or 2 * (bins - 1), imag)


def _radices(length: int) -> list[int]:
    radices = []
    while length > 1:
        trials = [*range(_LARGEST_RADIX, 1, -1), *range(_LARGEST_RADIX + 1, math.isqrt(length) + 1), length]
        radices.append(next(radix for radix in trials if length % radix == 0))
        length //= radices[-1]
    return radices


def _launches(
    call: KernelCall,
    real: Buffer,
    imag: Buffer | None = None,
    *,
    axes: Sequence[int],
    normalization: str,
    forward: bool,
) -> list[Launch]:
    mirrored, last = "Out" in call.outputs, axes[-1]
    parts = [call.outputs.get(slot, [None])[0] for slot in ("Out" if mirrored else "Real", "Imag")]
    out = next(filter(None, parts))
    shape = out.shape if mirrored else real.shape
    total, count = math.prod(shape), math.prod(shape[axis] for axis in axes)
    current, spare = Scratch(8 * total), Scratch(8 * total)

    def along(axis: int, threads: int, *more: int) -> list[Any]:
        return list(np.array([threads, shape[axis], math.prod(shape[axis % len(shape) + 1 :]), *more], np.int32))

    sizes = along(last, total, real.shape[last], mirrored)
    launches = [over(total, instance("load_signal", real, imag or real), [real, imag, current, *sizes])]
    for axis in axes:
        done = 1
        for radix in _radices(shape[axis]):
            sizes = along(axis, total, done, radix)
            launches.append(over(total, "combine", [current, spare, *sizes, np.float32(-1 if forward else 1)]))
            current, spare, done = spare, current, done * radix
    scale = {"backward": 1 if forward else 1 / count, "forward": 1 / count if forward else 1, "ortho": count**-0.5}
    function, kept = instance("store_signal", *(part or out for part in parts)), math.prod(out.shape)
    arguments = [current, *parts, *along(last, kept, out.shape[last]), np.float32(scale[normalization])]
    return [*launches, over(kept, function, arguments)]


KERNELS = [
    Kernel("fft_c2c", _SOURCE, _c2c_types, _launches),
    Kernel("fft_r2c", _SOURCE, _r2c_types, _launches),
    Kernel("fft_c2r", _SOURCE, _c2r_type, _launches),
]
