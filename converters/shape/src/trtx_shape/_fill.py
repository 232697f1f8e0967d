"""Ops that make a tensor of given values."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter
from trtx.ext import Apart, Fills, Measures
from trtx_shape._arguments import (
    TYPE_LIMITS,
    VAR_TYPES,
    any_spelling,
    any_tensor,
    any_type,
    from_front,
    integers,
    layer_type,
    numpy_type,
)

_FLOAT32 = VAR_TYPES["float32"]


def _scalar(dtype: np.dtype[Any], value: float, str_value: str = "") -> float:
    """The text counts where there is one, because `value` holds only what a float32 can."""
    number = float(str_value or value)
    return int(Decimal(str_value or value)) if dtype.kind in "iu" else number


def _filler(given: TensorType | None, value: float, str_value: str = "") -> list[float] | None:
    """A value in a tensor may be of another type, and so be no copy."""
    return None if given else [float(str_value or value)]


def _of_sizes(*slots: str) -> Apart:
    return Apart(lambda *inputs: {}, sizes=slots)


def _filler_examples(draw: Draw, *, as_text: bool) -> dict[str, object]:
    dtype = any_type(draw)
    value = draw.choice(0.0, 1.0) if dtype == "bool" else draw.choice(0.0, 1.0, -2.5, 1000.0)
    if as_text and draw.boolean():
        return {"dtype": VAR_TYPES[dtype], "str_value": str(value)}
    return {"dtype": VAR_TYPES[dtype], "value": value}


def fill_constant_reference(
    value_tensor: Array | None = None,
    shape_tensor: Array | None = None,
    shape_tensor_list: list[Array] | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = _FLOAT32,
    value: float = 0.0,
    str_value: str = "",
    force_cpu: bool = False,
    place_type: int = -1,
) -> Array:
    type_ = numpy_type(dtype)
    filler = _scalar(type_, value, str_value) if value_tensor is None else value_tensor.reshape(())
    return np.full(integers(shape, shape_tensor, shape_tensor_list), filler, type_)


def _fill_constant_examples(draw: Draw) -> dict[str, object]:
    shape = [draw.integer(1, 5) for _ in range(draw.integer(0, 4))]
    spelling = any_spelling(draw, shape, "shape", "shape_tensor", "shape_tensor_list")
    if draw.boolean():
        return {**spelling, **_filler_examples(draw, as_text=True)}
    dtype = any_type(draw)
    return {**spelling, "dtype": VAR_TYPES[dtype], "value_tensor": draw.tensor([1], dtype)}


@converter(
    "fill_constant",
    reference=fill_constant_reference,
    slots={"value_tensor": "ValueTensor", "shape_tensor": "ShapeTensor"},
    examples=_fill_constant_examples,
    limits=TYPE_LIMITS,
    traits=[
        Fills(lambda given, *sizes, value, str_value: _filler(given, value, str_value)),
        _of_sizes("ShapeTensor", "ShapeTensorList"),
    ],
)
def fill_constant(
    net: Net,
    value_tensor: Tensor | None = None,
    shape_tensor: Tensor | None = None,
    shape_tensor_list: list[Tensor] | None = None,
    *,
    shape: Sequence[int],
    dtype: int,
    value: float,
    str_value: str,
) -> Tensor:
    type_ = layer_type(net, dtype)
    filler = _scalar(type_, value, str_value) if value_tensor is None else value_tensor
    return net.full(integers(shape, shape_tensor, shape_tensor_list), filler, type_)


def fill_any_like_reference(
    x: Array, value_tensor: Array | None = None, *, value: float = 0.0, dtype: int = -1
) -> Array:
    type_ = x.dtype if dtype == -1 else numpy_type(dtype)
    return np.full(x.shape, _scalar(type_, value) if value_tensor is None else value_tensor.reshape(()), type_)


def _fill_any_like_examples(draw: Draw) -> dict[str, object]:
    filler = _filler_examples(draw, as_text=False) if draw.boolean() else {"value": 1.0}
    return {"x": any_tensor(draw), **filler}


@converter(
    "fill_any_like",
    reference=fill_any_like_reference,
    slots={"value_tensor": "ValueTensor"},
    examples=_fill_any_like_examples,
    limits=TYPE_LIMITS,
    traits=[Measures(but=("ValueTensor",)), Fills(lambda x, given, *, value: _filler(given, value)), _of_sizes("X")],
)
def fill_any_like(net: Net, x: Tensor, value_tensor: Tensor | None = None, *, value: float, dtype: int) -> Tensor:
    type_ = x.dtype if dtype == -1 else layer_type(net, dtype)
    return net.full(x.sizes, _scalar(type_, value) if value_tensor is None else value_tensor, type_)


def fill_zeros_like_reference(x: Array) -> Array:
    return np.zeros_like(x)


@converter(
    "fill_zeros_like",
    reference=fill_zeros_like_reference,
    examples=lambda draw: {"x": any_tensor(draw, 1)},
    traits=[Measures(), Fills(lambda x: [0]), _of_sizes("X")],
)
def fill_zeros_like(net: Net, x: Tensor) -> Tensor:
    return net.full(x.sizes, 0, x.dtype)


def _with_batch(shape: Sequence[int], sizes: Sequence[Any], input_dim_idx: int, output_dim_idx: int) -> list[Any]:
    result = list(shape)
    result[from_front(output_dim_idx, len(shape))] = sizes[from_front(input_dim_idx, len(sizes))]
    return result


def batch_size_like_reference(
    input: Array,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: int = _FLOAT32,
    value: float = 0.0,
    str_value: str = "",
    force_cpu: bool = False,
) -> Array:
    sizes = _with_batch(shape, input.shape, input_dim_idx, output_dim_idx)
    return fill_constant_reference(shape=sizes, dtype=dtype, value=value, str_value=str_value)


def _batch_size_like_examples(draw: Draw) -> dict[str, object]:
    like, shape = draw.shape(1), [draw.integer(1, 5) for _ in range(draw.integer(1, 3))]
    axes = {"input_dim_idx": draw.integer(0, len(like) - 1), "output_dim_idx": draw.integer(0, len(shape) - 1)}
    shape[axes["output_dim_idx"]] = -1
    return {"input": draw.tensor(like), "shape": shape, **axes, **_filler_examples(draw, as_text=True)}


@converter(
    "fill_constant_batch_size_like",
    reference=batch_size_like_reference,
    examples=_batch_size_like_examples,
    limits=TYPE_LIMITS,
    traits=[Measures(), Fills(lambda x, *, value, str_value: _filler(None, value, str_value)), _of_sizes("Input")],
)
def fill_constant_batch_size_like(
    net: Net, x: Tensor, *, shape: Sequence[int], input_dim_idx: int, output_dim_idx: int, **filler: Any
) -> Tensor:
    result: Tensor = fill_constant(net, shape=_with_batch(shape, x.sizes, input_dim_idx, output_dim_idx), **filler)
    return result


def assign_value_reference(
    *,
    shape: Sequence[int],
    dtype: int,
    values: Sequence[float] = (),
    bool_values: Sequence[int] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
) -> Array:
    given = values or bool_values or int32_values or int64_values or fp32_values or fp64_values
    return np.array(given).astype(numpy_type(dtype)).reshape(shape)


def _assign_value_examples(draw: Draw) -> dict[str, object]:
    shape, dtype = [draw.integer(1, 3) for _ in range(draw.integer(0, 2))], any_type(draw)
    numbers = [draw.integer(0, 1) if dtype == "bool" else draw.integer(-9, 9) for _ in np.ndindex(*shape)]
    values = {"fp32_values": [n / 4 for n in numbers]} if dtype == "float32" else {f"{dtype}_values": numbers}
    return {"shape": shape, "dtype": VAR_TYPES[dtype], **values}


@converter("assign_value", reference=assign_value_reference, examples=_assign_value_examples, limits=TYPE_LIMITS)
def assign_value(net: Net, **attrs: Any) -> Tensor:
    return net.constant(assign_value_reference(**attrs), layer_type(net, attrs["dtype"]))


CONVERTERS = [fill_constant, fill_any_like, fill_zeros_like, fill_constant_batch_size_like, assign_value]
