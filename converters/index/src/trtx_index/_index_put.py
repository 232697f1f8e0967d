"""index_put: `x[indices] = value`, where each index holds integers or is a mask. No size depends on a mask's values."""

import math
from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, converter, trt
from trtx.ext import Carries, Peak
from trtx_index._arguments import example_index, number_type
from trtx_index._positions import check_range, from_start
from trtx_index._scatter import COST, addends, scatter, scatter_nd_add, write_rows

_MISFIT = "the value and the indices must broadcast, where a mask counts as the list of its true elements"


def _depths(x: Array | Tensor, indices: Sequence[Array | Tensor]) -> list[int]:
    """The first axis of each index, and then the number of axes that they take together."""
    depths = np.cumsum([0, *(index.ndim if index.dtype == bool else 1 for index in indices)]).tolist()
    if depths[-1] > x.ndim:
        raise ValueError(f"the indices take {depths[-1]} axes, but the tensor has {x.ndim}")
    return list(depths)


def index_put_reference(x: Array, indices: list[Array], value: Array, *, accumulate: bool = False) -> Array:
    """Of equal indices the last one counts."""
    starts = zip(indices, _depths(x, indices), strict=False)
    where = tuple(one if one.dtype == bool else check_range(one, x.shape[axis], from_end=True) for one, axis in starts)
    result = x.copy()
    try:
        updates = np.broadcast_to(value.reshape(()) if value.size == 1 else value, result[where].shape)
    except (IndexError, ValueError) as error:
        raise ValueError(f"{_MISFIT}: {error}") from error
    if accumulate:
        np.add.at(result, where, updates)
    else:
        result[where] = updates
    return result


def _examples(draw: Draw) -> dict[str, object]:
    picked, row = [draw.size(2, 4) for _ in range(draw.integer(1, 2))], draw.shape(0, 2)
    dtype, count = number_type(draw), [draw.size(1, 3) for _ in range(draw.integer(1, 2))]
    values = draw.choice([1], row or [1])
    if draw.boolean():
        indices = [draw.tensor(picked, "bool")]
    else:
        indices = [
            example_index(draw, draw.choice(count, count[-1:]) if at else count, -2, 1) for at in range(len(picked))
        ]
        values = draw.choice(count + row, values)
    tensors = {"x": addends(draw, picked + row, dtype), "value": addends(draw, values, dtype)}
    return {**tensors, "indices": indices, "accumulate": draw.boolean()}


