"""The elementwise_* ops."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import Affine, Carries, Computes, Jumps, Operator, Peak, Pointwise, ScaleAndShift, Trait, forms, is_float
from trtx_math._operands import (
    LIMITS,
    aligned,
    aligned_arrays,
    broadcast_shapes,
    computable,
    exactly,
    formula_operands,
    stored,
)
from trtx_math._power import power_formula, real_power, real_power_of_arrays

Values = Callable[[Draw, str], dict[str, Any]]
"""The keywords of `Draw.tensor` for an operand of a type."""
_BY_ZERO = "it divides an integer by zero"
_OVERFLOWS = "it divides the lowest integer by -1, and the quotient does not fit its type"


def _exact(draw: Draw, dtype: str) -> dict[str, Any]:
    return {"low": -30, "high": 30, **({"step": 0.125} if dtype == "float32" else {})}


def _divisor(draw: Draw, dtype: str) -> dict[str, Any]:
    return {**_exact(draw, dtype), **draw.choice({"low": 1, "high": 9}, {"low": -9, "high": -1})}


def _base(draw: Draw, dtype: str) -> dict[str, Any]:
    return {"low": 0.5 if dtype == "float32" else -4, "high": 4}


def _exponent(draw: Draw, dtype: str) -> dict[str, Any]:
    return {"low": -3 if dtype == "float32" else 0, "high": 5}


def _elementwise(
    name: str,
    compute: Callable[[Array, Array], Any],
    layers: Callable[[Tensor, Tensor], Tensor],
    values: tuple[Values, Values] = (_exact, _exact),
    wide: Sequence[str] = (),
    traits: Sequence[Trait] = (),
) -> Converter:
    def reference(x: Array, y: Array, *, axis: int = -1) -> Array:
        x, y = aligned_arrays(x, y, axis)
        return np.asarray(compute(x, y), x.dtype)

    def examples(draw: Draw) -> dict[str, object]:
        x, y, axis = broadcast_shapes(draw)
        dtype = draw.choice("float32", "int32", "int64")
        make_x, make_y = draw.choice((draw.tensor, draw.tensor), (draw.tensor, draw.weight), (draw.weight, draw.tensor))
        return {
            "x": make_x(x, dtype, **values[0](draw, dtype)),
            "y": make_y(y, dtype, **values[1](draw, dtype)),
            "axis": axis,
        }

    @converter(
        f"elementwise_{name}",
        reference=reference,
        examples=examples,
        wide=wide,
        limits=LIMITS,
        traits=[Pointwise(), *traits],
    )
    def convert(net: Net, x: Tensor, y: Tensor, *, axis: int) -> Tensor:
        x, y = aligned(net, x, y, axis)
        return stored(layers(computable(x), computable(y)), x.dtype)

    return convert


def _checked_array(x: Array, y: Array) -> Array:
    """The divisor."""
    if not is_float(y.dtype) and not y.all():
        raise ValueError(_BY_ZERO)
    if y.dtype in (np.int32, np.int64) and ((x == np.iinfo(x.dtype).min) & (y == -1)).any():
        raise ValueError(_OVERFLOWS)
    return y


def _checked(x: Tensor, y: Tensor) -> Tensor:
    """The divisor, with 1 where a check fails: TensorRT divides sizes on the host, where that would end the process."""
    if x.is_float:
        return y
    net = x.net
    fails = net.equal(y, 0)
    net.check(~fails, _BY_ZERO)
    lowest = np.iinfo(x.dtype).min
    if (y.value is None or (y.value == -1).any()) and (x.value is None or (x.value == lowest).any()):
        overflows = net.equal(x, lowest) & net.equal(y, -1)
        net.check(~overflows, _OVERFLOWS)
        fails |= overflows
    return net.where(fails, 1, y)


def _divide_arrays(x: Array, y: Array) -> Any:
    """Integers are divided towards zero."""
    return x / y if is_float(x.dtype) else (x - np.fmod(x, _checked_array(x, y))) // y


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return x.net.elementwise(trt.ElementWiseOperation.DIV, x, _checked(x, y))


def _floor_divide_arrays(x: Array, y: Array) -> Any:
    return x // _checked_array(x, y)


def _modulo_arrays(x: Array, y: Array) -> Any:
    """Unlike NumPy's, a remainder of zero has the sign of `x`."""
    rest = np.fmod(x, _checked_array(x, y))
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _computes(formula: Callable[..., forms.Formula]) -> Computes:
    def read(x: TensorType, y: TensorType, *, axis: int) -> forms.Formula | None:
        operands = formula_operands(x, y, axis)
        return None if operands is None else formula(*operands)

    return Computes(read)


