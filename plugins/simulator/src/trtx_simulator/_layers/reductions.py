"""Layers that combine elements along axes."""

import math
from typing import Any

import numpy as np

from trtx import Array
from trtx_simulator._layers.pointwise import divide
from trtx_simulator._layers.rule import axes_of, rule
from trtx_simulator._types import LARGE, widened


@rule("REDUCE", "IReduceLayer")
def reduce(layer: Any, x: Array) -> Any:
    axes, operation, floats = axes_of(layer.axes), layer.op.name, x.dtype.kind == "f"
    if operation in ("MAX", "MIN"):
        lowest, highest = (-np.inf, np.inf) if floats else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        if operation == "MAX":
            return np.fmax.reduce(x, axes, keepdims=layer.keep_dims, initial=lowest)
        return np.fmin.reduce(x, axes, keepdims=layer.keep_dims, initial=highest)
    combine = {"SUM": np.add, "AVG": np.add, "PROD": np.multiply}[operation]
    total = np.asarray(combine.reduce(x, axes, np.float64 if floats else x.dtype, keepdims=layer.keep_dims))
    return divide(total, math.prod(x.shape[axis] for axis in axes)) if operation == "AVG" else total


@rule("CUMULATIVE", "ICumulativeLayer")
def cumulative(layer: Any, x: Array, axis: Array) -> Array:
    step = -1 if layer.reverse else 1
    rows = np.moveaxis(x, axis.item(), 0)[::step]
    sums = np.cumsum(rows, 0, np.float64 if x.dtype.kind == "f" else x.dtype)
    if layer.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::step], 0, axis.item())


def normalized_exponentials(x: Array, axes: tuple[int, ...]) -> Any:
    powers = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axes, np.float64, keepdims=True).astype(x.dtype)


@rule("SOFTMAX", "ISoftMaxLayer")
def softmax(layer: Any, x: Array) -> Any:
    return normalized_exponentials(x, axes_of(layer.axes))


@rule("RAGGED_SOFTMAX", "IRaggedSoftMaxLayer")
def ragged_softmax(layer: Any, x: Array, bounds: Array) -> Array:
    valid = np.arange(x.shape[-1]) < bounds
    return np.where(valid, normalized_exponentials(np.where(valid, x, -np.inf), (-1,)), 0)


@rule("NORMALIZATION", "INormalizationLayer")
def normalization(layer: Any, x: Array, scale: Array, bias: Array) -> Any:
    axes, groups, grouped = axes_of(layer.axes), layer.num_groups, x.astype(np.float64)
    if groups > 1:
        members = x.shape[1] // groups
        grouped = grouped.reshape(x.shape[0], groups, members, *x.shape[2:])
        axes = (2, *(axis + 1 for axis in axes if axis > 1))
        # The layer's first version has a scale and a bias for each group, its second for each channel.
        scale, bias = (part.repeat(members, 1) if part.shape[1] == groups else part for part in (scale, bias))
    count = math.prod(grouped.shape[axis] for axis in axes)
    centred = grouped - grouped.sum(axes, keepdims=True) / count
    deviation = np.sqrt(np.square(centred).sum(axes, keepdims=True) / count + layer.epsilon)
    return (centred / deviation).reshape(x.shape) * np.broadcast_to(scale, x.shape) + np.broadcast_to(bias, x.shape)


@rule("LRN", "ILRNLayer")
def local_response_normalization(layer: Any, x: Array) -> Any:
    size, channels = layer.window_size, x.shape[-3]
    squares = np.pad(np.square(x), [(0, 0)] * (x.ndim - 3) + [(size // 2, size // 2), (0, 0), (0, 0)])
    total = sum(squares[..., first : first + channels, :, :] for first in range(size))
    return x / (layer.k + layer.alpha / size * total) ** layer.beta


@rule("MATRIX_MULTIPLY", "IMatrixMultiplyLayer", narrow=True)
def matrix_multiply(layer: Any, a: Array, b: Array) -> Any:
    first, second = layer.op0.name, layer.op1.name
    a = a[..., None, :] if first == "VECTOR" else a.swapaxes(-1, -2) if first == "TRANSPOSE" else a
    b = b[..., None] if second == "VECTOR" else b.swapaxes(-1, -2) if second == "TRANSPOSE" else b
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    product = _product(np.ascontiguousarray(widened(a)), b)
    return product.squeeze(tuple(axis for axis, how in ((-2, first), (-1, second)) if how == "VECTOR"))


def _product(a: Array, b: Array) -> Any:
    """A large `b` that needs a copy is copied a few columns at a time."""
    if b.size <= LARGE or (b.flags.c_contiguous and b.dtype == a.dtype):
        return a @ np.ascontiguousarray(b, a.dtype)
    step = max(LARGE * b.shape[-1] // b.size, 1)
    parts = [a @ np.ascontiguousarray(b[..., first : first + step], a.dtype) for first in range(0, b.shape[-1], step)]
    return np.concatenate(parts, -1)


@rule("EINSUM", "IEinsumLayer")
def einsum(layer: Any, *operands: Array) -> Any:
    return np.einsum(layer.equation, *operands, optimize=True)