@converter(
    "index_put",
    reference=index_put_reference,
    outputs=("out",),
    slots={"x": "x", "indices": "indices", "value": "value"},
    examples=_examples,
    limits=f"{COST} That is not so for a single mask.",
    traits=[
        Carries(keeps_all=False),
        Peak(lambda x, indices, value, *, accumulate: None if accumulate else max(x, value)),
    ],
)
def index_put(net: Net, x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    *axes, depth = _depths(x, indices)
    for index, first in zip(indices, axes, strict=True):
        for axis in range(index.ndim if index.dtype == bool else 0):
            net.require(net.equal(index.size(axis), x.size(first + axis)), "a mask must have the sizes of its axes")
    value = (value.reshape([]) if set(value.shape) == {1} else value).to(x.dtype)
    if len(indices) == 1 and indices[0].dtype == bool:
        return _put_by_mask(net, x, indices[0], value, accumulate=accumulate)
    rows = x.reshape([math.prod(x.sizes[:depth]), *x.sizes[depth:]])
    spans = [math.prod(x.sizes[first:end]) for first, end in zip(axes, [*axes[1:], depth], strict=True)]
    if all(index.dtype != bool for index in indices):
        places = [from_start(index, span, from_end=True) for index, span in zip(indices, spans, strict=True)]
        return _put_rows(net, rows, _row(places, spans), value, accumulate=accumulate).reshape(x.sizes)
    return _put_by_several(net, rows, indices, spans, value, accumulate=accumulate).reshape(x.sizes)


def _row(places: Sequence[Tensor], spans: Sequence[Size]) -> Tensor:
    row = places[0].to(np.int64)
    for place, span in zip(places[1:], spans[1:], strict=True):
        row = row * span + place
    return row


def _put_rows(net: Net, rows: Tensor, row: Tensor, value: Tensor, *, accumulate: bool) -> Tensor:
    if value.ndim > row.ndim + rows.ndim - 1:
        raise ValueError(_MISFIT)
    count, rest = math.prod(row.sizes), rows.sizes[1:]
    updates = value.expand([*row.sizes, *rest]).reshape([count, *rest])
    index = row.reshape([count]) if row.value is None else net.constant(row.value.ravel())
    if not accumulate and value.ndim < rows.ndim:  # all rows get the same, so their order does not matter
        return write_rows(net, rows, index, updates)
    result: Tensor = (
        scatter_nd_add(net, rows, index.unsqueeze(1), updates) if accumulate else scatter(net, rows, index, updates)
    )
    return result


def _turns(net: Net, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each element of the flat mask, how many true ones come before it. And how many there are in all."""
    ones, axis = mask.reshape([math.prod(mask.sizes)]).to(np.int32), net.constant(0, np.int32)
    before = net.layer(net.raw.add_cumulative(ones.raw, axis.raw, trt.CumulativeOperation.SUM, True, False))
    return before, net.reduce(ones, trt.ReduceOperation.SUM, [0])


def _stretched(net: Net, x: Tensor, axis: int, turns: Tensor, length: Size) -> Tensor:
    """The elements of these turns along an axis, of which `length` count. One serves all, and past the end any do."""
    spare = net.full([1 if at == x.axis(axis) else size for at, size in enumerate(x.sizes)], 0, x.dtype)
    return net.gather(net.concat([x, spare], axis), net.minimum(turns, net.maximum(length - 1, 0)), axis)


def _put_by_mask(net: Net, x: Tensor, mask: Tensor, value: Tensor, *, accumulate: bool) -> Tensor:
    rest = x.ndim - mask.ndim
    if value.ndim > rest + 1:
        raise ValueError(_MISFIT)
    if value.ndim > rest and value.shape[0] == 1:
        value = value.squeeze(0)
    elif value.ndim > rest:
        (turns, count), length = _turns(net, mask), value.size(0)
        net.check(net.equal(count, length) | net.equal(length, 1), _MISFIT)
        value = _stretched(net, value, 0, turns, length).reshape([*mask.sizes, *value.sizes[1:]])
    value = value.expand(x.sizes) if value.ndim else value
    return net.where(mask.unsqueeze(*range(mask.ndim, x.ndim)), x + value if accumulate else value, x)


def _put_by_several(
    net: Net, rows: Tensor, indices: Sequence[Tensor], spans: Sequence[Size], value: Tensor, *, accumulate: bool
) -> Tensor:
    """A mask becomes a list with room for all its elements. The turns that are not needed write to a spare row."""
    lists: list[Tensor] = []
    lengths: list[Tensor] = []
    for index, span in zip(indices, spans, strict=True):
        if index.dtype == bool:
            turns, count = _turns(net, index)
            targets = net.where(index.reshape([span]), turns, net.vector([span]).to(np.int32))
            listed = write_rows(net, net.full([span + 1], 0, np.int32), targets, net.arange(span, np.int32))
            lists.append(listed.slice(0, 0, span))
            lengths.append(count.to(np.int64))
        else:
            lists.append(from_start(index if index.ndim else index.reshape([1]), span, from_end=True))
            lengths.append(net.vector([lists[-1].size(-1)]).reshape([]))
    room, count = lists[0].size(-1), lengths[0]
    for listed, length in zip(lists[1:], lengths[1:], strict=True):
        room, count = net.maximum(room, listed.size(-1)), net.where(net.equal(count, 1), length, count)
    turns = net.arange(room)
    if (axis := value.ndim - rows.ndim) >= 0:
        lengths.append(net.vector([value.size(axis)]).reshape([]))
        value = _stretched(net, value, axis, turns, lengths[-1])
    for length in lengths:
        net.check(net.equal(length, count) | net.equal(length, 1), _MISFIT)
    places = [_stretched(net, listed, -1, turns, length) for listed, length in zip(lists, lengths, strict=False)]
    row = net.where(turns < count, _row(places, spans), rows.size(0))
    padded = net.concat([rows, net.full([1, *rows.sizes[1:]], 0, rows.dtype)], 0)
    return _put_rows(net, padded, row, value, accumulate=accumulate).slice(0, 0, rows.size(0))


CONVERTERS = [index_put]
