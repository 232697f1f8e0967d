"""Pooling as layers: a reduction or TensorRT's own pooling where that equals Paddle's, and else gathers."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trtx import Net, Tensor, trt
from trtx.ext import is_rtx
from trtx_image._sizes import along, clamp
from trtx_image._windows import Bounds, Windows

_LARGEST_WINDOW = 100_000  # TensorRT's limit on the elements of a window
_LOWEST = np.finfo(np.float32).min


class _Native(NamedTuple):
    """One axis of a pooling layer. With `surplus`, the layer may give one window more than Paddle."""

    length: int
    stride: int
    before: int = 0
    after: int = 0
    surplus: bool = False


def pool(net: Net, x: Tensor, windows: Sequence[Windows], kind: str, *, exclusive: bool, same: bool = False) -> Tensor:
    """Pool the axes after the first two. `same` says that the padding is Paddle's SAME."""
    y = _pool(net, x, windows, kind, exclusive=exclusive or kind == "max", same=same)
    if kind == "avg" or y.dtype == np.float16:  # there, the input has been checked for values that are not finite
        return y
    return net.where(y > _LOWEST, y, _LOWEST)


def _pool(net: Net, x: Tensor, windows: Sequence[Windows], kind: str, *, exclusive: bool, same: bool) -> Tensor:
    # TensorRT-RTX compiles its pooling for a second at every new shape, and images have too many of those.
    recompiled = is_rtx() and -1 in x.shape[2:]
    if not recompiled and not all(axis.is_whole for axis in windows):
        pooled = _by_pooling(net, x, windows, kind, exclusive)
        if pooled is None and same and exclusive:
            pooled = _by_same_pooling(net, x, windows, kind)
        if pooled is not None:
            return pooled
    whole = [index for index, axis in enumerate(windows, 2) if axis.is_whole]
    others = {index: axis for index, axis in enumerate(windows, 2) if not axis.is_whole}
    if kind == "avg":  # the sums can be beyond fp16
        x = net.reduce(x.to(np.float32), trt.ReduceOperation.AVG, whole, keepdims=True)
        return _means(net, x, others, exclusive)
    if x.dtype != np.float16:  # unlike the pooling layer, a reduction may keep NaN
        x = net.where(x > -np.inf, x, -np.inf)
    x = net.reduce(x, trt.ReduceOperation.MAX, whole, keepdims=True)
    for index, axis in others.items():
        x = _maxima(net, x, index, axis)
    return x


