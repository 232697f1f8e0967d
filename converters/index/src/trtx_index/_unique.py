"""Ops that keep one of each group of equal items. An item is an element or, with an `axis`, a slice along that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import Jumps, Moves
from trtx_index._arguments import from_front, number_type

_INDEX_TYPES: dict[int, np.dtype[Any]] = {2: np.dtype(np.int32), 3: np.dtype(np.int64)}
_LIMITS = "Runs as a kernel. Each NaN is an item of its own."


class _Groups(NamedTuple):
    first: Array
    """The place of each group's first item."""
    of_item: Array
    counts: Array


def _index_type(dtype: int) -> np.dtype[Any]:
    if dtype not in _INDEX_TYPES:
        raise ValueError(f"dtype must be 2 (int32) or 3 (int64), not {dtype}")
    return _INDEX_TYPES[dtype]


def _rows(x: Array, axis: Sequence[int]) -> Array:
    """Each item as a row, with its elements in the order in which Paddle compares them."""
    items = x.swapaxes(0, from_front(axis[0], x.ndim)) if axis else x.reshape(-1)
    return items.reshape(len(items), math.prod(items.shape[1:]))


def _runs(rows: Array, order: Array) -> _Groups:
    """The groups of equal rows that are neighbours in this order."""
    is_first = np.ones(len(order), bool)
    is_first[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    of_item = np.empty(len(order), np.intp)
    of_item[order] = np.cumsum(is_first) - 1
    return _Groups(order[is_first], of_item, np.bincount(of_item))


def _kept(x: Array, axis: Sequence[int], groups: _Groups) -> Array:
    return np.take(x, groups.first, axis[0] if axis else None)


def _types(x: TensorType, axis: Sequence[int], dtype: int) -> tuple[TensorType, TensorType, TensorType]:
    """Those of the items that are kept, of a number for each group, and of one for each item."""
    shape, along = (list(x.shape), from_front(axis[0], x.ndim)) if axis else ([math.prod(x.shape)], 0)
    items, shape[along], index = shape[along], UpTo(shape[along]), _index_type(dtype)
    return TensorType(x.dtype, shape), TensorType(index, [shape[along]]), TensorType(index, [items])


def unique_reference(
    x: Array,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: int = 3,
    is_sorted: bool = False,
) -> tuple[Array, Array | None, Array | None, Array | None]:
    """Unless `is_sorted`, it is the op of Paddle 1: the elements in the order of their appearance, and `Index`."""
    rows, type_ = _rows(x, axis if is_sorted else ()), _index_type(dtype)
    groups = _runs(rows, np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(rows)))
    if not is_sorted:
        firsts = np.sort(groups.first)
        return np.take(x, firsts), None, np.searchsorted(firsts, groups.first[groups.of_item]).astype(type_), None
    wanted = (return_index, return_inverse, return_counts)
    first, of_item, counts = (one.astype(type_) if asked else None for one, asked in zip(groups, wanted, strict=True))
    return _kept(x, axis, groups), first, of_item, counts


def _unique_infer(
    x: TensorType,
    *,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
    axis: Sequence[int],
    dtype: int,
    is_sorted: bool,
) -> tuple[TensorType | None, ...]:
    out, of_group, of_item = _types(x, axis if is_sorted else (), dtype)
    wanted = (return_index, return_inverse, return_counts) if is_sorted else (False, True, False)
    return out, *(one if asked else None for one, asked in zip((of_group, of_item, of_group), wanted, strict=True))


def _examples(draw: Draw) -> dict[str, object]:
    shape, dtype = [draw.size(1, 4) for _ in range(draw.integer(1, 3))], number_type(draw)
    return {
        "x": draw.tensor(shape, dtype, low=-1, high=draw.choice(1, 0), step=0.5 if dtype == "float32" else None),
        "axis": draw.choice(list[int](), [draw.axis(len(shape))]),
        "dtype": draw.choice(3, 2),
        "return_inverse": True,
        "return_counts": True,
    }


@converter(
    "unique",
    reference=unique_reference,
    outputs=("Out", "Indices", "Index", "Counts"),
    infer=_unique_infer,
    examples=lambda draw: {**_examples(draw), "return_index": True, "is_sorted": True},
    limits=_LIMITS,
    traits=[Jumps(), Moves()],
)
def unique(net: Net, x: Tensor) -> NoReturn:
    raise Unsupported("the data decides how many items differ")


def unique_consecutive_reference(
    x: Array, *, return_inverse: bool = False, return_counts: bool = False, axis: Sequence[int] = (), dtype: int = 3
) -> tuple[Array, Array | None, Array | None]:
    rows, type_ = _rows(x, axis), _index_type(dtype)
    groups = _runs(rows, np.arange(len(rows)))
    of_item, counts = groups.of_item.astype(type_), groups.counts.astype(type_)
    return _kept(x, axis, groups), of_item if return_inverse else None, counts if return_counts else None


def _unique_consecutive_infer(
    x: TensorType, *, return_inverse: bool, return_counts: bool, axis: Sequence[int], dtype: int
) -> tuple[TensorType | None, ...]:
    out, of_group, of_item = _types(x, axis, dtype)
    return out, of_item if return_inverse else None, of_group if return_counts else None


@converter(
    "unique_consecutive",
    reference=unique_consecutive_reference,
    outputs=("Out", "Index", "Counts"),
    infer=_unique_consecutive_infer,
    examples=_examples,
    limits=_LIMITS,
    traits=[Jumps(), Moves()],
)
def unique_consecutive(net: Net, x: Tensor) -> NoReturn:
    raise Unsupported("the data decides how many items differ")


CONVERTERS = [unique, unique_consecutive]
