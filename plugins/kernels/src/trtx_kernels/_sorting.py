"""The launches of sorting.cu: `unique`, and rankings that are too long for TensorRT."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trtx import TensorType, UpTo
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx_kernels._selecting import picking
from trtx_kernels._source import c_type, instance, over, source, struct, takes_any

_SOURCE = source("blocks.cu", "selecting.cu", "sorting.cu")
_BAD_K = "k must be from 1 to the size of the axis"


class _Axes(NamedTuple):
    first: int
    middle: int
    size: int
    inner: int

    @classmethod
    def of(cls, shape: Sequence[int], axis: int) -> "_Axes":
        shape = shape or [1]
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis} is out of range for a tensor of rank {len(shape)}")
        before, (size, *after) = shape[:axis], shape[axis:]
        return cls(math.prod(before[:1]), math.prod(before[1:]), size, math.prod(after))


def _sorted(function: str, x: Buffer, axes: _Axes, places: int, *more: Any) -> tuple[Scratch | None, list[Launch]]:
    """The order, which is null if there is nothing to sort, and the launches that find it."""
    order, both, launches = None, [Scratch(4 * places), Scratch(4 * places)], []
    for turn in range(max(axes.size - 1, 0).bit_length()):
        arguments = [x, order, order := both[turn % 2], struct(axes), *more, np.int32(1 << turn)]
        launches.append(over(places, instance(function, x), arguments))
    return order, launches


def _output(call: KernelCall, slot: str) -> Buffer | None:
    return call.outputs[slot][0] if slot in call.outputs else None


def _ranked_types(
    x: TensorType, given: TensorType | None = None, *, k: int | None = None, axis: int = -1
) -> tuple[TensorType, TensorType]:
    takes_any(x, given)
    shape, size = list(x.shape), _Axes.of(x.shape, axis).size
    if given:
        k = UpTo(size) if given.value is None else given.value.item()
    if k is not None and not 1 <= k <= size:
        raise ValueError(f"{_BAD_K} ({size}), not {k}")
    if shape and k is not None:
        shape[axis] = k
    return TensorType(x.dtype, shape), TensorType(np.int64, shape)


def _kth_types(x: TensorType, *, k: int, axis: int, keepdim: bool) -> tuple[TensorType, ...]:
    ranked = _ranked_types(x, k=k, axis=axis)
    shape = [*x.shape[:axis], *[1] * keepdim, *x.shape[axis:][1:]][: x.ndim]
    return tuple(TensorType(one.dtype, shape) for one in ranked)


def _ranking(
    call: KernelCall, x: Buffer, given: Buffer | None = None, *, axis: int = -1, largest: bool = True, only: int = 0
) -> list[Launch]:
    """`only` picks one place of the ranking, counted from 1."""
    out, indices, axes = _output(call, "Out"), _output(call, "Indices"), _Axes.of(x.shape, axis)
    order, launches = _sorted("merge_lines", x, axes, math.prod(x.shape), np.int32(largest))
    shape = (out or indices or x).shape
    write = f"write_ranked<{c_type(x)}, {c_type(out or x)}, {c_type(given) if given else 'int'}>"
    tensors = [x, order, given, out, indices, call.count, call.status]
    window = np.array([only - 1, 1] if only else [0, _Axes.of(shape, axis).size], np.int32)
    return [*launches, over(math.prod(shape), write, [*tensors, struct(axes), *window])]


def _grouping(
    call: KernelCall, x: Buffer, *, axis: Sequence[int], sorts: bool = True, is_sorted: bool = True
) -> list[Launch]:
    axes = _Axes.of(x.shape, axis[0]) if axis and is_sorted else _Axes(1, 1, math.prod(x.shape), 1)
    order, launches = _sorted("merge_items", x, axes, axes.size) if sorts else (None, [])
    marks, anchors, starts = Scratch(axes.size), Scratch(4 * axes.size), Scratch(8 * axes.size)
    marking = [x, order, marks, anchors, struct(axes), np.int32(not is_sorted)]
    out, *numbers = (_output(call, slot) for slot in ("Out", "Indices", "Index", "Counts"))
    index_type = next((c_type(one) for one in numbers if one), "int")
    writing = [x, order if is_sorted else None, starts, anchors, call.count, out, *numbers, struct(axes)]
    return [
        *launches,
        over(axes.size, instance("mark_groups", x), marking),
        *picking(call, marks, "bool", [[axes.size], ()], "write_coordinates<bool>", starts),
        over(
            max(math.prod(x.shape), axes.size), f"write_groups<{c_type(x)}, {c_type(out or x)}, {index_type}>", writing
        ),
    ]


KERNELS = [
    *(Kernel(op, _SOURCE, _ranked_types, _ranking, checks=[_BAD_K], checked_slot="K") for op in ("top_k", "top_k_v2")),
    Kernel(
        "argsort",
        _SOURCE,
        _ranked_types,
        lambda call, x, *, axis, descending: _ranking(call, x, axis=axis, largest=descending),
    ),
    Kernel(
        "kthvalue", _SOURCE, _kth_types, lambda call, x, *, k, axis: _ranking(call, x, axis=axis, largest=False, only=k)
    ),
    Kernel("unique", _SOURCE, takes_any, _grouping),
    Kernel("unique_consecutive", _SOURCE, takes_any, partial(_grouping, sorts=False)),
]
