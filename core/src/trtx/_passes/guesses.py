"""Keeps the optimal values of the sizes that the data decides in agreement.

TensorRT builds an engine only if its layers are valid at the optimal shapes. The optimal value of a size from data is a
guess, and nothing says that two such sizes are always equal, as the number of boxes and that of their scores are. It
shows when an op fails at the guesses. They are then moved until it is valid, and all ops before it still are.
A guess decides no result: at run time each size has its true value.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from trtx._ir import sizes
from trtx._ir.sizes import POINTS, Dim, Symbolic

_MOST_TRIES = 400
_SMALL = (12, 8, 6, 4, 3, 2, 1)


@dataclass(frozen=True, eq=False)
class Demand:
    """An op that must be valid. `numbers` are the sizes and integers that it sees, and `holds` tries it at a point."""

    numbers: Sequence[Dim]
    holds: Callable[[int], bool]

    @cached_property
    def symbols(self) -> list[Symbolic]:
        """Those that the data decides, the newest first, since the fewest ops rely on that."""
        return sorted({one for number in self.numbers for one in sizes.from_data(number)}, key=lambda one: -one.serial)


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
        index = next((index for index, demand in enumerate(demands) if not demand.holds(point)), None)
        if index is None:
            return True
        failing = demands[index]
        for symbol in [symbol for symbol in failing.symbols if symbol not in moved]:
            was, (low, high) = sizes.at(symbol, point), symbol.bounds[point // POINTS]
            for wanted in dict.fromkeys(_candidates(failing, symbol, point)):
                if (value := min(max(wanted, low, 1), high)) == was or self._tries_left <= 0:
                    continue
                self._tries_left -= 1
                sizes.move(symbol, point, value)
                # A symbol that cannot go far enough may still help, as one term of a sum does.
                if value != wanted or failing.holds(point):
                    affected = dict.fromkeys([*demands[index:], *self._demands[symbol]])
                    if self._mend(list(affected), point, moved | {symbol}):
                        return True
                sizes.move(symbol, point, was)
        return False


def _candidates(demand: Demand, symbol: Symbolic, point: int) -> Iterator[int]:
    """Values at which one of the op's numbers would equal another, if it is a sum or a product. Then a few others."""
    now = sizes.at(symbol, point)
    own = {sizes.at(number, point) for number in demand.numbers if symbol in sizes.from_data(number)}
    others = [number for number in demand.numbers if symbol not in sizes.from_data(number)]
    others.sort(key=lambda number: not sizes.from_data(number))
    pairs = [(have, want) for want in (sizes.at(one, point) for one in others) if want > 1 for have in sorted(own)]
    sums = [now + want - have for have, want in pairs]
    products = [now * want // have for have, want in pairs if have > 0 and not now * want % have]
    return iter([*sums, *products, *_SMALL, *(now + have - want for have, want in pairs)])
