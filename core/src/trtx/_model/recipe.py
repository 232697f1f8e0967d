"""Everything that decides a program, and the ways to come by it: from a file, from the cache, or by building."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

from trtx._ir.graph import Graph
from trtx._memory import needing_memory
from trtx._model.bodies import with_fused_bodies
from trtx._model.planning import Planner, plan
from trtx._model.race import Race, has_regions, race_part
from trtx._plugins.registry import Registry
from trtx._program.builder import Progress, build
from trtx._program.device import Device, Executable, RunsFused
from trtx._program.program import Program
from trtx._program.settings import Settings
from trtx._store.built import BuiltFile, write_built
from trtx._store.cache import Cache, KernelShelf
from trtx._store.key import cache_key, environment

Check = Callable[[Program], None]
"""Refuses a program by raising. It sees one before any engine of it is built."""
Fusing = Literal["measured", "guessed", "none"]
"""Which regions are fused: those that win when they are measured, all with their fusers' guesses, or none."""


class Obtained(NamedTuple):
    """A program, and its executable if it was loaded to be measured."""

    program: Program
    executable: Executable | None = None


@dataclass(frozen=True)
class Recipe:
    graph: Graph
    settings: Settings
    registry: Registry
    device: Device
    cache: Cache | None
    fusing: Fusing = "measured"
    concurrency: int = 1
    """How many calls may run at once. It has no bearing on the program."""

    @cached_property
    def environment(self) -> dict[str, str]:
        return environment(self.graph, self.registry, self.device)

    def plan(self) -> Program:
        with self.device.activate():
            return plan(self.graph, self.settings, self.registry)

    def build(self, progress: Progress | None = None, check: Check | None = None) -> Obtained:
        if progress:
            progress(f"Converting {len(self.graph.ops)} ops")
        device = self.device
        with device.activate():
            planner = Planner(self.graph, self.settings, self.registry)
            planned = planner.program(planner.graph)
            if check:
                check(planned)
            fusing = self.fusing if isinstance(device, RunsFused) else "none"
            if fusing == "guessed":
                planned = with_fused_bodies(planner, _guessed(planner, planned), _guessed)
            if fusing != "measured" or not has_regions(planner):
                obtained = Obtained(build(planned, self.settings, progress, portable=device.simulated))
            else:
                obtained = None
        obtained = obtained or Obtained(*self._race(planner, progress).run(planned))
        return self._with_raced_bodies(planner, obtained, progress) if fusing == "measured" else obtained

    def _race(self, planner: Planner, progress: Progress | None) -> Race:
        assert isinstance(self.device, RunsFused)
        alone = partial(self.cache.timing, self.device.description) if self.cache else nullcontext
        return Race(planner, self.device, self.kernel_store(), alone, progress or (lambda line: None))

    def _with_raced_bodies(self, planner: Planner, obtained: Obtained, progress: Progress | None) -> Obtained:
        def raced(inner: Planner, layers: Program) -> Program:
            if progress:
                progress("Fusing the body of a loop or a branch")
            return race_part(self._race(inner, progress), layers)

        program = with_fused_bodies(planner, obtained.program, raced)
        if program is obtained.program:
            return obtained
        if obtained.executable:
            obtained.executable.close()
        return Obtained(program)

    def obtain(self, progress: Progress | None = None, check: Check | None = None) -> Obtained:
        """The program from the cache, or else built and put there."""
        if self.cache is None:
            return self.build(progress, check=check)
        unusual = {} if self.fusing == "measured" or self.device.simulated else {"fusing": self.fusing}
        key = cache_key(self.graph, self.settings, {**self.environment, **unusual})
        if not (cached := self.cache.get_program(key)):  # a hit never waits for the lock, which other keys share
            with self.cache.building(key):
                if not (cached := self.cache.get_program(key)):
                    obtained = self.build(progress, check=check)
                    self.cache.put_program(key, obtained.program)
                    return obtained
        if progress:
            progress("Found the engines in the cache")
        if check:
            check(cached)
        return Obtained(self.revive(cached))

    def load(self, obtained: Obtained, progress: Progress | None = None) -> Executable:
        if progress and not obtained.executable:
            progress(f"Loading onto {self.device.description}")
        return obtained.executable or self.device.load(obtained.program, self.registry, self.kernel_store())

    def revive(self, stored: Program) -> Program:
        """A stored program as the device needs it: a simulated one evaluates networks, which are not stored."""
        if not self.device.simulated:
            self.registry.require(step.op for step in (*stored.kernels, *stored.fallbacks))
            return stored
        fresh = self.plan()
        plans = iter(() if stored.fused else [step.plan for step in stored.engines])
        revived = fresh.with_engines(lambda step: replace(step, plan=next(plans, b"")))
        return replace(revived, tf32_override=stored.tf32_override)

    def kernel_store(self) -> KernelShelf:
        return KernelShelf(self.cache, self.environment)

    def save(self, path: str | os.PathLike[str], program: Program) -> None:
        with needing_memory("saving a model", self.graph.weights.values()):
            if self.device.simulated and not all(step.plan for step in program.engines):  # opened without its plans
                program = build(program, self.settings)
            write_built(path, BuiltFile(self.graph, self.settings, self.environment, program))


def _guessed(planner: Planner, layers: Program) -> Program:
    graph = planner.fuse()
    return layers if graph is planner.graph else planner.program(graph)