def positions_of_maxima(net: Net, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    """The flat position, within its channel, of each window's first maximum; -1 for a window with no number."""
    sizes, x = x.sizes[2:], net.where(x > -np.inf, x, -np.inf)
    positions = net.arange(math.prod(sizes), np.int32).reshape([1, 1, *sizes])
    for index, axis in enumerate(windows, 2):
        bounds = axis.bounds(net)
        members = _members(net, axis, bounds)
        values = net.gather(x, members, index)
        x = net.reduce(values, trt.ReduceOperation.MAX, [index + 1])
        beaten = values < x.unsqueeze(index + 1)
        candidates = net.where(beaten, np.iinfo(np.int32).max, net.gather(positions, members, index))
        positions = net.reduce(candidates, trt.ReduceOperation.MIN, [index + 1])
        if _may_be_empty(axis):
            positions = net.where(along(bounds.start < bounds.end, index, x.ndim), positions, -1)
    return net.where(x.to(np.float32) > _LOWEST, positions, -1)


def _by_pooling(net: Net, x: Tensor, windows: Sequence[Windows], kind: str, exclusive: bool) -> Tensor | None:
    axes = [native for axis in windows if (native := _native(axis))]
    if len(axes) < len(windows) or math.prod(axis.length for axis in axes) >= _LARGEST_WINDOW:
        return None
    counts_padding = not exclusive and any(axis.before for axis in axes)
    if counts_padding and any(axis.before != axis.after for axis in axes):
        return None
    pooled = net.layer(
        net.raw.add_pooling_nd(x.raw, _type(kind), [axis.length for axis in axes]),
        stride_nd=[axis.stride for axis in axes],
        pre_padding=[axis.before for axis in axes],
        post_padding=[axis.after for axis in axes],
        average_count_excludes_padding=not counts_padding,
    )
    if not any(axis.surplus for axis in axes):
        return pooled
    return pooled.strided([0] * x.ndim, [*x.sizes[:2], *(axis.count for axis in windows)], [1] * x.ndim)


def _by_same_pooling(net: Net, x: Tensor, windows: Sequence[Windows], kind: str) -> Tensor | None:
    lengths = [axis.length for axis in windows if isinstance(axis.length, int) and axis.length >= axis.stride]
    if len(lengths) < len(windows) or math.prod(lengths) >= _LARGEST_WINDOW:
        return None
    return net.layer(
        net.raw.add_pooling_nd(x.raw, _type(kind), lengths),
        stride_nd=[axis.stride for axis in windows],
        padding_mode=trt.PaddingMode.SAME_UPPER,
        average_count_excludes_padding=True,
    )


def _type(kind: str) -> object:
    return trt.PoolingType.MAX if kind == "max" else trt.PoolingType.AVERAGE


def _native(axis: Windows) -> _Native | None:
    size, count, length, stride, before, after = (
        axis.size, axis.count, axis.length, axis.stride, axis.before, axis.after,
    )  # fmt: skip
    if axis.adaptive:
        return _evenly_spaced(axis) if axis.is_fixed else None
    if not (isinstance(length, int) and isinstance(before, int) and isinstance(after, int)) or _may_be_empty(axis):
        return None
    if isinstance(size, int) and isinstance(count, int):
        after = max(after, (count - 1) * stride + length - size - before)
        fits = after < length and (size + before + after - length) // stride + 1 == count
        return _Native(length, stride, before, after) if fits else None
    after += (stride - 1) * axis.ceil
    overhang = max(min(length - 1 - before - after, stride - 1), 0)  # of the one window on the smallest inputs
    return _Native(length, stride, before, after + overhang, surplus=overhang > 0)


def _evenly_spaced(axis: Windows) -> _Native | None:
    start, _, lengths = axis.bounds()
    strides = set(np.diff(start).tolist()) or {1}
    if len(strides) > 1 or 0 in strides or np.ptp(lengths):
        return None
    return _Native(int(lengths[0]), strides.pop())


def _may_be_empty(axis: Windows) -> bool:
    """Whether a window can lie wholly in the padding, or beyond it."""
    if axis.is_fixed:
        start, end, _ = axis.bounds()
        return bool((start >= end).any())
    if axis.adaptive:
        return False
    if isinstance(axis.count, int) or isinstance(axis.length, Tensor):
        return True
    if isinstance(axis.before, Tensor) or isinstance(axis.after, Tensor):  # SAME
        return axis.ceil and axis.length < axis.stride
    return max(axis.before, axis.after + (axis.stride - 1) * axis.ceil) >= axis.length


def _members(net: Net, axis: Windows, bounds: Bounds) -> Tensor:
    """The indices in each window, as [windows, length]. Short windows repeat their last one."""
    indices = bounds.start.unsqueeze(1) + net.arange(axis.length)
    return clamp(indices, 0, bounds.end.unsqueeze(1) - 1).to(np.int32)


def _maxima(net: Net, x: Tensor, index: int, axis: Windows) -> Tensor:
    bounds = axis.bounds(net)
    maxima = net.reduce(net.gather(x, _members(net, axis, bounds), index), trt.ReduceOperation.MAX, [index + 1])
    if not _may_be_empty(axis):
        return maxima
    return net.where(along(bounds.start < bounds.end, index, x.ndim), maxima.to(np.float32), _LOWEST)


def _means(net: Net, x: Tensor, windows: Mapping[int, Windows], exclusive: bool) -> Tensor:
    divisors = net.constant(1, np.int64)
    for index, axis in windows.items():
        bounds = axis.bounds(net)
        lengths = bounds.end - bounds.start
        inside = along(lengths.unsqueeze(1) > net.arange(axis.length), index, x.ndim + 1)
        values = net.where(inside, net.gather(x, _members(net, axis, bounds), index), 0.0)
        x = net.reduce(values, trt.ReduceOperation.SUM, [index + 1])
        divisors = divisors * along(lengths if exclusive else bounds.padded, index, x.ndim)
    return x / divisors.to(np.float32) if windows else x
