"""Cumulative sums."""

from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import Apart, Carries
from trtx_reduce._common import accumulator, small_values, widened


def cumsum_reference(
    x: Array, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Array:
    terms = x.ravel() if flatten or not x.ndim else x
    sums = np.cumsum(np.flip(terms, axis) if reverse else terms, axis, accumulator(x.dtype))
    if exclusive and x.size > 1:  # Paddle hands back a lone element as it is
        sums = np.roll(sums, 1, axis)
        np.moveaxis(sums, axis, 0)[:1] = 0
    return (np.flip(sums, axis) if reverse else sums).astype(x.dtype).reshape(terms.shape if flatten else x.shape)


def cumsum_examples(draw: Draw) -> dict[str, object]:
    shape, flatten = draw.shape(), draw.boolean()
    return {
        "x": small_values(draw, shape, draw.choice("float32", "int32", "int64")),
        "axis": -1 if flatten else draw.axis(max(len(shape), 1)),
        "flatten": flatten,
        "exclusive": draw.boolean(),
        "reverse": draw.boolean(),
    }


def _summed(x: TensorType, *, axis: int, flatten: bool, exclusive: bool) -> Sequence[int]:
    """Whether an element is alone in its tensor depends on every axis."""
    return range(x.ndim) if flatten or (exclusive and x.shape[axis] < 2) else [axis]


@converter(
    "cumsum",
    reference=cumsum_reference,
    examples=cumsum_examples,
    wide=("Out",),
    limits="No int8 or uint8.",
    traits=[Carries(keeps_all=False), Apart.but(_summed)],
)
def cumsum(net: Net, x: Tensor, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    terms = widened(x.reshape([-1]) if flatten or not x.ndim else x)
    along = net.constant(terms.axis(axis), np.int32)
    sums = net.layer(net.raw.add_cumulative(terms.raw, along.raw, trt.CumulativeOperation.SUM, exclusive, reverse))
    if exclusive and max(terms.shape) <= 1:
        sums = net.where(net.equal(terms.reshape([-1]).size(0), 1), terms, sums)
    return (sums if flatten or x.ndim else sums.reshape([])).to(x.dtype)


CONVERTERS = [cumsum]
