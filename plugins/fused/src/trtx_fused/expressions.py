"""Writes the C++ that computes some lanes of a node at one pixel."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from trtx_fused.arguments import Arguments
from trtx_fused.lifting import INPUT_TYPES, OUTPUT_TYPES
from trtx_fused.nodes import (
    Apply,
    Constant,
    Framed,
    Input,
    Join,
    Node,
    Output,
    Paired,
    Pick,
    Refined,
    Resize,
    Total,
    Unfold,
)
from trtx_fused.steps import Chain


class Point(NamedTuple):
    """Expressions for an image, a row, a column and the first of `width` lanes. `pixel` counts over all images."""

    n: str
    y: str
    x: str
    c: str
    width: int
    pixel: str = ""

    def broadcast(self, node: Node) -> "Point":
        """The point of a node that has only one image, row or column where the point's own node has more."""
        n, y, x = ("0" if size == 1 else at for size, at in zip(node.extent, (self.n, self.y, self.x), strict=True))
        return Point(n, y, x, self.c, self.width)


class Expressions:
    """The statements of one function, which gather in `lines`. `nearby` reads a node from shared memory, if it can."""

    def __init__(self, chain: Chain, arguments: Arguments, nearby: Callable[[Node, Point], str | None]) -> None:
        self._chain, self._arguments, self._nearby = chain, arguments, nearby
        self.lines: list[str] = []
        self.known: dict[tuple[Node, Point], str] = {}
        self._count = 0

    def _define(self, kind: str, text: str) -> str:
        self._count += 1
        self.lines.append(f"{kind} v{self._count}{text};")
        return f"v{self._count}"

    def _each(self, at: Point, text: str) -> str:
        name = self._define(f"Floats<{at.width}>", "")
        self.lines.append(f"EACH({at.width}) {name}.at[i] = {text};")
        return name

    def value(self, node: Node, at: Point) -> str:
        """The name of a variable with the node's values."""
        if (node, at) not in self.known:
            self.known[node, at] = self._read(node, at) or self.computed(node, at)
        return self.known[node, at]

    def _read(self, node: Node, at: Point) -> str | None:
        if text := self._nearby(node, at):
            return self._define("const auto", f" = {text}")
        if isinstance(node, Constant):
            return self._define("const auto", f" = read<{at.width}>({self._arguments.constant(node)} + {at.c})")
        if not self._chain.is_kept(node):
            return None
        if not isinstance(node, Total):
            return self._define("const auto", f" = read_global<{at.width}>({self.address(node, at)})")
        sums = self._define("const auto", f" = read_sums<{at.width}>({self.address(node, at)})")
        h, w = map(self._arguments.size, node.sources[0].extent[1:])
        return self._each(at, f"{sums}.at[i] * (1.f / ({h} * {w}))") if node.mean else sums

    def computed(self, node: Node, at: Point) -> str:
        if isinstance(node, Apply):
            operands = [
                f"{self.value(one, at if one.matches(node) else at.broadcast(one))}.at[i]"
                if isinstance(one, Node)
                else self._arguments.number(one)
                for one in node.operands
            ]
            name = self._each(at, node.text.format(*operands))
            if not node.total:
                self.lines.append(f"if (inside) watch.see({name});")
            return name
        if isinstance(node, Input):
            return self._input(node, at)
        if isinstance(node, Join):
            return self._joined(node, at)
        if isinstance(node, Pick):
            return self._picked(node, at)
        if isinstance(node, Refined):
            whole = f"{self.value(node.sources[0], at._replace(c='0', width=4))}.at[({at.c} + i) % 4]"
            return self._each(at, f"{whole} - ({at.c} + i < 4 ? 0 : part_of(to_pair({whole}, 0), 0))")
        if isinstance(node, Paired):
            return self._paired(node, at)
        if isinstance(node, Framed) and not node.only_crops:
            return self._framed(node, at)
        if isinstance(node, Resize) and node.mode != "nearest":
            return self._interpolated(node, at)
        return self.value(node.sources[0], self._moved(node, at))

    def address(self, node: Node, at: Point) -> str:
        """Of a node that lies in memory, or of the group that it is a copy of."""
        if isinstance(node, Join) and not self._chain.is_kept(node):
            parts = {end: (source, point) for end, source, point in self._parts(node, at)}
            if not all(map(self._chain.is_kept, node.sources)):
                return _choice(at, {end: self.address(*part) for end, part in parts.items()})
            # Neither choice depends on the pixel, so both are made once for a whole column.
            first = _choice(at, {end: f"{self._arguments.kept(one)} + {p.c}" for end, (one, p) in parts.items()})
            pitch = _choice(at, {end: str(one.lanes) for end, (one, _) in parts.items()})
            return f"{first} + (long long){self._pixel(node, at)} * {pitch}"
        if isinstance(node, Resize | Unfold | Framed) and not self._chain.is_kept(node):
            return self.address(node.sources[0], self._moved(node, at))
        return self.place(node, at)

    def place(self, node: Node, at: Point) -> str:
        return f"{self._arguments.kept(node)} + (long long){self._pixel(node, at)} * {node.lanes} + {at.c}"

    def _pixel(self, node: Node, at: Point) -> str:
        _, h, w = map(self._arguments.size, node.extent)
        return at.pixel or f"(({at.n} * {h} + {at.y}) * {w} + {at.x})"

    def _input(self, node: Input, at: Point) -> str:
        data, pixel = self._arguments.input(node, INPUT_TYPES[node.dtype.name]), self._pixel(node, at)
        _, h, w = map(self._arguments.size, node.extent)
        channel = f"min({at.c} + i, {node.channels - 1})" if node.channels < node.lanes else f"({at.c} + i)"
        if node.planar:
            index = f"((long long){at.n} * {node.channels - 1} + {channel}) * ({h} * {w}) + {pixel}"
        else:
            index = f"(long long){pixel} * {node.channels} + {channel}"
        if node.dtype == np.float16 and not node.planar and node.channels == node.lanes:
            name = self._define(
                "const auto", f" = read_global<{at.width}>({data} + (long long){pixel} * {node.lanes} + {at.c})"
            )
        else:
            # Where one group holds all channels, those that repeat the last need no loads of their own.
            real = min(node.channels, at.width) if at.width == node.lanes or at.c == "0" else at.width
            name = self._define(f"Floats<{at.width}>", "")
            one = f"i < {real} ? element(fetch({data} + {index})) : {name}.at[{real - 1}]"
            self.lines.append(f"EACH({at.width}) {name}.at[i] = {one};")
        if node.dtype != np.uint8:
            self.lines.append(f"watch.see({name});")
        return name

    def _parts(self, node: Join, at: Point) -> list[tuple[int, Node, Point]]:
        """The lane at which each ends, its source, and the point there."""
        parts, end = [], 0
        for source, lanes in zip(node.sources, node.ranges, strict=True):
            point = at._replace(c=f"({at.c} + {lanes.start - end})")
            parts.append((end := end + len(lanes), source, point))
        return parts

    def _joined(self, node: Join, at: Point) -> str:
        name, known = self._define(f"Floats<{at.width}>", ""), self.known
        for number, (end, source, point) in enumerate(self._parts(node, at)):
            condition = f"if ({at.c} < {end}) " if end < node.lanes else ""
            self.lines.append(f"{'else ' * bool(number)}{condition}{{")
            self.known = dict(known)
            self.lines.append(f"{name} = {self.value(source, point)};}}")
        self.known = known
        return name

    def _picked(self, node: Pick, at: Point) -> str:
        if len(set(node.picked)) == 1:
            one = self.value(node.sources[0], at._replace(c=str(node.picked[0]), width=1))
            return self._each(at, f"{one}.at[0]")
        name, known = self._define(f"Floats<{at.width}>", ""), self.known
        index, self.known = f"{name}_lane", dict(known)
        self.lines.append(f"UNROLL for (int {index} = 0; {index} < {at.width}; {index}++) {{")
        # The table is a stand-in too while the kernel is timed.
        listed = f"{self._arguments.table(node)}[{at.c} + {index}]"
        lane = self._define("const int", f" = clamped({listed}, {node.sources[0].lanes})")
        one = self.value(node.sources[0], at._replace(c=lane, width=1))
        self.lines.append(f"{name}.at[{index}] = {one}.at[0];}}")
        self.known = known
        return name

    def _paired(self, node: Paired, at: Point) -> str:
        source, lane = node.sources[0], f"({at.c} + i)"
        last = f"{self._arguments.size(source.extent.w)} - 1"
        columns = f"(2 * {at.x})", f"min(2 * {at.x} + 1, {last})"
        left, right = (self.value(source, Point(at.n, at.y, x, "0", 4)) for x in columns)
        return self._each(at, f"{lane} < 4 ? {left}.at[{lane} % 4] : 2 * {at.x} < {last} ? {right}.at[{lane} % 4] : 0")

    def _framed(self, node: Framed, at: Point) -> str:
        moved, (h, w) = self._moved(node, at), map(self._arguments.size, node.sources[0].extent[1:])
        inner = self.value(node.sources[0], moved._replace(y=f"clamped({moved.y}, {h})", x=f"clamped({moved.x}, {w})"))
        is_inner = f"(unsigned){moved.y} < {h} && (unsigned){moved.x} < {w}"
        return self._each(at, f"{is_inner} ? {inner}.at[i] : {self._arguments.number(node.value)}")

    def _step(self, node: Resize, axis: int) -> str:
        old, new = (self._arguments.size(one.extent[1 + axis]) for one in (node.sources[0], node))
        less = " - 1" * node.corners
        step = f"{float(np.float32(node.steps[axis]))!r}f" if node.steps else f"(float)({old}{less}) / ({new}{less})"
        return f"({new} > 1 ? {step} : 0.f)"

    def _moved(self, node: Node, at: Point) -> Point:
        """Where a node that only moves pixels has them from."""
        if isinstance(node, Unfold):
            high, wide = node.factors
            lane = f"({at.c} + (rest({at.y}, {high}) * {wide} + rest({at.x}, {wide})) * {node.lanes})"
            return Point(at.n, f"quotient({at.y}, {high})", f"quotient({at.x}, {wide})", lane, at.width)
        if isinstance(node, Framed):
            return Point(at.n, f"({at.y} - {node.before[0]})", f"({at.x} - {node.before[1]})", at.c, at.width)
        assert isinstance(node, Resize)
        places = []
        for axis, index in enumerate((at.y, at.x)):
            old, new = node.sources[0].extent[1 + axis], node.extent[1 + axis]
            step = node.steps[axis] if node.steps else old / new if isinstance(old, int) and isinstance(new, int) else 0
            if step and not node.corners and math.log2(step).is_integer():
                place = f"{index} * {int(step)}" if step >= 1 else f"quotient({index}, {int(1 / step)})"
            else:
                place = f"(int)({index} * {self._step(node, axis)})"
            places.append(f"min({place}, {self._arguments.size(old)} - 1)")
        return Point(at.n, places[0], places[1], at.c, at.width)

    def _interpolated(self, node: Resize, at: Point) -> str:
        source, ends = node.sources[0], []
        for axis, index in enumerate((at.y, at.x)):
            step = self._step(node, axis)
            position = f"({index} + .5f) * {step} - .5f" if node.mode == "centred" else f"{index} * {step}"
            ends.append(self._define("const Between", f"({position}, {self._arguments.size(source.extent[1 + axis])})"))
        y, x = ends
        corners = [
            Point(at.n, f"{y}.{a}", f"{x}.{b}", at.c, at.width) for a in ("low", "high") for b in ("low", "high")
        ]
        a, b, c, d = (f"{self.value(source, corner)}.at[i]" for corner in corners)
        upper, lower = (
            self._each(at, f"{a} + ({b} - {a}) * {x}.share"),
            self._each(at, f"{c} + ({d} - {c}) * {x}.share"),
        )
        return self._each(at, f"{upper}.at[i] + ({lower}.at[i] - {upper}.at[i]) * {y}.share")

    def deliver(self, output: Output, name: str, at: Point) -> None:
        """Write the variable `name` to its place in a tensor that leaves the region."""
        kind, count = OUTPUT_TYPES[output.dtype.name], math.prod(output.channels)
        factors, index = [factor for axis in output.axes for factor in axis], "0LL"
        places = {"n": at.n, "h": at.y, "w": at.x}
        # Pixels that stay in order need no division to find their row and column.
        pixels = "".join(kind for kind, size in zip("nhw", output.node.extent, strict=True) if size != 1)
        in_order = at.pixel and pixels in "".join(one if isinstance(one, str) else "c" for one in factors)
        for factor in factors:
            if isinstance(factor, int):
                place = f"quotient({at.c} + i, {math.prod(output.channels[factor + 1 :])})"
                place = f"rest({place}, {output.channels[factor]})" if factor else place
            else:
                place = (at.pixel if factor == pixels[-1] else "0") if in_order else places[factor]
            index = f"({index} * {self._arguments.size(output.size(factor))} + {place})"
        data = self._arguments.tensor(output.name, kind)
        values = f"narrow({name})" if kind == "half" else name
        self.lines.append(f"watch.see({values});")
        if (
            factors[-1:] == [len(output.channels) - 1]
            and not output.channels[-1] % at.width
            and kind in ("half", "float")
        ):
            target = f"*({'Halves' if kind == 'half' else 'Floats'}<{at.width}>*)({data} + {index})"
            store = (
                f"write<1>({data} + {index}, {values})" if (kind, at.width) == ("half", 1) else f"{target} = {values}"
            )
            self.lines.append(f"EACH(1) if ({at.c} < {count}) {store};")
        else:
            one = f"(half)to_pair({name}.at[i], 0)" if kind == "half" else f"({kind}){name}.at[i]"
            self.lines.append(f"EACH({at.width}) if ({at.c} + i < {count}) {data}[{index}] = {one};")


def _choice(at: Point, options: Mapping[int, str]) -> str:
    """The option for the first end that lies beyond the point's lane."""
    *others, (_, last) = options.items()
    return "(" + "".join(f"{at.c} < {end} ? {text} : " for end, text in others) + f"{last})"
