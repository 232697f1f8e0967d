"""Makes sure that no overflow of fp16 goes unnoticed, with as few checks as possible.

A check costs a kernel, so an overflow is followed along the ops that carry it on, to where one check sees many. A
pointwise op that would hide it, such as a sigmoid, is made to pass it on, which costs almost nothing.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from trtx._ir.graph import CAST, FUSED, Graph, Op, noted, only_measures
from trtx._ir.sizes import OPT
from trtx._ir.traits import Rectifies
from trtx._ir.types import FLOAT16, FLOAT32
from trtx._passes.absorbing import Absorbers
from trtx._passes.carrying import Carriers
from trtx._passes.context import Context
from trtx._passes.magnitudes import HALF_MAX, Magnitudes

_ROUNDING = 1.05  # by how much rounded terms and sums may exceed a bound
_CHEAP_ELEMENTS = 1 << 18  # up to here, a check takes as long as launching its kernel


def watch_overflow(graph: Graph, context: Context) -> Graph:
    """In fp16, have the device notice any value that may leave the range, even one that a later op would hide."""
    if context.settings.dtype != FLOAT16 or not context.checked:
        return graph
    watch = _Watch(graph, context)
    risky = _may_overflow(graph, context)
    for op in reversed(graph.ops):
        for name in op.writes:
            watch.visit(name, op, risky=name in risky)
    ops = [
        noted(op, passes_on=tuple(watch.passes_on[op]), watches=tuple(n for n in op.writes if n in watch.watched))
        for op in graph.ops
    ]
    return replace(graph, ops=ops)


def _may_overflow(graph: Graph, context: Context) -> set[str]:
    """The results that pass through fp16, and are not proven to fit. Each is taken to fit, given that it is noticed."""
    magnitudes, peaks, risky = Magnitudes(graph, context.catalog), dict[str, float](), set[str]()
    peaks.update({name: HALF_MAX for name, type_ in graph.inputs.items() if type_.dtype == FLOAT16})
    for op in graph.ops:
        if op.type == FUSED:  # it checks what it stores, but may hold the tensors inside it in a wider type
            for inner in op.regions["body"].graph.ops:
                peaks.update(magnitudes.after(inner, lambda name: peaks.get(name, math.inf)))
            halves = (name for name in op.writes if graph.values[name].dtype == FLOAT16)
            peaks.update({name: min(peaks.get(name, math.inf), HALF_MAX) for name in halves})
            continue
        found = magnitudes.after(op, lambda name: peaks.get(name, math.inf))
        is_bounded = (
            op.type != CAST and op.notes.site != "flow" and context.catalog.converters[op.type].numerics == "bounded"
        )
        fitting = max((peaks[name] for name in op.reads if peaks.get(name, math.inf) <= HALF_MAX), default=0)
        for name in op.writes:
            if name in graph.values and graph.values[name].dtype in (FLOAT16, FLOAT32):
                peaks[name] = found.get(name, HALF_MAX if is_bounded else math.inf)
                if op.notes.site == "layers" and FLOAT16 in (op.notes.dtype, graph.values[name].dtype):
                    promised = is_bounded and name not in found
                    if peaks[name] > fitting and peaks[name] * _ROUNDING > HALF_MAX and not promised:
                        risky.add(name)
                    peaks[name] = min(peaks[name], HALF_MAX)
                if op.type != CAST and context.catalog.trait(op, Rectifies):
                    risky.add(name)  # it keeps any NaN, for which only the build in fp32 has the right answer
    return risky


class _Shown(Enum):
    """Which of a tensor's elements that are not finite have to be noticed."""

    NEEDED = auto()
    """Those that any output depends on."""
    POSITIVE = auto()
    """All but negative infinities."""
    ALL = auto()


class _Goal(NamedTuple):
    name: str
    shown: _Shown


@dataclass(frozen=True)
class _Route:
    """How a goal is reached. If it `checks`, by a check of the tensor itself.

    Attributes:
        cost: The elements that new checks would read.
        passing: The readers that must be made to pass an overflow on.
        passes: How many such ops there are on the whole way.
    """

    cost: float
    onward: tuple[_Goal, ...] = ()
    passing: tuple[Op, ...] = ()
    passes: int = 0
    checks: bool = False


