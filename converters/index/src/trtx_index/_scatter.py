"""Ops that write to the elements that a tensor of indices names.

TensorRT's scatter neither accumulates nor keeps an order. So updates with the same index are first combined, by
comparing each index with every other, and then all of them write the same value.
"""

import math

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import Carries, Peak
from trtx_index._arguments import example_index, from_front, number_type
from trtx_index._gather import elements
from trtx_index._positions import along, as_list, as_rows, check_range, check_ranks, coordinates, from_start

COST = "Unless the indices are constant and distinct, the cost grows with the square of their number."
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "multiply": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}
_EXTREMES = ("amax", "amin")
_OPERATIONS: dict[np.ufunc, str] = {np.add: "SUM", np.multiply: "PROD", np.maximum: "MAX", np.minimum: "MIN"}


def _is_distinct(index: Tensor) -> bool:
    """Whether the indices along the last axis are known to differ."""
    return index.shape[-1] == 1 or (index.value is not None and bool(np.diff(np.sort(index.value)).all()))


def _same(net: Net, index: Tensor) -> Tensor:
    return net.equal(index.unsqueeze(-1), index.unsqueeze(-2))


def _last_writer(net: Net, index: Tensor) -> Tensor:
    """For each index along the last axis, the position of the last one that is equal to it."""
    positions = net.where(_same(net, index), net.arange(index.size(-1), np.int32), 0)
    return net.reduce(positions, trt.ReduceOperation.MAX, [-1])


def _combined(net: Net, index: Tensor, updates: Tensor, how: np.ufunc) -> Tensor:
    """For each update along the last axis, the result of `how` on all that have its index."""
    neutral = updates.unsqueeze(-1) if how.identity is None else how.identity
    chosen = net.where(_same(net, index), updates.unsqueeze(-2), neutral)
    return net.reduce(chosen, getattr(trt.ReduceOperation, _OPERATIONS[how]), [-1])


def _row_sums(net: Net, index: Tensor, updates: Tensor) -> Tensor:
    """For each row of updates, the sum of all rows that have its index."""
    if _is_distinct(index):
        return updates
    matrix = updates.reshape([updates.size(0), math.prod(updates.sizes[1:])])
    if not matrix.is_float or matrix.shape[1] == 1:
        return _combined(net, index, matrix.transpose([1, 0]), np.add).transpose([1, 0]).reshape(updates.sizes)
    # A product with zeros would spread an infinity or a NaN to every row, so those are counted apart.
    same, matrix = _same(net, index).to(np.float32), matrix.to(np.float32)
    high, low = ~(matrix < np.inf), ~(matrix > -np.inf)
    sums = same @ net.where(high | low, 0, matrix)
    for found, infinity in ((high, np.inf), (low, -np.inf)):
        sums = net.where(same @ found.to(np.float32) > 0, sums + infinity, sums)
    return sums.reshape(updates.sizes).to(updates.dtype)


