"""Functions of one tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, converter, trt
from trtx.ext import NO_LARGER, WITHIN_ONE, Carries, Jumps, Peak, Pointwise, Smooth, Trait, forms, is_float

Formula = Callable[[Tensor], Tensor]
Unary = trt.UnaryOperation
_SERIES_BELOW = 1e-2  # three terms of a series are then as exact as fp32
_BOUNDED: dict[str, Any] = {"numerics": "bounded"}
_GROWS: dict[str, Any] = {"wide": ("Out",)}  # overflows fp16 on ordinary inputs
_ANGLE = (Smooth(), Peak(lambda x: math.pi))
_UNIT = (Smooth(), WITHIN_ONE)
_POLE = Peak(lambda x: math.inf)
_PERIODIC: dict[str, Any] = {"wide": ("X",), "numerics": "bounded"}  # a large angle in fp16 has lost its phase


def _layer(operation: Any) -> Formula:
    return lambda x: x.net.unary(x, operation)


def _real(
    op: str,
    compute: Callable[[Array], Any],
    formula: Formula | None = None,
    within: tuple[float | None, float | None] = (None, None),
    traits: Sequence[Trait] = (Smooth(),),
    **keywords: Any,
) -> Converter:
    """An op with a float result, also for integers. Without a formula, it is TensorRT's layer of the same name."""

    def reference(x: Array) -> Array:
        return np.asarray(compute(x.astype(np.float64)))

    def examples(draw: Draw) -> dict[str, object]:
        return {"x": draw.tensor(draw.shape(), low=within[0], high=within[1])}

    @converter(op, reference=reference, examples=examples, traits=[Pointwise(), *traits], **keywords)
    def convert(net: Net, x: Tensor) -> Tensor:
        x = x if x.is_float else x.to(np.float32)
        return formula(x.to(np.float32)).to(x.dtype) if formula else net.unary(x, getattr(Unary, op.upper()))

    return convert


def _any_type(op: str, compute: Callable[[Array], Any], formula: Formula, *traits: Trait, **keywords: Any) -> Converter:
    def reference(x: Array) -> Array:
        return np.asarray(compute(x))

    def examples(draw: Draw) -> dict[str, object]:
        dtype = draw.choice("float32", *(() if op in ("floor", "ceil") else ("int32", "int64")))
        return {"x": draw.tensor(draw.shape(), dtype, low=-60, high=60, step=0.25 if dtype == "float32" else 1)}

    return converter(op, reference=reference, examples=examples, traits=[Pointwise(), *traits], **keywords)(
        lambda net, x: formula(x)
    )


def _rounding(op: str, compute: Callable[[Array], Any]) -> Converter:
    layer = _layer(getattr(Unary, op.upper()))
    return _any_type(
        op,
        lambda x: compute(x) if is_float(x.dtype) else x,
        lambda x: layer(x) if x.is_float else x,
        Jumps(),
        Peak(lambda x: x + 1),
    )


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _log1p(x: Tensor) -> Tensor:
    return x.net.where(abs(x) < _SERIES_BELOW, x * (1 - x * (0.5 - x / 3)), x.net.unary(x + 1, Unary.LOG))


def _expm1(x: Tensor) -> Tensor:
    return x.net.where(abs(x) < _SERIES_BELOW, x * (1 + x * (0.5 + x / 6)), x.net.unary(x, Unary.EXP) - 1)


def _sign(x: Tensor) -> Tensor:
    return x.net.where(x > 0, 1, x.net.where(x < 0, -1, x))  # NaN stays NaN


def _is(operation: Any) -> Formula:
    return lambda x: x.net.unary(x if x.is_float else x.to(np.float32), operation)


def round_reference(x: Array, *, decimals: int = 0, half_to_even: bool = False) -> Array:
    """Paddle 2 rounds halves away from zero. The attributes spell Paddle 3's op, which rounds them to even."""
    if not is_float(x.dtype):
        return x
    factor = x.dtype.type(10.0 ** abs(decimals))
    scaled = (x * factor if decimals >= 0 else x / factor).astype(np.float64)
    whole = (np.rint(scaled) if half_to_even else np.copysign(np.floor(np.abs(scaled) + 0.5), scaled)).astype(x.dtype)
    return np.asarray(whole / factor if decimals >= 0 else whole * factor)


def round_examples(draw: Draw) -> dict[str, object]:
    return {"x": draw.tensor(draw.shape(), low=-60, high=60, step=0.25)}


