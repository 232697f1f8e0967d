"""Ops that join tensors along an axis, or take one apart."""

from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter
from trtx.ext import Apart, Computes, Moves, forms
from trtx_shape._arguments import any_type, from_front, number_type


def _check_alike(parts: Sequence[Array | Tensor], free_axis: int | None = None) -> None:
    shapes = [list(part.shape) for part in parts]
    columns = (set(sizes) - {-1} for axis, sizes in enumerate(zip(*shapes, strict=True)) if axis != free_axis)
    if len(set(map(len, shapes))) > 1 or any(len(sizes) > 1 for sizes in columns):
        raise ValueError(f"tensors of the shapes {', '.join(map(str, shapes))} cannot be joined")


def concat_reference(x: list[Array], axis_tensor: Array | None = None, *, axis: int = 0) -> Array:
    # Files from before Paddle had 0-d tensors join single sizes as if they had the shape [1].
    parts = [np.atleast_1d(part) for part in x]
    axis = from_front(axis if axis_tensor is None else axis_tensor.item(), parts[0].ndim)
    _check_alike(parts, axis)
    return np.concatenate(parts, axis)


def _concat_examples(draw: Draw) -> dict[str, object]:
    shape, dtype = draw.shape(1), any_type(draw)
    axis = draw.axis(len(shape))
    before, after = shape[: axis % len(shape)], shape[axis % len(shape) + 1 :]
    parts = [draw.tensor([*before, draw.size(), *after], dtype) for _ in range(draw.integer(1, 4))]
    return {"x": parts, "axis": axis} if draw.boolean() else {"x": parts, "axis_tensor": np.array([axis], np.int32)}


def _concat_form(x: list[TensorType], axis_tensor: TensorType | None, *, axis: int) -> forms.Join | None:
    given = axis if axis_tensor is None else axis_tensor.value
    if given is None or not all(part.ndim for part in x):
        return None
    return forms.Join("X", from_front(int(np.asarray(given).item()), x[0].ndim))


@converter(
    "concat",
    reference=concat_reference,
    slots={"axis_tensor": "AxisTensor"},
    examples=_concat_examples,
    limits="An axis given as a tensor must be a constant.",
    traits=[Moves(keeps_all=True), Computes(_concat_form)],
)
def concat(net: Net, x: list[Tensor], axis_tensor: Tensor | None = None, *, axis: int) -> Tensor:
    parts = [part if part.ndim else part.reshape([1]) for part in x]
    axis = parts[0].axis(axis if axis_tensor is None else axis_tensor.constant("the axis").item())
    _check_alike(parts, axis)
    return net.concat([part for part in parts if part.shape[axis]] or parts[:1], axis)


def stack_reference(x: list[Array], *, axis: int = 0) -> Array:
    _check_alike(x)
    return np.stack(x, axis)


def _stack_examples(draw: Draw) -> dict[str, object]:
    shape, dtype = draw.shape(0, 3), any_type(draw)
    return {"x": [draw.tensor(shape, dtype) for _ in range(draw.integer(1, 4))], "axis": draw.axis(len(shape) + 1)}


@converter(
    "stack",
    reference=stack_reference,
    outputs=("Y",),
    examples=_stack_examples,
    traits=[Moves(keeps_all=True), Apart.but(lambda x: ())],
)
def stack(net: Net, x: list[Tensor], *, axis: int) -> Tensor:
    _check_alike(x)
    return net.stack(x, from_front(axis, x[0].ndim + 1))


def unbind_reference(x: Array, *, axis: int = 0) -> list[Array]:
    return list(np.moveaxis(x, axis, 0))


def unstack_reference(x: Array, *, axis: int = 0, num: int = 0) -> list[Array]:
    parts = unbind_reference(x, axis=axis)
    if num > 0 and num != len(parts):
        raise ValueError(f"num is {num}, but the axis has the size {len(parts)}")
    return parts


def _unbind_examples(draw: Draw, *, counted: bool = False) -> dict[str, object]:
    shape = draw.shape(1)
    axis, count = draw.axis(len(shape)), draw.integer(1, 4)
    shape[axis] = count
    x = draw.tensor(shape, number_type(draw))
    return {"x": x, "axis": axis, **({"num": count} if counted else {})}


def _unbind_form(x: TensorType, *, axis: int, num: int = 0) -> forms.Parts | None:
    axis = from_front(axis, x.ndim)
    count = num if num > 0 else x.shape[axis]
    return forms.Parts("X", axis, tuple(range(index, index + 1) for index in range(count))) if count > 0 else None


_UNBINDS = (Moves(keeps_all=True), Computes(_unbind_form))


@converter(
    "unstack",
    reference=unstack_reference,
    outputs=("Y",),
    examples=lambda draw: _unbind_examples(draw, counted=True),
    traits=_UNBINDS,
)
def unstack(net: Net, x: Tensor, *, axis: int, num: int) -> list[Tensor]:
    axis = from_front(axis, x.ndim)
    count = num if num > 0 else x.fixed(axis, "the axis to take apart")
    net.require(net.equal(x.size(axis), count), f"the size of axis {axis} must be {count}, the number of results")
    return [x.slice(axis, index, 1).squeeze(axis) for index in range(count)]


@converter("unbind", reference=unbind_reference, examples=_unbind_examples, traits=_UNBINDS)
def unbind(net: Net, x: Tensor, *, axis: int) -> list[Tensor]:
    parts: list[Tensor] = unstack(net, x, axis=axis)
    return parts


CONVERTERS = [concat, stack, unstack, unbind]
