"""Ops that rank elements. Of equal ones, the first comes first: Paddle's own sorts leave that order undefined."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Size, Tensor, TensorType, Unsupported, converter, trt
from trtx.ext import NO_LARGER, Apart, Computes, Jumps, Ranks, forms, is_float
from trtx_reduce._common import from_var_type, widened

_MOST = 3840  # TensorRT's limit on k
_RANKED = ("Out", "Indices")
_BUT_RANKED = Apart.but(lambda *inputs, axis=-1: [axis])
_SHORT_AXIS = 32
_FLOAT_MAX = float(np.finfo(np.float32).max)
_BELOW_MAX = float(np.nextafter(np.float32(_FLOAT_MAX), np.float32(0)))


def _ranked_array(x: Array, k: int | None, axis: int, *, largest: bool) -> tuple[Array, Array]:
    """NaN counts as the largest value."""
    rows = np.moveaxis(np.atleast_1d(x), axis, -1)
    size = rows.shape[-1]
    if k is not None and not 1 <= k <= size:
        raise ValueError(f"k must be from 1 to the size of the axis ({size}), not {k}")
    if largest:
        order = size - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1][..., :k]
    else:
        order = np.argsort(rows, kind="stable")[..., :k]
    values, indices = (np.moveaxis(part, -1, axis) for part in (np.take_along_axis(rows, order, -1), order))
    return (values, indices) if x.ndim else (values.reshape(()), indices.reshape(()))


def _ranked(net: Net, x: Tensor, k: Size, axis: int, *, largest: bool) -> tuple[Tensor, Tensor]:
    """The first k values and their int32 indices. NaN counts as the largest value."""
    if not x.is_float or not x.ndim:
        return _top_k(net, x, k, axis, largest=largest)
    wide = x.to(np.float32)  # infinity and the largest float each step down, to make room for NaN
    below, most = (net.constant(value, np.float32) for value in (_BELOW_MAX, _FLOAT_MAX))
    keys = net.where(wide < most, wide, net.where(wide < np.inf, below, net.where(wide > 0, most, np.inf)))
    indices = _top_k(net, keys, k, axis, largest=largest)[1]
    return net.layer(net.raw.add_gather_v2(x.raw, indices.raw, trt.GatherMode.ELEMENT), axis=x.axis(axis)), indices


def _top_k(net: Net, x: Tensor, k: Size, axis: int, *, largest: bool) -> tuple[Tensor, Tensor]:
    """As `_ranked`, for numbers only: where there is NaN, TensorRT's indices are arbitrary."""
    axis = x.axis(axis)
    size = x.size(axis) if x.ndim else 1
    if k is not size and not (isinstance(k, int) and k == 1):
        net.require((k >= 1) & (k <= size), "k must be from 1 to the size of the axis")
    if isinstance(k, int) and k > _MOST:
        raise Unsupported(f"TensorRT ranks at most {_MOST} elements, not {k}")
    if x.ndim < 2:  # the layer needs a batch axis
        values, indices = _top_k(net, x.reshape([1, -1]), k, 1, largest=largest)
        return values.reshape([-1] * x.ndim), indices.reshape([-1] * x.ndim)
    if axis < x.ndim - 4:  # and works only on the last four axes
        values, indices = _top_k(net, x.moveaxis(axis, -1), k, -1, largest=largest)
        return values.moveaxis(-1, axis), indices.moveaxis(-1, axis)
    operation = trt.TopKOperation.MAX if largest else trt.TopKOperation.MIN
    layer = net.raw.add_topk(
        (x if x.is_float else widened(x)).raw, operation, k if isinstance(k, int) else 1, 1 << axis
    )
    if isinstance(k, Tensor):
        net.require(k <= _MOST, f"TensorRT ranks at most {_MOST} elements")
        layer.set_input(1, k.to(np.int32).raw)
    return net.layer(layer).to(x.dtype), net.tensor(layer.get_output(1))


def _distinct(draw: Draw, shape: list[int]) -> object:
    return draw.tensor(shape, draw.choice("float32", "int32", "int64"), distinct=True)


