"""Finds the stretches of a graph that the kernels can compute, with as few crossings as leave no cycle."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from trtx import Graph, Op
from trtx.ext import Catalog, needed_reads, sources_of
from trtx_fused.lifting import Lifter, ReadFromMemory
from trtx_fused.meaning import Meaning, Weighing, channel_axes, meaning_of
from trtx_fused.nodes import Output
from trtx_fused.sizes import Sizes, Unfit
from trtx_fused.views import View

_LEAST_WEIGHED = 3  # with fewer convolutions or products, a region cannot pay for a crossing into an engine


@dataclass(frozen=True, eq=False)
class Region:
    ops: Sequence[Op]
    outputs: Sequence[Output]
    sizes: Sizes


def _weight(meaning: Meaning) -> int:
    """A stem counts for several, since the layers are slow on so few channels."""
    if not isinstance(meaning, Weighing):
        return 0
    return _LEAST_WEIGHED if meaning.filter.inputs <= 4 and math.prod(meaning.filter.taps) >= 16 else 1


class Finder:
    """`declined` says why an op that has a meaning is in no region. Add to it, and `regions` keeps clear of those."""

    def __init__(self, graph: Graph, catalog: Catalog) -> None:
        self._graph = graph
        self._meanings = {op: m for op in graph.ops if (m := meaning_of(op, graph, catalog))}
        self._channel_axes = channel_axes(graph, self._meanings)
        self._writers = {name: op for op in graph.ops for name in op.writes}
        self.declined: dict[Op, str] = {}

    def regions(self) -> list[Region]:
        """An op that fails makes its results inputs, which may fail others, so this goes round until none does."""
        if not any(isinstance(meaning, Weighing) for meaning in self._meanings.values()):
            return []
        while True:
            count = len(self.declined)
            self._lift([op for op in self._meanings if op not in self.declined])
            reads = self._reads({op for op in self._meanings if op not in self.declined})
            groups = self._groups(reads)
            regions = [self._region(ops, reads) for ops in groups] if len(self.declined) == count else []
            if len(self.declined) == count:
                return [region for region in regions if region.outputs]

    def _lift(self, ops: Sequence[Op]) -> Lifter:
        lifter = Lifter(self._graph, self._channel_axes)
        for op in ops:
            try:
                lifter.lift(op, self._meanings[op])
            except Unfit as why:
                self.declined[op] = str(why)
            except ReadFromMemory as wanted:
                self.declined[self._writers[wanted.name]] = "it gives a mask"
                return self._lift([one for one in ops if one not in self.declined])
        return lifter

    def _reads(self, fused: Collection[Op]) -> dict[Op, Sequence[str]]:
        return needed_reads(self._graph, lambda op: sources_of(op, self._meanings[op]) if op in fused else op.reads)

    def _groups(self, reads: dict[Op, Sequence[str]]) -> list[list[Op]]:
        """An op's level counts how often a path to it leaves the kernels. Each level is one region."""
        fused = {op for op in reads if op in self._meanings and op not in self.declined}
        level, component = dict[Op, int](), {op: [op] for op in fused}
        crossing = set[Op]()
        for op, names in reads.items():
            sources = [self._writers[name] for name in names if name in self._writers]
            level[op] = max((level[one] + (one in fused and op not in fused) for one in sources), default=0)
            for one in sources:
                if op in fused and one in fused and level[one] == level[op] and component[one] is not component[op]:
                    smaller, larger = sorted((component[one], component[op]), key=len)
                    larger += smaller
                    component.update(dict.fromkeys(smaller, larger))
                elif (op in fused) != (one in fused) and op.notes.site == one.notes.site:
                    crossing.update((op, one))
        for ops in {id(ops): ops for ops in component.values()}.values():
            weighed = sum(_weight(self._meanings[op]) for op in ops)
            if weighed < (1 if crossing.isdisjoint(ops) else _LEAST_WEIGHED):
                self.declined.update(dict.fromkeys(ops, "too few ops around it can be fused"))
        groups = defaultdict(list)
        for op in reads:
            if op in fused:
                groups[level[op]].append(op)
        return [groups[at] for at in sorted(groups)]

    def _region(self, ops: Sequence[Op], reads: dict[Op, Sequence[str]]) -> Region:
        lifter, members, outputs = self._lift(ops), set(ops), []
        outside = {*self._graph.outputs, *(name for op in reads if op not in members for name in reads[op])}
        for op in reversed(ops):
            for name in op.writes:
                try:
                    outputs += [lifter.output(name, op)] if name in outside else []
                except Unfit as why:
                    self.declined.setdefault(op, str(why))
            if op in self.declined:  # so a whole attention gives way in one round
                outside.update(name for name in reads[op] if not isinstance(lifter.lifted.get(name), View))
        return Region(ops, outputs[::-1], lifter.sizes)
