"""Layers that make tensors or rearrange them."""

from typing import Any

import numpy as np

from trtx import Array
from trtx_simulator._layers.rule import along, integers, is_set, rule
from trtx_simulator._types import held_type, read_weights


@rule("CONSTANT", "IConstantLayer")
def constant(layer: Any) -> Array:
    return read_weights(layer.weights, narrow=True).reshape(tuple(layer.shape))


@rule("SHAPE", "IShapeLayer", narrow=True)
def shape(layer: Any, x: Array) -> Array:
    return np.array(x.shape, np.int64)


@rule("FILL", "IFillLayer")
def fill(layer: Any, size: Array | None = None, alpha: Array | None = None, beta: Array | None = None) -> Any:
    sizes, dtype = integers(layer, "shape", size), held_type(layer.to_type.name)
    _check_sizes(sizes)
    wide = np.float64 if dtype.kind == "f" else np.int64
    first: Array = np.asarray(layer.alpha if alpha is None else alpha).astype(wide)
    second: Array = np.asarray(layer.beta if beta is None else beta).astype(wide)
    if layer.operation.name == "RANDOM_UNIFORM":
        return np.random.default_rng().uniform(first, second, sizes)
    if layer.operation.name == "RANDOM_NORMAL":
        return np.random.default_rng().normal(first, second, sizes)
    steps = np.broadcast_to(second, len(sizes))
    return first + sum(step * index for step, index in zip(steps, np.indices(sizes, sparse=True), strict=True))


@rule("SHUFFLE", "IShuffleLayer", narrow=True)
def shuffle(layer: Any, x: Array, size: Array | None = None) -> Array:
    x = _transposed(x, layer.first_transpose)
    if size is not None or is_set(layer.reshape_dims):
        sizes = integers(layer, "reshape_dims", size)
        _check_sizes([size for size in sizes if size != -1])
        if layer.zero_is_placeholder:
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        x = x.reshape(sizes)
    return _transposed(x, layer.second_transpose)


@rule("SQUEEZE", "ISqueezeLayer")
def squeeze(layer: Any, x: Array, axes: Array) -> Array:
    return x.squeeze(tuple(axes.ravel()))


@rule("UNSQUEEZE", "IUnsqueezeLayer")
def unsqueeze(layer: Any, x: Array, axes: Array) -> Array:
    return np.expand_dims(x, tuple(axes.ravel()))


@rule("CONCATENATION", "IConcatenationLayer")
def concatenation(layer: Any, *parts: Array) -> Array:
    return np.concatenate(parts, layer.axis)


@rule("PADDING", "IPaddingLayer")
def padding(layer: Any, x: Array) -> Array:
    return padded(x, list(layer.pre_padding_nd), list(layer.post_padding_nd))


@rule("SLICE", "ISliceLayer")
def slice_(
    layer: Any,
    x: Array,
    start: Array | None = None,
    size: Array | None = None,
    stride: Array | None = None,
    filler: Array | None = None,
    axes: Array | None = None,
) -> Array:
    chosen = integers(layer, "axes", axes) if axes is not None or is_set(layer.axes) else range(x.ndim)
    starts, strides = integers(layer, "start", start), integers(layer, "stride", stride)
    sizes, mode = integers(layer, "shape", size), layer.mode.name
    _check_sizes(sizes)
    if 0 in sizes:  # nothing is read, so nothing is out of bounds
        new = {axis % x.ndim: count for axis, count in zip(chosen, sizes, strict=True)}
        return np.empty([new.get(axis, length) for axis, length in enumerate(x.shape)], x.dtype)
    for axis, first, count, step in zip(chosen, starts, sizes, strides, strict=True):
        length, last = x.shape[axis], first + (count - 1) * step
        if step > 0 and first >= 0 and last < length:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(first, last + 1, step),)]
            continue
        index = first + step * np.arange(count)
        outside = (index < 0) | (index >= length)
        if mode == "FILL":
            blank = np.zeros((), x.dtype) if filler is None else filler.astype(x.dtype).reshape(())
            edge = np.broadcast_to(blank, [1 if at == axis % x.ndim else n for at, n in enumerate(x.shape)])
            x = np.concatenate([x, edge], axis).take(np.where(outside, length, index), axis)
        elif outside.any() and (mode == "STRICT_BOUNDS" or not length):
            raise ValueError(f"it reads from {first} to {last} on axis {axis}, whose size is {length}")
        else:
            x = x.take(_within(index, length, mode), axis)
    return x


@rule("REVERSE_SEQUENCE", "IReverseSequenceLayer")
def reverse_sequence(layer: Any, x: Array, lengths: Array) -> Array:
    axis = layer.sequence_axis
    if lengths.size != x.shape[layer.batch_axis] or ((lengths < 0) | (lengths > x.shape[axis])).any():
        raise ValueError(f"the lengths {lengths.tolist()} do not fit the shape {list(x.shape)}")
    position, end = along(np.arange(x.shape[axis]), axis, x.ndim), along(lengths, layer.batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(position < end, end - 1 - position, position), axis)


def padded(x: Array, before: list[int], after: list[int], value: float = 0) -> Array:
    """Pad the last axes. A negative amount crops."""
    if not any(before) and not any(after):
        return x
    amounts = [(0, 0)] * (x.ndim - len(before)) + list(zip(before, after, strict=True))
    _check_sizes([size + a + b for size, (a, b) in zip(x.shape, amounts, strict=True)])
    x = np.pad(x, [(max(a, 0), max(b, 0)) for a, b in amounts], constant_values=value)
    return x[tuple(slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, amounts, strict=True))]


def _within(index: Array, length: int, mode: str) -> Any:
    if mode == "WRAP":
        return index % length
    if mode == "REFLECT" and length > 1:
        return length - 1 - np.abs(index % (2 * length - 2) - (length - 1))
    return np.clip(index, 0, length - 1)


def _transposed(x: Array, permutation: Any) -> Array:
    return x.transpose([permutation[axis] for axis in range(x.ndim)])


def _check_sizes(sizes: list[int]) -> None:
    if any(size < 0 for size in sizes):
        raise ValueError(f"one of the sizes {sizes} is negative")
