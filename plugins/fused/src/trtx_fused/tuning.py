"""Cuts a region's stages into kernels and gives each a tiling: by estimate first, and then by measurement."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from trtx.ext import Address, Chip, FusedLaunch, Stopwatch
from trtx_fused.candidates import Candidate, candidates
from trtx_fused.describing import described, kept_bytes
from trtx_fused.nodes import POINT, Heavy, Node
from trtx_fused.plans import launch_of
from trtx_fused.sizes import Numbers, Unfit
from trtx_fused.stages import Schedule, Stage, is_gate
from trtx_fused.steps import Chain
from trtx_fused.weights import packed_bytes

_LONGEST = 8
_MOST_WINDOWS = 3
_HOPELESS = 1.5
"""A chain that is so much slower than its stages apart is not made longer."""
_SLACK_NANOSECONDS = 1200.0
_SOURCES_FOR_EACH_CORE = 24


class NoTiling(Unfit):
    def __init__(self, node: Node) -> None:
        super().__init__("its tiles do not fit into shared memory")
        self.op = node.op


@dataclass(eq=False)
class Option:
    """One way to compute the stages of a path from `start` up to `end`. `apart` is a gate that it needs beforehand."""

    start: int
    end: int
    chain: Chain
    tilings: list[Candidate]
    apart: "Path | None"
    measured: list[Candidate] = field(default_factory=list)

    @property
    def best(self) -> Candidate:
        return min(self.measured, key=lambda one: one.nanoseconds) if self.measured else self.tilings[0]

    def nanoseconds(self, *, measured: bool) -> float:
        own = (self.best.nanoseconds if self.measured else math.inf) if measured else self.tilings[0].estimate
        return own + (self.apart.cheapest(measured=measured)[0] if self.apart else 0)


@dataclass(eq=False)
class Path:
    stages: Sequence[Stage]
    options: list[Option] = field(default_factory=list)

    def cheapest(self, *, measured: bool, start: int = 0, end: int | None = None) -> tuple[float, list[Option]]:
        best: dict[int, tuple[float, list[Option]]] = {start: (0.0, [])}
        for option in sorted(self.options, key=lambda one: one.end):
            if option.start in best:
                total = best[option.start][0] + option.nanoseconds(measured=measured)
                if total < best.get(option.end, (math.inf,))[0]:
                    best[option.end] = total, [*best[option.start][1], option]
        return best.get(len(self.stages) if end is None else end, (math.inf, []))

    def chosen(self) -> list[Option]:
        found = self.cheapest(measured=True)[1] or self.cheapest(measured=False)[1]
        return [one for option in found for one in (*(option.apart.chosen() if option.apart else ()), option)]

    def regret(self, option: Option) -> float:
        """By how much the best way through this option is likely to be slower than the best of all."""
        before, after = self.cheapest(measured=False, end=option.start), self.cheapest(measured=False, start=option.end)
        return before[0] + option.nanoseconds(measured=False) + after[0] - self.cheapest(measured=False)[0]


class Tuner:
    """For one region at one set of sizes. Raises `NoTiling` for a stage that fits no kernel."""

    def __init__(self, schedule: Schedule, numbers: Numbers, chip: Chip) -> None:
        self.numbers, self._schedule, self._chip = numbers, schedule, chip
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
                apart = path.cheapest(measured=False, start=start, end=end - 1)[0]
                apart += path.cheapest(measured=False, start=end - 1, end=end)[0]
                path.options += found
                if min((one.nanoseconds(measured=False) for one in found), default=math.inf) > _HOPELESS * apart:
                    break

    def _options(self, start: int, end: int, stages: Sequence[Stage]) -> Iterable[Option]:
        gates = [self._gates[stage] for stage in stages if stage in self._gates]
        if len(gates) > 1:
            return
        gate = gates[0] if gates else None
        for inline, apart in [((), gate), *([(gate.stages, None)] if gate else [])]:
            try:
                chain = Chain(stages, inline, self._schedule.stage_of)
            except Unfit:
                continue
            if tilings := candidates(chain, self.numbers, self._chip):
                yield Option(start, end, chain, tilings, apart)


def measure(tuners: Sequence[Tuner], stopwatch: Stopwatch) -> None:
    """First the ways to cut, each with its likeliest tilings, and then more tilings for the cuts that won."""
    budget = _SOURCES_FOR_EACH_CORE * max(min(os.cpu_count() or 1, 16), 6)
    regrets = [(path.regret(one), tuner, one) for tuner in tuners for path in tuner.paths for one in path.options]
    close = [one for one in sorted(regrets, key=lambda one: one[0]) if one[0] <= _SLACK_NANOSECONDS]
    wishes = [
        (regret / _SLACK_NANOSECONDS + rank / 3, tuner, one, tiling)
        for regret, tuner, one in close
        for rank, tiling in enumerate(_varied(one)[:4])
    ]
    _time(wishes, budget * 3 // 5, stopwatch)
    winners = [(tuner, option) for tuner in tuners for option in tuner.chosen()]
    wishes = [
        ((1 + rank) / option.best.nanoseconds, tuner, option, tiling)
        for tuner, option in winners
        for rank, tiling in enumerate(_varied(option)[:24])
        if option.measured and tiling not in option.measured
    ]
    _time(wishes, budget * 2 // 5, stopwatch)


def _varied(option: Option) -> list[Candidate]:
    """Tilings that are much alike are wrong alike, so each counts against those that resemble it."""
    left, found = option.tilings[:40], list[Candidate]()

    def handicap(one: Candidate) -> float:
        own = one.layout.tiling
        alike = sum(own[1:4] == other.layout.tiling[1:4] for other in found)
        alike += sum((own.threads, own.lanes) == (t.threads, t.lanes) for t in (o.layout.tiling for o in found))
        return one.estimate * (1 + 0.03 * alike)

    while left and len(found) < 24:
        found.append(min(left, key=handicap))
        left.remove(found[-1])
    return found


def _time(wishes: Sequence[tuple[float, Tuner, Option, Candidate]], budget: int, stopwatch: Stopwatch) -> None:
    """Grant the wishes with the lowest numbers, as far as `budget` new sources go. Those near 0 are always granted."""
    granted, texts, nbytes = [], set[str](), 0
    for order, tuner, option, candidate in sorted(wishes, key=lambda wish: wish[0]):
        if len(texts) < budget or order < 1e-6 or candidate.source.text in texts:
            texts.add(candidate.source.text)
            granted.append((option, candidate, trial(candidate, tuner.numbers)))
            nbytes = max(nbytes, _largest(candidate.layout.chain, candidate, tuner.numbers))
    seconds = stopwatch.seconds([launch for _, _, launch in granted], nbytes)
    for (option, candidate, _), time in zip(granted, seconds, strict=True):
        candidate.nanoseconds = time * 1e9
        option.measured.append(candidate)


def trial(candidate: Candidate, numbers: Numbers) -> FusedLaunch:
    """Its launch on stand-ins: one block for all that it reads, and one for all that it writes."""
    chain = candidate.layout.chain
    written = {output.name for step in chain.steps for output in step.outputs}
    launch = described(candidate, lambda node: "read" if node in chain.reads else "written", lambda node: 0)
    launch["args"] = [
        ("tensor", "written" if what in written else "read")
        if kind == "tensor"
        else (kind, 1 if kind == "number" else what)
        for kind, what in launch["args"]
    ]
    return launch_of({**launch, "waits": 1, "blame": 1}, candidate.source.text, numbers, Address)


def _largest(chain: Chain, candidate: Candidate, numbers: Numbers) -> int:
    def size(node: Node) -> int:
        return math.prod(numbers[size] for size in kept_bytes(node))

    listed = candidate.source.arguments.listed
    sizes = [size(node) if kind == "kept" else packed_bytes(node) for kind, node in listed if isinstance(node, Node)]
    sizes += [size(output.node) * output.dtype.itemsize // 2 for step in chain.steps for output in step.outputs]
    return max([*sizes, *(2 * size(node) for node in candidate.source.arguments.inputs)])
