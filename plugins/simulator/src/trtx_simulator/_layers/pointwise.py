"""Layers that work element by element.

Where TensorRT-RTX drops NaN only at times, as the operands' order or the fusion has it, these rules always do.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trtx import Array, TrtxError
from trtx_simulator._layers.rule import along, rule
from trtx_simulator._types import held_type, limits, read_weights


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def divide(a: Array, b: Any) -> Any:
    """As in C, a quotient of integers is rounded towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _floor_divide(a: Array, b: Array) -> Any:
    # Unlike NumPy's, this rounds the quotient first: 1 / 0.1 gives 10, not 9.
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))


_ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "RELU": lambda x, alpha, beta: np.maximum(x, 0),
    "SIGMOID": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, alpha, beta: np.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * x),
    "ELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.log1p(np.exp(beta * x)),
    "CLIP": lambda x, alpha, beta: np.maximum(alpha, np.minimum(beta, x)),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "THRESHOLDED_RELU": lambda x, alpha, beta: np.where(x > alpha, x, np.zeros_like(x)),
    "GELU_ERF": lambda x, alpha, beta: 0.5 * x * (1 + _erf(math.sqrt(0.5) * x)),
    "GELU_TANH": lambda x, alpha, beta: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}
_UNARY: dict[str, Callable[[Array], Any]] = {
    "EXP": np.exp,
    "LOG": np.log,
    "SQRT": np.sqrt,
    "RECIP": np.reciprocal,
    "ABS": np.abs,
    "NEG": np.negative,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "ERF": _erf,
    "NOT": np.logical_not,
    "SIGN": np.sign,
    "ROUND": np.rint,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}
_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.fmax,
    "MIN": np.fmin,
    "SUB": np.subtract,
    "DIV": divide,
    "POW": _power,
    "FLOOR_DIV": _floor_divide,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}


@rule("ACTIVATION", "IActivationLayer")
def activation(layer: Any, x: Array) -> Array:
    kind, narrow = layer.type.name, layer.get_input(0).dtype.name != "FLOAT"
    y = _ACTIVATIONS[kind](x, layer.alpha, layer.beta)
    if kind == "CLIP" and not narrow:
        y = np.fmax(y, layer.alpha)
    elif kind == "HARD_SIGMOID" and narrow:
        y = np.fmin(y, 1)
    return np.asarray(y, x.dtype)


@rule("UNARY", "IUnaryLayer")
def unary(layer: Any, x: Array) -> Any:
    return _UNARY[layer.op.name](x)


@rule("ELEMENTWISE", "IElementWiseLayer")
def elementwise(layer: Any, a: Array, b: Array) -> Any:
    return _BINARY[layer.op.name](a, b)


@rule("SELECT", "ISelectLayer")
def select(layer: Any, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@rule("PARAMETRIC_RELU", "IParametricReLULayer")
def parametric_relu(layer: Any, x: Array, slopes: Array) -> Array:
    return np.where(x >= 0, x, x * np.broadcast_to(slopes, x.shape))


@rule("SCALE", "IScaleLayer")
def scale(layer: Any, x: Array) -> Array:
    for apply, weights in ((np.multiply, layer.scale), (np.add, layer.shift), (np.power, layer.power)):
        if not (operand := read_weights(weights)).size:
            continue
        if layer.mode.name == "UNIFORM":
            x = apply(x, operand.reshape(()))
        elif layer.mode.name == "CHANNEL":
            x = apply(x, along(operand.reshape(x.shape[layer.channel_axis]), layer.channel_axis, x.ndim))
        else:
            x = apply(x, operand.reshape(x.shape[layer.channel_axis :]))
    return x


@rule("IDENTITY", "IIdentityLayer")
def identity(layer: Any, x: Array) -> Array:
    return x


conditional_input = rule("CONDITIONAL_INPUT", "IIfConditionalInputLayer")(identity.evaluate)


@rule("CAST", "ICastLayer")
def cast(layer: Any, x: Array) -> Array:
    dtype = held_type(layer.to_type.name)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype, copy=False)
    # Out of range, NumPy's result depends on the processor. CUDA's conversions saturate, and make 0 of NaN.
    lowest, highest = limits(layer.to_type.name)
    wide = np.nan_to_num(x.astype(np.float64))
    return np.where(wide >= highest, dtype.type(np.iinfo(dtype).max), np.maximum(wide, lowest).astype(dtype))


@rule("ASSERTION", "IAssertionLayer")
def assertion(layer: Any, condition: Array) -> Array:
    if not condition.all():
        raise TrtxError(layer.message)
    return condition
