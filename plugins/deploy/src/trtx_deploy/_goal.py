"""What `verify` holds a build to, and so what `build --data` makes it reach."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import trtx
from trtx import Array, Model, TrtxError
from trtx.ext import Device, Program, is_rtx
from trtx.tooling import needing_memory
from trtx_deploy._bare import BarePlan
from trtx_deploy._error import check_comparable, outside_range, relative_error
from trtx_deploy._job import Job
from trtx_deploy._order import in_order, ranked_outputs, ranking_ops
from trtx_deploy._progress import Progress
from trtx_deploy._shortfall import explained_error
from trtx_deploy._windows import Windows

_BOUNDS = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "bf16": 1e-1}


@dataclass(frozen=True)
class Goal:
    bound: float
    right: dict[str, Array]
    """The reference's outputs and logits."""
    logits: list[str]
    """What goes into a last softmax or sigmoid, which can hide a fault. A bound that the user gives leaves them out."""
    ranked: list[str]
    """The outputs whose rows are ordered by scores."""

    @classmethod
    def of(cls, job: Job, device: Device, max_error: float | None, progress: Progress) -> "Goal":
        data, logits = job.fitting_data(), _logits(job) if max_error is None else []
        progress("Running the reference")
        with needing_memory("running the reference", job.graph.weights.values()), job.doubting_shapes():
            graph = job.graph.with_outputs([*job.graph.outputs, *logits])
            right = trtx.reference(graph, data, registry=job.registry)
        check_comparable({name: right[name] for name in job.graph.outputs}, data)
        # One that the precision cannot hold need not be there: the op that follows may have absorbed it.
        logits = [name for name in logits if not outside_range(right[name], job.settings.dtype)]
        bound = bound_of(job, max_error)
        if max_error is None and job.settings.precision == "fp32" and is_rtx() and not device.simulated:
            progress("Measuring how much error comes from TensorRT's rounding of sums in fp32")
            bound = max(bound, float(f"{explained_error(graph, data, right, job.registry):.2g}"))
        return cls(bound, right, logits, ranked_outputs(job.graph, job.registry))

    def in_order(
        self, actual: Mapping[str, Array], job: Job, built: Model | BarePlan, progress: Progress
    ) -> tuple[Mapping[str, Array], int]:
        """A build's results, with the rows that only rounding has moved put back, and how many those are."""
        if self.ranked and not self._is_met(actual):
            ordered, moved = in_order(actual, self.right, self.ranked)
            if self._is_met(ordered) and self._only_rounding_reorders(job, built, progress):
                return ordered, moved
        return actual, 0

    def _only_rounding_reorders(self, job: Job, built: Model | BarePlan, progress: Progress) -> bool:
        """Cut at its ranking ops, a model has no excuse for another order: each part gets the reference's inputs."""
        with built.device.activate():
            windows = Windows(job.fused_like(built.program), progress)
        ranking = ranking_ops(windows.graph, job.registry)
        others = [op for op in windows.graph.ops if op not in ranking]
        judged = windows.judge_apart([others, *([op] for op in ranking)])
        ranked = windows.ends(ranking)
        return not windows.unbuilt and not any(
            name in ranked or judged.deviations[name].error > self.bound for name in judged.wrong
        )

    def _is_met(self, actual: Mapping[str, Array]) -> bool:
        return all(
            relative_error(actual[name], self.right[name]) <= self.bound for name in self.ranked if name in actual
        )


def bound_of(job: Job, max_error: float | None) -> float:
    if max_error is not None and not 0 <= max_error < math.inf:
        raise TrtxError(f"--max-error is a relative error such as 0.01, not {max_error}.")
    return _BOUNDS[job.settings.precision] if max_error is None else max_error


def require_something_to_check(program: Program, device: Device) -> None:
    if not program.engines and not program.fused and (device.simulated or not program.kernels):
        raise TrtxError(
            "Every op runs as its NumPy reference on the host, so there is nothing to check. `trtx inspect` says why."
        )


def _logits(job: Job) -> list[str]:
    """What goes into each bounded op that only ops of one input separate from an output."""
    writer = {name: op for op in job.graph.ops for name in op.writes}
    found = []
    for name in job.graph.outputs:
        while (op := writer.get(name)) and len(op.reads) == 1 and op.type in job.registry.converters:
            (name,) = op.reads
            if job.registry.converters[op.type].numerics == "bounded":
                found += [name] if name in writer and name not in job.graph.outputs else []
                break
    return found
