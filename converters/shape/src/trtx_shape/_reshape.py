"""Ops that give the same elements other axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, Unsupported, converter
from trtx.ext import Computes, Moves, Squeezes, Trait, forms
from trtx_shape._arguments import SAME_ELEMENTS, any_spelling, any_type, from_front, integers, number_type

T = TypeVar("T")


def _versions(
    *ops: str, computes: Computes = SAME_ELEMENTS, traits: Sequence[Trait] = (), **keywords: Any
) -> Callable[[Callable[..., Tensor]], list[Converter]]:
    """An op and its second version, which differs only by an output for training."""
    return lambda convert: [
        converter(op, ignores=("XShape",), traits=[Moves(keeps_all=True), computes, *traits], **keywords)(convert)
        for op in ops
    ]


def _resolved(have: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """The wanted sizes, with each 0 and -1 replaced wherever the fixed sizes in `have` decide it."""
    if list(wanted).count(-1) > 1 or min(wanted, default=0) < -1 or 0 in wanted[len(have) :]:
        raise ValueError(f"the shape {list(wanted)} may hold one -1, and 0 only for an axis that the input has")
    copied = {axis for axis, size in enumerate(wanted) if size == 0}
    rest = [size for axis, size in enumerate(have) if axis not in copied]
    sizes = [max(have[axis], 0) if size == 0 else size for axis, size in enumerate(wanted)]
    if -1 in rest:
        return sizes
    count, taken = math.prod(rest), math.prod(size for size in wanted if size > 0)
    if count % taken if -1 in wanted else count != taken:
        raise ValueError(f"a tensor of shape {list(have)} cannot take the shape {list(wanted)}")
    return [count // taken if size == -1 else size for size in sizes]


def reshape_reference(
    x: Array, shape_tensor: Array | None = None, shape_list: list[Array] | None = None, *, shape: Sequence[int] = ()
) -> Array:
    wanted = integers(shape, None if shape_list else shape_tensor, shape_list)
    _resolved(x.shape, wanted)  # for its messages
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)])


def _reshape_examples(draw: Draw) -> dict[str, object]:
    copied, factors = draw.shape(0, 2), [draw.integer(1, 4) for _ in range(draw.integer(0, 3))]
    shuffled = [factors[index] for index in draw.permutation(len(factors))]
    wanted = [math.prod(shuffled[:2]), *shuffled[2:]] if draw.boolean() else shuffled
    if wanted and draw.boolean():
        wanted[draw.axis(len(wanted))] = -1
        factors.append(draw.size())
    spelling = any_spelling(draw, [0] * len(copied) + wanted, "shape", "shape_tensor", "shape_list")
    return {"x": draw.tensor(copied + factors, number_type(draw)), **spelling}


@_versions(
    "reshape", "reshape2", reference=reshape_reference, slots={"shape_list": "ShapeTensor"}, examples=_reshape_examples
)
def reshapes(
    net: Net,
    x: Tensor,
    shape_tensor: Tensor | None = None,
    shape_list: list[Tensor] | None = None,
    *,
    shape: Sequence[int],
) -> Tensor:
    sizes = integers(shape, None if shape_list else shape_tensor, shape_list)
    if all(isinstance(size, int) for size in sizes):
        sizes = _resolved(x.shape, sizes)
        if -1 not in x.shape:
            return x.reshape(sizes)
    # The layer reads 0 and -1 as Paddle does, also in sizes that are computed at run time.
    return net.layer(net.raw.add_shuffle(x.raw), reshape_dims=(1, sizes))


def _matrix(sizes: Sequence[Any], axis: int) -> list[Any]:
    if not 0 <= axis <= len(sizes):
        raise ValueError(f"axis {axis} is out of range: it must be from 0 to {len(sizes)}")
    return [math.prod(sizes[:axis]), math.prod(sizes[axis:])]


def flatten_reference(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(_matrix(x.shape, axis))


def _flatten_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    return {"x": draw.tensor(shape, number_type(draw)), "axis": draw.integer(0, len(shape))}


@_versions("flatten", "flatten2", reference=flatten_reference, examples=_flatten_examples)
def flattens(net: Net, x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(_matrix(x.sizes, axis))


def _merged(sizes: Sequence[Any], start_axis: int, stop_axis: int) -> list[Any]:
    if not sizes:
        return [1]
    start, stop = from_front(start_axis, len(sizes)), from_front(stop_axis, len(sizes)) + 1
    if start >= stop:
        raise ValueError(f"start_axis {start_axis} lies after stop_axis {stop_axis}")
    return [*sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:]]


def flatten_range_reference(x: Array, *, start_axis: int = 1, stop_axis: int = 1) -> Array:
    return x.reshape(_merged(x.shape, start_axis, stop_axis))


def _flatten_range_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape()
    rank = max(len(shape), 1)
    start, stop = sorted([draw.axis(rank), draw.axis(rank)], key=lambda axis: axis % rank)
    return {"x": draw.tensor(shape, number_type(draw)), "start_axis": start, "stop_axis": stop}


@_versions("flatten_contiguous_range", reference=flatten_range_reference, examples=_flatten_range_examples)
def flatten_ranges(net: Net, x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    return x.reshape(_merged(x.sizes, start_axis, stop_axis))


def squeezed_axes(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    """Those of the axes, or of all if none is given, whose size is 1. Paddle leaves the others as they are."""
    named = {from_front(axis, max(len(shape), 1)) for axis in axes}
    return [axis for axis, size in enumerate(shape) if size == 1 and (axis in named or not axes)]


def squeeze_reference(x: Array, *, axes: Sequence[int] = ()) -> Array:
    return x.squeeze(tuple(squeezed_axes(x.shape, axes)))


def _squeeze_examples(draw: Draw) -> dict[str, object]:
    shape = [1 if draw.boolean() else draw.size(2) for _ in range(draw.integer(0, 4))]
    axes = [draw.axis(max(len(shape), 1)) for _ in range(draw.integer(0, 2))]
    return {"x": draw.tensor(shape, any_type(draw)), "axes": axes}


@_versions(
    "squeeze",
    "squeeze2",
    reference=squeeze_reference,
    examples=_squeeze_examples,
    traits=[Squeezes(lambda x, *, axes: squeezed_axes([1] * x.ndim, axes))],
)
def squeezes(net: Net, x: Tensor, *, axes: Sequence[int]) -> Tensor:
    """Where a dynamic size can be 1, a branch has settled that. Its range may still run from 0 to more."""
    for axis in squeezed_axes([1] * x.ndim, axes):
        if x.shape[axis] < 0 and x.min_shape[axis] == 1:
            raise Unsupported(f"the size of axis {axis} can be 1 or not, which changes the rank of its result")
        if x.shape[axis] < 0 and x.min_shape[axis] == 0:
            net.require(~net.equal(x.size(axis), 1), f"the size of axis {axis} must not be 1")
    return x.squeeze(*squeezed_axes(x.shape, axes))


def _with_ones(sizes: Sequence[T], axes: Sequence[int]) -> list[T | int]:
    result: list[T | int] = list(sizes)
    for axis in axes:  # one after another, unlike NumPy
        result.insert(from_front(axis, len(result) + 1), 1)
    return result


def unsqueeze_reference(
    x: Array, axes_tensor: Array | None = None, axes_tensor_list: list[Array] | None = None, *, axes: Sequence[int] = ()
) -> Array:
    return x.reshape(_with_ones(x.shape, integers(axes, axes_tensor, axes_tensor_list)))


def _unsqueeze_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(0, 3)
    axes = [draw.axis(len(shape) + 1 + index) for index in range(draw.integer(1, 3))]
    spelling: dict[str, object] = {"axes": axes} if draw.boolean() else {"axes_tensor": np.array(axes, np.int32)}
    return {"x": draw.tensor(shape, any_type(draw)), **spelling}


@_versions(
    "unsqueeze",
    "unsqueeze2",
    reference=unsqueeze_reference,
    slots={"axes_tensor": "AxesTensor"},
    examples=_unsqueeze_examples,
    limits="Axes given as tensors must be constants.",
)
def unsqueezes(
    net: Net,
    x: Tensor,
    axes_tensor: Tensor | None = None,
    axes_tensor_list: list[Tensor] | None = None,
    *,
    axes: Sequence[int],
) -> Tensor:
    axes = integers(axes, axes_tensor, axes_tensor_list)
    if not all(isinstance(axis, int) for axis in axes):
        raise Unsupported("the axes must be constants")
    return x.reshape(_with_ones(x.sizes, axes))


def transpose_reference(x: Array, *, axis: Sequence[int], data_format: str = "AnyLayout") -> Array:
    return x.transpose(axis)


def _transpose_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(0, 5)
    order = [axis - len(shape) * draw.boolean() for axis in draw.permutation(len(shape))]
    return {"x": draw.tensor(shape, any_type(draw)), "axis": order}


@_versions(
    "transpose",
    "transpose2",
    reference=transpose_reference,
    examples=_transpose_examples,
    computes=Computes(lambda x, *, axis: forms.Transpose("X", tuple(from_front(one, x.ndim) for one in axis))),
)
def transposes(net: Net, x: Tensor, *, axis: Sequence[int]) -> Tensor:
    return x.transpose(axis)


CONVERTERS = [*reshapes, *flattens, *flatten_ranges, *squeezes, *unsqueezes, *transposes]
