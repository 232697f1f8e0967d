"""Layers that take or give indices."""

from typing import Any

import numpy as np

from trtx import Array
from trtx_simulator._layers.rule import along, axes_of, rule


@rule("GATHER", "IGatherLayer", narrow=True)
def gather(layer: Any, x: Array, indices: Array) -> Any:
    mode, shared = layer.mode.name, layer.num_elementwise_dims
    if mode == "ELEMENT":
        return x[_elements(layer, x, indices)]
    if mode == "ND":
        return x[_tuples(layer, x, indices, shared)]
    _check_bounds(layer, x, indices, layer.axis)
    if not shared:
        return x.take(indices, layer.axis)
    (batch,) = np.broadcast_shapes(x.shape[:1], indices.shape[:1])
    rows = np.broadcast_to(x, (batch, *x.shape[1:])), np.broadcast_to(indices, (batch, *indices.shape[1:]))
    return np.stack([row.take(index, layer.axis - 1) for row, index in zip(*rows, strict=True)])


@rule("SCATTER", "IScatterLayer")
def scatter(layer: Any, x: Array, indices: Array, updates: Array) -> Array:
    where = _elements(layer, x, indices) if layer.mode.name == "ELEMENT" else _tuples(layer, x, indices, 0)
    if (expected := x[where].shape) != updates.shape:
        raise ValueError(f"the updates have the shape {list(updates.shape)}, not {list(expected)}")
    result = x.copy()
    result[where] = updates
    return result


@rule("ONE_HOT", "IOneHotLayer")
def one_hot(layer: Any, indices: Array, values: Array, depth: Array) -> Any:
    classes = along(np.arange(depth.item()), layer.axis, indices.ndim + 1)
    hot = np.expand_dims(np.where(indices < 0, indices + depth.item(), indices), layer.axis)
    return np.where(hot == classes, values[1], values[0])


@rule("TOPK", "ITopKLayer")
def topk(layer: Any, x: Array, k: Array | None = None) -> tuple[Array, Array]:
    (axis,), count = axes_of(layer.axes), layer.k if k is None else k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but axis {axis} has {x.shape[axis]} elements")
    keys = x
    if x.dtype.kind == "f":  # on the GPU NaN mostly loses, but it can win from the last place
        is_last = along(np.arange(x.shape[axis]) == x.shape[axis] - 1, axis, x.ndim)
        keys = np.where(np.isnan(x), np.where(is_last == (layer.op.name == "MAX"), np.inf, -np.inf), x)
    if layer.op.name == "MIN":
        order = np.argsort(keys, axis, kind="stable")
    else:  # of equal values, the first still comes first
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)
    order = order.take(np.arange(count), axis)
    return np.take_along_axis(x, order, axis), order


@rule("NON_ZERO", "INonZeroLayer")
def non_zero(layer: Any, x: Array) -> Array:
    return np.argwhere(x).T


def _elements(layer: Any, x: Array, indices: Array) -> tuple[Array, ...]:
    _check_bounds(layer, x, indices, layer.axis)
    where: list[Array] = list(np.indices(indices.shape, sparse=True))
    where[layer.axis] = indices
    return tuple(where)


def _tuples(layer: Any, x: Array, indices: Array, shared: int) -> tuple[Array, ...]:
    """The index for coordinates that lie along the last axis, after `shared` axes that the two have in common."""
    if indices.shape[:shared] != x.shape[:shared]:
        raise ValueError(f"the shapes {list(x.shape)} and {list(indices.shape)} differ in their first {shared} sizes")
    coordinates = list(np.moveaxis(indices, -1, 0))
    for axis, coordinate in enumerate(coordinates, shared):
        _check_bounds(layer, x, np.asarray(coordinate), axis)
    return (*np.indices(indices.shape[:-1], sparse=True)[:shared], *coordinates)


def _check_bounds(layer: Any, x: Array, indices: Array, axis: int) -> None:
    """A GPU would go on, with zeros or worse."""
    if (indices < 0).any() and layer.get_input(0).shape[axis] < 0:
        raise ValueError(f"the negative index {indices.min()} is undefined on axis {axis}, whose size is dynamic")
    if (outside := indices[(indices < -x.shape[axis]) | (indices >= x.shape[axis])]).size:
        raise ValueError(f"index {outside[0]} is out of bounds for axis {axis}, whose size is {x.shape[axis]}")
