"""Assignment to a slice: `x[a:b:c] = value`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, TensorType, converter
from trtx.ext import Apart, Fills, RowSlots, WritesRow
from trtx_index._arguments import from_front, integers
from trtx_index._window import AS_IN_PYTHON, PADDLE_2_SET_VALUE, Span, Window, example_window

_VAR_TYPES = {"float32": 5, "int32": 2, "int64": 3, "bool": 0}
_VALUE_LISTS = ("values", "bool_values", "int32_values", "int64_values", "fp16_values", "fp32_values", "fp64_values")
_MINUS_ONE = "Paddle 2 cannot write from an index of -1 to one of 0"


def _window(rank: int, tensor_lists: Sequence[Any], attrs: dict[str, Any]) -> Window:
    """It drops no axis, since to Paddle a write at an index out of range is no error, but one to an empty slice."""
    names = ("starts", "ends", "steps")
    starts, ends, steps = (integers(attrs[name], None, parts) for name, parts in zip(names, tensor_lists, strict=True))
    backwards = AS_IN_PYTHON if attrs["python_bounds"] else PADDLE_2_SET_VALUE
    return Window.of(rank, attrs["axes"], starts, ends, steps, (), backwards)


def _dropped(rank: int, attrs: dict[str, Any]) -> set[int]:
    return {from_front(axis, rank) for axis in attrs["decrease_axes"]}


def _refusable_bounds(window: Window, rank: int, attrs: dict[str, Any]) -> list[tuple[Any, Any, Any]]:
    """`x[i]` is written as i to i + 1. For an i of -1, Paddle 2 refuses that, and Paddle 3 writes nothing."""
    return [] if attrs["from_end"] else [window.bounds[axis] for axis in _dropped(rank, attrs) & window.bounds.keys()]


def _listed_value(attrs: dict[str, Any]) -> Array:
    value = np.array(next((attrs[name] for name in _VALUE_LISTS if len(attrs[name])), ()))
    if not value.size:
        raise ValueError("it needs the slot ValueTensor or the attribute values")
    return value.reshape(attrs["shape"])


def _aligned(sizes: Sequence[Any], rank: int, attrs: dict[str, Any]) -> list[Any]:
    """The value's size for each axis of the input. It is broadcast to the slice as written, `None`s and all."""
    written: list[int | None] = []
    none_axes, dropped = attrs["none_axes"], _dropped(rank, attrs)
    for axis in range(rank):
        written += [None] * list(none_axes).count(axis) + [axis] * (axis not in dropped)
    written += [None] * sum(axis >= rank for axis in none_axes)
    by_axis = dict(zip(reversed(written), reversed(sizes), strict=False))
    return [by_axis.get(axis, 1) for axis in range(rank)]


def set_value_reference(
    input: Array,
    value_tensor: Array | None = None,
    starts_tensor_list: list[Array] | None = None,
    ends_tensor_list: list[Array] | None = None,
    steps_tensor_list: list[Array] | None = None,
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    steps: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    dtype: int = 5,
    shape: Sequence[int] = (),
    values: Sequence[float] = (),
    python_bounds: bool = False,
    from_end: bool = True,
    # Before Paddle 2.5, each type had a list of its own.
    bool_values: Sequence[int] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    fp16_values: Sequence[float] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
) -> Array:
    """`python_bounds` marks an op of Paddle 3, which reads the bounds of a negative step as Python does."""
    attrs = locals()
    window = _window(input.ndim, (starts_tensor_list, ends_tensor_list, steps_tensor_list), attrs)
    if any(bounds[:2] == (-1, 0) for bounds in _refusable_bounds(window, input.ndim, attrs)):
        raise ValueError(_MINUS_ONE)
    value = _listed_value(attrs) if value_tensor is None else value_tensor
    result = input.copy()
    result[window.slices(input.shape)] = value.reshape(_aligned(value.shape, input.ndim, attrs))
    return result


