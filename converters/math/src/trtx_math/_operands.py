"""Brings the two operands of an op to one rank and one type."""

from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, Unsupported
from trtx.ext import Counts, forms, is_float

LIMITS = "No int8 or uint8."


def _trailing_ones(x: tuple[int, ...], y: tuple[int, ...], axis: int) -> int:
    """Paddle lines the operand of lower rank up with the other's `axis`. This many sizes of 1 must then follow it."""
    gap, smaller = abs(len(x) - len(y)), min(x, y, key=len)
    if axis == -1 or not gap or not smaller:
        return 0
    extra = gap - axis
    # Old files let sizes of 1 stick out at the end.
    if axis < 0 or -extra > len(smaller) or (extra < 0 and set(smaller[extra:]) != {1}):
        raise ValueError(f"axis {axis} does not fit operands of shapes {list(x)} and {list(y)}")
    return extra


def aligned_arrays(x: Array, y: Array, axis: int = -1) -> list[Array]:
    extra, rank = _trailing_ones(x.shape, y.shape, axis), max(x.ndim, y.ndim)
    floats = [array.dtype for array in (x, y) if is_float(array.dtype)]
    dtype = np.result_type(*(floats or [x.dtype, y.dtype]))
    return [
        (a if a.ndim == rank else a.reshape((*a.shape, *[1] * extra)[: a.ndim + extra])).astype(dtype, copy=False)
        for a in (x, y)
    ]


def formula_operands(x: TensorType, y: TensorType, axis: int) -> list[str | float | Array] | None:
    """The two as a `Formula` takes them. None unless they are floats that line up as in NumPy, or constants."""
    extra, rank = _trailing_ones(x.shape, y.shape, axis), max(x.ndim, y.ndim)
    operands: list[str | float | Array] = []
    for slot, one in (("X", x), ("Y", y)):
        moves = extra if one.ndim < rank else 0
        if not is_float(one.dtype) or (moves and one.value is None):
            return None
        if one.value is None:
            operands.append(slot)
        else:
            shaped = one.value.reshape((*one.shape, *[1] * moves)[: one.ndim + moves])
            operands.append(float(shaped.item()) if shaped.size == 1 else shaped)
    return operands


def exactly(text: str, *, floats: bool = False) -> Counts:
    """For an op of X and Y that line up as in NumPy: this expression in C, which may hold for `floats` too."""

    def read(x: TensorType, y: TensorType, *, axis: int = -1) -> forms.Exact | None:
        fits = floats or not (is_float(x.dtype) or is_float(y.dtype))
        return forms.Exact(text, ["X", "Y"]) if fits and not _trailing_ones(x.shape, y.shape, axis) else None

    return Counts(read)


def aligned(net: Net, x: Tensor, y: Tensor, axis: int = -1) -> list[Tensor]:
    extra, rank = _trailing_ones(x.shape, y.shape, axis), max(x.ndim, y.ndim)
    return [
        t if t.ndim == rank or not extra else t.reshape([*t.sizes, *[1] * extra][: t.ndim + extra])
        for t in net.promote(x, y)
    ]


def computable(x: Tensor) -> Tensor:
    """TensorRT does no arithmetic on booleans, so they become integers."""
    if x.dtype in (np.int8, np.uint8):
        raise Unsupported(f"TensorRT does no arithmetic on {x.dtype.name}")
    return x.to(np.int32) if x.dtype == np.bool_ else x


def stored(result: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Undoes `computable`."""
    return ~result.net.equal(result, 0) if dtype == np.bool_ else result


def broadcast_shapes(draw: Draw, *, with_axis: bool = True) -> tuple[list[int], list[int], int]:
    """Two shapes that broadcast, and the `axis` that makes them."""
    full = draw.shape()
    start = draw.integer(0, len(full))
    legacy = with_axis and start < len(full) and draw.boolean()
    part = full[start : draw.integer(start + 1, len(full))] if legacy else full[start:]
    x, y = ([draw.choice(size, size, 1) for size in shape] for shape in (full, part))
    return (y, x, start if legacy else -1) if draw.boolean() else (x, y, start if legacy else -1)
