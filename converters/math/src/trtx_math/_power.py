"""Powers. TensorRT has none of integers."""

from typing import Any

import numpy as np

from trtx import Array, Tensor, trt
from trtx.ext import forms, is_float

_FLOAT64_DIGITS = 53
_SHORT_POWERS = {
    1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}", 0.5: "sqrtf({0})", -0.5: "rsqrtf({0})", -1: "__fdividef(1.f, {0})",
}  # fmt: skip


def power_formula(base: str | float | Array, exponent: str | float | Array) -> forms.Formula:
    if isinstance(exponent, float) and exponent in _SHORT_POWERS:
        return forms.Formula(_SHORT_POWERS[exponent], [base], total=exponent >= 1)
    return forms.Formula("powf({0}, {1})", [base, exponent], total=False)


def whole_power(x: Tensor, exponent: int) -> Tensor:
    """By repeated squaring, which is exact for integers and right for negative bases."""
    if exponent <= 1:
        return x if exponent else x.net.full(x.sizes, 1, x.dtype)
    root = whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def power(x: Tensor, y: Tensor) -> Tensor:
    """Integers wrap around, and their exponents must not be negative."""
    if y.value is not None and y.value.size == 1 and y.ndim <= x.ndim:
        exponent = y.value.item()
        if exponent in range(9) or not x.is_float:
            return whole_power(x, int(exponent))
    return x**y if x.is_float else _by_squaring(x, y, np.iinfo(y.dtype).bits - 1)


def _by_squaring(x: Tensor, exponent: Tensor, bits: int) -> Tensor:
    net = x.net
    result = net.constant(1, x.dtype)
    if exponent.value is not None:
        bits = max(int(exponent.value.max(initial=0)).bit_length(), 1)
    for _ in range(bits):
        result = net.where(net.equal(exponent % 2, 1), result * x, result)
        exponent, x = exponent // 2, x * x
    return result


def real_power_of_arrays(x: Array, y: Array) -> Any:
    """Paddle raises integers in float64 too. One that does not fit its type then becomes the lowest."""
    if is_float(x.dtype):
        return x.astype(np.float64) ** y.astype(np.float64)
    limits, exponent = np.iinfo(x.dtype), np.maximum(y, y % 2)
    fits = np.abs(x.astype(np.float64)) ** exponent < 1.5 * 2**63
    size = np.where(fits, np.abs(x.astype(np.int64)).astype(np.uint64) ** exponent.astype(np.uint64), np.inf)
    whole = np.where((x < 0) & (y % 2 == 1), -size, size)
    whole = np.where(y < 0, np.where((x == 1) | (x == -1), whole, 0), whole)
    return np.where(np.abs(whole) < limits.max + 1, whole, limits.min).astype(x.dtype)


def real_power(x: Tensor, y: Tensor) -> Tensor:
    if x.is_float:
        return power(x, y)
    net, limits = x.net, np.iinfo(x.dtype)
    if y.value is None and (x.shape != y.shape or -1 in y.shape):
        x, y = net.of_one_shape(x, y)  # with a smaller exponent, TensorRT-RTX's kernels leave results unwritten
    # Past an exponent of 64, every base but 0, 1 and -1 overflows, and only the parity matters.
    exponent = net.minimum(net.maximum(y, y % 2), y % 2 + 64)
    size = _by_squaring(abs(x), exponent, 7)
    estimate = _estimated(abs(x.to(np.float32)), exponent)
    size = _rounded_as_float64(size) if limits.bits > _FLOAT64_DIGITS else size
    # What overflows by less than the estimate can tell has wrapped around to a negative number.
    fits = (estimate < 1.5 * limits.max) & (size > -1)
    whole = net.where(fits, net.where((x < 0) & net.equal(y % 2, 1), -size, size), limits.min)
    return net.where((y < 0) & ~net.equal(abs(x), 1), 0, whole)


def _estimated(x: Tensor, exponent: Tensor) -> Tensor:
    """The power in floats, for exponents below 128. It selects nothing, since TensorRT cannot do so among sizes."""
    net, result = x.net, x.net.constant(1, np.float32)
    for _ in range(7):
        result *= 1 + (exponent % 2).to(np.float32) * (x - 1)
        exponent, x = exponent // 2, net.elementwise(trt.ElementWiseOperation.MIN, x * x, 1e30)
    return result


def _rounded_as_float64(size: Tensor) -> Tensor:
    net = size.net
    step = net.constant(1, size.dtype)
    for bits in range(_FLOAT64_DIGITS, 63):
        step = net.where(size < 2**bits, step, 2 ** (bits + 1 - _FLOAT64_DIGITS))
    steps, rest = size // step, size % step
    return (steps + (rest * 2 + steps % 2 > step).to(size.dtype)) * step  # a tie goes to the even one
