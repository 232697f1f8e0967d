"""Comparisons, logical and bitwise ops, and `where`."""

import operator
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, converter, trt
from trtx.ext import Counts, Jumps, Moves, Pointwise, forms, is_float
from trtx_math._operands import LIMITS, aligned, aligned_arrays, broadcast_shapes, computable, exactly

T = TypeVar("T", Array, Tensor)
Binary = Callable[[Any, Any], Any]
_SYMBOLS: dict[Binary, str] = {
    operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.and_: "&", operator.or_: "|",
    operator.xor: "^",
}  # fmt: skip
_EQUAL_WITHIN = 1e-8  # Paddle 2 takes floats that are closer than this to be equal


def _operand(draw: Draw, shape: list[int], dtype: str, reach: int = 2, *, may_be_constant: bool = False) -> object:
    make = draw.choice(draw.tensor, draw.weight) if may_be_constant else draw.tensor
    if dtype == "bool":
        return make(shape, dtype)
    return make(shape, dtype, low=-reach, high=reach, step=0.5 if dtype == "float32" else 1)


def _pair(*dtypes: str, reach: int = 2) -> Callable[[Draw], dict[str, object]]:
    def examples(draw: Draw) -> dict[str, object]:
        (x, y, _), dtype = broadcast_shapes(draw, with_axis=False), draw.choice(*dtypes)
        return {"x": _operand(draw, x, dtype, reach), "y": _operand(draw, y, dtype, reach, may_be_constant=True)}

    return examples


def _single(*dtypes: str) -> Callable[[Draw], dict[str, object]]:
    return lambda draw: {"x": _operand(draw, draw.shape(), draw.choice(*dtypes))}


_compared = _pair("float32", "int32", "int64", "bool")


def _shaped(result: T, x: T, y: T, axis: int) -> T:
    """Paddle's comparisons line the values up by `axis`, but give the result the shape that it has without."""
    if axis == -1 or x.ndim == y.ndim:
        return result
    if isinstance(result, np.ndarray):
        return result.reshape([max(pair) for pair in zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1)][::-1])
    pairs = zip_longest(x.sizes[::-1], y.sizes[::-1], fillvalue=1)
    sizes = [max(a, b) if isinstance(a, int) and isinstance(b, int) else x.net.maximum(a, b) for a, b in pairs]
    return result.reshape(sizes[::-1])


def _ordering(op: str, compare: Binary) -> Converter:
    def reference(x: Array, y: Array, *, axis: int = -1, force_cpu: bool = False) -> Array:
        return _shaped(np.asarray(compare(*aligned_arrays(x, y, axis))), x, y, axis)

    traits = [Pointwise(), Jumps(), exactly(f"{{0}} {_SYMBOLS[compare]} {{1}}", floats=True)]

    @converter(op, reference=reference, examples=_compared, limits=LIMITS, traits=traits)
    def convert(net: Net, x: Tensor, y: Tensor, *, axis: int) -> Tensor:
        result: Tensor = compare(*map(computable, aligned(net, x, y, axis)))
        return _shaped(result, x, y, axis)

    return convert


def _equality(op: str, *, negated: bool) -> Converter:
    def reference(x: Array, y: Array, *, axis: int = -1, force_cpu: bool = False, exact: bool = False) -> Array:
        """`exact` spells Paddle 3's op."""
        a, b = aligned_arrays(x, y, axis)
        same = a == b
        if is_float(a.dtype) and not exact:
            same = same | (np.abs(a - b).astype(np.float64) < _EQUAL_WITHIN)
        return _shaped(np.asarray(same != negated), x, y, axis)

    traits = [Pointwise(), Jumps(), exactly("{0} != {1}" if negated else "{0} == {1}")]

    @converter(op, reference=reference, examples=_compared, limits=LIMITS, traits=traits)
    def convert(net: Net, x: Tensor, y: Tensor, *, axis: int, exact: bool) -> Tensor:
        a, b = map(computable, aligned(net, x, y, axis))
        same = net.equal(a, b)
        if a.is_float and a.dtype != np.float16 and not exact:  # no two fp16 values are that close
            same |= abs(a - b) < _EQUAL_WITHIN
        return _shaped(~same if negated else same, x, y, axis)

    return convert


def _truth(x: Tensor) -> Tensor:
    return x if x.dtype == np.bool_ else ~x.net.equal(computable(x), 0)


def _combined(combine: Binary, x: Tensor, y: Tensor) -> Tensor:
    """Two boolean tensors. TensorRT fails to build `x & False` as it stands, so a constant is met with integers."""
    if (x.value is None) == (y.value is None):
        result: Tensor = combine(x, y)
        return result
    count = computable(x) + computable(y)
    return x.net.equal(count, 1) if combine is operator.xor else count > int(combine is operator.and_)


