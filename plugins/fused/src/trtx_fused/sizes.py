"""The sizes of a region's tensors, as rules that a stored plan can follow at any shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtx import Graph, Op, Unsupported

Size = int | str
"""A number, or the name of a rule."""
Shapes = Mapping[str, Sequence[int]]


class Unfit(Exception):
    """The kernels cannot compute this, at least not in this way."""


class Sizes:
    """Gives a rule to each of the graph's symbolic sizes that it is told of. The first rule for one stays."""

    def __init__(self, graph: Graph) -> None:
        self.rules: dict[str, list[Any]] = {}
        self.equal: dict[tuple[Size, Size], str] = {}
        """Sizes that an op needs to agree, which the ranges do not prove."""
        self._named: dict[object, Size] = {}
        self._graph = graph

    def of_input(self, name: str, axis: int) -> Size:
        return self._name(self._graph.values[name].shape[axis], ["input", name, axis])

    def known(self, size: object) -> Size | None:
        """A size that an earlier op has given, or that an input of the graph has."""
        if isinstance(size, int):
            return size
        for name in self._graph.inputs if size not in self._named else ():
            for axis, one in enumerate(self._graph.values[name].shape):
                if one is size:
                    return self.of_input(name, axis)
        return self._named.get(size)

    def linear(
        self, size: object, source: Size, factor: int = 1, offset: int = 0, divisor: int = 1, least: int = 0
    ) -> Size:
        """Say that `size` is `(source * factor + offset) // divisor`, or `least` if that is more."""
        if isinstance(source, int):
            return self._agreed(size, max((source * factor + offset) // divisor, least))
        if (factor, offset, divisor) == (1, 0, 1):
            return self._agreed(size, source)
        return self._name(size, ["linear", source, factor, offset, divisor, least])

    def scaled(self, size: object, source: Size, scale: float) -> Size:
        if isinstance(source, int):
            return self._agreed(size, _scaled(source, scale))
        return self._name(size, ["scaled", source, float(scale)])

    def require_equal(self, first: Size, second: Size, op: Op) -> None:
        if first != second:
            self.equal.setdefault((first, second), str(op.notes.origins[-1]))

    def _agreed(self, size: object, found: Size) -> Size:
        if not isinstance(size, int):
            self._named.setdefault(size, found)
        elif isinstance(found, int) and found != size:
            raise Unfit(f"it gives the size {size}, and its form gives {found}")
        return found

    def _name(self, size: object, rule: list[Any]) -> Size:
        if isinstance(size, int):
            return size
        if size not in self._named:
            self._named[size] = name = f"size{len(self.rules)}"
            self.rules[name] = rule
        return self._named[size]


def _scaled(size: int, scale: float) -> int:
    return int(np.float32(size) * np.float32(scale))


class Numbers(dict[Size, int]):
    """The value of each size at one set of shapes."""

    def __init__(self, rules: Mapping[str, Sequence[Any]], shapes: Shapes) -> None:
        for name, (kind, source, *rest) in rules.items():
            if kind == "input":
                self[name] = int(shapes[source][rest[0]])
            elif kind == "scaled":
                self[name] = _scaled(self[source], rest[0])
            else:
                self[name] = max((self[source] * rest[0] + rest[1]) // rest[2], rest[3])

    def __missing__(self, size: Size) -> int:
        return int(size)

    def check(self, equal: Sequence[Sequence[Any]]) -> None:
        for first, second, op in equal:
            if self[first] != self[second]:
                if 1 in (self[first], self[second]):
                    raise Unsupported(f"{op} broadcasts a size that is 1 only at times")
                raise ValueError(f"{op}: the sizes {self[first]} and {self[second]} of its inputs do not agree")
        if min(self.values(), default=1) < 1:
            raise Unsupported("an inner tensor is empty")
