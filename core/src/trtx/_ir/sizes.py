"""Sizes that vary with the inputs' shapes: symbols, arithmetic on them, and proven bounds.

An expression of one symbol keeps its value for every value of that symbol. So its bounds are exact, and two
expressions that always agree are one object. Where there are several symbols, or too many values, bounds follow from
those of the operands, and may be wider than the truth but never narrower. `tightened` narrows those where it matters.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from trtx._ir.types import Array

MIN, OPT, MAX = CORNERS = range(3)
POINTS = 7
"""The shapes of a profile at which ops are tried: its three corners, and four beside them."""
LARGEST = (1 << 31) - 1
_DATA_SAMPLES = (0, 1024, 4096, 1, 2, 3, 2048)
"""At each point, the most that a size from data is tried with. Larger constants would take long to make."""
_UNBOUNDED_GUESS = 24
_TABLE_ENTRIES = 1 << 14
_MOST_SYMBOLS = 8
_MOST_PARTS = 256
_EFFORT = 1 << 29
"""Operations on single numbers that `tightened` may spend on one graph, which take a second or two."""
_COMBINATIONS_AT_ONCE = 1 << 15
_TEXT_LENGTH = 28

Bounds: TypeAlias = tuple[Any, Any]
Number: TypeAlias = "int | np.float32 | Symbolic"
"""An element of a tensor that is computed from sizes. A boolean is 0 or 1."""
Dim: TypeAlias = "int | Symbolic"


class _Operation(NamedTuple):
    """`function` works on arrays, and has its extremes where each operand is at one of its `ends`."""

    form: str
    function: Callable[..., Any]
    operands: Sequence[Number]
    ends: Callable[..., Sequence[Sequence[Any]]]

    @property
    def varying(self) -> list[Symbolic]:
        return [operand for operand in self.operands if isinstance(operand, Symbolic)]

    def over(self, values: Callable[[Symbolic], Any]) -> Array:
        arrays = (values(one) if isinstance(one, Symbolic) else np.array([one]) for one in self.operands)
        return np.asarray(self.function(*arrays))

    def bounds(self, profile: int) -> Bounds:
        """Those that follow from the operands' bounds alone."""
        ends = self.ends(*(_in_profile(operand, profile) for operand in self.operands))
        with np.errstate(all="ignore"):
            return _extremes(self.function(*_grid(ends, self.operands)))


@dataclass(eq=False, repr=False)
class Symbolic:
    """A number that is not the same at all shapes. Make one with `Symbols`.

    Attributes:
        samples: Its value at each point of each profile.
        bounds: For each profile, its least and its greatest value.
        bounded: False if it follows from a size of which nothing is proven, so that its bounds are of no use.
        root: The one symbol that it follows from, if that has few enough values for a table.
        table: Its value at each value of the root.
        factors: A constant and the symbols that it is the product of, if it is one.
        offset: The symbol and the constant that it is the sum of, if it is one.
        formula: What its text stands for, where that is only a short name.
        operation: How it follows from others, unless it is a symbol.
        tight: Whether `tightened` has done what it can for its bounds.
        by_data: Whether it follows from a size that the data decides. Its samples are then only guesses.
    """

    symbols: Symbols
    text: str
    samples: Array
    bounds: tuple[Bounds, ...]
    bounded: bool = True
    root: Symbolic | None = None
    table: Array | None = None
    factors: tuple[Dim, ...] = ()
    offset: tuple[Symbolic, int] | None = None
    formula: str = ""
    operation: _Operation | None = None
    tight: bool = False
    by_data: bool = False
    serial: int = field(default_factory=itertools.count().__next__)

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: Number) -> Any:
        return add(self, other)

    def __sub__(self, other: Number) -> Any:
        return subtract(self, other)

    def __rsub__(self, other: Number) -> Any:
        return subtract(other, self)

    def __mul__(self, other: Number) -> Any:
        return multiply(self, other)

    def __floordiv__(self, other: Number) -> Any:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Number) -> Any:
        return floor_divide(other, self)

    __radd__, __rmul__ = __add__, __mul__


