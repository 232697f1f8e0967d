"""Exact remainders and floored quotients of floats.

A GPU may fuse a product with a sum, and divide approximately. So the work is done in integers, and floats are only
compared, or multiplied by powers of two.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from trtx._ir.types import FLOAT32
from trtx._net.tensorrt import trt

if TYPE_CHECKING:
    from trtx._net.tensor import Tensor

_DIGITS = 24  # of a float32, in bits
_STRIDE = 38  # the bits by which an int64 can shift those digits
_LOWEST, _HIGHEST = -126, 127  # the exponents of normal numbers


def remainder(x: Tensor, y: Tensor) -> Tensor:
    """It has the sign of `y`."""
    if x.value is not None and y.value is not None:
        return _folded(np.remainder, x, y)
    division = _Division(x, y)
    return x.net.where(division.is_short, division.rest + division.y, division.rest).to(x.dtype)


def floored_quotient(x: Tensor, y: Tensor) -> Tensor:
    """With the roundings of NumPy and Paddle, which divide what is left of `x` without the remainder."""
    if x.value is not None and y.value is not None:
        return _folded(np.floor_divide, x, y)
    net, division = x.net, _Division(x, y)
    multiple = abs(division.x - division.rest)
    is_exact = multiple < division.divisor * 2.0**_DIGITS  # from there on, floats do not hold every whole number
    units, digits = division.in_units(net.where(is_exact, multiple, 0)), division.digits
    exact = (units // digits).to(FLOAT32) + (units % digits).to(FLOAT32) / digits.to(FLOAT32)
    size = net.where(is_exact, exact, multiple / division.divisor)
    quotient = net.where((division.x < 0) ^ (division.y < 0), -size, size) - division.is_short.to(FLOAT32)
    below = net.unary(quotient, trt.UnaryOperation.FLOOR)
    rounded = net.where(quotient - below > 0.5, below + 1, below)
    return net.where(net.equal(division.y, 0), division.x / division.y, rounded).to(x.dtype)


class _Division:
    """`x` divided by `y` towards zero, in units of the last digit of `y`.

    Attributes:
        divisor: The size of `y`, or 1 where that is 0 or not finite.
        digits: The divisor in those units.
        rest: C's `fmod`, which has the sign of `x`.
        is_short: Where rounding down takes one more `y`.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        net = x.net
        x, y = _as_float32(x), _as_float32(y)
        self.x, self.y = net.of_one_shape(x, y) if -1 in x.shape and -1 in y.shape else (x, y)
        above, below = _size(self.x), _size(self.y)
        self.divisor = net.where((below > 0) & (below < math.inf), below, 1)
        self._power, self._inverse = _leading_power(self.divisor)
        self.digits = self.in_units(self.divisor)
        rest = self._remainder(net.where(above < math.inf, above, 0))
        rest = net.where(above < below, self.x, net.where(self.x < 0, -rest, rest))
        self.rest = net.where((above < math.inf) & (below > 0), rest, math.nan)
        self.is_short = self.rest * net.where(self.y < 0, net.constant(-1, FLOAT32), 1) < 0

    def in_units(self, size: Tensor) -> Tensor:
        return (size * self._inverse * 2.0 ** (_DIGITS - 2)).to(np.int64)

    def _remainder(self, dividend: Tensor) -> Tensor:
        """A dividend that no int64 holds is shifted down, and its remainder shifted back up, a stride at a time."""
        net, known = dividend.net, self._power.value
        lowest = _LOWEST if known is None else math.log2(known.min(initial=2.0**_HIGHEST))
        bound, fitting = self._power * 2.0**_STRIDE, []
        for _ in range(int(_HIGHEST - lowest) // _STRIDE):
            fitting.append(dividend < bound)
            dividend = net.where(fitting[-1], dividend, dividend * 2.0**-_STRIDE)
        units = self.in_units(dividend) % self.digits
        for fits in fitting:
            units = net.where(fits, units, units * 2**_STRIDE % self.digits)
        return units.to(FLOAT32) * 2.0 ** (1 - _DIGITS) * self._power


def _folded(operation: np.ufunc, x: Tensor, y: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return x.net.constant(operation(np.asarray(x.value, FLOAT32), np.asarray(y.value, FLOAT32)), x.dtype)


def _as_float32(x: Tensor) -> Tensor:
    """A constant is rounded now, since arithmetic on it would see the digits that it was given with."""
    return x.to(FLOAT32) if x.value is None else x.net.constant(x.value.astype(FLOAT32), FLOAT32)


def _size(x: Tensor) -> Tensor:
    return abs(x) if x.value is None else x.net.constant(np.abs(x.value), FLOAT32)


def _leading_power(size: Tensor) -> tuple[Tensor, Tensor]:
    """The largest power of two up to a positive number, and 2 over that. Both are normal numbers."""
    net = size.net
    power, inverse = net.constant(2.0**_LOWEST, FLOAT32), net.constant(2.0**_HIGHEST, FLOAT32)
    for bits in (126, 64, 32, 16, 8, 4, 2, 1):
        higher = power * 2.0**bits
        stays = size < higher
        power, inverse = net.where(stays, power, higher), net.where(stays, inverse, inverse * 2.0**-bits)
    return power, inverse
