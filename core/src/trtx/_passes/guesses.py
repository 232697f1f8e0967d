"""Keeps the optimal values of the sizes that the data decides in agreement.

TensorRT builds an engine only if its layers are valid at the optimal shapes. The optimal value of a size from data is a
guess, and nothing says that two such sizes are always equal, as the number of boxes and that of their scores are. It
shows when an op fails at the guesses. They are then moved until it is valid, and all ops before it still are.
A guess decides no result: at run time each size has its true value.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from trtx._ir import sizes
from trtx._ir.sizes import POINTS, Dim, Symbolic

_MOST_TRIES = 1000
_SMALL = (12, 8, 6, 4, 3, 2, 1, 0)
_WHOLES = (math.prod, sum)


@dataclass(frozen=True, eq=False)
class Demand:
    """An op that must be valid. `lists` are the shapes and integers that it sees, and `holds` tries it at a point."""

    lists: Sequence[Sequence[Dim]]
    holds: Callable[[int], bool]

    @cached_property
    def symbols(self) -> list[Symbolic]:
        """Those that the data decides, the newest first, since the fewest ops rely on that."""
        found = {one for numbers in self.lists for number in numbers for one in sizes.from_data(number)}
        return sorted(found, key=lambda one: -one.serial)


class Guesses:
    def __init__(self) -> None:
        self._demands: dict[Symbolic, list[Demand]] = defaultdict(list)
        self._tries_left = 0

    def meet(self, demand: Demand, points: Sequence[int]) -> bool:
        """Whether the op is valid at these points, or could be made so. From then on it stays so."""
        self._tries_left = _MOST_TRIES * len(points)
        if met := all(self._mend([demand], point, frozenset()) for point in points):
            for symbol in demand.symbols:
                self._demands[symbol].append(demand)
        return met

    def _mend(self, demands: Sequence[Demand], point: int, moved: frozenset[Symbolic]) -> bool:
        """A search in depth, which moves each symbol at most once, and leaves all as it was if it fails."""
        if not (failing := next((demand for demand in demands if not demand.holds(point)), None)):
            return True
        for values, must_suffice in _moves(failing, [one for one in failing.symbols if one not in moved], point):
            if self._tries_left <= 0:
                break
            self._tries_left -= 1
            before = {symbol: sizes.at(symbol, point) for symbol in values}
            _move(values, point)
            if not must_suffice or failing.holds(point):
                affected = dict.fromkeys([*demands, *(one for symbol in values for one in self._demands[symbol])])
                if self._mend(list(affected), point, moved.union(values)):
                    return True
            _move(before, point)
        return False


def _move(values: Mapping[Symbolic, int], point: int) -> None:
    for symbol, value in values.items():
        sizes.move(symbol, point, value)


def _moves(demand: Demand, symbols: Sequence[Symbolic], point: int) -> Iterator[tuple[dict[Symbolic, int], bool]]:
    """New values for some symbols, the likeliest first, and whether they alone should make the op valid."""

    def clipped(symbol: Symbolic, value: int) -> int:
        low, high = symbol.bounds[point // POINTS]
        return int(min(max(value, 0 if low < 0 else max(low, 1)), high))  # an index may be 0, but a count should not

    short = []
    for symbol in symbols:
        for wanted in dict.fromkeys(_candidates(demand, symbol, point)):
            if (value := clipped(symbol, wanted)) != wanted:
                short.append((symbol, value))
            elif value != sizes.at(symbol, point):
                yield {symbol: value}, True
    if len(symbols) > 1:  # one factor of a product can do all the work, and so can one term of a sum
        yield {symbol: clipped(symbol, 1) for symbol in symbols[1:]}, False
    for symbol, value in dict.fromkeys(short):
        if value != sizes.at(symbol, point):
            yield {symbol: value}, False


def _candidates(demand: Demand, symbol: Symbolic, point: int) -> list[int]:
    """Values at which one of the op's numbers would equal another, if it is a sum or a product. Then a few others."""
    own, others = set[int](), list[int]()
    for numbers in sorted(demand.lists, key=lambda numbers: not any(map(sizes.from_data, numbers))):
        values, follow = [sizes.at(one, point) for one in numbers], [symbol in sizes.from_data(one) for one in numbers]
        for value, follows in [*zip(values, follow, strict=True), *((whole(values), any(follow)) for whole in _WHOLES)]:
            if follows:
                own.add(value)
            else:
                others.append(value)
    now, pairs = sizes.at(symbol, point), [(have, want) for want in others if want > 1 for have in sorted(own)]
    sums = [now + want - have for have, want in pairs]
    products = [now * want // have for have, want in pairs if have > 0 and not now * want % have]
    return [*sums, *products, *_SMALL, *(now + have - want for have, want in pairs)]
