"""Activations built on the exponential."""

import math

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import NO_LARGER, WITHIN_ONE, Carries, Computes, Peak, Pointwise, Smooth, forms, is_float
from trtx_activations._common import any_input, exact, in_fp32

Kind = trt.ActivationType
_LINEAR_FROM = 17.0  # from here on, softplus(x) is x in fp32
_SQUASHES = (Pointwise(), Smooth(), WITHIN_ONE)
_GATES = (Pointwise(), Smooth(), Carries(), NO_LARGER)  # the input times a factor from 0 to 1
_SILU = (*_GATES, forms.unary("__fdividef({0}, 1.f + __expf(-{0}))"))


def _expm1(x: str) -> str:
    """In C. Near zero, a series keeps the digits that the difference would lose."""
    return f"({x} > -.01f ? {x} * (1.f + .5f * {x}) : __expf({x}) - 1.f)"


def _log1p_exp(x: str) -> str:
    """In C. Far below zero, a series keeps the digits that the sum would lose."""
    return f"({x} < -5.f ? __expf({x}) * (1.f - .5f * __expf({x})) : {x} > 17.f ? {x} : __logf(1.f + __expf({x})))"


def sigmoid_reference(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-exact(x))))


@converter(
    "sigmoid",
    reference=sigmoid_reference,
    examples=any_input(),
    numerics="bounded",
    traits=[*_SQUASHES, forms.unary("__fdividef(1.f, 1.f + __expf(-{0}))")],
)
def sigmoid(net: Net, x: Tensor) -> Tensor:
    return net.activation(x, Kind.SIGMOID)


def silu_reference(x: Array) -> Array:
    return x * sigmoid_reference(x)


@converter("silu", reference=silu_reference, examples=any_input(), traits=_SILU)
def silu(net: Net, x: Tensor) -> Tensor:
    return x * net.activation(x, Kind.SIGMOID)


def swish_reference(x: Array, *, beta: float = 1.0) -> Array:
    """Paddle ignores the attribute."""
    return silu_reference(x)


swish = converter("swish", reference=swish_reference, examples=any_input(), traits=_SILU)(silu.convert)


def tanh_reference(x: Array) -> Array:
    return np.tanh(exact(x))


@converter(
    "tanh",
    reference=tanh_reference,
    examples=any_input(),
    numerics="bounded",
    traits=[*_SQUASHES, forms.unary("tanhf({0})")],
)
def tanh(net: Net, x: Tensor) -> Tensor:
    return net.activation(x, Kind.TANH)


