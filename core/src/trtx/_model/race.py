"""Chooses between TensorRT's layers and fused kernels, by timing whole programs on the device."""

import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from trtx._errors import TrtxError, Unsupported
from trtx._ir.fusion import Stopwatch
from trtx._ir.graph import Graph
from trtx._ir.sizes import POINTS
from trtx._model.crosscheck import Arrays, Crosscheck
from trtx._model.mixing import best_mix, scaled
from trtx._model.planning import Planner
from trtx._model.samples import SAMPLES, sample
from trtx._net.tf32 import tf32_override
from trtx._plugins.discovery import describe
from trtx._program.builder import Progress, build, is_dynamic
from trtx._program.device import KernelStore, Racing, RunsFused
from trtx._program.program import EngineStep, Overflow, Program

_TIE = 1.05
"""Over a range of shapes, fused kernels may take this much longer, since they do not stall at a new one."""
_CLEAR_WIN = 0.93
_ROUNDS, _ROUND_SECONDS, _MOST_REPEATS = 3, 0.01, 30
_PROFILED_REPEATS = 5
_CHECKED_SAMPLES = 3


class FusionWarning(UserWarning):
    """Fused kernels failed or were wrong, so TensorRT's layers run instead."""


def has_regions(planner: Planner) -> bool:
    """Whether any fuser finds a region. One that fails costs a warning."""
    try:
        return planner.has_regions()
    except Exception as error:  # nothing that a fuser does wrong need fail the build
        _warn(describe(error))
        return False


def race_part(race: "Race", layers: Program) -> Program:
    """The winner for a part of a program that is built already. So whatever goes wrong costs only a warning."""
    try:
        program, executable = race.run(layers)
    except Exception as error:
        _warn(describe(error))
        return layers
    executable.close()
    return program


def _warn(cause: str) -> None:
    warnings.warn(f"TensorRT's layers run instead of fused kernels. {cause.rstrip('.')}.", FusionWarning, stacklevel=2)


class _Held:
    """Keeps what a program compiles out of the store, until that program has won."""

    def __init__(self, store: KernelStore) -> None:
        self._store = store
        self._held: dict[str, bytes] | None = {}

    def get(self, name: str) -> bytes | None:
        return (self._held or {}).get(name) or self._store.get(name)

    def put(self, name: str, data: bytes) -> None:
        if self._held is None:
            self._store.put(name, data)
        else:
            self._held[name] = data

    def release(self) -> None:
        held, self._held = self._held or {}, None
        for name, data in held.items():
            self._store.put(name, data)


@dataclass(eq=False)
class _Entrant:
    title: str
    program: Program
    executable: Racing
    store: _Held
    spared: frozenset[str] = frozenset()
    samples: list[int] = field(default_factory=list)
    """For each profile, the first that it takes."""
    seconds: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.title} take {' and '.join(f'{one * 1e6:,.0f}' for one in self.seconds)} us"

    @property
    def mean(self) -> float:
        return math.pow(math.prod(self.seconds), 1 / len(self.seconds))

    @property
    def handicap(self) -> float:
        """Against a program that fuses more."""
        return _TIE if any(map(is_dynamic, self.program.engines)) else 1


