"""Fuses the bodies of loops and the sides of branches, each as a model of its own."""

from collections.abc import Callable
from dataclasses import replace

from trtx._model.planning import Planner
from trtx._model.race import has_regions
from trtx._program.program import BranchStep, ControlStep, LoopStep, Program, Step


def with_fused_bodies(planner: Planner, program: Program, choose: Callable[[Planner, Program], Program]) -> Program:
    """The program itself, if no body changes. `choose` takes a body's planner and program, and gives the faster."""
    steps = tuple(_fused(step, planner, choose) if isinstance(step, ControlStep) else step for step in program.steps)
    if steps == program.steps:
        return program
    return replace(program, steps=steps, unfused=program.unfused or (len(program.engines), len(program.kernels)))


def _fused(step: LoopStep | BranchStep, planner: Planner, choose: Callable[[Planner, Program], Program]) -> Step:
    bodies = []
    for body, inner in zip(step.bodies, planner.inside(step.outputs[0]), strict=True):
        program = body.program
        if inner:
            program = with_fused_bodies(inner, choose(inner, program) if has_regions(inner) else program, choose)
        bodies.append(replace(body, program=program) if program.fused else body)
    return step if tuple(bodies) == step.bodies else replace(step, bodies=tuple(bodies))
