"""Ops that count: evenly spaced numbers, and ones at given positions."""

import math
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Size, Tensor, TensorType, UpTo, converter
from trtx.ext import WITHIN_ONE, Apart, Counts, Jumps, Peak, forms, is_float
from trtx_shape._arguments import TYPE_LIMITS, VAR_TYPES, layer_type, number_type, numpy_type

_FLOAT32 = VAR_TYPES["float32"]
_FIRST_ROOM = 1024
_NO_CLASS = "a class is out of range: each must be at least 0 and less than the depth"


def range_reference(start: Array, end: Array, step: Array) -> Array:
    if not step.item():
        raise ValueError("the step must not be 0")
    # Paddle counts in the tensors' own type, and that rounding decides whether the last element is there.
    count = math.ceil(((end - start) / step).item()) if is_float(start.dtype) else -((start - end) // step).item()
    values: Array = start.item() + step.item() * np.arange(max(count, 0))
    return values.astype(start.dtype)


def _range_examples(draw: Draw) -> dict[str, object]:
    dtype = number_type(draw)
    start, step = draw.integer(-9, 9), draw.choice(1, 2, 3, -1, -4)
    end = start + draw.integer(1, 20) * (1 if step > 0 else -1)
    unit = 0.25 if dtype == "float32" else 1
    return {name: np.array([n * unit], dtype) for name, n in (("start", start), ("end", end), ("step", step))}


@converter(
    "range",
    reference=range_reference,
    infer=lambda start, end, step: TensorType(start.dtype, [UpTo(_FIRST_ROOM, grows=True)]),
    wide=("Start", "End", "Step"),
    examples=_range_examples,
    traits=[Jumps(), Peak(lambda start, end, step: max(start, end))],
)
def range_(net: Net, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    if start.value is not None and end.value is not None and step.value is not None:
        return net.constant(range_reference(*(np.asarray(one.value, start.dtype) for one in (start, end, step))))
    start, end, step = (tensor.reshape([]) for tensor in net.promote(start, end, step))
    if step.value is not None or not step.is_float:
        net.require(~net.equal(step, 0), "the step must not be 0")
    if start.is_float:
        exact = (end - start) / step
        whole = exact.to(np.int32)
        count = net.where(whole.to(np.float32) < exact, whole + 1, whole)
    else:
        count = -((start - end) // step)
    return net.arange(net.maximum(count, 0).to(np.int64), start.dtype) * step + start


def linspace_reference(start: Array, stop: Array, num: Array, *, dtype: int = _FLOAT32) -> Array:
    type_, count = numpy_type(dtype), num.item()
    if count < 1:
        raise ValueError(f"the number of elements must be positive, not {count}")
    first, last, index = start.astype(type_).item(), stop.astype(type_).item(), np.arange(count)
    step = (last - first) / max(count - 1, 1)
    # Paddle counts the second half back from the end, which decides how integers are truncated.
    values: Array = np.where(index < max(count // 2, 1), first + step * index, last - step * (count - 1 - index))
    return values.astype(type_)


def _linspace_examples(draw: Draw) -> dict[str, object]:
    dtype = number_type(draw)
    make = draw.tensor if dtype == "float32" else draw.weight
    start, stop = (make([1], dtype, low=-20, high=20) for _ in range(2))
    return {"start": start, "stop": stop, "num": np.array([draw.integer(1, 12)], np.int32), "dtype": VAR_TYPES[dtype]}


@converter(
    "linspace",
    reference=linspace_reference,
    wide=("Start", "Stop"),
    examples=_linspace_examples,
    limits=f"An integer result needs constant inputs. {TYPE_LIMITS}",
)
def linspace(net: Net, start: Tensor, stop: Tensor, num: Tensor, *, dtype: int) -> Tensor:
    type_ = layer_type(net, dtype)
    if not is_float(type_):  # the truncation depends on rounding in float64
        constants = [tensor.constant("each input of an integer linspace") for tensor in (start, stop, num)]
        return net.constant(linspace_reference(*constants, dtype=dtype))
    (count,) = num.items()
    net.require(count > 0, "the number of elements must be positive")
    share = net.arange(count, np.float32) / net.maximum(count - 1, 1).to(np.float32)
    return (start.to(np.float32) * (1 - share) + stop.to(np.float32) * share).to(type_)


def _ids_shape(sizes: Any, *, column: bool) -> Any:
    if column and (not len(sizes) or sizes[-1] != 1):
        raise ValueError("the last size of the input must be 1")
    return sizes if column else [*sizes, 1]


def _one_hot(op: str, *, column: bool) -> Converter:
    """With `column`, the classes replace a last axis of size 1; else they are a new axis."""

    def reference(
        x: Array,
        depth_tensor: Array | None = None,
        *,
        depth: int = -1,
        dtype: int = _FLOAT32,
        allow_out_of_range: bool = False,
    ) -> Array:
        depth = depth if depth_tensor is None else depth_tensor.item()
        if depth < 1:
            raise ValueError(f"the depth must be positive, not {depth}")
        if not allow_out_of_range and ((x < 0) | (x >= depth)).any():
            raise ValueError(_NO_CLASS)
        hot: Array = x.reshape(_ids_shape(x.shape, column=column)) == np.arange(depth)
        return hot.astype(numpy_type(dtype))

    def examples(draw: Draw) -> dict[str, object]:
        depth, shape = draw.integer(1, 6), draw.shape(int(column), 3) + [1] * column
        x = draw.tensor(shape, draw.choice("int64", "int32"), low=0, high=depth - 1)
        return {"x": x, "depth": depth} if draw.boolean() else {"x": x, "depth_tensor": np.array([depth], np.int32)}

    def form(*inputs: object, allow_out_of_range: bool) -> forms.OneHot | None:
        return None if allow_out_of_range else forms.OneHot("X", _NO_CLASS)

    @converter(
        op,
        reference=reference,
        slots={"depth_tensor": "depth_tensor"},
        examples=examples,
        limits=TYPE_LIMITS,
        traits=[WITHIN_ONE, Counts(form), Apart.but(lambda *inputs: ())],
    )
    def one_hot(
        net: Net, x: Tensor, depth_tensor: Tensor | None = None, *, depth: Size, dtype: int, allow_out_of_range: bool
    ) -> Tensor:
        depth = depth if depth_tensor is None else depth_tensor.items()[0]
        net.require(depth > 0, "the depth must be positive")
        if not allow_out_of_range:
            net.check((x > -1) & (x < depth), _NO_CLASS)
        ids = x.reshape(_ids_shape(x.sizes, column=column))
        return net.equal(ids, net.arange(depth, x.dtype)).to(layer_type(net, dtype))

    return one_hot


def eye_reference(
    num_rows_tensor: Array | None = None,
    num_columns_tensor: Array | None = None,
    *,
    num_rows: int = -1,
    num_columns: int = -1,
    dtype: int = _FLOAT32,
) -> Array:
    rows = num_rows if num_rows_tensor is None else num_rows_tensor.item()
    columns = num_columns if num_columns_tensor is None else num_columns_tensor.item()
    return np.eye(rows, rows if columns == -1 else columns, dtype=numpy_type(dtype))


def _eye_examples(draw: Draw) -> dict[str, object]:
    dtype = VAR_TYPES[number_type(draw)]
    return {"num_rows": draw.integer(1, 5), "num_columns": draw.choice(-1, 1, 3, 6), "dtype": dtype}


@converter("eye", reference=eye_reference, examples=_eye_examples, limits=TYPE_LIMITS)
def eye(
    net: Net,
    num_rows_tensor: Tensor | None = None,
    num_columns_tensor: Tensor | None = None,
    *,
    num_rows: int,
    num_columns: int,
    dtype: int,
) -> Tensor:
    rows = num_rows if num_rows_tensor is None else num_rows_tensor.items()[0]
    columns = num_columns if num_columns_tensor is None else num_columns_tensor.items()[0]
    net.require(rows > -1, "the number of rows must not be negative")
    diagonal = net.equal(net.arange(rows).unsqueeze(1), net.arange(rows if columns == -1 else columns))
    return diagonal.to(layer_type(net, dtype))


CONVERTERS = [range_, linspace, _one_hot("one_hot", column=True), _one_hot("one_hot_v2", column=False), eye]