@dataclass
class Race:
    """`alone` keeps other builds from timing on the same device."""

    planner: Planner
    device: RunsFused
    store: KernelStore
    alone: Callable[[], AbstractContextManager[object]]
    progress: Progress

    def __post_init__(self) -> None:
        self._settings, self._registry = self.planner.settings, self.planner.registry
        self._entrants: list[_Entrant] = []

    def run(self, layers: Program) -> tuple[Program, Racing]:
        """The winner, built and loaded. `layers` is the planned program with no fused region."""
        winner = None
        try:
            # No thread may change the environment while the compilers read it.
            with tf32_override(), ThreadPoolExecutor(1, "trtx-layers") as pool:
                self.progress("Building TensorRT's layers, and tuning fused kernels to measure against them")
                self._layers = pool.submit(self._enter, "the layers", layers)
                pool.shutdown(wait=False)  # the thread ends with its work, as a device may do better with no other
                try:
                    with self.device.stopwatch(self._quiet) as stopwatch:
                        winner = self._fused_winner(stopwatch)
                except Exception as error:
                    self._layers.result()  # their own failure is the build's
                    _warn(describe(error))
                winner = winner or self._layers.result()
        finally:
            for entrant in self._entrants:
                if entrant is not winner:
                    entrant.executable.close()
            self._entrants.clear()
        self.progress(f"Chose {winner.title}")
        winner.executable.flush()
        winner.store.release()
        return winner.program, winner.executable

    def _fused_winner(self, stopwatch: Stopwatch) -> _Entrant | None:
        graph = self.planner.fuse(stopwatch)
        layers = self._layers.result()
        if not layers.samples:
            self.progress(
                "The model accepts none of the random inputs that were tried, so fused kernels cannot be checked"
            )
            return None
        if not (fused := self._challenger("the fused kernels", graph)):
            return None
        if self._settings.kernels != "always":
            self._time([layers, fused])
            fused = self._better_mix(stopwatch, layers, fused) or fused
            if fused.mean >= layers.mean * layers.handicap:
                return None
        self.progress("Checking the fused kernels against the layers")
        if flaw := self._flaw(stopwatch, fused):
            raise TrtxError(f"On made-up inputs, {flaw}.")
        return fused

    @contextmanager
    def _quiet(self) -> Iterator[None]:
        self._layers.result()
        with self.alone():
            yield

    def _built(self, planned: Program) -> Program:
        with self.device.activate():
            return build(planned, self._settings, portable=False)

    def _planned(self, graph: Graph) -> Program:
        with self.device.activate():
            return self.planner.program(graph)

    def _enter(self, title: str, planned: Program) -> _Entrant:
        """Build and load a program, and run it once in each profile. That sets TensorRT specialising its kernels."""
        program, store = self._built(planned), _Held(self.store)
        entrant = _Entrant(title, program, self.device.load(program, self._registry, store), store)
        self._entrants.append(entrant)
        for profile in range(len(self._settings.profiles)):
            for number in range(self._layers.result().samples[profile] if program.fused else 0, SAMPLES):
                try:
                    self._call(entrant.executable, profile, number)
                except TrtxError as error:
                    if program.fused and (number == SAMPLES - 1 or not isinstance(error, Overflow)):
                        raise
                else:
                    entrant.samples.append(number)
                    break
        if len(entrant.samples) < len(self._settings.profiles):
            entrant.samples.clear()
        return entrant

    def _inputs(self, profile: int, number: int) -> Arrays:
        return sample(self.planner.graph.inputs, self._settings.profiles[profile], number)

    def _call(self, executable: Racing, profile: int, number: int) -> Arrays:
        return executable.run(self._inputs(profile, number), profile, stream=None, out={})

    def _challenger(self, title: str, graph: Graph) -> _Entrant | None:
        if graph is self.planner.graph:
            return None
        planned = self._planned(graph)
        for step in planned.fused:  # the host would answer such a call, which is far slower than any layers
            for point in range(POINTS * len(self._settings.profiles)):
                shapes = {name: graph.values[name].at(point).shape for name in step.inputs}
                try:
                    with suppress(ValueError):
                        self._registry.fusers[step.fuser].bind(step.plan, shapes)
                except Unsupported as error:
                    self.progress(f"{step} does not take the whole range of shapes: {error}")
                    return None
        return self._enter(title, planned)

    def _time(self, entrants: Sequence[_Entrant]) -> None:
        """In turns, so that a change of the GPU's clock or of its other work falls on all of them."""
        for entrant in entrants:
            entrant.seconds = []
        for profile in range(len(self._settings.profiles)):
            for entrant in entrants:
                self._call(entrant.executable, profile, entrant.samples[profile])
                entrant.executable.specialise()
            with self.alone():
                longest = max(min(one.executable.device_seconds(2)) for one in entrants)
                repeats = max(round(_ROUND_SECONDS / max(longest, _ROUND_SECONDS / _MOST_REPEATS)), 2)
                rounds = [
                    [statistics.median(one.executable.device_seconds(repeats)) for one in entrants]
                    for _ in range(_ROUNDS)
                ]
            for entrant, medians in zip(entrants, zip(*rounds, strict=True), strict=True):
                entrant.seconds.append(min(medians))
        self.progress(f"On {self.device.description}, {', and '.join(map(str, entrants))}")

    def _better_mix(self, stopwatch: Stopwatch, layers: _Entrant, fused: _Entrant) -> _Entrant | None:
        rows = []
        for entrant in (layers, fused):
            self._call(entrant.executable, 0, entrant.samples[0])
            with self.alone():
                rows.append(scaled(entrant.executable.attribute(_PROFILED_REPEATS), entrant.seconds[0]))
        gain, spared = best_mix(rows[0], rows[1], {op for step in fused.program.fused for op in step.ops})
        if fused.seconds[0] - gain > _CLEAR_WIN * min(fused.seconds[0], layers.seconds[0]):
            return None
        self.progress(
            f"Trying a mix of fused kernels and layers, which may take {(fused.seconds[0] - gain) * 1e6:,.0f} us"
        )
        graph = self.planner.fuse(stopwatch, spared)
        if not (mix := self._challenger("the mixed kernels and layers", graph)):
            return None
        mix.spared = spared
        self._time([layers, fused, mix])
        return mix if mix.mean * mix.handicap < fused.mean else None

    def _flaw(self, stopwatch: Stopwatch, fused: _Entrant) -> str:
        """What is wrong with the regions' own outputs, if anything. A model's may jump, or hide a fault."""
        names = [name for step in fused.program.fused for name in step.outputs]
        flaw, hidden = self._compare(fused, fused.program, names)
        inner = {name for op in self.planner.graph.ops for name in op.writes}
        if hidden := [name for name in dict.fromkeys(hidden) if name in inner and name not in names and not flaw]:
            graph = self.planner.fuse(stopwatch, fused.spared, exposed=hidden)
            flaw, _ = self._compare(fused, self._built(self._planned(graph.with_outputs(hidden))), hidden)
        return flaw

    def _compare(self, fused: _Entrant, program: Program, names: Sequence[str]) -> tuple[str, list[str]]:
        layers, hidden = self._layers.result(), []
        exposing = layers.program
        if not {name for step in exposing.steps for name in step.outputs}.issuperset(names):
            exposing = self._built(self._planned(self.planner.graph.with_outputs(names)))
        with ExitStack() as probes:
            theirs = _probe(probes, layers, exposing, names)
            ours = _probe(probes, fused, program, names)
            for profile, first in enumerate(fused.samples):
                check = Crosscheck(self.planner.graph, self._registry, names)
                for number in range(first, SAMPLES)[:_CHECKED_SAMPLES]:
                    try:
                        results = [self._call(side, profile, number) for side in (theirs, ours)]
                    except TrtxError:
                        continue
                    check.add(self._inputs(profile, number), *results)
                    if check.is_settled:
                        break
                if check.flaw:
                    return check.flaw, []
                hidden += check.hidden
        return "", hidden


def _probe(closer: ExitStack, entrant: _Entrant, program: Program, names: Sequence[str]) -> Racing:
    """What runs the entrant's program, or one much like it, and gives these tensors of its steps."""
    if program is entrant.program and set(program.outputs).issuperset(names):
        return entrant.executable
    end = max(at for at, step in enumerate(program.steps) if not set(names).isdisjoint(step.outputs))
    steps = [replace(one, may_pad=False) if isinstance(one, EngineStep) else one for one in program.steps[: end + 1]]
    cut = replace(program, outputs=tuple(names), steps=tuple(steps))
    return closer.enter_context(closing(entrant.executable.load_similar(cut)))
