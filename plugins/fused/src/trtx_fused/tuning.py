"""The ways to cut a region's stages into kernels, and the fastest of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trtx.ext import Chip
from trtx_fused.candidates import Candidate, Search
from trtx_fused.nodes import POINT, Dense, Heavy, Node
from trtx_fused.sizes import Numbers, Unfit
from trtx_fused.stages import Schedule, Stage, is_gate
from trtx_fused.steps import Chain

_LONGEST = 8
_MOST_WINDOWS = 3
_HOPELESS = 1.35
"""A chain that is so much slower than its stages apart is not made longer."""
_HOPPER = (9, 0)
_WORTH_PIPING = 1 << 27
"""The multiplications of a step, below which it ends before a pipeline pays."""


class NoTiling(Unfit):
    def __init__(self, node: Node) -> None:
        super().__init__("its tiles do not fit into shared memory")
        self.op = node.op


@dataclass(eq=False)
class Option:
    """One way to compute the stages of a path from `start` up to `end`.

    Attributes:
        apart: A gate that it needs beforehand.
        kept: Over a range, each tiling that won at one of its sizes, as timed at each of them.
    """

    start: int
    end: int
    search: Search
    likeliest: Candidate
    apart: "Path | None"
    measured: list[Candidate] = field(default_factory=list)
    kept: list[Candidate] = field(default_factory=list)

    @property
    def best(self) -> Candidate:
        return fastest(self.measured) if self.measured else self.likeliest

    def nanoseconds(self, *, measured: bool) -> float:
        own = (self.best.nanoseconds or math.inf) if measured else self.likeliest.estimate
        return own + (self.apart.cheapest(measured=measured)[0] if self.apart else 0)


def fastest(candidates: Sequence[Candidate]) -> Candidate:
    return min(candidates, key=lambda one: one.nanoseconds or math.inf)


@dataclass(eq=False)
class Path:
    stages: Sequence[Stage]
    options: list[Option] = field(default_factory=list)

    def cheapest(self, *, measured: bool, start: int = 0, end: int | None = None) -> tuple[float, list[Option]]:
        end = len(self.stages) if end is None else end
        best: dict[int, tuple[float, list[Option]]] = {start: (0.0, [])}
        for option in sorted((one for one in self.options if start <= one.start < one.end <= end), key=_end):
            if option.start in best:
                total = best[option.start][0] + option.nanoseconds(measured=measured)
                if total < best.get(option.end, (math.inf,))[0]:
                    best[option.end] = total, [*best[option.start][1], option]
        return best.get(end, (math.inf, []))

    def chosen(self) -> list[Option]:
        found = self.cheapest(measured=True)[1] or self.cheapest(measured=False)[1]
        return [one for option in found for one in (*(option.apart.chosen() if option.apart else ()), option)]

    def regrets(self) -> dict[Option, float]:
        """By how much the best way through each option is likely to be slower than the best of all."""
        own = {option: option.nanoseconds(measured=False) for option in sorted(self.options, key=_end)}
        before, after = {0: 0.0}, {len(self.stages): 0.0}
        for option, time in own.items():
            before[option.end] = min(before.get(option.end, math.inf), before[option.start] + time)
        for option, time in reversed(own.items()):
            after[option.start] = min(after.get(option.start, math.inf), after[option.end] + time)
        return {option: before[option.start] + time + after[option.end] - after[0] for option, time in own.items()}


def _end(option: Option) -> int:
    return option.end


class Tuner:
    """For one region at one set of sizes, whose cuts also serve the sizes `nearby`.

    Raises `NoTiling` for a stage that fits no kernel.
    """

    def __init__(self, schedule: Schedule, numbers: Numbers, nearby: Sequence[Numbers], chip: Chip) -> None:
        self.numbers, self.nearby, self.chip, self.schedule = numbers, nearby, chip, schedule
        paths = [Path(stages) for stages in schedule.paths()]
        self._gates: dict[Stage, Path] = {}
        for path in paths:
            if is_gate(path.stages):
                self._gates.setdefault(next(iter(path.stages[-1].readers)), path)
        self._main = [path for path in paths if path not in self._gates.values()]
        self.paths = [*self._gates.values(), *self._main]
        for path in self.paths:
            self._find_options(path)

    def chosen(self) -> list[Option]:
        return [option for path in self._main for option in path.chosen()]

    def _find_options(self, path: Path) -> None:
        for start in reversed(range(len(path.stages))):
            for end in range(start + 1, min(start + _LONGEST, len(path.stages)) + 1):
                stages = path.stages[start:end]
                windows = sum(isinstance(one.root, Heavy) and one.root.window != POINT for one in stages)
                found = list(self._options(start, end, stages)) if windows <= _MOST_WINDOWS else []
                if not found and len(stages) == 1:
                    raise NoTiling(stages[0].root)
                apart = path.cheapest(measured=False, start=start, end=end)[0]
                path.options += found
                if min((one.nanoseconds(measured=False) for one in found), default=math.inf) > _HOPELESS * apart:
                    break

    def _options(self, start: int, end: int, stages: Sequence[Stage]) -> Iterator[Option]:
        gates = [self._gates[stage] for stage in stages if stage in self._gates]
        if len(gates) > 1:
            return
        gate = gates[0] if gates else None
        for inline, apart in [((), gate), *([(gate.stages, None)] if gate else [])]:
            for chain in self._chains(stages, inline):
                search = Search(chain, self.numbers, self.chip)
                if search.likeliest:
                    yield Option(start, end, search, search.likeliest, apart)

    def _chains(self, stages: Sequence[Stage], gate: Sequence[Stage]) -> Iterator[Chain]:
        large = [one.root for one in stages if self.chip.capability == _HOPPER and self._is_worth_piping(one.root)]
        for piped, fed in [((), False), *[(large, False), (large, True)] * bool(large)]:
            try:
                yield Chain(stages, gate, self.schedule.stage_of, piped, fed=fed)
            except Unfit:
                continue

    def _is_worth_piping(self, node: Node) -> bool:
        if not isinstance(node, Dense) or node.block or node.is_vector:
            return False
        depth, pixels = node.terms, math.prod(self.numbers[one] for one in node.extent)
        return depth >= 64 and node.lanes >= 32 and pixels * depth * node.lanes >= _WORTH_PIPING
