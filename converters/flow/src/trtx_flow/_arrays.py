"""A tensor array as plain tensors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trtx import Unsupported
from trtx.ext import Flow
from trtx_flow._integers import combined, filled, known, number, positions, sizes_of

Sizes = tuple[Any, ...]
"""Those of an array's elements: for each axis a number, a symbol, or None where they may differ."""


@dataclass(frozen=True)
class Listed:
    """An array whose length is known, which costs nothing."""

    items: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stacked:
    """An array whose length is not known.

    Attributes:
        rows: The elements along a new first axis. Those from `length` on are only room for more.
        ragged: The axes along which the elements may differ. They are padded with zeros to the longest.
        sizes: If there are such axes, a row with the true shape of each element.
        spare: How many more elements are sure to find room.
    """

    rows: str
    length: str
    ragged: frozenset[int] = frozenset()
    sizes: str | None = None
    spare: int = 0


TensorArray = Listed | Stacked


def kind_of(flow: Flow, array: TensorArray) -> tuple[np.dtype[Any], Sizes] | None:
    """The type and the sizes of its elements, unless it is known to have none."""
    if isinstance(array, Stacked):
        rows = flow.value(array.rows)
        return rows.dtype, tuple(None if axis in array.ragged else size for axis, size in enumerate(rows.shape[1:]))
    values = [flow.value(item) for item in array.items]
    if len({(value.dtype, value.ndim) for value in values}) > 1:
        raise Unsupported("the elements of a tensor array differ in rank or type")
    along = zip(*(value.shape for value in values), strict=True)
    return (values[0].dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in along)) if values else None


def length_of(flow: Flow, array: TensorArray) -> str:
    return array.length if isinstance(array, Stacked) else number(flow, len(array.items))


def stacked(flow: Flow, array: TensorArray) -> Stacked:
    if isinstance(array, Stacked):
        return array
    if not (kind := kind_of(flow, array)):
        raise Unsupported("a tensor array is used before anything is written to it")
    if None not in kind[1]:
        return Stacked(flow.op("stack", list(array.items)), length_of(flow, array))
    whole = stacked(flow, Listed(array.items[:1]))
    for item in array.items[1:]:
        whole = _put(flow, whole, whole.length, item)
    return whole


def with_ragged(flow: Flow, array: Stacked, axes: frozenset[int]) -> Stacked:
    if axes and not array.sizes:
        rank = flow.value(array.rows).ndim - 1
        shape = [sizes_of(flow, array.rows, 0, 1), number(flow, rank)]
        array = replace(array, sizes=filled(flow, sizes_of(flow, array.rows, 1, rank + 1), shape))
    return replace(array, ragged=array.ragged | axes)


def with_room(flow: Flow, array: Stacked, count: str) -> Stacked:
    """With so many more rows."""

    def longer(tensor: str) -> str:
        value = flow.value(tensor)
        shape = [count, *([sizes_of(flow, tensor, 1, value.ndim)] if value.ndim > 1 else [])]
        return flow.op("concat", [tensor, filled(flow, np.zeros(1, value.dtype), shape)])

    return replace(array, rows=longer(array.rows), sizes=array.sizes and longer(array.sizes))


def written(flow: Flow, array: TensorArray, index: str, item: str) -> TensorArray:
    if isinstance(array, Listed) and (place := known(flow, index)) is not None and 0 <= place <= len(array.items):
        return Listed((*array.items[:place], item, *array.items[place + 1 :]))
    if array == Listed():
        array = Stacked(flow.op("stack", [item]), number(flow, 0), spare=1)
    return _put(flow, stacked(flow, array), index, item)


def read(flow: Flow, array: TensorArray, index: str) -> str:
    if isinstance(array, Listed) and (place := known(flow, index)) in range(-len(array.items), len(array.items)):
        return array.items[place or 0]
    array = stacked(flow, array)
    index = flow.op("checked_index", number(flow, index), array.length)
    item = _row(flow, array.rows, index)
    if not array.sizes:
        return item
    axes = sorted(array.ragged)
    ends = flow.op("gather", _row(flow, array.sizes, index), np.array(axes))
    return flow.op("slice", item, ends_tensor=ends, axes=axes, starts=[0] * len(axes))


def moved(flow: Flow, array: Stacked, start: str, distance: str | int) -> Stacked:
    """With each row from `start` on replaced by the one that lies a `distance` behind it."""
    room = sizes_of(flow, array.rows, 0, 1)
    places = positions(flow, room)
    sources = flow.op("where", flow.op("less_than", places, start), places, combined(flow, "add", places, distance))
    sources = combined(flow, "min", sources, combined(flow, "sub", room, 1))
    sizes = array.sizes and flow.op("gather", array.sizes, sources)
    return replace(array, rows=flow.op("gather", array.rows, sources), sizes=sizes)


def _put(flow: Flow, array: Stacked, index: str, item: str) -> Stacked:
    rows, value = flow.value(array.rows), flow.value(item)
    if (rows.dtype, rows.ndim - 1) != (value.dtype, value.ndim):
        raise Unsupported("the elements of a tensor array differ in rank or type")
    differing = frozenset(axis for axis, size in enumerate(value.shape) if size != rows.shape[axis + 1])
    array = with_ragged(flow, array, differing)
    if not array.spare:
        array = replace(with_room(flow, array, number(flow, 1)), spare=1)
    if index == array.length:
        length = end = combined(flow, "add", index, 1)
    else:
        error = "an array can be written only up to its end"
        index = flow.op("checked_index", number(flow, index), combined(flow, "add", array.length, 1), error=error)
        length = combined(flow, "max", array.length, end := combined(flow, "add", index, 1))

    def put(whole: str, row: str) -> str:
        return flow.op("set_value", whole, row, [index], [end], axes=[0], steps=[1], decrease_axes=[0])

    if not array.sizes:
        return replace(array, rows=put(array.rows, item), length=length, spare=array.spare - 1)
    row = flow.op("stack", [item])
    whole, row = flow.op("pad_like", array.rows, row), flow.op("pad_like", row, array.rows)
    sizes = put(array.sizes, sizes_of(flow, item, 0, value.ndim))
    return Stacked(put(whole, _row(flow, row, number(flow, 0))), length, array.ragged, sizes, array.spare - 1)


def _row(flow: Flow, rows: str, index: str) -> str:
    return flow.op("squeeze2", flow.op("gather", rows, index), axes=[0])