def stanh_reference(x: Array, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Array:
    return scale_b * np.tanh(scale_a * exact(x))


@converter(
    "stanh",
    reference=stanh_reference,
    examples=any_input(scale_a=(-2, 2), scale_b=(-2, 2)),
    numerics="bounded",
    traits=[
        Pointwise(),
        Smooth(),
        Peak(lambda x, *, scale_b: abs(scale_b)),
        forms.unary("{2} * tanhf({1} * {0})", "scale_a", "scale_b"),
    ],
)
def stanh(net: Net, x: Tensor, *, scale_a: float, scale_b: float) -> Tensor:
    return net.activation(x, Kind.SCALED_TANH, alpha=scale_b, beta=scale_a)


def tanh_shrink_reference(x: Array) -> Array:
    return x - np.tanh(exact(x))


@converter(
    "tanh_shrink", reference=tanh_shrink_reference, examples=any_input(), traits=[Pointwise(), Smooth(), NO_LARGER]
)
def tanh_shrink(net: Net, x: Tensor) -> Tensor:
    return in_fp32(x, lambda x: x - net.activation(x, Kind.TANH))


def softsign_reference(x: Array) -> Array:
    return np.asarray(x / (1 + np.abs(exact(x))))


@converter(
    "softsign",
    reference=softsign_reference,
    examples=any_input(),
    numerics="bounded",
    traits=[Pointwise(), WITHIN_ONE, forms.unary("__fdividef({0}, 1.f + fabsf({0}))")],
)
def softsign(net: Net, x: Tensor) -> Tensor:
    return net.activation(x, Kind.SOFTSIGN)


def _softplus(net: Net, x: Tensor) -> Tensor:
    """log(1 + exp(x)), where exp never overflows."""
    return net.activation(x, Kind.RELU) + net.activation(-abs(x), Kind.SOFTPLUS, alpha=1, beta=1)


def softplus_reference(x: Array, *, beta: float = 1.0, threshold: float = 20.0) -> Array:
    return np.where(x * beta > threshold, x, np.logaddexp(0, beta * exact(x)) / beta)


def softplus_examples(draw: Draw) -> dict[str, object]:
    beta, threshold = draw.choice(1.0, 0.5, 3.0, -2.0), draw.choice(20.0, 1.5, 200.0)
    return {"x": draw.tensor(draw.shape(), avoid=[threshold / beta]), "beta": beta, "threshold": threshold}


def _softplus_form(x: TensorType, *, beta: float, threshold: float) -> forms.Formula | None:
    if not beta or not is_float(x.dtype):
        return None
    return forms.Formula("{0} * {1} > {2} ? {0} : {3} * " + _log1p_exp("({0} * {1})"), ["X", beta, threshold, 1 / beta])


@converter(
    "softplus",
    reference=softplus_reference,
    examples=softplus_examples,
    traits=[
        Pointwise(),
        Smooth(),
        Peak(lambda x, *, beta: x + 1 / abs(beta) if beta else None),
        Computes(_softplus_form),
    ],
)
def softplus(net: Net, x: Tensor, *, beta: float, threshold: float) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        scaled = x if beta == 1 else x * beta
        curve = _softplus(net, scaled) if beta == 1 else _softplus(net, scaled) / beta
        return curve if threshold >= _LINEAR_FROM else net.where(scaled > threshold, x, curve)

    return in_fp32(x, formula)


def logsigmoid_reference(x: Array) -> Array:
    """In Paddle, negative infinity gives NaN."""
    return np.where(x == -np.inf, np.nan, -np.logaddexp(0, -exact(x)))


@converter(
    "logsigmoid",
    reference=logsigmoid_reference,
    examples=any_input(),
    traits=[Pointwise(), Smooth(), Peak(lambda x: x + 1), forms.unary("-" + _log1p_exp("(-{0})"))],
)
def logsigmoid(net: Net, x: Tensor) -> Tensor:
    return in_fp32(x, lambda x: net.where(x > -math.inf, -_softplus(net, -x), math.nan))


def mish_reference(x: Array, *, threshold: float = 20.0) -> Array:
    return x * np.tanh(softplus_reference(x, threshold=threshold))


def mish_examples(draw: Draw) -> dict[str, object]:
    threshold = draw.choice(20.0, 1.0)
    return {"x": draw.tensor(draw.shape(), avoid=[threshold]), "threshold": threshold}


def _mish_form(x: TensorType, *, threshold: float) -> forms.Formula | None:
    """tanh(log(1 + e)) is n / (n + 2), where n is e * (e + 2)."""
    if not is_float(x.dtype):
        return None
    n = "__expf(fminf({0}, 17.f)) * (__expf(fminf({0}, 17.f)) + 2.f)"
    curve = f"{{0}} * __fdividef({n}, {n} + 2.f)"
    if threshold >= _LINEAR_FROM:
        return forms.Formula(curve, ["X"])
    return forms.Formula("{0} > {1} ? {0} * tanhf({0}) : " + curve, ["X", threshold])


@converter(
    "mish",
    reference=mish_reference,
    examples=mish_examples,
    traits=[Pointwise(), Smooth(), NO_LARGER, Computes(_mish_form)],
)
def mish(net: Net, x: Tensor, *, threshold: float) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        # Its tanh is 1 long before the exponential overflows.
        capped = net.elementwise(trt.ElementWiseOperation.MIN, x, _LINEAR_FROM)
        curve = net.activation(capped, Kind.SOFTPLUS, alpha=1, beta=1)
        return x * net.activation(curve if threshold >= _LINEAR_FROM else net.where(x > threshold, x, curve), Kind.TANH)

    return in_fp32(x, formula)


def gelu_reference(x: Array, *, approximate: bool = False) -> Array:
    x = exact(x)
    if approximate:
        return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2)
    return x * np.fromiter(map(math.erfc, (x / -math.sqrt(2)).flat), np.float64, x.size).reshape(x.shape) / 2


