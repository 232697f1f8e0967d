"""Ops that join or add the same columns of several matrices."""

import functools
from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, converter
from trtx.ext import Moves, Peak

_OUTSIDE = "start_index and length must pick columns that exist"
_UNLIKE = "its inputs must be matrices of one shape"


def _window(columns: Size, start_index: int, length: int) -> tuple[Size, Size, Tensor | bool]:
    """The first column, their number, and whether they exist."""
    start = start_index + columns if start_index < 0 else start_index
    count = columns - start if length < 0 else length
    return start, count, (start > -1) & (start < columns) & (start + count < columns + 1)


def _columns_of_arrays(x: Sequence[Array], start_index: int, length: int) -> list[Array]:
    if any(one.ndim != 2 or one.shape != x[0].shape for one in x):
        raise ValueError(_UNLIKE)
    start, count, exist = _window(x[0].shape[1], start_index, length)
    if not exist:
        raise ValueError(_OUTSIDE)
    return [one[:, slice(start, start + count)] for one in x]


def _columns(net: Net, x: Sequence[Tensor], start_index: int, length: int) -> list[Tensor]:
    for one in x:
        net.require(one.ndim == 2, _UNLIKE)
        net.require(net.equal(one.size(0), x[0].size(0)) & net.equal(one.size(1), x[0].size(1)), _UNLIKE)
    start, count, exist = _window(x[0].size(1), start_index, length)
    net.require(exist, _OUTSIDE)
    return [one.slice(1, start, count) for one in x]


def _examples(draw: Draw, *, from_end: bool) -> dict[str, object]:
    start, length = draw.integer(0, 3), draw.choice(-1, 1, 2)
    shape = [draw.size(), draw.size(start + abs(length), 8)]
    x = [draw.tensor(shape, low=-8, high=8, step=0.125) for _ in range(draw.integer(1, 3))]
    return {"x": x, "start_index": -start - abs(length) if from_end else start, "length": length}


def partial_concat_reference(x: list[Array], *, start_index: int = 0, length: int = -1) -> Array:
    return np.concatenate(_columns_of_arrays(x, start_index, length), 1)


@converter(
    "partial_concat",
    reference=partial_concat_reference,
    examples=lambda draw: _examples(draw, from_end=draw.boolean()),
    traits=[Moves()],
)
def partial_concat(net: Net, x: list[Tensor], *, start_index: int, length: int) -> Tensor:
    return net.concat(_columns(net, x, start_index, length), 1)


def partial_sum_reference(x: list[Array], *, start_index: int = 0, length: int = -1) -> Array:
    return functools.reduce(np.add, _columns_of_arrays(x, start_index, length))


@converter(
    "partial_sum",
    reference=partial_sum_reference,
    examples=lambda draw: _examples(draw, from_end=False),
    traits=[Peak(lambda x: sum(x))],
)
def partial_sum(net: Net, x: list[Tensor], *, start_index: int, length: int) -> Tensor:
    terms = [one.to(np.float32) if one.is_float else one for one in _columns(net, x, start_index, length)]
    return functools.reduce(Tensor.__add__, terms).to(x[0].dtype)


CONVERTERS = [partial_concat, partial_sum]
