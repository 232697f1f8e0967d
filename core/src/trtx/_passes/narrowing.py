"""The sizes inside a branch that sizes decide, where only a part of their range occurs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from trtx._ir import sizes
from trtx._ir.sizes import POINTS, Dim, Number, Symbolic
from trtx._ir.types import Array
from trtx._ir.value import Value
from trtx._passes.infer import settled

_MOST_COMBINATIONS = 1 << 22


class Narrowing:
    """Gives each symbol a stand-in for one side of a branch, which is taken where `condition` is `truth`.

    The stand-ins count as sizes from data, so an op must be valid only at their optimal values, which are moved if it
    is not. Its other values may be those for which the branch is there.
    """

    def __init__(self, condition: Symbolic, *, truth: bool) -> None:
        self._inner: dict[Symbolic, Number] = {} if condition.by_data else _where_it_holds(condition, truth=truth)
        self._outer: dict[Symbolic, Number] = {
            new: old for old, new in self._inner.items() if isinstance(new, Symbolic)
        }

    def settle(self, size: Symbolic, *, is_one: bool) -> Dim:
        """Take it as given that a size is 1, or that it is not. Returns its stand-in."""
        now = self.inner(size)
        if is_one:
            now = 1
        elif isinstance(now, Symbolic) and sizes.bounds_of(now)[0] <= 1:
            bounds = [(low if low < 1 else max(low, 2), max(high, 2)) for low, high in now.bounds]
            now = size.symbols.new(
                f"{size}'", np.where(now.samples == 1, 2, now.samples).tolist(), bounds, by_data=True
            )
            self._outer.update({now: size} if isinstance(now, Symbolic) else {})
        self._inner[size] = now
        return now if isinstance(now, Symbolic) else int(now)

    def inner(self, number: Number) -> Number:
        return sizes.substituted(number, self._inner, self._stand_in)

    def outer(self, number: Number) -> Number:
        return sizes.substituted(number, self._outer, lambda symbol: symbol)

    def _stand_in(self, symbol: Symbolic) -> Number:
        if symbol.by_data or not symbol.bounded:
            return symbol
        new = symbol.symbols.new(f"{symbol}'", symbol.samples.tolist(), symbol.bounds, by_data=True)
        self._outer.update({new: symbol} if isinstance(new, Symbolic) else {})
        return new


def mapped(value: Value, change: Callable[[Number], Number]) -> Value:
    """With each of its symbols changed."""
    elements = value.elements
    if elements is not None and value.constant is None:
        elements = np.array([change(number) for number in elements.flat], object).reshape(elements.shape)
    shape = tuple(new if isinstance(new := change(size), Symbolic) else int(new) for size in value.shape)
    return replace(value, shape=shape, elements=settled(elements, value.dtype), seen=())


def _where_it_holds(condition: Symbolic, *, truth: bool) -> dict[Symbolic, Number]:
    """Stand-ins for the condition's own symbols, unless those have too many values to try."""
    symbols = sizes.symbols_of(condition)
    found = []
    for profile in range(condition.symbols.profiles):
        ranges = [range(symbol.bounds[profile][0], symbol.bounds[profile][1] + 1) for symbol in symbols]
        if math.prod(map(len, ranges)) > _MOST_COMBINATIONS:
            return {}
        grid = dict(zip(symbols, np.ix_(*(np.arange(one.start, one.stop) for one in ranges)), strict=True))
        places = np.argwhere(sizes.evaluated(condition, grid).astype(bool) == truth)
        found.append(places + np.array([one.start for one in ranges]))
    # A profile that never takes this side still needs ranges for its engines.
    found = [places if len(places) else max(found, key=len) for places in found]
    return _stand_ins(dict(enumerate(symbols)), found) if len(found[0]) else {}


def _stand_ins(symbols: Mapping[int, Symbolic], combinations: list[Array]) -> dict[Symbolic, Number]:
    """`combinations` has, for each profile, a row for each that occurs. Each point moves to the nearest of them."""
    samples = []
    for profile, rows in enumerate(combinations):
        for point in range(profile * POINTS, (profile + 1) * POINTS):
            wanted = [sizes.at(symbol, point) for symbol in symbols.values()]
            samples.append(rows[np.abs(rows - wanted).sum(1).argmin()])
    return {
        symbol: symbol.symbols.new(
            f"{symbol}'",
            [int(sample[column]) for sample in samples],
            [(int(rows[:, column].min()), int(rows[:, column].max())) for rows in combinations],
            by_data=True,
        )
        for column, symbol in symbols.items()
    }