def gelu_examples(draw: Draw) -> dict[str, object]:
    return {"x": draw.tensor(draw.shape()), "approximate": draw.boolean()}


def _gelu_form(x: TensorType, *, approximate: bool) -> forms.Formula | None:
    """(1 + tanh(u)) / 2 is the sigmoid of 2u."""
    by_tanh = "__fdividef({0}, 1.f + __expf({0} * (-1.59576912f - .0713548163f * {0} * {0})))"
    by_erf = "{0} * (.5f + .5f * erff({0} * .707106781f))"
    return forms.Formula(by_tanh if approximate else by_erf, ["X"]) if is_float(x.dtype) else None


@converter("gelu", reference=gelu_reference, examples=gelu_examples, traits=[*_GATES, Computes(_gelu_form)])
def gelu(net: Net, x: Tensor, *, approximate: bool) -> Tensor:
    kind = Kind.GELU_TANH if approximate else Kind.GELU_ERF
    return in_fp32(x, lambda wide: net.activation(wide, kind))  # the layer doubles x on the way, which overflows fp16


def elu_reference(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(exact(x)))


@converter(
    "elu",
    reference=elu_reference,
    examples=any_input(alpha=(-2, 2)),
    traits=[
        Pointwise(),
        Peak(lambda x, *, alpha: max(x, abs(alpha))),
        forms.unary("{0} > 0.f ? {0} : {1} * " + _expm1("{0}"), "alpha"),
    ],
)
def elu(net: Net, x: Tensor, *, alpha: float) -> Tensor:
    return net.activation(x, Kind.ELU, alpha=alpha)


def selu_reference(x: Array, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Array:
    return scale * elu_reference(x, alpha=alpha)


@converter(
    "selu",
    reference=selu_reference,
    examples=any_input(scale=(1.01, 2), alpha=(0, 2)),
    traits=[
        Pointwise(),
        Smooth(),
        Peak(lambda x, *, scale, alpha: abs(scale) * max(x, abs(alpha))),
        forms.unary("{1} * ({0} > 0.f ? {0} : {2} * " + _expm1("{0}") + ")", "scale", "alpha"),
    ],
)
def selu(net: Net, x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return net.activation(x, Kind.SELU, alpha=alpha, beta=scale)


def celu_reference(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(exact(x) / alpha), x)


def _celu_form(x: TensorType, *, alpha: float) -> forms.Formula | None:
    if alpha <= 0 or not is_float(x.dtype):
        return None
    return forms.Formula("{0} > 0.f ? {0} : {1} * " + _expm1("({0} * {2})"), ["X", alpha, 1 / alpha])


@converter(
    "celu",
    reference=celu_reference,
    examples=any_input(alpha=(0.2, 3)),
    traits=[Pointwise(), Peak(lambda x, *, alpha: x if alpha > 0 else None), Computes(_celu_form)],
)
def celu(net: Net, x: Tensor, *, alpha: float) -> Tensor:
    return in_fp32(x, lambda x: net.where(x < 0, (net.unary(x / alpha, trt.UnaryOperation.EXP) - 1) * alpha, x))


CONVERTERS = [
    sigmoid, silu, swish, tanh, stanh, tanh_shrink, softsign, softplus, logsigmoid, mish, gelu, elu, selu, celu,
]  # fmt: skip
