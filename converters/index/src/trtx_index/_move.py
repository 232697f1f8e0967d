"""Ops that reverse, rotate, repeat or blank elements by their position."""

import math
from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, TensorType, UpTo, converter
from trtx.ext import Apart, Moves
from trtx_index._arguments import any_type, from_front, integers, number_type


def _axes(axis: Sequence[int], rank: int) -> set[int]:
    return {from_front(one, rank) for one in axis} if rank else set()


def flip_reference(x: Array, *, axis: Sequence[int]) -> Array:
    return np.flip(x, tuple(_axes(axis, x.ndim)))


def _some_axes(draw: Draw, rank: int, least: int) -> list[int]:
    return [axis - rank * draw.boolean() for axis in draw.permutation(rank)[: draw.integer(min(least, rank), rank)]]


def _flip_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape()
    return {"x": draw.tensor(shape, any_type(draw)), "axis": _some_axes(draw, len(shape), 1)}


@converter(
    "flip",
    reference=flip_reference,
    examples=_flip_examples,
    traits=[Moves(keeps_all=True), Apart.but(lambda x, *, axis: axis)],
)
def flip(net: Net, x: Tensor, *, axis: Sequence[int]) -> Tensor:
    flipped = _axes(axis, x.ndim)
    if 0 in x.min_shape:  # TensorRT-RTX 1.6 cannot step backwards through an empty tensor
        for one in flipped:
            x = net.gather(x, x.size(one) - 1 - net.arange(x.size(one)), one)
        return x
    starts = [size - 1 if one in flipped else 0 for one, size in enumerate(x.sizes)]
    return x.strided(starts, x.sizes, [-1 if one in flipped else 1 for one in range(x.ndim)])


def _check_shifts(shifts: Sequence[Size], axis: Sequence[int]) -> None:
    if len(shifts) != max(len(axis), 1):
        raise ValueError(f"it needs one shift for each axis, or a single one for none, but has {len(shifts)}")


def roll_reference(
    x: Array, shifts_tensor: Array | None = None, *, shifts: Sequence[int] = (), axis: Sequence[int] = ()
) -> Array:
    shifts = integers(shifts, shifts_tensor)
    _check_shifts(shifts, axis)
    return np.roll(x, shifts, tuple(axis) or None)


def _roll_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    axis = _some_axes(draw, len(shape), 0)
    shifts = [draw.integer(-9, 9) for _ in axis or [0]]
    spelling = (
        {"shifts": shifts} if draw.boolean() else {"shifts_tensor": draw.tensor([len(shifts)], "int64", low=-9, high=9)}
    )
    return {"x": draw.tensor(shape, number_type(draw)), "axis": axis, **spelling}


@converter(
    "roll",
    reference=roll_reference,
    slots={"shifts_tensor": "ShiftsTensor"},
    examples=_roll_examples,
    traits=[Moves(keeps_all=True), Apart.but(lambda x, *tensors, axis: axis or range(x.ndim))],
)
def roll(
    net: Net, x: Tensor, shifts_tensor: Tensor | None = None, *, shifts: Sequence[Size], axis: Sequence[int]
) -> Tensor:
    shifts = shifts if shifts_tensor is None else shifts_tensor.items()
    _check_shifts(shifts, axis)
    if not axis:
        return _rolled(net, x.reshape([math.prod(x.sizes)]), shifts[0], 0).reshape(x.sizes)
    for shift, one in zip(shifts, axis, strict=True):
        x = _rolled(net, x, shift, one)
    return x


def _rolled(net: Net, x: Tensor, shift: Size, axis: int) -> Tensor:
    size = x.size(axis)
    if isinstance(size, Tensor) or isinstance(shift, Tensor):
        return net.gather(x, (net.arange(size) - shift) % size, axis)
    cut = -shift % max(size, 1)
    return net.concat([x.slice(axis, cut, size - cut), x.slice(axis, 0, cut)], axis) if cut else x


def repeat_interleave_reference(
    x: Array, repeats_tensor: Array | None = None, *, Repeats: int = 0, dim: int = 0
) -> Array:
    return np.repeat(x, Repeats if repeats_tensor is None else repeats_tensor, dim)


def _repeat_interleave_infer(x: TensorType, repeats: TensorType | None, *, Repeats: int, dim: int) -> TensorType:
    shape, axis = list(x.shape), from_front(dim, x.ndim)
    if repeats and math.prod(repeats.shape) not in (1, shape[axis]):
        raise ValueError(f"the size of axis {dim} must be the number of repeats")
    shape[axis] = UpTo(max(2 * shape[axis], 1), grows=True) if repeats else shape[axis] * Repeats
    return TensorType(x.dtype, shape)


def _repeat_interleave_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    dim = draw.integer(0, len(shape) - 1)  # Paddle 2 crashes on a negative one
    if draw.boolean():
        return {"x": draw.tensor(shape, number_type(draw)), "dim": dim, "Repeats": draw.integer(1, 3)}
    repeats = [draw.integer(0, 3) for _ in range(draw.integer(0, 3))] + [draw.integer(1, 3)]
    shape[dim] = len(repeats)
    given = draw.choice(np.array(repeats, np.int64), draw.tensor([len(repeats)], "int64", low=1, high=4))
    return {"x": draw.tensor(shape, number_type(draw)), "dim": dim, "repeats_tensor": given}


@converter(
    "repeat_interleave",
    reference=repeat_interleave_reference,
    slots={"repeats_tensor": "RepeatsTensor"},
    examples=_repeat_interleave_examples,
    infer=_repeat_interleave_infer,
    limits="With repeats that are not constant it runs as a kernel.",
    traits=[Moves()],
)
def repeat_interleave(net: Net, x: Tensor, repeats_tensor: Tensor | None = None, *, Repeats: int, dim: int) -> Tensor:
    size = x.size(dim)
    if repeats_tensor is not None:
        repeats = repeats_tensor.constant("the repeats").ravel()
        if len(repeats) != 1:
            net.require(net.equal(size, len(repeats)), f"the size of axis {dim} must be the number of repeats")
            return net.gather(x, np.repeat(np.arange(len(repeats)), repeats), dim)
        Repeats = repeats.item()
    if Repeats < 0:
        raise ValueError(f"Repeats must not be negative, but is {Repeats}")
    return net.gather(x, net.arange(size * Repeats) // max(Repeats, 1), dim)


def _check_matrices(x: Array | Tensor) -> None:
    if x.ndim < 2:
        raise ValueError(f"the input must have at least 2 axes, not {x.ndim}")


def tril_triu_reference(x: Array, *, diagonal: int = 0, lower: bool = False) -> Array:
    _check_matrices(x)
    return np.tril(x, diagonal) if lower else np.triu(x, diagonal)


def _tril_triu_examples(draw: Draw) -> dict[str, object]:
    x = draw.tensor(draw.shape(2), any_type(draw))
    return {"x": x, "diagonal": draw.choice(0, 1, -1, 3, -8), "lower": draw.boolean()}


@converter(
    "tril_triu",
    reference=tril_triu_reference,
    examples=_tril_triu_examples,
    traits=[Moves(), Apart.but(lambda x: (-2, -1))],
)
def tril_triu(net: Net, x: Tensor, *, diagonal: int, lower: bool) -> Tensor:
    _check_matrices(x)
    edge, column = net.arange(x.size(-2)).unsqueeze(1) + diagonal, net.arange(x.size(-1))
    return net.where(column > edge if lower else column < edge, net.constant(0, x.dtype), x)


CONVERTERS = [flip, roll, repeat_interleave, tril_triu]
