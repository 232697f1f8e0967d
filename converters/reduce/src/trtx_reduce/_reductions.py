"""Ops that fold whole axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import NO_LARGER, Apart, Carries, Computes, Peak, Smooth, Trait, forms, is_float
from trtx_reduce._common import accumulator, checked_axes, from_var_type, small_values, some_axes, widened

Reduce, Unary = trt.ReduceOperation, trt.UnaryOperation
Axes = tuple[int, ...]
Layers = Callable[[Tensor, Axes, bool], Tensor]
_NUMBERS = ("float32", "int32", "int64")
_LOG_OF_MOST = 44.0  # no tensor has more than 2**63 elements


def _computes(kind: Literal["sum", "mean", "max"]) -> Computes:
    def read(
        x: TensorType, *, dim: Sequence[int] = (), reduce_all: bool = False, out_dtype: int = -1
    ) -> forms.Reduce | None:
        if not x.ndim or not is_float(x.dtype) or _result_type(f"reduce_{kind}", x.dtype, out_dtype) != x.dtype:
            return None
        return forms.Reduce("X", kind, checked_axes(dim, x.ndim, everything=reduce_all))

    return Computes(read)


_BUT_FOLDED = Apart.but(lambda x, *, dim, reduce_all: checked_axes(dim, x.ndim, everything=reduce_all))
_TRAITS: dict[str, list[Trait]] = {
    "reduce_sum": [Carries(), _computes("sum")],
    "reduce_prod": [Carries()],
    "reduce_mean": [Carries(), NO_LARGER, _computes("mean")],
    "reduce_max": [NO_LARGER, _computes("max")],
    "reduce_min": [NO_LARGER],
}


def _result_type(op: str, dtype: np.dtype[Any], out_dtype: int) -> np.dtype[Any]:
    if op in ("reduce_all", "reduce_any"):
        return np.dtype(bool)
    if op != "reduce_sum":
        return dtype
    if out_dtype >= 0:
        return from_var_type(out_dtype)
    return np.dtype(np.int64) if dtype in (np.bool_, np.int32) else dtype


def _reduction(
    op: str, compute: Callable[..., Any], layers: Layers, dtypes: Sequence[str], wide: Sequence[str] = ()
) -> Converter:
    def reference(
        x: Array,
        *,
        dim: Sequence[int] = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        in_dtype: int = -1,
        out_dtype: int = -1,
    ) -> Array:
        dtype, axes = _result_type(op, x.dtype, out_dtype), checked_axes(dim, x.ndim, everything=reduce_all)
        terms = x.astype(dtype, copy=False).astype(accumulator(dtype))
        return np.asarray(compute(terms, axis=axes, keepdims=keep_dim)).astype(dtype)

    def examples(draw: Draw) -> dict[str, object]:
        shape, dtype = draw.shape(), draw.choice(*dtypes)
        if op == "reduce_prod":
            shape = [draw.size(1, 2) for _ in shape[:3]]
        return {
            "x": small_values(draw, shape, dtype),
            "dim": some_axes(draw, len(shape)),
            "keep_dim": draw.boolean(),
            "reduce_all": draw.choice(False, False, True),
            "out_dtype": draw.choice(-1, 5, 3) if op == "reduce_sum" else -1,
        }

    traits = [*_TRAITS.get(op, ()), _BUT_FOLDED]

    @converter(op, reference=reference, examples=examples, wide=wide, limits="No int8 or uint8.", traits=traits)
    def convert(net: Net, x: Tensor, *, dim: Sequence[int], keep_dim: bool, reduce_all: bool, out_dtype: int) -> Tensor:
        dtype = _result_type(op, x.dtype, out_dtype)
        dtype = np.dtype(np.float32) if dtype == np.float64 else dtype
        return layers(x.to(dtype), checked_axes(dim, x.ndim, everything=reduce_all), keep_dim).to(dtype)

    return convert


def _accumulating(operation: Any) -> Layers:
    return lambda x, axes, keep: x.net.reduce(widened(x), operation, axes, keepdims=keep)


def _selecting(operation: Any) -> Layers:
    def layers(x: Tensor, axes: Axes, keep: bool) -> Tensor:
        net = x.net
        chosen = net.reduce(x if x.is_float else widened(x), operation, axes, keepdims=keep)
        if not x.is_float:
            return chosen
        # The layer skips NaN. Paddle 3 passes it on, and Paddle 2 does so only from some places.
        return net.keep_nan(chosen, net.reduce(abs(x), Reduce.SUM, axes, keepdims=keep))

    return layers


def _mean_of_array(x: Array, *, axis: Axes, keepdims: bool) -> Any:
    """The mean of integers is truncated."""
    total, count = x.sum(axis, keepdims=keepdims), math.prod(x.shape[index] for index in axis)
    return total / count if is_float(x.dtype) else np.sign(total) * (np.abs(total) // count)


def _mean(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    if x.is_float:
        return _accumulating(Reduce.AVG)(x, axes, keep)
    total, count = x.net.reduce(x.to(np.int64), Reduce.SUM, axes, keepdims=keep), x.net.constant(1, np.int64)
    for axis in axes:
        count *= x.size(axis)
    return x.net.elementwise(trt.ElementWiseOperation.DIV, total, count)


def mean_reference(x: Array) -> Array:
    return np.asarray(x.mean(dtype=np.float64))


@converter(
    "mean",
    reference=mean_reference,
    examples=lambda draw: {"x": small_values(draw, draw.shape(), "float32")},
    traits=[Carries(), NO_LARGER, _computes("mean")],
)
def mean(net: Net, x: Tensor) -> Tensor:
    return net.reduce(x.to(np.float32), Reduce.AVG, range(x.ndim)).to(x.dtype if x.is_float else np.float32)


def logsumexp_reference(
    x: Array, *, axis: Sequence[int] = (0,), keepdim: bool = False, reduce_all: bool = False
) -> Array:
    axes, x = checked_axes(axis, x.ndim, everything=reduce_all), x.astype(np.float64)
    shifted = x - x.max(axes, keepdims=True)
    return np.asarray(np.log(np.exp(shifted).sum(axes, keepdims=keepdim)) + x.max(axes, keepdims=keepdim))


def logsumexp_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape()
    return {"x": draw.tensor(shape), "axis": some_axes(draw, len(shape)), "keepdim": draw.boolean()}


@converter(
    "logsumexp",
    reference=logsumexp_reference,
    examples=logsumexp_examples,
    traits=[
        Smooth(),
        Peak(lambda x: x + _LOG_OF_MOST),
        Apart.but(lambda x, *, axis, reduce_all: checked_axes(axis, x.ndim, everything=reduce_all)),
    ],
)
def logsumexp(net: Net, x: Tensor, *, axis: Sequence[int], keepdim: bool, reduce_all: bool) -> Tensor:
    axes, wide = checked_axes(axis, x.ndim, everything=reduce_all), x.to(np.float32)
    peak = net.reduce(wide, Reduce.MAX, axes, keepdims=True)
    total = net.reduce(net.unary(wide - peak, Unary.EXP), Reduce.SUM, axes, keepdims=True)
    result = (net.unary(total, Unary.LOG) + peak).to(x.dtype)
    return result if keepdim else result.squeeze(*axes)


def p_norm_reference(
    x: Array,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Array:
    """`epsilon` only affects the gradient."""
    axes, sizes = checked_axes(axis, x.ndim, everything=asvector), np.abs(x.astype(np.float64))
    if math.isinf(porder):
        return np.asarray((np.max if porder > 0 else np.min)(sizes, axes, keepdims=keepdim))
    if porder == 0:
        return np.asarray(np.sum(sizes != 0, axes, np.float64, keepdims=keepdim))
    return np.asarray(np.sum(sizes**porder, axes, keepdims=keepdim) ** (1 / porder))


def p_norm_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    return {
        "x": small_values(draw, shape, "float32"),
        "porder": draw.choice(2.0, 1.0, 0.0, math.inf, -math.inf, 3.0, 1.5, -1.0),
        "axis": draw.axis(len(shape)),
        "keepdim": draw.boolean(),
        "asvector": draw.boolean(),
    }


@converter(
    "p_norm",
    reference=p_norm_reference,
    examples=p_norm_examples,
    wide=("Out",),
    traits=[
        Carries(when=lambda x, *, porder: 0 < porder < math.inf),
        Apart.but(lambda x, *, axis, asvector: checked_axes(axis, x.ndim, everything=asvector)),
    ],
)
def p_norm(net: Net, x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    def fold(terms: Tensor) -> Tensor:
        return net.reduce(terms, Reduce.SUM, axes, keepdims=keepdim)

    axes, wide = checked_axes(axis, x.ndim, everything=asvector), x.to(np.float32)
    if math.isinf(porder):
        norm = _selecting(Reduce.MAX if porder > 0 else Reduce.MIN)(abs(wide), axes, keepdim)
    elif porder == 0:
        norm = fold((~net.equal(wide, 0)).to(np.float32))
    elif porder == 1:
        norm = fold(abs(wide))
    elif porder == 2:
        norm = net.unary(fold(wide * wide), Unary.SQRT)
    else:
        norm = fold(abs(wide) ** porder) ** (1 / porder)
    return norm.to(x.dtype)


CONVERTERS = [
    _reduction("reduce_all", np.all, _selecting(Reduce.MIN), ["bool"]),
    _reduction("reduce_any", np.any, _selecting(Reduce.MAX), ["bool"]),
    _reduction("reduce_max", np.max, _selecting(Reduce.MAX), _NUMBERS),
    _reduction("reduce_min", np.min, _selecting(Reduce.MIN), _NUMBERS),
    _reduction("reduce_mean", _mean_of_array, _mean, _NUMBERS),
    _reduction("reduce_prod", np.prod, _accumulating(Reduce.PROD), _NUMBERS, wide=("Out",)),
    _reduction("reduce_sum", np.sum, _accumulating(Reduce.SUM), [*_NUMBERS, "bool"], wide=("Out",)),
    mean,
    logsumexp,
    p_norm,
]
