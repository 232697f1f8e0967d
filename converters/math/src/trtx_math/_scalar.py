"""Arithmetic with a number that is an attribute, or a tensor of one element."""

from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import Affine, Computes, Counts, Pointwise, ScaleAndShift, forms, is_float
from trtx_math._operands import LIMITS, computable, stored
from trtx_math._power import power, power_formula

_NEGATIVE_POWER = "integers cannot be raised to a negative power"


def _like(x: Array, number: float | Array) -> Array:
    """Paddle casts the number to the input's type, so integers see it truncated."""
    return np.asarray(number).reshape(()).astype(np.float64 if is_float(x.dtype) else np.int64)


def scale_reference(
    x: Array, scale_tensor: Array | None = None, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Array:
    factor, offset = _like(x, scale if scale_tensor is None else scale_tensor), _like(x, bias)
    exact = x.astype(factor.dtype)
    return np.asarray(exact * factor + offset if bias_after_scale else (exact + offset) * factor).astype(x.dtype)


def scale_examples(draw: Draw) -> dict[str, object]:
    dtype = draw.choice("float32", "int32", "int64")
    return {
        "x": draw.tensor(draw.shape(), dtype, low=-16, high=16, step=0.25 if dtype == "float32" else 1),
        "scale_tensor": draw.tensor([1], low=-4, high=4, step=0.5) if draw.boolean() else None,
        "scale": draw.choice(1.0, draw.integer(-8, 8) / 2),
        "bias": draw.choice(0.0, draw.integer(-8, 8) / 2),
        "bias_after_scale": draw.boolean(),
    }


def _scale_form(
    x: TensorType, scale_tensor: TensorType | None, *, scale: float, bias: float, bias_after_scale: bool
) -> ScaleAndShift | None:
    if scale_tensor or not is_float(x.dtype):
        return None
    one = np.ones([1] * x.ndim)
    return ScaleAndShift("X", one * scale, one * bias * (1 if bias_after_scale else scale))


def _scale_counting(x: TensorType, scale_tensor: TensorType | None, **attrs: Any) -> forms.Exact | None:
    text = "{0} * {1} + {2}" if attrs["bias_after_scale"] else "({0} + {2}) * {1}"
    return (
        None
        if scale_tensor or x.dtype.kind != "i"
        else forms.Exact(text, ["X", int(attrs["scale"]), int(attrs["bias"])])
    )


@converter(
    "scale",
    reference=scale_reference,
    examples=scale_examples,
    slots={"scale_tensor": "ScaleTensor"},
    wide=("ScaleTensor",),
    limits=LIMITS,
    traits=[Pointwise(), Affine(_scale_form), Counts(_scale_counting)],
)
def scale_(
    net: Net, x: Tensor, scale_tensor: Tensor | None, *, scale: float, bias: float, bias_after_scale: bool
) -> Tensor:
    y = computable(x)
    if not x.is_float:
        scale, bias = int(scale), int(bias)
    if bias and not bias_after_scale:
        y = (y.to(np.float32) if y.dtype == np.float16 else y) + bias  # the sum may overflow where the result fits
    if scale_tensor is not None:
        y *= scale_tensor.reshape([]).to(y.dtype)
    elif scale != 1:
        y *= scale
    return stored(y + bias if bias and bias_after_scale else y, x.dtype)


def pow_reference(x: Array, factor_tensor: Array | None = None, *, factor: float = 1.0) -> Array:
    exponent = _like(x, factor if factor_tensor is None else factor_tensor)
    if not is_float(x.dtype) and exponent < 0:
        raise ValueError(_NEGATIVE_POWER)
    return np.asarray(x.astype(exponent.dtype) ** exponent).astype(x.dtype)


def pow_examples(draw: Draw) -> dict[str, object]:
    if draw.boolean():
        dtype = draw.choice("float32", "int32", "int64")
        return {"x": draw.tensor(draw.shape(), dtype, low=-3, high=3), "factor": float(draw.integer(0, 9))}
    return {
        "x": draw.tensor(draw.shape(), low=0.25, high=8),
        "factor_tensor": draw.tensor([1], low=-3, high=3) if draw.boolean() else None,
        "factor": draw.choice(0.5, -1.0, draw.real(-3, 3)),
    }


def _pow_form(x: TensorType, factor_tensor: TensorType | None, *, factor: float) -> forms.Formula | None:
    exponent = factor if factor_tensor is None else factor_tensor.value
    return None if exponent is None or not is_float(x.dtype) else power_formula("X", float(np.asarray(exponent).item()))


@converter(
    "pow",
    reference=pow_reference,
    examples=pow_examples,
    slots={"factor_tensor": "FactorTensor"},
    wide=("Out",),
    traits=[Pointwise(), Computes(_pow_form)],
)
def pow_(net: Net, x: Tensor, factor_tensor: Tensor | None, *, factor: float) -> Tensor:
    if x.is_float and factor_tensor is None and factor == 0.5:
        return net.unary(x, trt.UnaryOperation.SQRT)
    exponent = net.constant(factor, x.dtype) if factor_tensor is None else factor_tensor.reshape([]).to(x.dtype)
    if not x.is_float:
        net.check(exponent > -1, _NEGATIVE_POWER)
    return power(x, exponent)


CONVERTERS = [scale_, pow_]