class _Watch:
    """Tensors are visited from the last to the first."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self._values, self._outputs, self._catalog = graph.values, set(graph.outputs), context.catalog
        self._carriers = Carriers(graph, context.catalog)
        self._readers: dict[str, dict[Op, None]] = defaultdict(dict)
        for op in graph.ops:
            for name in () if only_measures(op, graph) else context.catalog.elements_read(op):
                self._readers[name][op] = None
        self._routes: dict[_Goal, _Route] = {}
        self._reached: set[_Goal] = set()
        self._absorbers = Absorbers(graph, context.catalog, self._carriers, self._readers)
        self.watched: set[str] = set()
        self.passes_on: dict[Op, dict[str, None]] = defaultdict(dict)

    def visit(self, name: str, writer: Op, *, risky: bool) -> None:
        if not self._is_needed(name) or writer.notes.site != "layers":
            return
        absorbers = self._absorbers.of(name, writer) if risky else ()
        for absorber in absorbers:
            self._reach(_Goal(absorber.writes[0], _Shown.NEEDED))
        self._find_routes(name, writer)
        if risky and not absorbers:
            self._reach(_Goal(name, _Shown.NEEDED))

    def _find_routes(self, name: str, writer: Op) -> None:
        shape, axis = self._values[name].at(OPT).shape, self._carriers.row_axis(writer)
        carriers = {op: found for op in self._readers[name] if (found := self._carriers.carrying(op, name))}
        every = [
            _Route(max(math.prod(shape) // (1 if axis is None else max(shape[axis], 1)), _CHEAP_ELEMENTS), checks=True)
        ]
        positive = []
        for op in self._readers[name]:  # if one reader shows every element, the others may hide what they like
            if not all(self._is_needed(one) for one in op.writes if self._is_float(one)):
                continue
            if op in carriers and carriers[op].keeps_all:
                every += self._through({op: carriers[op].if_made_to}, _Shown.ALL)
            if self._carriers.mixes_signs(op):
                every += self._through({op: False}, _Shown.POSITIVE)
            if self._carriers.keeps_positives(op):
                positive += self._through({op: False}, _Shown.POSITIVE)
        needed = []
        # A fused region checks each element that it needs.
        if all(op in carriers or op.type == FUSED for op in self._readers[name]) and name not in self._outputs:
            needed = self._through({op: found.if_made_to for op, found in carriers.items()}, _Shown.NEEDED)
        if self._catalog.trait(writer, Rectifies):  # it has no negative infinity
            every += positive
        for shown, routes in ((_Shown.ALL, []), (_Shown.POSITIVE, positive), (_Shown.NEEDED, needed)):
            best = min([*every, *routes], key=lambda route: (route.cost, route.checks, route.passes))
            self._routes[_Goal(name, shown)] = best

    def _through(self, readers: Mapping[Op, bool], shown: _Shown) -> list[_Route]:
        """`readers` says of each whether it must be made to pass an overflow on."""
        results = [[_Goal(name, shown) for name in op.writes if self._is_needed(name)] for op in readers]
        if not all(results) or any(name in self._absorbers.masked for op in readers for name in op.writes):
            return []
        onward, passing = tuple(itertools.chain(*results)), tuple(op for op in readers if readers[op])
        left = [self._routes[goal] for goal in onward if goal not in self._reached]
        return [_Route(sum(one.cost for one in left), onward, passing, len(passing) + sum(one.passes for one in left))]

    def _reach(self, goal: _Goal) -> None:
        goals = [goal]
        while goals:
            if (goal := goals.pop()) not in self._reached:
                route = self._routes[goal]
                alike = (_Goal(goal.name, shown) for shown in _Shown)
                self._reached.update(one for one in alike if goal.shown == _Shown.ALL or self._routes[one] is route)
                goals += route.onward
                for op in route.passing:
                    self.passes_on[op][goal.name] = None
                if route.checks:
                    self.watched.add(goal.name)

    def _is_needed(self, name: str) -> bool:
        return self._is_float(name) and (name in self._outputs or bool(self._readers[name]))

    def _is_float(self, name: str) -> bool:
        return name in self._values and self._values[name].dtype in (FLOAT16, FLOAT32)
