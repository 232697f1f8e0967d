"""A run of engines and kernels that needs nothing from the host, and is replayed as one CUDA graph."""

import math
from collections.abc import Sequence
from itertools import pairwise

from trtx.ext import Status
from trtx_cuda.batches import Batches, Padded
from trtx_cuda.control import BoundControl, ControlRunner
from trtx_cuda.engine import BoundEngine, Context, Engine, Shapes
from trtx_cuda.fused import BoundFused, FusedRunner
from trtx_cuda.kernel import BoundKernel, KernelRunner
from trtx_cuda.loaded import Loaded
from trtx_cuda.report import Report

Runner = Context | Batches | KernelRunner | FusedRunner | ControlRunner
Bound = BoundEngine | Padded | BoundKernel | BoundFused | BoundControl


class Stage:
    """Steps from `start` on, bound to one set of shapes, up to the first that needs a size to be read back."""

    def __init__(
        self,
        loaded: Loaded,
        start: int,
        runners: Sequence[Runner],
        profile: int,
        shapes: Shapes,
    ) -> None:
        self.steps: list[Bound] = []
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Of the tensors that it writes."""
        self.counting: dict[int, BoundKernel] = {}
        """By their place among the steps, the kernels that report sizes."""
        self.counted: set[str] = set()
        known = dict(shapes)
        for runner in runners:
            if not self.counted.isdisjoint(runner.step.inputs):
                break
            if not (step := runner.bind(profile, known)):  # a loop or a branch that the host has to steer
                break
            self.steps.append(step)
            known.update(step.outputs)
            self.shapes.update(step.outputs)
            if isinstance(step, BoundKernel) and step.counted:
                self.counting[len(self.steps) - 1] = step
                self.counted.update(step.counted)
                if any(bound.grows for bound in step.bounds):  # it may have to run again, so its inputs must last
                    break
        for before, step in pairwise(self.steps):
            if isinstance(before, BoundFused) and isinstance(step, BoundFused):
                step.behind_fused = bool(before.labels)
        program = loaded.program
        self.start, self.end = start, start + len(self.steps)
        self.needs_host = bool(self.counted) or self.end < len(program.steps)
        """Whether the host must wait for it before the call can go on."""
        self.inputs = tuple({name: 0 for s in self.steps for name in s.runner.step.inputs if name not in self.shapes})
        self.results = tuple(name for name in self.shapes if name in program.outputs)
        self.edge = (*self.inputs, *self.results)
        """The tensors whose addresses can differ from call to call."""
        self.nbytes = {name: math.prod(shape) * program.dtypes[name].itemsize for name, shape in self.shapes.items()}
        self.scratch_bytes = max((step.scratch_bytes for step in self.steps), default=0)
        self.controls = [step for step in self.steps if isinstance(step, BoundControl)]
        """With any of these it can run only as a graph."""
        self.engines: list[Engine] = [engine for step in self.steps for engine in _engines_of(step)]
        statuses: list[Status] = []
        for step in self.steps:
            statuses += step.statuses if isinstance(step, BoundControl) else filter(None, [step.runner.step.status])
        self.report: Report = Report(statuses, list(self.counting))
        has_checks = any(isinstance(step, BoundKernel) and step.runner.step.status for step in self.steps)
        self.clears_report = has_checks or bool(self.controls)
        self.padded = [step for step in self.steps if isinstance(step, Padded)]
        """With any of these it is a stopgap, which is not worth a graph."""
        self.dynamic: list[Context] = [
            s.runner for s in self.steps if isinstance(s, BoundEngine) and s.runner.engine.dynamic
        ]
        self.dynamic += [context for control in self.controls for context in control.dynamic]
        self.sized_by_data = any(context.step.sized_by_data for context in self.dynamic)
        """TensorRT finds its own memory for tensors with no bound, which a graph may not rely on at another shape."""


def _engines_of(step: Bound) -> list[Engine]:
    if isinstance(step, BoundControl):
        return step.engines
    whole = step.whole if isinstance(step, Padded) else step
    return [whole.runner.engine] if isinstance(whole, BoundEngine) else []