class Symbols:
    """The symbols of one graph, and the expressions that have been made of them."""

    def __init__(self, profiles: int) -> None:
        self.profiles = profiles
        self.known: dict[object, Number] = {}
        self.effort_left = _EFFORT

    def of_input(self, name: str, ranges: Sequence[tuple[int, int, int]]) -> Dim:
        """A size of an input, from its minimum, optimum and maximum in each profile."""
        samples = [
            size
            for low, best, high in ranges
            for size in (low, best, high, *np.clip([low + 1, low + 2, low + 3, high - 1], low, high))
        ]
        return self.new(name, samples, [(low, high) for low, _, high in ranges])

    def of_data(self, name: str, *, least: int = 0, most: int | Sequence[int] = LARGEST) -> Dim:
        """A number that the data decides. `most` is its bound at each point, or else just what its type can hold."""
        tried = np.tile(_DATA_SAMPLES, (self.profiles, 1))
        if isinstance(most, int):
            tried[:, OPT] = _UNBOUNDED_GUESS
        bounds = np.broadcast_to(most, tried.size).reshape(tried.shape)
        samples = np.minimum(tried, bounds).ravel().tolist()
        return self.new(name, samples, [(least, int(high)) for high in bounds.max(1)], by_data=True)

    def new(self, name: str, samples: Sequence[int], bounds: Sequence[Bounds] | None, *, by_data: bool = False) -> Dim:
        """A symbol that is related to no other. Without bounds, it may be any size."""
        if bounds is None:
            return Symbolic(self, name, np.array(samples, np.int64), ((0, LARGEST),) * self.profiles, bounded=False)
        if len({end for pair in bounds for end in pair}) == 1:
            return int(bounds[0][0])
        symbol = Symbolic(self, name, np.array(samples, np.int64), tuple(bounds), by_data=by_data)
        if sum(high - low + 1 for low, high in bounds) <= _TABLE_ENTRIES:
            symbol.root, symbol.table = symbol, np.concatenate([np.arange(low, high + 1) for low, high in bounds])
            self.known[symbol, symbol.table.dtype, symbol.table.tobytes()] = symbol
        return symbol


def at(number: Number, point: int) -> Any:
    """Its value at a point. Those of a profile start at its number times `POINTS`."""
    return number.samples[point].item() if isinstance(number, Symbolic) else number


def from_data(number: Number) -> set[Symbolic]:
    """The symbols behind it that the data decides."""
    parts, stack = set[Symbolic](), [number]
    while stack:
        if isinstance(part := stack.pop(), Symbolic) and part.by_data and part not in parts:
            parts.add(part)
            stack += part.operation.varying if part.operation else ()
    return {part for part in parts if not part.operation}


def symbols_of(number: Symbolic) -> list[Symbolic]:
    return [part for part in _parts(number) if not part.operation]


def evaluated(number: Symbolic, values: Mapping[Symbolic, Array]) -> Array:
    """At these values of its symbols, which are broadcast."""
    return _evaluated(_parts(number), dict(values))


def substituted(number: Number, known: dict[Symbolic, Number], for_symbol: Callable[[Symbolic], Number]) -> Number:
    """With each part that is `known` replaced, and each other symbol too. What is worked out becomes known."""
    if not isinstance(number, Symbolic):
        return number

    def new(operand: Number) -> Any:
        return known[operand] if isinstance(operand, Symbolic) else operand

    for part in _parts(number, but=known):
        if not (operation := part.operation):
            known[part] = for_symbol(part)
        elif all(new(operand) is operand for operand in operation.varying):
            known[part] = part
        elif part.offset and part.offset[0] in known:
            known[part] = add(new(part.offset[0]), part.offset[1])
        elif operation.function is np.multiply:
            known[part] = multiply(*map(new, operation.operands))
        else:
            known[part] = _apply(operation.form, operation.function, *map(new, operation.operands), ends=operation.ends)
    return known[number]


def _parts(number: Symbolic, but: Container[Symbolic] = ()) -> list[Symbolic]:
    """The number and all that it follows from, each after its operands."""
    parts, stack = set[Symbolic](), [number]
    while stack:
        if (part := stack.pop()) not in parts and part not in but:
            parts.add(part)
            stack += part.operation.varying if part.operation else ()
    return sorted(parts, key=lambda part: part.serial)


