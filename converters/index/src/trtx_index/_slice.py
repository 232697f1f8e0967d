"""Ops that pick evenly spaced elements along some axes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter
from trtx.ext import Apart, Computes, Counts, Moves, forms
from trtx_index._arguments import any_type, integers
from trtx_index._positions import from_start, taking
from trtx_index._window import AS_IN_PYTHON, PADDLE_2_SLICE, Span, Window, example_window

_SLOTS = {"starts_tensor": "StartsTensor", "ends_tensor": "EndsTensor", "strides_tensor": "StridesTensor"}


def _window(
    x: Array | Tensor | TensorType,
    starts_tensor: Any = None,
    ends_tensor: Any = None,
    starts_list: Any = None,
    ends_list: Any = None,
    strides_tensor: Any = None,
    strides_list: Any = None,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int] | None = None,
    decrease_axis: Sequence[int],
    infer_flags: Sequence[int] = (),
    python_bounds: bool = False,
    keeps_an_axis: bool = False,
) -> Window:
    starts, ends = integers(starts, starts_tensor, starts_list), integers(ends, ends_tensor, ends_list)
    steps = [1] * len(axes) if strides is None else integers(strides, strides_tensor, strides_list)
    return Window.of(
        x.ndim, axes, starts, ends, steps, decrease_axis, AS_IN_PYTHON if python_bounds else PADDLE_2_SLICE
    )


def slice_reference(
    input: Array,
    starts_tensor: Array | None = None,
    ends_tensor: Array | None = None,
    starts_tensor_list: list[Array] | None = None,
    ends_tensor_list: list[Array] | None = None,
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    infer_flags: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    keeps_an_axis: bool = False,
) -> Array:
    """`keeps_an_axis` marks an op from before Paddle 2.6, whose single element has the shape [1]."""
    tensors = (starts_tensor, ends_tensor, starts_tensor_list, ends_tensor_list)
    window = _window(input, *tensors, axes=axes, starts=starts, ends=ends, decrease_axis=decrease_axis)
    result = input[window.slices(input.shape)].squeeze(window.dropped)
    return np.atleast_1d(result) if keeps_an_axis else result


def strided_slice_reference(
    input: Array,
    starts_tensor: Array | None = None,
    ends_tensor: Array | None = None,
    starts_tensor_list: list[Array] | None = None,
    ends_tensor_list: list[Array] | None = None,
    strides_tensor: Array | None = None,
    strides_tensor_list: list[Array] | None = None,
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    strides: Sequence[int] = (),
    infer_flags: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    python_bounds: bool = False,
) -> Array:
    """`python_bounds` marks an op of Paddle 3, which reads the bounds of a negative step as Python does."""
    tensors = (starts_tensor, ends_tensor, starts_tensor_list, ends_tensor_list, strides_tensor, strides_tensor_list)
    lists: dict[str, Any] = {"axes": axes, "starts": starts, "ends": ends, "strides": strides}
    window = _window(input, *tensors, **lists, decrease_axis=decrease_axis, python_bounds=python_bounds)
    return np.atleast_1d(input[window.slices(input.shape)].squeeze(window.dropped))


def _examples(draw: Draw, *, strided: bool) -> dict[str, object]:
    shape, window = example_window(draw, (1, 2, 3, -1, -2) if strided else (1,))
    arguments: dict[str, object] = {"axes": window["axes"], "decrease_axis": window["dropped"]}
    lists = {"starts": window["starts"], "ends": window["ends"], **({"strides": window["steps"]} if strided else {})}
    for name, values in lists.items():
        spellings: list[dict[str, object]] = [
            {name: values},
            {f"{name}_tensor": np.array(values, np.int32)},
            {name: [-1] * len(values), f"{name}_tensor_list": [np.array([value], np.int32) for value in values]},
        ]
        arguments.update(draw.choice(*spellings))
    flag = 1 if all(arguments.get(name) is values for name, values in lists.items()) else -1
    return {"input": draw.tensor(shape, any_type(draw)), "infer_flags": [flag] * len(window["axes"]), **arguments}


def _form(x: TensorType, *tensors: Any, **attrs: Any) -> forms.Parts | forms.Pad | None:
    """It has one if it cuts only one axis, whose size is fixed, or else only borders of fixed widths."""
    slots = [[one.value for one in (slot if isinstance(slot, list) else [slot]) if one] for slot in tensors]
    if not x.ndim or any(value is None for values in slots for value in values):
        return None
    given = [
        values if isinstance(slot, list) else next(iter(values), None)
        for slot, values in zip(tensors, slots, strict=True)
    ]
    window = _window(x, *given, **attrs)
    if any(size < 0 and not window.is_whole(axis) for axis, size in enumerate(x.shape)):
        return _crop(x, window)
    sizes = [max(size, 0) for size in x.shape]
    picked = [range(size)[part] for size, part in zip(sizes, replace(window, dropped=()).slices(sizes), strict=True)]
    axis, *others = [axis for axis, size in enumerate(sizes) if picked[axis] != range(size)] or [0]
    return forms.Parts("Input", axis, (picked[axis],)) if picked[axis] and not others else _crop(x, window)


def _crop(x: TensorType, window: Window) -> forms.Pad | None:
    borders = [window.borders(axis, size) for axis, size in enumerate(x.shape)]
    if window.dropped or not all(borders):
        return None
    return forms.Pad("Input", tuple((-before, -after) for before, after in filter(None, borders)))


def _indexing(x: TensorType, *tensors: Any, **attrs: Any) -> forms.Take | None:
    """As in `x[:, i]`."""
    starts, _, listed = tensors[:3]
    if len(attrs["axes"]) != 1 or list(attrs["decrease_axis"]) != list(attrs["axes"]) or not (starts or listed):
        return None
    axis = attrs["axes"][0] % x.ndim
    return taking("Input", "StartsTensor" if starts else "StartsTensorList", axis, x.shape[axis], from_end=True)


def _maybe_reversed(x: TensorType, *tensors: Any, axes: Sequence[int], strides: Sequence[int] = ()) -> Sequence[int]:
    """A slice that goes forwards and keeps an axis at its size takes all of it."""
    return axes if any(tensors[4:]) else [axis for axis, step in zip(axes, strides, strict=False) if step < 0]


_TRAITS = (Moves(), Computes(_form), Counts(_indexing), Apart.but(_maybe_reversed, "Input"))


@converter("slice", reference=slice_reference, slots=_SLOTS, examples=partial(_examples, strided=False), traits=_TRAITS)
def slice_(net: Net, x: Tensor, *tensors: Any, **attrs: Any) -> Tensor:
    window = _window(x, *tensors, **attrs)
    # A gather can take its index from real data, which a slice layer cannot.
    gathered = {axis: start for axis in window.dropped if isinstance(start := window.bounds.get(axis, [0])[0], Tensor)}
    for axis, start in gathered.items():
        x = net.gather(x, from_start(start, x.size(axis), from_end=True).reshape([1]), axis)
    spans = [Span(0, 1, 1) if axis in gathered else window.span(x, axis) for axis in range(x.ndim)]
    if spans != [Span(0, size, 1) for size in x.sizes]:
        x = x.strided(*zip(*spans, strict=True))
    return x.reshape([1]) if attrs["keeps_an_axis"] and len(window.dropped) == x.ndim else x.squeeze(*window.dropped)


@converter(
    "strided_slice",
    reference=strided_slice_reference,
    slots=_SLOTS,
    examples=partial(_examples, strided=True),
    traits=_TRAITS,
)
def strided_slice(net: Net, x: Tensor, *tensors: Any, **attrs: Any) -> Tensor:
    result: Tensor = slice_(net, x, *tensors, **attrs, keeps_an_axis=True)
    return result


CONVERTERS = [slice_, strided_slice]