@converter(
    "round",
    reference=round_reference,
    examples=round_examples,
    traits=[Pointwise(), Jumps(), Peak(lambda x, *, decimals: x + 10.0**-decimals)],
)
def round_(net: Net, x: Tensor, *, decimals: int, half_to_even: bool) -> Tensor:
    def whole(y: Tensor) -> Tensor:
        if half_to_even:
            return net.unary(y, Unary.ROUND)
        # TensorRT can neither compare nor select among floats that lead to a size.
        finite = net.minimum(abs(y), 2.0**10 if y.dtype == np.float16 else 2.0**23)  # all larger ones are whole
        fraction = finite - net.unary(finite, Unary.FLOOR)
        sign = net.maximum(net.minimum(y * 2, 1), -1)  # it is short of 1 only where the result is zero
        return (net.unary(abs(y), Unary.FLOOR) + net.unary(fraction * 2, Unary.FLOOR)) * sign

    if not x.is_float or not decimals:
        return whole(x) if x.is_float else x
    wide, factor = x.to(np.float32), 10.0 ** abs(decimals)
    return (whole(wide * factor) / factor if decimals > 0 else whole(wide / factor) * factor).to(x.dtype)


CONVERTERS = [
    _real("acos", np.arccos, within=(-0.98, 0.98), traits=_ANGLE, **_BOUNDED),
    _real("acosh", np.arccosh, within=(1.1, 200)),
    _real("asin", np.arcsin, within=(-0.98, 0.98), traits=_ANGLE, **_BOUNDED),
    _real("asinh", np.arcsinh, lambda x: x.net.unary(abs(x), Unary.ASINH) * _sign(x)),  # no cancellation below zero
    _real("atan", np.arctan, traits=_ANGLE, **_BOUNDED),
    _real("atanh", np.arctanh, within=(-0.95, 0.95)),
    _real("cos", np.cos, within=(-20, 20), traits=_UNIT, **_PERIODIC),
    _real("cosh", np.cosh, within=(-10, 10), **_GROWS),
    _real("erf", _erf, traits=[*_UNIT, forms.unary("erff({0})")], **_BOUNDED),
    _real("exp", np.exp, within=(-20, 10), traits=[Smooth(), forms.unary("__expf({0})", total=False)], **_GROWS),
    _real("expm1", np.expm1, _expm1, (-20, 10), **_GROWS),
    _real("log", np.log, within=(0.01, 1000)),
    _real("log10", np.log10, lambda x: x.net.unary(x, Unary.LOG) * (1 / math.log(10)), (0.01, 1000)),
    _real("log1p", np.log1p, _log1p, (-0.9, 1000)),
    _real("log2", np.log2, lambda x: x.net.unary(x, Unary.LOG) * (1 / math.log(2)), (0.01, 1000)),
    _real(
        "reciprocal",
        np.reciprocal,
        _layer(Unary.RECIP),
        (0.01, 1000),
        [_POLE, forms.unary("__fdividef(1.f, {0})", total=False)],
    ),
    _real(
        "rsqrt",
        lambda x: 1 / np.sqrt(x),
        lambda x: _layer(Unary.RECIP)(x.net.unary(x, Unary.SQRT)),
        (0.01, 1000),
        [_POLE, forms.unary("rsqrtf({0})", total=False)],
    ),
    _real("sin", np.sin, within=(-20, 20), traits=_UNIT, **_PERIODIC),
    _real("sinh", np.sinh, within=(-10, 10), **_GROWS),
    _real(
        "sqrt",
        np.sqrt,
        within=(0, 1000),
        traits=[Carries(), Peak(lambda x: math.sqrt(x)), forms.unary("sqrtf({0})", total=False)],
    ),
    _real("tan", np.tan, within=(-1.4, 1.4), wide=("X",)),
    _any_type("abs", np.abs, abs, Carries(), NO_LARGER, forms.unary("fabsf({0})")),
    _any_type("isfinite_v2", np.isfinite, lambda x: ~(_is(Unary.ISNAN)(x) | _is(Unary.ISINF)(x))),
    _any_type("isinf_v2", np.isinf, _is(Unary.ISINF)),
    _any_type("isnan_v2", np.isnan, _is(Unary.ISNAN)),
    _any_type("sign", np.sign, _sign, Jumps(), WITHIN_ONE, **_BOUNDED),
    _any_type(
        "square", np.square, lambda x: x * x, Carries(), Peak(lambda x: x * x), forms.unary("{0} * {0}"), **_GROWS
    ),
    _rounding("ceil", np.ceil),
    _rounding("floor", np.floor),
    round_,
]
