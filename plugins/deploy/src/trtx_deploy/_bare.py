"""A model as one plan that plain TensorRT loads.

`trtx.compile` builds under NVIDIA_TF32_OVERRIDE=0, and a plan loads only under the value that it was built with. So
this goes around it, and builds in the environment as the user has it.
"""

from collections.abc import Mapping
from pathlib import Path

from trtx import Array, TrtxError
from trtx.ext import (
    Program,
    build,
    choose_profile,
    is_rtx,
    leave_tf32,
    open_device,
    plan,
    tf32_setting,
    write_atomically,
)
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress
from trtx_deploy._words import counted, partition_words

_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_REMEDY = "Write a .trtx file instead, which holds engines, kernels and host ops together."


def as_it_will_run(job: Job) -> Job:
    """The job of a bare plan, in tf32 where TensorRT would make that of fp32."""
    rounds = job.settings.precision == "fp32" and is_rtx() and tf32_setting() != "0"
    return job.with_options(precision="tf32") if rounds else job


class BarePlan:
    """As much of `trtx.Model` as building needs."""

    def __init__(self, job: Job, progress: Progress | None = None) -> None:
        if job.settings.kernels == "always":
            raise TrtxError(f"A bare plan cannot hold CUDA kernels, so --kernels always is ruled out. {_REMEDY}")
        self.settings = job.with_options(kernels="never").settings
        self.device, self._registry = open_device(job.device, job.registry), job.registry
        if not self.device.simulated:
            leave_tf32()  # so that a trial run is as exact as the plan will be, and no more
        if progress:
            progress(f"Converting {len(job.graph.ops)} ops")
        with self.device.activate():
            with job.doubting_shapes():
                planned = plan(job.graph, self.settings, job.registry, checked=False)
            _require_one_engine(planned)
            self.program = build(planned, self.settings, progress)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        executable = self.device.load(self.program, self._registry, _NoStore())
        try:
            return executable.run(inputs, choose_profile(self.settings.profiles, inputs), stream=None, out={})
        finally:
            executable.close()

    def save(self, path: Path) -> None:
        write_atomically(path, [self.program.engines[0].plan])

    def close(self) -> None:
        """Nothing stays on the device between runs."""

    def caveats(self) -> list[str]:
        caveats = []
        if unread := [name for name in self.program.inputs if name not in self.program.engines[0].inputs]:
            caveats.append(f"The plan has no binding for {', '.join(unread)}, which no output depends on.")
        if is_rtx() and (value := self.program.tf32_override) is not None:
            caveats.append(f"It was built with {_VARIABLE}={value}, and loads only with that same value.")
        if is_rtx() and self.program.tf32_override != "0":
            caveats.append(
                "TensorRT-RTX runs this plan's 32-bit convolutions and products in TF32, which keeps 11 bits. For all "
                f"24, set {_VARIABLE}=0 both to build it and to load it."
            )
        return caveats


class _NoStore:
    def get(self, name: str) -> None:
        return None

    def put(self, name: str, data: bytes) -> None:
        """A trial run keeps nothing."""


def _require_one_engine(program: Program) -> None:
    causes = [f"{step.op} cannot be TensorRT layers, because {step.reason}" for step in program.fallbacks]
    written = {name for step in program.steps for name in step.outputs}
    causes += [f"the output {name!r} is computed by no op" for name in program.outputs if name not in written]
    if causes or len(program.steps) != 1 or not program.engines:
        more = [f"and {counted(len(causes) - 5, 'more cause')}"] if len(causes) > 5 else []
        raise TrtxError(
            f"A bare plan is one engine, but with layers alone this model is {partition_words(program)}: "
            f"{'; '.join([*causes[:5], *more])}. {_REMEDY}"
        )
