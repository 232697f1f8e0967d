"""Layers that slide a window: convolution, deconvolution and pooling."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtx import Array
from trtx_simulator._layers.rule import rule
from trtx_simulator._layers.shapes import padded
from trtx_simulator._types import read_weights

_COLUMN_LIMIT = 1 << 24  # elements; beyond it a convolution goes tap by tap, to save memory


class _Window:
    """Where a layer's window lies on an input of the given sizes."""

    def __init__(self, layer: Any, sizes: Sequence[int], kernel: Sequence[int], dilation: Sequence[int]) -> None:
        self._kernel, self._dilation, self._stride = kernel, dilation, tuple(layer.stride_nd)
        spans, mode = _spans(kernel, dilation), layer.padding_mode.name
        same = [(n - 1) // s * s + span - n for n, s, span in zip(sizes, self._stride, spans, strict=True)]
        self.before, self.after = _padding(layer, same)
        self.sizes: list[int] = []
        self.overhang: list[int] = []
        """How far the last window reaches beyond the padding, where the output's size is rounded up."""
        for size, span, stride, before, after in zip(sizes, spans, self._stride, self.before, self.after, strict=True):
            room = size + before + after - span
            steps = -(-room // stride) if mode == "EXPLICIT_ROUND_UP" else room // stride
            if steps < 0:
                raise ValueError(f"its window spans {span} elements, but the padded input has only {room + span}")
            self.sizes.append(steps + 1)
            self.overhang.append(max(steps * stride - room, 0))

    def taps(self, x: Array, value: float = 0, *, pad: bool = True) -> Iterator[Array]:
        """For each position in the kernel, a view of what lies under it at every step."""
        if pad:
            x = padded(x, self.before, [a + b for a, b in zip(self.after, self.overhang, strict=True)], value)
        return _taps(x, self._kernel, self._dilation, self._stride, self.sizes)


@rule("CONVOLUTION", "IConvolutionLayer")
def convolution(layer: Any, x: Array, kernel: Array | None = None, bias: Array | None = None) -> Array:
    extent, groups, maps = tuple(layer.kernel_size_nd), layer.num_groups, layer.num_output_maps
    batch, images = _grouped(x, groups, len(extent))
    count, _, depth = images.shape[:3]
    weights = _kernel(layer, kernel, (groups, maps // groups, depth, math.prod(extent)))
    window = _Window(layer, images.shape[3:], extent, tuple(layer.dilation_nd))
    taps, area = list(window.taps(images)), math.prod(window.sizes)
    if depth == 1 and maps == groups:
        result = _depthwise(taps, weights.reshape(groups, len(taps)))
    elif len(taps) > 1 and taps[0].size * len(taps) <= _COLUMN_LIMIT:
        columns = np.stack(taps, 3).reshape(count, groups, depth * len(taps), area)
        result = weights.reshape(groups, maps // groups, depth * len(taps)) @ columns
    else:
        products = (
            np.ascontiguousarray(weights[..., index]) @ np.ascontiguousarray(tap).reshape(count, groups, depth, area)
            for index, tap in enumerate(taps)
        )
        result = functools.reduce(np.ndarray.__iadd__, products)
    return _biased(layer, result.reshape(*batch, maps, *window.sizes), bias, len(extent))


@rule("DECONVOLUTION", "IDeconvolutionLayer")
def deconvolution(layer: Any, x: Array, kernel: Array | None = None, bias: Array | None = None) -> Array:
    extent, groups, maps = tuple(layer.kernel_size_nd), layer.num_groups, layer.num_output_maps
    stride, dilation = tuple(layer.stride_nd), tuple(layer.dilation_nd)
    batch, images = _grouped(x, groups, len(extent))
    (count, _, depth), sizes, spans = images.shape[:3], images.shape[3:], _spans(extent, dilation)
    weights = _kernel(layer, kernel, (groups, depth, maps // groups, math.prod(extent))).transpose(3, 0, 2, 1).copy()
    whole = [(size - 1) * step + span for size, step, span in zip(sizes, stride, spans, strict=True)]
    result = np.zeros((*batch, maps, *whole), x.dtype)
    rows = np.ascontiguousarray(images).reshape(count, groups, depth, math.prod(sizes))
    for matrix, tap in zip(weights, _taps(result, extent, dilation, stride, sizes), strict=True):
        tap += (matrix * rows if depth == 1 else matrix @ rows).reshape(tap.shape)
    before, after = _padding(layer, [span - step for span, step in zip(spans, stride, strict=True)])
    return _biased(layer, padded(result, [-n for n in before], [-n for n in after]), bias, len(extent))


@rule("POOLING", "IPoolingLayer")
def pooling(layer: Any, x: Array) -> Any:
    extent, kind = tuple(layer.window_size_nd), layer.type.name
    window = _Window(layer, x.shape[-len(extent) :], extent, [1] * len(extent))
    if kind == "AVERAGE":
        return _average(layer, window, x)
    largest = functools.reduce(np.fmax, window.taps(x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min))
    if kind == "MAX":
        return largest
    return (1 - layer.blend_factor) * largest + layer.blend_factor * _average(layer, window, x)


def _average(layer: Any, window: _Window, x: Array) -> Any:
    rank = len(window.sizes)
    counted = padded(np.ones(x.shape[-rank:]), window.before, window.after, not layer.average_count_excludes_padding)
    counts = sum(window.taps(padded(counted, [0] * rank, window.overhang), pad=False))
    total = np.zeros((*x.shape[:-rank], *window.sizes))
    for tap in window.taps(x):
        total += tap
    return total / counts


def _depthwise(taps: Sequence[Array], weights: Array) -> Array:
    """Goes through the channels a few at a time, so that the sums stay in the processor's cache."""
    result = np.zeros(taps[0].shape, weights.dtype)
    factors = weights.T.reshape(len(taps), len(weights), *[1] * (result.ndim - 2))
    step = max((1 << 16) * len(weights) // max(result.size, 1), 1)
    for first in range(0, len(weights), step):
        chosen = slice(first, first + step)
        for tap, factor in zip(taps, factors, strict=True):
            result[:, chosen] += tap[:, chosen] * factor[chosen]
    return result


def _taps(
    x: Array, kernel: Sequence[int], dilation: Sequence[int], stride: Sequence[int], steps: Sequence[int]
) -> Iterator[Array]:
    for position in np.ndindex(*kernel):
        axes = zip(position, dilation, stride, steps, strict=True)
        where: Any = (..., *(slice(at * gap, at * gap + count * step, step) for at, gap, step, count in axes))
        yield x[where]


def _spans(kernel: Sequence[int], dilation: Sequence[int]) -> list[int]:
    return [1 + gap * (size - 1) for size, gap in zip(kernel, dilation, strict=True)]


def _padding(layer: Any, same: Sequence[int]) -> tuple[list[int], list[int]]:
    """The padding before and after each axis. `same` is the total that the SAME modes share out."""
    mode = layer.padding_mode.name
    if not mode.startswith("SAME"):
        return list(layer.pre_padding), list(layer.post_padding)
    less, more = [max(total, 0) // 2 for total in same], [(max(total, 0) + 1) // 2 for total in same]
    return (less, more) if mode == "SAME_UPPER" else (more, less)


def _grouped(x: Array, groups: int, rank: int) -> tuple[tuple[int, ...], Array]:
    """The sizes before the channels, and the input as [image, group, channel, ...]."""
    batch, channels = x.shape[: -rank - 1], x.shape[-rank - 1]
    return batch, x.reshape(math.prod(batch), groups, channels // groups, *x.shape[-rank:])


def _kernel(layer: Any, given: Array | None, shape: tuple[int, ...]) -> Array:
    return (read_weights(layer.kernel) if given is None else given).reshape(shape)


def _biased(layer: Any, result: Array, given: Array | None, rank: int) -> Array:
    if (bias := read_weights(layer.bias) if given is None else given).size:
        result += bias.reshape(layer.num_output_maps, *[1] * rank)
    return result
