"""The ops on tensor arrays. For the references, an array is a NumPy vector of objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trtx import Array, converter
from trtx.ext import Expands, Flow
from trtx_flow import _examples
from trtx_flow._arrays import Listed, Stacked, TensorArray, length_of, moved, read, stacked, written
from trtx_flow._helpers import OUT_OF_RANGE
from trtx_flow._integers import INT32, combined, filled, known, number, positions, sizes_of

_EMPTY = "an empty array cannot be joined"
_UNEQUAL = "the elements of an array differ in a size that is not joined"
_TRAITS = [Expands()]


def _array(items: Sequence[Array]) -> Array:
    array = np.empty(len(items), object)
    for place, item in enumerate(items):
        array[place] = item
    return array


def _place(array: Array, index: int) -> int:
    if not -len(array) <= index < len(array):
        raise ValueError(OUT_OF_RANGE)
    return index % len(array)


def create_reference() -> Array:
    return _array([])


@converter("create_array", reference=create_reference, examples=_examples.listing, traits=_TRAITS)
def create(flow: Flow) -> TensorArray:
    return Listed()


def write_reference(array: Array, x: Array, i: Array) -> Array:
    if not 0 <= (place := i.item()) <= len(array):
        raise ValueError("an array can be written only up to its end")
    return np.concatenate([array[:place], _array([x]), array[place + 1 :]])


@converter(
    "write_to_array",
    reference=write_reference,
    examples=_examples.replacing,
    limits="An index may replace an element or add one, but leave no gap. Elements have one rank and one type.",
    traits=_TRAITS,
)
def write(flow: Flow, array: TensorArray, x: str, i: str) -> TensorArray:
    return written(flow, array, i, x)


def read_reference(x: Array, i: Array) -> Array:
    return np.asarray(x[_place(x, i.item())])


@converter("read_from_array", reference=read_reference, examples=_examples.reading, traits=_TRAITS)
def read_(flow: Flow, x: TensorArray, i: str) -> str:
    return read(flow, x, i)


def length_reference(x: Array) -> Array:
    return np.array([len(x)], np.int64)


@converter("lod_array_length", reference=length_reference, examples=_examples.listing, traits=_TRAITS)
def length(flow: Flow, x: TensorArray) -> str:
    return length_of(flow, x)


def slice_reference(x: Array, start: Array, end: Array) -> Array:
    return x[start.item() : end.item()]


@converter("slice_array", reference=slice_reference, examples=_examples.slicing, traits=_TRAITS)
def slice_(flow: Flow, x: TensorArray, start: str, end: str) -> TensorArray:
    first, last = known(flow, start), known(flow, end)
    if x == Listed() or (isinstance(x, Listed) and first is not None and last is not None):
        return Listed(x.items[first:last] if isinstance(x, Listed) else ())
    array = stacked(flow, x)

    def from_front(bound: str) -> str:
        bound = number(flow, bound)
        is_negative = flow.op("less_than", bound, number(flow, 0))
        bound = flow.op("where", is_negative, combined(flow, "add", bound, array.length), bound)
        return combined(flow, "min", combined(flow, "max", bound, 0), array.length)

    start, end = from_front(start), from_front(end)
    array = array if first == 0 else moved(flow, array, number(flow, 0), start)
    return replace(array, length=combined(flow, "max", combined(flow, "sub", end, start), 0))


def pop_reference(x: Array, *, index: int = -1) -> tuple[Array, Array]:
    place = _place(x, index)
    return np.delete(x, place), x[place]


@converter("array_pop", reference=pop_reference, outputs=["Array", "Out"], examples=_examples.popping, traits=_TRAITS)
def pop(flow: Flow, x: TensorArray, *, index: int) -> tuple[TensorArray, str]:
    item = read(flow, x, number(flow, index))
    if isinstance(x, Listed):
        return Listed(tuple(one for place, one in enumerate(x.items) if place != index % len(x.items))), item
    rest = x if index == -1 else moved(flow, x, flow.op("checked_index", number(flow, index), x.length), 1)
    return replace(rest, length=combined(flow, "max", combined(flow, "sub", x.length, 1), 0)), item


def join_reference(x: Array, *, axis: int = 0, use_stack: bool = False) -> tuple[Array, Array]:
    """The second result is the size that each element has along the axis of the first."""
    if not len(x):
        raise ValueError(_EMPTY)
    items = [np.expand_dims(item, axis) for item in x] if use_stack else list(x)
    return np.concatenate(items, axis), np.array([item.shape[axis] for item in items], np.int32)


@converter(
    "tensor_array_to_tensor",
    reference=join_reference,
    outputs=["Out", "OutIndex"],
    examples=_examples.listing,
    traits=_TRAITS,
)
def join(flow: Flow, x: TensorArray, *, axis: int, use_stack: bool) -> tuple[str, str]:
    if isinstance(x, Listed) and x.items:
        items = [flow.op("unsqueeze2", item, axes=[axis]) for item in x.items] if use_stack else list(x.items)
        axis %= max(flow.value(items[0]).ndim, 1)
        sizes = flow.op("concat", [sizes_of(flow, item, axis, axis + 1) for item in items])
        return flow.op("concat", items, axis=axis), flow.op("cast", sizes, out_dtype=INT32)
    array = stacked(flow, x)
    rank = flow.value(array.rows).ndim - (not use_stack)
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a result of rank {rank}")
    whole, sizes = _joined(flow, array, axis % rank, use_stack=use_stack)
    return whole, flow.op("cast", sizes, out_dtype=INT32)


def _joined(flow: Flow, array: Stacked, axis: int, *, use_stack: bool) -> tuple[str, str]:
    count = combined(flow, "add", flow.op("checked_index", number(flow, -1), array.length, error=_EMPTY), 1)

    def used(rows: str) -> str:
        return flow.op("slice", rows, ends_tensor=count, axes=[0], starts=[0])

    def sizes_along(own: int) -> str:
        return flow.op("slice", used(str(array.sizes)), axes=[1], starts=[own], ends=[own + 1])

    rows = used(array.rows)
    for own in sorted(array.ragged - (set() if use_stack else {axis})):
        most, least = (
            number(flow, flow.op(one, sizes_along(own), reduce_all=True)) for one in ("reduce_max", "reduce_min")
        )
        zero = flow.op("checked_index", combined(flow, "sub", most, least), number(flow, 1), error=_UNEQUAL)
        rows = flow.op("slice", rows, ends_tensor=combined(flow, "add", most, zero), axes=[own + 1], starts=[0])
    order = list(range(1, flow.value(rows).ndim))
    whole = flow.op("transpose2", rows, axis=[*order[:axis], 0, *order[axis:]])
    if use_stack:
        return whole, filled(flow, number(flow, 1), [count])
    width = sizes_of(flow, rows, axis + 1, axis + 2)
    whole = flow.op("flatten_contiguous_range", whole, start_axis=axis, stop_axis=axis + 1)
    if axis not in array.ragged:
        return whole, filled(flow, width, [count])
    is_used = flow.op("reshape2", flow.op("less_than", positions(flow, width), sizes := sizes_along(axis)), shape=[-1])
    places = flow.op("reshape2", flow.op("where_index", is_used), shape=[-1])
    return flow.op("gather", whole, places, axis=axis), flow.op("reshape2", sizes, shape=[-1])


CONVERTERS = [create, write, read_, length, slice_, pop, join]