def _logical(name: str, combine: Binary) -> Converter:
    def reference(x: Array, y: Array) -> Array:
        return np.asarray(combine(x != 0, y != 0))

    examples = _pair("bool", "float32", "int32", "int64")
    traits = [Pointwise(), Jumps(), exactly(f"bool({{0}}) {_SYMBOLS[combine]} bool({{1}})")]
    return converter(f"logical_{name}", reference=reference, examples=examples, limits=LIMITS, traits=traits)(
        lambda net, x, y: _combined(combine, _truth(x), _truth(y))
    )


def logical_not_reference(x: Array) -> Array:
    return np.asarray(x == 0)


@converter(
    "logical_not",
    reference=logical_not_reference,
    examples=_single("bool", "float32", "int32", "int64"),
    limits=LIMITS,
    traits=[Pointwise(), Counts(lambda x: forms.Exact("!{0}", ["X"]))],
)
def logical_not(net: Net, x: Tensor) -> Tensor:
    return ~x if x.dtype == np.bool_ else net.equal(computable(x), 0)


def _common_bits(net: Net, x: Tensor, y: Tensor) -> Tensor:
    """x & y for integers, which TensorRT lacks: the bits are spread along a new axis, multiplied and added up."""
    limits = np.iinfo(x.dtype)
    places = net.constant([1 << bit for bit in range(limits.bits - 1)], x.dtype)

    def bits(number: Tensor) -> Tensor:
        if number.value is not None:
            return net.constant((number.value[..., None] >> np.arange(limits.bits - 1)) & 1, x.dtype)
        unsigned = number - net.where(number < 0, net.constant(limits.min, x.dtype), 0)
        shifted = net.elementwise(trt.ElementWiseOperation.DIV, unsigned.unsqueeze(-1), places)
        return shifted - net.elementwise(trt.ElementWiseOperation.DIV, shifted, 2) * 2

    low = net.reduce(bits(x) * bits(y) * places, trt.ReduceOperation.SUM, [-1])
    return net.where(net.maximum(x, y) < 0, low + limits.min, low)


def _check_not_float(x: Array | Tensor) -> None:
    if is_float(x.dtype):
        raise ValueError(f"it takes integers or booleans, not {x.dtype.name}")


def _bitwise(name: str, combine: Binary, from_common: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Converter:
    def reference(x: Array, y: Array) -> Array:
        x, y = aligned_arrays(x, y)
        _check_not_float(x)
        return np.asarray(combine(x, y))

    examples = _pair("bool", "int32", "int64", reach=2**31 - 1)

    @converter(f"bitwise_{name}", reference=reference, examples=examples, limits=LIMITS, traits=[Pointwise(), Jumps()])
    def convert(net: Net, x: Tensor, y: Tensor) -> Tensor:
        x, y = net.promote(x, y)
        _check_not_float(x)
        if x.dtype == np.bool_:
            return _combined(combine, x, y)
        return from_common(x, y, _common_bits(net, computable(x), computable(y)))

    return convert


def bitwise_not_reference(x: Array) -> Array:
    _check_not_float(x)
    return np.asarray(~x)


@converter(
    "bitwise_not",
    reference=bitwise_not_reference,
    examples=_single("bool", "int32", "int64"),
    limits=LIMITS,
    traits=[Pointwise()],
)
def bitwise_not(net: Net, x: Tensor) -> Tensor:
    _check_not_float(x)
    return ~x if x.dtype == np.bool_ else -1 - computable(x)


def where_reference(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, *aligned_arrays(x, y))


def where_examples(draw: Draw) -> dict[str, object]:
    shape, dtype = draw.shape(), draw.choice("float32", "int32", "int64")
    y = draw.choice(draw.tensor, draw.weight)(shape, dtype)
    return {"condition": draw.tensor(shape, "bool"), "x": draw.tensor(shape, dtype), "y": y}


@converter(
    "where",
    reference=where_reference,
    examples=where_examples,
    limits=LIMITS,
    traits=[Pointwise(), Moves(), Counts(lambda *_: forms.Exact("{0} ? {1} : {2}", ["Condition", "X", "Y"]))],
)
def where(net: Net, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    x, y = net.promote(x, y)
    return net.where(_truth(condition), computable(x), computable(y)).to(x.dtype)


CONVERTERS = [
    _equality("equal", negated=False),
    _equality("not_equal", negated=True),
    _ordering("less_than", operator.lt),
    _ordering("less_equal", operator.le),
    _ordering("greater_than", operator.gt),
    _ordering("greater_equal", operator.ge),
    _logical("and", operator.and_),
    _logical("or", operator.or_),
    _logical("xor", operator.xor),
    logical_not,
    _bitwise("and", operator.and_, lambda x, y, common: common),
    _bitwise("or", operator.or_, lambda x, y, common: x + (y - common)),
    _bitwise("xor", operator.xor, lambda x, y, common: (x - common) + (y - common)),
    bitwise_not,
    where,
]