def move(symbol: Symbolic, point: int, value: int) -> None:
    """Give a symbol another value at a point, and with it all that follows from it."""
    symbol.samples[point], changed = value, {symbol}
    with np.errstate(all="ignore"):
        for number in symbol.symbols.known.values():  # each comes after its operands
            if isinstance(number, Symbolic) and number.operation and not changed.isdisjoint(number.operation.varying):
                number.samples = number.operation.over(lambda operand: operand.samples)
                changed.add(number)


def bounds_of(number: Number) -> Bounds:
    """Over all profiles."""
    if not isinstance(number, Symbolic):
        return number, number
    return min(low for low, _ in number.bounds), max(high for _, high in number.bounds)


def span(size: Dim, profile: int) -> tuple[int, int, int]:
    """The minimum, optimum and maximum to build for. Those of a size with no bounds must be checked at run time."""
    if not isinstance(size, Symbolic):
        return size, size, size
    tightened(size)
    seen = _seen(size, profile)
    low, high = size.bounds[profile] if size.bounded else (seen.min(), seen.max())
    return int(max(low, 0)), int(seen[OPT]), int(min(high, LARGEST))


def tightened(size: Symbolic) -> Dim:
    """The size, with bounds that are exact if every combination of its symbols' values can be tried.

    Bounds that follow from the operands take them for unrelated, so they are far too wide for `n - n // 2`. Trying
    all values takes time, and is only worth it for a size that an engine is built for, or that may be fixed.
    """
    stack, too_many = [size], []
    while stack:
        number = stack.pop()
        if number.operation and number.bounded and not number.tight and not _reaches_bounds(number):
            number.tight = True
            if exact := _exact_bounds(number):
                number.bounds = exact
            else:
                too_many.append((number, number.operation))
                stack += number.operation.varying
    for number, operation in sorted(too_many, key=lambda pair: pair[0].serial):
        number.bounds = tuple(map(operation.bounds, range(number.symbols.profiles)))
    low, high = bounds_of(size)
    return int(low) if low == high else size


def is_float(number: Number) -> bool:
    return number.samples.dtype.kind == "f" if isinstance(number, Symbolic) else isinstance(number, np.floating)


def add(a: Number, b: Number) -> Any:
    if isinstance(b, Symbolic) and not isinstance(a, Symbolic):
        a, b = b, a
    if not isinstance(a, Symbolic) or not isinstance(b, int):
        return _apply("({} + {})", np.add, a, b)
    base, offset = a.offset or (a, 0)
    if not (offset := offset + b):
        return base
    total = _apply(f"({{}} {'+-'[offset < 0]} {abs(offset)})", lambda x: x + offset, base)
    if isinstance(total, Symbolic) and total.table is None:
        total.offset = base, offset
    return total


def subtract(a: Number, b: Number) -> Any:
    if isinstance(b, int):
        return add(a, -b)
    return 0 if a is b and not is_float(a) else _apply("({} - {})", np.subtract, a, b)


def multiply(a: Number, b: Number) -> Any:
    return _apply("{} * {}", np.multiply, a, b) if is_float(a) else _product([*_factors(a), *_factors(b)])