def write_rows(net: Net, x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    return net.layer(net.raw.add_scatter(x.raw, index.unsqueeze(1).raw, rows.to(x.dtype).raw, trt.ScatterMode.ND))


def scatter_reference(x: Array, ids: Array, updates: Array, *, overwrite: bool = True, from_end: bool = True) -> Array:
    index = check_range(as_list(ids), len(x), from_end=from_end).reshape(-1)
    result, rows = x.copy(), updates.reshape(-1, *x.shape[1:])[: len(index)]
    if overwrite:
        result[index] = rows  # of equal indices the last one counts, as in Paddle
    else:
        result[index] = 0
        np.add.at(result, index, rows)
    return result


def addends(draw: Draw, shape: list[int], dtype: str) -> object:
    return draw.tensor(shape, dtype, low=-8, high=8, step=0.25 if dtype == "float32" else None)


def _scatter_examples(draw: Draw) -> dict[str, object]:
    count, row, dtype = draw.shape(0, 1), draw.shape(0, 2), number_type(draw)
    return {
        "x": addends(draw, [draw.size(3), *row], dtype),
        "ids": example_index(draw, count, 0, 2),
        "updates": addends(draw, count + row, dtype),
        "overwrite": draw.boolean(),
    }


@converter(
    "scatter",
    reference=scatter_reference,
    examples=_scatter_examples,
    limits=COST,
    traits=[
        Carries(keeps_all=False),
        Peak(lambda x, ids, updates, *, overwrite: max(x, updates) if overwrite else None),
    ],
)
def scatter(net: Net, x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool, from_end: bool) -> Tensor:
    index = from_start(as_list(ids), x.size(0), from_end=from_end)
    if not index.ndim:
        index, updates = index.reshape([1]), updates.reshape([1, *x.sizes[1:]])
    if updates.size(0) != index.size(0):  # Paddle leaves spare rows of updates unused
        net.require(updates.size(0) >= index.size(0), "there are fewer rows of updates than indices")
        updates = updates.slice(0, 0, index.size(0))
    if not overwrite:
        updates = _row_sums(net, index, updates)
    elif not _is_distinct(index):
        updates = net.gather(updates, _last_writer(net, index), 0)
    return write_rows(net, x, index, updates)


def scatter_nd_add_reference(x: Array, index: Array, updates: Array, *, from_end: bool = True) -> Array:
    result = x.copy()
    np.add.at(result[None], coordinates(x, index, from_end=from_end), updates)
    return result


def _scatter_nd_add_examples(draw: Draw) -> dict[str, object]:
    picked, row = [draw.size(2, 4) for _ in range(draw.integer(1, 2))], draw.shape(0, 2)
    count, dtype = draw.shape(0, 2), number_type(draw)
    return {
        "x": addends(draw, picked + row, dtype),
        "index": example_index(draw, [*count, len(picked)], 0, 1),
        "updates": addends(draw, count + row, dtype),
    }


@converter(
    "scatter_nd_add",
    reference=scatter_nd_add_reference,
    examples=_scatter_nd_add_examples,
    limits=COST,
    traits=[Carries()],
)
def scatter_nd_add(net: Net, x: Tensor, index: Tensor, updates: Tensor, *, from_end: bool) -> Tensor:
    rows, index = as_rows(x, index, from_end=from_end)
    count = math.prod(index.sizes)
    index, updates = index.reshape([count]), updates.reshape([count, *rows.sizes[1:]])
    return write_rows(net, rows, index, net.gather(rows, index, 0) + _row_sums(net, index, updates)).reshape(x.sizes)


def _ufunc(reduce: str) -> np.ufunc:
    if reduce not in _UFUNCS:
        raise ValueError(f"Reduce is {reduce!r}, but must be one of assign, {', '.join(_UFUNCS)}")
    return _UFUNCS[reduce]


def put_along_axis_reference(
    input: Array,
    index: Array,
    value: Array,
    *,
    Axis: int,
    Reduce: str = "assign",
    Include_self: bool = True,
    paddle3: bool = False,
    from_end: bool = True,
) -> Array:
    """Paddle 2 truncates a mean of integers, and Paddle 3 rounds it down."""
    position = along(input, index, from_front(Axis, input.ndim), from_end=from_end)
    result, value = input.copy(), value[tuple(map(slice, index.shape))]
    if Reduce == "assign":
        result[position] = value
        return result
    how = _ufunc(Reduce)
    if not Include_self:
        result[position] = value if how.identity is None else how.identity
    how.at(result, position, value)
    if Reduce == "mean":
        counts = np.zeros(input.shape, np.int64)
        np.add.at(counts, position, 1)
        divide = np.floor_divide if paddle3 and input.dtype.kind == "i" else np.divide
        result = divide(result, np.maximum(counts + Include_self, 1)).astype(input.dtype)
    return result


def _put_along_axis_examples(draw: Draw) -> dict[str, object]:
    shape, dtype = draw.shape(1, 3), number_type(draw)
    axis, index_shape = draw.integer(0, len(shape) - 1), list(shape)
    shape[axis], index_shape[axis] = draw.size(3), draw.size(1, 3)
    return {
        "input": addends(draw, shape, dtype),
        "index": example_index(draw, index_shape, 0, 2),
        "value": addends(draw, index_shape, dtype),
        "Axis": axis,
        "Reduce": draw.choice("assign", *_UFUNCS),
        "Include_self": draw.boolean(),
        "paddle3": draw.boolean(),
    }


@converter(
    "put_along_axis",
    reference=put_along_axis_reference,
    outputs=("Result",),
    examples=_put_along_axis_examples,
    limits=COST,
    traits=[
        Carries(keeps_all=False, when=lambda *inputs, Reduce: Reduce not in _EXTREMES),
        Peak(lambda x, index, value, *, Reduce: max(x, value) if Reduce in ("assign", *_EXTREMES) else None),
    ],
)
def put_along_axis(
    net: Net,
    x: Tensor,
    index: Tensor,
    value: Tensor,
    *,
    Axis: int,
    Reduce: str,
    Include_self: bool,
    paddle3: bool,
    from_end: bool,
) -> Tensor:
    check_ranks(x, index)
    axis = from_front(Axis, x.ndim)
    if value.sizes != index.sizes:
        value = value.strided([0] * x.ndim, index.sizes, [1] * x.ndim)
    x, value = x.moveaxis(axis, -1), value.moveaxis(axis, -1)
    index = from_start(index.moveaxis(axis, -1), x.size(-1), from_end=from_end)
    if Reduce != "assign":
        value = _reduced(net, x, index, value, Reduce, Include_self, floor=paddle3)
    elif not _is_distinct(index):
        value = elements(value, _last_writer(net, index), -1)
    # As positions in the flat tensor, because TensorRT's scatter of elements restricts the shape of the indices.
    *lines, length = x.sizes
    first = (net.arange(math.prod(lines)) * length).reshape([*lines, 1])
    position = first.strided([0] * x.ndim, [*index.sizes[:-1], 1], [1] * x.ndim) + index
    flat = (tensor.reshape([math.prod(tensor.sizes)]) for tensor in (x, position, value))
    return write_rows(net, *flat).reshape(x.sizes).moveaxis(-1, axis)


def _reduced(
    net: Net, x: Tensor, index: Tensor, value: Tensor, reduce: str, include_self: bool, *, floor: bool
) -> Tensor:
    how = _ufunc(reduce)
    if not _is_distinct(index):
        value = _combined(net, index, value, how)
    if include_self:
        old = elements(x, index, -1)
        value = net.elementwise(getattr(trt.ElementWiseOperation, _OPERATIONS[how]), old, value)
    if reduce != "mean":
        return value
    counts = net.reduce(_same(net, index).to(np.int32), trt.ReduceOperation.SUM, [-1]) + int(include_self)
    if floor and not value.is_float:
        return value // counts
    return net.elementwise(trt.ElementWiseOperation.DIV, value, counts)  # which truncates integers


CONVERTERS = [scatter, scatter_nd_add, put_along_axis]
