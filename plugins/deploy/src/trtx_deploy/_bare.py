"""A model as one plan that plain TensorRT loads.

`trtx.compile` builds under NVIDIA_TF32_OVERRIDE=0, and a plan loads only under the value that it was built with. So
this goes around it, and builds in the environment as the user has it.
"""

from pathlib import Path

from trtx import TrtxError
from trtx.ext import ControlStep, Program, is_rtx, plan
from trtx.tooling import build, tf32_setting, write_atomically
from trtx_deploy._direct import Direct
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress
from trtx_deploy._words import counted, partition_words

_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_REMEDY = "Write a .trtx file instead, which holds engines, kernels and host ops together."


def as_it_will_run(job: Job) -> Job:
    """The job of a bare plan, in tf32 where TensorRT would make that of fp32."""
    rounds = job.settings.precision == "fp32" and is_rtx() and tf32_setting() != "0"
    return job.with_options(precision="tf32") if rounds else job


class BarePlan(Direct):
    """As much of `trtx.Model` as building needs."""

    def __init__(self, job: Job, progress: Progress | None = None) -> None:
        if job.settings.kernels == "always":
            raise TrtxError(f"A bare plan cannot hold CUDA kernels, so --kernels always is ruled out. {_REMEDY}")
        if progress:
            progress(f"Converting {len(job.graph.ops)} ops")
        super().__init__(job.with_options(kernels="never"), progress, checked=False)

    def save(self, path: Path) -> None:
        write_atomically(path, [self.program.engines[0].plan])

    def caveats(self) -> list[str]:
        caveats = self._lost_checks()
        if unread := [name for name in self.program.inputs if name not in self.program.engines[0].inputs]:
            caveats.append(f"The plan has no binding for {', '.join(unread)}, which no output depends on.")
        if self.program.is_random:
            caveats.append(
                f"Its random ops draw from one more binding, {self.program.inputs[-1]}. Fill it with eight random "
                "int32 before each call: the same ones give the same numbers."
            )
        if is_rtx() and (value := self.program.tf32_override) is not None:
            caveats.append(f"It was built with {_VARIABLE}={value}, and loads only with that same value.")
        if is_rtx() and self.program.tf32_override != "0":
            caveats.append(
                "TensorRT-RTX runs this plan's 32-bit convolutions and products in TF32, which keeps 11 significant "
                f"bits. To keep all 24, set {_VARIABLE}=0 both to build it and to load it."
            )
        return caveats

    def _build(self, planned: Program, progress: Progress | None) -> Program:
        _require_one_engine(planned)
        return build(planned, self.settings, progress)

    def _lost_checks(self) -> list[str]:
        with self.device.activate():
            checked = plan(self.graph, self.settings, self._registry)
        checks = [check for step in checked.engines if step.status for check in step.status.checks]
        lost = []
        if any(check.overflow for check in checks):
            lost.append(
                "A bare plan cannot notice an overflow: where a value leaves the range of fp16, its outputs are wrong "
                "with no warning. A .trtx file answers such a call in fp32."
            )
        if faults := [check.message for check in checks if not check.overflow]:
            lost.append(
                "A bare plan cannot notice an index out of range, or another value that an op refuses, and then gives "
                f"wrong outputs with no error. One of the checks that a .trtx file makes: {faults[-1]}"
            )
        return lost


def _require_one_engine(program: Program) -> None:
    causes = [f"{step.op} cannot be TensorRT layers, because {step.reason}" for step in program.fallbacks]
    causes += ["a loop or a branch runs outside an engine"] * any(isinstance(one, ControlStep) for one in program.steps)
    written = {name for step in program.steps for name in step.outputs}
    causes += [f"the output {name!r} is computed by no op" for name in program.outputs if name not in written]
    if causes or len(program.steps) != 1 or not program.engines:
        more = [f"and {counted(len(causes) - 5, 'more cause')}"] if len(causes) > 5 else []
        raise TrtxError(
            f"A bare plan is one engine, but with layers alone this model is {partition_words(program)}: "
            f"{'; '.join([*causes[:5], *more])}. {_REMEDY}"
        )