def floor_divide(a: Number, b: Number) -> Any:
    if is_float(a):
        return floor(divide(a, b))
    (top, *above), (bottom, *below) = _factors(a), _factors(b)
    for factor in list(below):
        if factor in above:
            above.remove(factor)
            below.remove(factor)
    common = math.gcd(top, bottom) or 1
    a, b = _product([top // common, *above]), _product([bottom // common, *below])
    return a if b == 1 else _apply("({} // {})", lambda x, y: x // np.where(y == 0, 1, y), a, b, ends=_divisors)


def divide(a: Number, b: Number) -> Any:
    """Integers are divided towards zero."""
    if is_float(a):
        return _apply("({} / {})", np.divide, a, b, ends=_divisors)
    if bounds_of(a)[0] >= 0 and bounds_of(b)[0] >= 0:
        return floor_divide(a, b)
    return _apply("int({} / {})", _towards_zero, a, b, ends=_divisors)


def power(a: Number, b: Number) -> Any:
    """The power of a base that can be negative may be any number."""
    anything = [[np.nan], [np.nan]] if is_float(a) else [[-2, 2], [63]]
    function = np.power if is_float(a) else lambda x, y: x ** np.clip(y, 0, 63)
    return _apply("{} ** {}", function, a, b, ends=lambda base, exponent: anything if base[0] < 0 else [base, exponent])


def minimum(a: Number, b: Number) -> Any:
    if a is b or bounds_of(a)[1] <= bounds_of(b)[0]:
        return a
    return b if bounds_of(b)[1] <= bounds_of(a)[0] else _apply("min({}, {})", np.minimum, a, b)


def maximum(a: Number, b: Number) -> Any:
    if a is b or bounds_of(a)[0] >= bounds_of(b)[1]:
        return a
    return b if bounds_of(b)[0] >= bounds_of(a)[1] else _apply("max({}, {})", np.maximum, a, b)


def less(a: Number, b: Number) -> Any:
    return 0 if a is b else _apply("({} < {})", lambda x, y: np.less(x, y).astype(np.int64), a, b)


def equal(a: Number, b: Number) -> Any:
    return 1 - maximum(less(a, b), less(b, a))


def where(condition: Number, a: Number, b: Number) -> Any:
    if a is b or not isinstance(condition, Symbolic):
        return a if condition else b
    return _apply("({1} if {0} else {2})", np.where, condition, a, b)


def to_float(a: Number) -> Any:
    return a if is_float(a) else _apply("float({})", lambda x: x.astype(np.float32), a)


def to_integer(a: Number) -> Any:
    limit = 2.0**62
    return _apply("int({})", lambda x: np.nan_to_num(x).clip(-limit, limit).astype(np.int64), a) if is_float(a) else a


def rising(function: Callable[[Array], Array]) -> Callable[[Number], Any]:
    """A NumPy function that never falls, for numbers that may be symbolic."""
    return lambda a: _apply(f"{function.__name__}({{}})", function, a)


floor = rising(np.floor)


def _towards_zero(x: Array, y: Array) -> Any:
    return abs(x) // np.maximum(abs(y), 1) * np.where((x < 0) == (y < 0), 1, -1)


def _factors(number: Any) -> list[Any]:
    """A constant, and then the symbolic factors."""
    return list(number.factors or (1, number)) if isinstance(number, Symbolic) else [number]


def _product(factors: Sequence[Dim]) -> Any:
    constant = math.prod(factor for factor in factors if not isinstance(factor, Symbolic))
    varying = sorted((factor for factor in factors if isinstance(factor, Symbolic)), key=lambda factor: factor.serial)
    if not constant or not varying:
        return constant
    terms: list[Dim] = [*varying, constant] if constant != 1 else [*varying]
    product = reduce(lambda a, b: _apply("{} * {}", np.multiply, a, b), terms)
    if isinstance(product, Symbolic) and product.serial > varying[-1].serial:
        product.factors = product.factors or (constant, *varying)
    return product


def _divisors(numerator: Bounds, divisor: Bounds) -> Sequence[Sequence[Any]]:
    """A quotient is largest where the divisor is nearest to zero."""
    low, high = divisor
    nearest = np.float32(1e-45) if isinstance(low, np.floating) else 1
    return numerator, [end for end in (low, high, -nearest, nearest) if low <= end <= high and end] or [nearest]


def _apply(
    form: str,
    function: Callable[..., Any],
    *operands: Number,
    ends: Callable[..., Sequence[Sequence[Any]]] = lambda *bounds: bounds,
) -> Any:
    operation = _Operation(form, function, operands, ends)
    with np.errstate(all="ignore"):
        if not (varying := operation.varying):
            return _plain(function(*(np.array([operand]) for operand in operands))[0])
        symbols, key = varying[0].symbols, (form, *operands)
        if key not in symbols.known:
            symbols.known[key] = _derived(form, operation)
    return symbols.known[key]


def _derived(form: str, operation: _Operation) -> Number:
    varying = operation.varying
    symbols, root, table = varying[0].symbols, varying[0].root, None
    if root and all(operand.root is root for operand in varying):
        table = operation.over(lambda operand: operand.table)
        if (same := symbols.known.get((root, table.dtype, table.tobytes()))) is not None:
            return same
        parts = np.split(table, np.cumsum([high - low + 1 for low, high in root.bounds])[:-1])
        bounds = tuple(map(_extremes, parts))
    else:
        root, bounds = None, tuple(map(operation.bounds, range(symbols.profiles)))
    if len({end for pair in bounds for end in pair}) == 1:
        constant: Number = bounds[0][0]
        return constant
    text, samples = form.format(*operation.operands), operation.over(lambda operand: operand.samples)
    bounded = all(operand.bounded for operand in varying)
    derived = Symbolic(symbols, text, samples, bounds, bounded, root, table, operation=operation, tight=bool(root))
    derived.by_data = any(operand.by_data for operand in varying)
    if len(text) > _TEXT_LENGTH:
        derived.text, derived.formula = f"size{len(symbols.known)}", text
    if table is not None:
        symbols.known[root, table.dtype, table.tobytes()] = derived
    return derived


def _seen(number: Symbolic, profile: int) -> Array:
    return number.samples[profile * POINTS : (profile + 1) * POINTS]


def _reaches_bounds(number: Symbolic) -> bool:
    return all(_extremes(_seen(number, profile)) == bounds for profile, bounds in enumerate(number.bounds))


def _exact_bounds(number: Symbolic) -> tuple[Bounds, ...] | None:
    """From every combination of its symbols' values, unless that takes over a quarter of the effort that is left."""
    parts, stack = {number}, [number]
    while stack and len(parts) <= _MOST_PARTS:
        if operation := stack.pop().operation:
            stack += set(operation.varying) - parts
            parts.update(operation.varying)
    ordered = sorted(parts, key=lambda part: part.serial)
    symbols = [part for part in ordered if not part.operation]
    profiles = [
        {symbol: range(symbol.bounds[profile][0], symbol.bounds[profile][1] + 1) for symbol in symbols}
        for profile in range(number.symbols.profiles)
    ]
    effort = len(parts) * sum(math.prod(map(len, ranges.values())) for ranges in profiles)
    if stack or len(symbols) > _MOST_SYMBOLS or effort > number.symbols.effort_left // 4:
        return None
    number.symbols.effort_left -= effort
    found = ([_extremes(_evaluated(ordered, block)) for block in _blocks(ranges)] for ranges in profiles)
    return tuple((min(low for low, _ in blocks), max(high for _, high in blocks)) for blocks in found)


def _blocks(ranges: Mapping[Symbolic, range]) -> Iterator[dict[Symbolic, Array]]:
    """The values of each symbol along an axis of its own. The longest is cut up, so that little memory is needed."""
    longest = max(ranges, key=lambda symbol: len(ranges[symbol]))
    others = math.prod(len(values) for symbol, values in ranges.items() if symbol is not longest)
    step = max(_COMBINATIONS_AT_ONCE // others, 1)
    for start in range(0, len(ranges[longest]), step):
        block = {**ranges, longest: ranges[longest][start : start + step]}
        axes = np.ix_(*(np.arange(values.start, values.stop) for values in block.values()))
        yield dict(zip(block, axes, strict=True))


def _evaluated(ordered: Sequence[Symbolic], values: dict[Symbolic, Array]) -> Array:
    """The last of the numbers, each of which follows from those before it or has its `values`."""
    with np.errstate(all="ignore"):
        for number in ordered:
            if number.operation:
                values[number] = number.operation.over(values.__getitem__)
    return values[ordered[-1]]


def _in_profile(number: Number, profile: int) -> Bounds:
    return number.bounds[profile] if isinstance(number, Symbolic) else (number, number)


def _grid(ends: Sequence[Sequence[Any]], operands: Sequence[Number]) -> list[Array]:
    """Every combination. Integers are Python's, which cannot overflow."""
    columns = zip(*itertools.product(*ends), strict=True)
    return [np.array(one, np.float32 if is_float(of) else object) for one, of in zip(columns, operands, strict=True)]


def _extremes(values: Array) -> Bounds:
    if values.dtype.kind != "f":
        return max(int(values.min()), -(1 << 63)), min(int(values.max()), (1 << 63) - 1)
    if np.isnan(values).any():
        return np.float32(-np.inf), np.float32(np.inf)
    return np.float32(values.min()), np.float32(values.max())


def _plain(value: Any) -> Number:
    return np.float32(value) if isinstance(value, float | np.floating) else int(value)