def _written(text: str, *, total: bool = True) -> Computes:
    return _computes(lambda *operands: forms.Formula(text, operands, total))


def _operator(symbol: str, peak: Callable[[float, float], float]) -> list[Trait]:
    """A quotient hides an infinite divisor, which makes it zero."""

    def form(x: TensorType, y: TensorType, *, axis: int) -> ScaleAndShift | None:
        source, other = (x, y) if y.value is not None else (y, x)
        if source.value is not None or other.value is None or not is_float(source.dtype) or not other.value.size:
            return None
        before = source.ndim - other.ndim if axis == -1 or source.ndim == other.ndim else axis
        if not 0 <= before <= source.ndim - other.ndim:
            return None
        sizes = [1] * before + [*other.shape] + [1] * (source.ndim - other.ndim - before)
        value, one = other.value.astype(np.float64).reshape(sizes), np.ones([1] * source.ndim)
        if any(size not in (1, own) for size, own in zip(sizes, source.shape, strict=True)):
            return None
        if symbol == "/":
            return ScaleAndShift("X", 1 / value, one * 0) if source is x and value.all() else None
        sign = -1 if symbol == "-" else 1
        scale, shift = (
            (value, one * 0) if symbol == "*" else (one, sign * value) if source is x else (sign * one, value)
        )
        return ScaleAndShift("X" if source is x else "Y", scale, shift)

    own = (
        [_written("__fdividef({0}, {1})", total=False)]
        if symbol == "/"
        else [Carries(), _written(f"{{0}} {symbol} {{1}}"), exactly(f"{{0}} {symbol} {{1}}")]
    )
    return [Operator(symbol), Affine(form), Peak(peak), *own]


_EITHER = Peak(lambda x, y: max(x, y))
CONVERTERS = [
    _elementwise("add", np.add, operator.add, traits=_operator("+", lambda x, y: x + y)),
    _elementwise("sub", np.subtract, operator.sub, traits=_operator("-", lambda x, y: x + y)),
    _elementwise("mul", np.multiply, operator.mul, traits=_operator("*", lambda x, y: x * y)),
    _elementwise("div", _divide_arrays, _divide, (_exact, _divisor), traits=_operator("/", lambda x, y: math.inf)),
    _elementwise(
        "floordiv",
        _floor_divide_arrays,
        lambda x, y: x // _checked(x, y),
        (_exact, _divisor),
        wide=("X", "Y"),
        traits=[Jumps()],
    ),
    _elementwise(
        "mod", _modulo_arrays, lambda x, y: x % _checked(x, y), (_exact, _divisor), wide=("X", "Y"), traits=[Jumps()]
    ),
    _elementwise(
        "pow", real_power_of_arrays, real_power, (_base, _exponent), wide=("Out",), traits=[_computes(power_formula)]
    ),
    _elementwise("max", np.maximum, lambda x, y: x.net.maximum(x, y), traits=[_EITHER, _written("fmaxf({0}, {1})")]),
    _elementwise("min", np.minimum, lambda x, y: x.net.minimum(x, y), traits=[_EITHER, _written("fminf({0}, {1})")]),
]