def _index_type(code: int) -> np.dtype[Any]:
    if code not in (-1, 2, 3):
        raise ValueError(f"dtype must be 2 (int32) or 3 (int64), not {code}")
    return from_var_type(3 if code == -1 else code)


def _arg_max_form(x: TensorType, *, axis: int, flatten: bool) -> forms.Reduce | None:
    return forms.Reduce("X", "argmax", (axis % x.ndim,)) if x.ndim and is_float(x.dtype) and not flatten else None


def _arg_extreme(op: str, find: Callable[..., Any]) -> Converter:
    largest = op == "arg_max"
    worst = -np.inf if largest else np.inf  # NaN counts as this, unlike in a sort

    def reference(x: Array, *, axis: int, keepdims: bool = False, flatten: bool = False, dtype: int = 3) -> Array:
        x = np.where(np.isnan(x), x.dtype.type(worst), x) if is_float(x.dtype) else x
        found = find(x, None, keepdims=keepdims) if flatten else find(np.atleast_1d(x), axis, keepdims=keepdims)
        return np.asarray(found, _index_type(dtype))

    def examples(draw: Draw) -> dict[str, object]:
        shape, flatten = draw.shape(0, 3), draw.boolean()
        return {
            "x": _distinct(draw, shape),
            "axis": 0 if flatten else draw.axis(max(len(shape), 1)),
            "keepdims": draw.boolean(),
            "flatten": flatten,
            "dtype": draw.choice(3, 2) if shape else 3,
        }

    apart = Apart.but(lambda x, *, axis, flatten: range(x.ndim) if flatten else [axis])
    traits = [Jumps(), apart, *[Computes(_arg_max_form)] * largest]

    @converter(op, reference=reference, examples=examples, limits="No int8 or uint8.", traits=traits)
    def convert(net: Net, x: Tensor, *, axis: int, keepdims: bool, flatten: bool, dtype: int) -> Tensor:
        if flatten or not x.ndim:
            index = _top_k(net, _nan_as(x.reshape([1, -1]), worst), 1, 1, largest=largest)[1]
            rank = x.ndim if flatten else 1  # along an axis, Paddle takes a 0-d tensor for a vector
            return index.reshape([1] * rank if keepdims else []).to(_index_type(dtype))
        if x.is_float and 1 < x.shape[x.axis(axis)] <= _SHORT_AXIS:
            index = _best_of_few(net, x, axis, largest=largest)
        else:
            index = _top_k(net, _nan_as(x, worst), 1, axis, largest=largest)[1]
        return (index if keepdims else index.squeeze(axis)).to(_index_type(dtype))

    return convert


def _nan_as(x: Tensor, value: float) -> Tensor:
    return x.net.where(x.net.unary(x, trt.UnaryOperation.ISNAN), value, x) if x.is_float else x


def _best_of_few(net: Net, x: Tensor, axis: int, *, largest: bool) -> Tensor:
    """The first best index, as over the classes of a segmentation. Unlike TopK, this fuses with what comes before."""

    def best_of(places: range) -> tuple[Tensor, Tensor]:
        """In halves, since TensorRT's time to fuse this can double with each comparison in a chain."""
        if len(places) == 1:
            return x.slice(axis, places[0], 1), net.constant(places[0], np.int32)
        half = len(places) // 2
        (best, index), (value, place) = best_of(places[:half]), best_of(places[half:])
        best = _nan_as(best, -np.inf if largest else np.inf) if half == 1 else best
        better = value > best if largest else value < best
        return net.where(better, value, best), net.where(better, place, index)

    return best_of(range(x.shape[axis]))[1]


def top_k_v2_reference(
    x: Array, k_tensor: Array | None = None, *, k: int = 1, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, Array]:
    """The result is always sorted, which is one of the orders that `sorted=False` allows."""
    return _ranked_array(x, k if k_tensor is None else int(k_tensor.item()), axis, largest=largest)


def top_k_reference(x: Array, k_tensor: Array | None = None, *, k: int = 1) -> tuple[Array, Array]:
    return top_k_v2_reference(x, k_tensor, k=k)


