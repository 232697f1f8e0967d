"""Everything that decides a program, and the ways to come by it: from a file, from the cache, or by building."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from trtx._ir.graph import Graph
from trtx._memory import needing_memory
from trtx._model.planning import plan
from trtx._plugins.registry import Registry
from trtx._program.builder import Progress, build
from trtx._program.device import Device
from trtx._program.program import EngineStep, Program
from trtx._program.settings import Settings
from trtx._store.built import BuiltFile, write_built
from trtx._store.cache import Cache, KernelShelf
from trtx._store.key import cache_key, environment

Check = Callable[[Program], None]
"""Refuses a program by raising. It sees one before any engine of it is built."""


@dataclass(frozen=True)
class Recipe:
    graph: Graph
    settings: Settings
    registry: Registry
    device: Device
    cache: Cache | None

    @cached_property
    def environment(self) -> dict[str, str]:
        return environment(self.graph, self.registry, self.device)

    def plan(self) -> Program:
        with self.device.activate():
            return plan(self.graph, self.settings, self.registry)

    def build(self, progress: Progress | None = None, check: Check | None = None) -> Program:
        if progress:
            progress(f"Converting {len(self.graph.ops)} ops")
        planned = self.plan()
        if check:
            check(planned)
        with self.device.activate():
            return build(planned, self.settings, progress, portable=self.device.simulated)

    def obtain(self, progress: Progress | None = None, check: Check | None = None) -> Program:
        """The program from the cache, or else built and put there."""
        if self.cache is None:
            return self.build(progress, check=check)
        key = cache_key(self.graph, self.settings, self.environment)
        if not (cached := self.cache.get_program(key)):  # a hit never waits for the lock, which other keys share
            with self.cache.building(key):
                if not (cached := self.cache.get_program(key)):
                    program = self.build(progress, check=check)
                    self.cache.put_program(key, program)
                    return program
        if progress:
            progress("Found the engines in the cache")
        if check:
            check(cached)
        return self.revive(cached)

    def revive(self, stored: Program) -> Program:
        """A stored program as the device needs it: a simulated one evaluates networks, which are not stored."""
        if not self.device.simulated:
            self.registry.require(step.op for step in (*stored.kernels, *stored.fallbacks))
            return stored
        fresh = self.plan()
        plans = iter(() if stored.fused else [step.plan for step in stored.engines])
        steps = [replace(s, plan=next(plans, b"")) if isinstance(s, EngineStep) else s for s in fresh.steps]
        return replace(fresh, steps=tuple(steps), tf32_override=stored.tf32_override)

    def kernel_store(self) -> KernelShelf:
        return KernelShelf(self.cache, self.environment)

    def save(self, path: str | os.PathLike[str], program: Program) -> None:
        with needing_memory("saving a model", self.graph.weights.values()):
            if self.device.simulated and not all(step.plan for step in program.engines):  # opened without its plans
                program = build(program, self.settings)
            write_built(path, BuiltFile(self.graph, self.settings, self.environment, program))