def _examples(draw: Draw) -> dict[str, object]:
    shape, window = example_window(draw, (1, 2, 3, -1, -2))
    dtype, dropped = draw.choice(*_VAR_TYPES), window.pop("dropped")
    arguments: dict[str, object] = {**window, "decrease_axes": dropped, "dtype": _VAR_TYPES[dtype]}
    if draw.boolean():
        number = {"float32": -2.5, "bool": True}.get(dtype, 7)
        return {"input": draw.tensor(shape, dtype), **arguments, "values": [number], "shape": [1]}
    slices = Window.of(
        len(shape), window["axes"], window["starts"], window["ends"], window["steps"], dropped, PADDLE_2_SET_VALUE
    )
    value_shape = []
    for axis in sorted(set(range(len(shape))) - set(dropped)):
        if not draw.boolean():
            value_shape.append(1)
        elif axis in window["axes"]:
            shape[axis] = draw.integer(4, 9)
            value_shape.append(len(range(shape[axis])[slices.slices(shape)[axis]]))
        else:
            value_shape.append(shape[axis])
    value = draw.tensor(value_shape[draw.integer(0, len(value_shape)) :], dtype)
    return {"input": draw.tensor(shape, dtype), "value_tensor": value, **arguments}


def _fillers(*inputs: object, **attrs: Any) -> list[float]:
    return [number for name in _VALUE_LISTS for number in attrs[name]]


def _row(x: TensorType, value: TensorType | None, *tensor_lists: Any, **attrs: Any) -> RowSlots | None:
    """As in `x[:, i] = value`."""
    starts, ends, steps = tensor_lists
    step = [one.value for one in steps] if steps else attrs["steps"]
    if (
        not (value and starts and ends)
        or len(attrs["axes"]) != 1
        or attrs["none_axes"]
        or np.ravel(step).tolist() != [1]
    ):
        return None
    axis = from_front(attrs["axes"][0], x.ndim)
    is_aligned = value.ndim == x.ndim - len(_dropped(x.ndim, attrs)) and _dropped(x.ndim, attrs) <= {axis}
    error = _MINUS_ONE if attrs["decrease_axes"] and not attrs["from_end"] else ""
    return RowSlots("Input", "ValueTensor", "StartsTensorList", "EndsTensorList", axis, error) if is_aligned else None


def _not_indexed(x: TensorType, value: TensorType | None, *tensor_lists: Any, **attrs: Any) -> dict[str, Sequence[int]]:
    """The value is broadcast against the window."""
    if attrs["none_axes"]:
        return {}
    whole = set(range(x.ndim)) - {from_front(axis, x.ndim) for axis in attrs["axes"]}
    window = [axis for axis in range(x.ndim) if axis not in _dropped(x.ndim, attrs)]
    aligned = zip(range(value.ndim if value else 0)[::-1], window[::-1], strict=False)
    return {"Input": sorted(whole), "ValueTensor": [own for own, axis in aligned if axis in whole]}


@converter(
    "set_value",
    reference=set_value_reference,
    examples=_examples,
    traits=[Fills(_fillers), WritesRow(_row), Apart(_not_indexed)],
)
def set_value(
    net: Net, x: Tensor, given: Tensor | None = None, *tensor_lists: list[Tensor] | None, **attrs: Any
) -> Tensor:
    """A select between the input and the value spread out to its size, which TensorRT fuses with its neighbours."""
    window = _window(x.ndim, tensor_lists, attrs)
    for start, end, _ in _refusable_bounds(window, x.ndim, attrs):
        net.check(~(net.equal(start, -1) & net.equal(end, 0)), _MINUS_ONE)
    value = net.constant(_listed_value(attrs), x.dtype) if given is None else given.to(x.dtype)
    value = value.reshape(_aligned(value.sizes, x.ndim, attrs))
    spans = [window.span(x, axis) for axis in range(x.ndim)]
    for axis, (span, have) in enumerate(zip(spans, value.sizes, strict=True)):
        if have != 1:
            fits = net.equal(have, 1) | net.equal(have, span.length)
            net.require(fits, f"the value does not fit the slice along axis {axis}")
    if any(span.length == 0 for span in spans):
        return x
    inside = None
    for axis, (span, have) in enumerate(zip(spans, value.sizes, strict=True)):
        if span != Span(0, x.size(axis), 1):
            picked, place = _places(net, x.size(axis), span)
            picked = picked.unsqueeze(*range(1, x.ndim - axis))
            inside = picked if inside is None else inside & picked
            if have != 1:
                value = net.gather(value, net.maximum(net.minimum(place, have - 1), 0), axis)
    return value.expand(x.sizes) if inside is None else net.where(inside, value, x)


def _places(net: Net, size: Size, span: Span) -> tuple[Tensor, Tensor]:
    """For each position along an axis, whether the span picks it, and as which of its elements."""
    offset = net.arange(size) - span.start
    place = offset if span.step == 1 else offset // span.step
    picked = (place > -1) & (place < span.length)
    return picked if span.step == 1 else picked & net.equal(place * span.step, offset), place


CONVERTERS = [set_value]