def _top_k_examples(draw: Draw, *, any_axis: bool) -> dict[str, object]:
    shape, k = draw.shape(1, 3), draw.integer(1, 4)
    axis = draw.axis(len(shape)) if any_axis else -1
    shape[axis] = draw.size(k, 7)
    count = {"k_tensor": np.array([k], np.int32)} if draw.boolean() else {"k": k}
    if not any_axis:
        return {"x": draw.tensor(shape, distinct=True), **count}
    return {"x": _distinct(draw, shape), **count, "axis": axis, "largest": draw.boolean()}


@converter(
    "top_k_v2",
    reference=top_k_v2_reference,
    outputs=_RANKED,
    examples=lambda draw: _top_k_examples(draw, any_axis=True),
    limits=f"With a k above {_MOST}, or on int8 or uint8, it runs as a kernel.",
    traits=[Jumps(), Ranks(), NO_LARGER, _BUT_RANKED],
)
def top_k_v2(
    net: Net, x: Tensor, k_tensor: Tensor | None, *, k: int, axis: int, largest: bool
) -> tuple[Tensor, Tensor]:
    values, indices = _ranked(net, x, k if k_tensor is None else k_tensor.items()[0], axis, largest=largest)
    return values, indices.to(np.int64)


@converter(
    "top_k",
    reference=top_k_reference,
    outputs=_RANKED,
    examples=lambda draw: _top_k_examples(draw, any_axis=False),
    limits=top_k_v2.limits,
    traits=[Jumps(), Ranks(), NO_LARGER, _BUT_RANKED],
)
def top_k(net: Net, x: Tensor, k_tensor: Tensor | None, *, k: int) -> Any:
    return top_k_v2(net, x, k_tensor, k=k)


def argsort_reference(x: Array, *, axis: int = -1, descending: bool = False) -> tuple[Array, Array]:
    return _ranked_array(x, None, axis, largest=descending)


def argsort_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(0, 3)
    return {"x": _distinct(draw, shape), "axis": draw.axis(max(len(shape), 1)), "descending": draw.boolean()}


@converter(
    "argsort",
    reference=argsort_reference,
    outputs=_RANKED,
    examples=argsort_examples,
    limits=f"Along an axis that can be empty or longer than {_MOST}, or on int8 or uint8, it runs as a kernel.",
    traits=[Jumps(), Ranks(), NO_LARGER, _BUT_RANKED],
)
def argsort(net: Net, x: Tensor, *, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    if x.ndim and not x.shape[x.axis(axis)]:  # TensorRT's k is at least 1
        raise Unsupported("its axis can be empty")
    values, indices = _ranked(net, x, x.size(axis) if x.ndim else 1, axis, largest=descending)
    return values, indices.to(np.int64)


def kthvalue_reference(x: Array, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Array, ...]:
    ranked = _ranked_array(x, k, axis, largest=False)
    return tuple(np.take(part, [-1] if keepdim else -1, axis) for part in ranked) if x.ndim else ranked


def kthvalue_examples(draw: Draw) -> dict[str, object]:
    shape, k = draw.shape(1, 3), draw.integer(1, 4)
    axis = draw.axis(len(shape))
    shape[axis] = draw.size(k, 7)
    return {"x": _distinct(draw, shape), "k": k, "axis": axis, "keepdim": draw.boolean()}


@converter(
    "kthvalue",
    reference=kthvalue_reference,
    outputs=_RANKED,
    examples=kthvalue_examples,
    limits=f"With a k above {_MOST} it runs as a kernel. No int8 or uint8.",
    traits=[Jumps(), NO_LARGER],
)
def kthvalue(net: Net, x: Tensor, *, k: int, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, indices = (
        part.slice(axis, k - 1, 1) if x.ndim else part for part in _ranked(net, x, k, axis, largest=False)
    )
    if not keepdim:
        values, indices = values.squeeze(axis), indices.squeeze(axis)
    return values, indices.to(np.int64)


CONVERTERS = [
    _arg_extreme("arg_max", np.argmax),
    _arg_extreme("arg_min", np.argmin),
    top_k,
    top_k_v2,
    argsort,
    kthvalue,
]
