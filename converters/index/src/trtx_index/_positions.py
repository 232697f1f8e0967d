"""Checks Paddle's indices, and turns them into the forms that TensorRT's layers take.

`from_end` says whether a negative index counts from the end, as in Paddle 3, or is an error, as in Paddle 2.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Size, Tensor
from trtx.ext import forms


def _out_of_range(size: object, *, from_end: bool) -> str:
    of_size = f" for a size of {size}" if isinstance(size, int) else ""
    return f"an index is {'' if from_end else 'negative or '}out of range{of_size}"


def taking(source: str, index: str, axis: int, size: int, *, from_end: bool) -> forms.Take:
    """`size` is that of the axis, or -1."""
    return forms.Take(source, index, axis, from_end, _out_of_range(size if size >= 0 else None, from_end=from_end))


def check_range(index: Array, size: int, *, from_end: bool) -> Array:
    """The index counted from the front."""
    if index.dtype.kind not in "iu":
        raise ValueError(f"the indices must be integers, not {index.dtype.name}")
    if (outside := index[(index < -size * from_end) | (index >= size)]).size:
        raise ValueError(f"{_out_of_range(size, from_end=from_end)}: {outside[0]}")
    return np.where(index < 0, index + size, index)


def from_start(index: Tensor, size: Size, *, from_end: bool) -> Tensor:
    """The index counted from the front. One that is out of range fails a check, and becomes 0."""
    net, message = index.net, _out_of_range(size, from_end=from_end)
    if index.dtype.kind != "i":
        raise ValueError(f"the indices must be integers, not {index.dtype.name}")
    if index.value is not None:
        low, high = int(index.value.min(initial=0)), int(index.value.max(initial=-1))
        net.require((from_end or low == 0) and size > max(high, -low - 1), message)
        return index if low == 0 else net.where(index < 0, index + size, index)
    index = net.where(index < 0, index + size, index) if from_end else index
    inside = (index > -1) & (index < size)
    net.check(inside, message)
    return net.where(inside, index, 0)


def as_list(index: Any) -> Any:
    """Paddle takes a column of indices as a plain list."""
    if index.ndim > 2 or index.shape[1:] not in ((), (1,)):
        raise ValueError(f"the indices must have the shape [], [N] or [N, 1], not {list(index.shape)}")
    return index.squeeze(1) if index.ndim == 2 else index


def coordinates(x: Array, index: Array, *, from_end: bool) -> tuple[Array, ...]:
    """A NumPy index into `x[None]`, from one whose last axis lists coordinates. It may list none."""
    depth = _depth(x, index.shape)
    outer = np.zeros(index.shape[:-1], np.int64)
    return (outer, *(check_range(index[..., axis], x.shape[axis], from_end=from_end) for axis in range(depth)))


def as_rows(x: Tensor, index: Tensor, *, from_end: bool) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the coordinates pick from merged into its first, and the coordinates as rows of that."""
    index.fixed(-1, "the number of coordinates")
    depth, sizes = _depth(x, index.shape), x.sizes
    rows = x.reshape([math.prod(sizes[:depth]), *sizes[depth:]]) if depth != 1 else x
    if not depth:
        return rows, x.net.full(index.sizes[:-1], 0, np.int32)
    row = from_start(_coordinate(index, 0), sizes[0], from_end=from_end)
    for axis in range(1, depth):
        row = row * sizes[axis] + from_start(_coordinate(index, axis), sizes[axis], from_end=from_end)
    return rows, row


def _coordinate(index: Tensor, axis: int) -> Tensor:
    return index.net.gather(index, axis, -1) if index.value is None else index.net.constant(index.value[..., axis])


def _depth(x: Array | Tensor, index_shape: Sequence[int]) -> int:
    if not index_shape or index_shape[-1] > x.ndim:
        raise ValueError(f"the last axis of the indices must list at most {x.ndim} coordinates")
    return index_shape[-1]


def along(x: Array, index: Array, axis: int, *, from_end: bool) -> tuple[Array, ...]:
    """A NumPy index: each element's own position, with its value in place of that along the axis."""
    check_ranks(x, index)
    position: list[Array] = list(np.indices(index.shape, sparse=True))
    position[axis] = check_range(index, x.shape[axis], from_end=from_end)
    return tuple(position)


def check_ranks(x: Array | Tensor, index: Array | Tensor) -> None:
    if x.ndim != index.ndim:
        raise ValueError(f"the indices must have the rank of the input, {x.ndim}, not {index.ndim}")
