"""The results of the very build that was asked for.

`Model.run` answers from a build in fp32 after an overflow, and from the host after an unexpected shape. Whatever judges
or measures a build must not be given those answers in its place.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from trtx import Array, FallbackWarning, Model, OverflowWarning, TrtxError
from trtx.ext import Overflow, Program, open_device, plan
from trtx.tooling import UnexpectedShape, build, choose_profile, host_array, needing_memory
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress


class Direct:
    """A program with no cache, and nothing to answer in its place. Unless `checked`, it notices no overflow."""

    def __init__(self, job: Job, progress: Progress | None = None, *, checked: bool) -> None:
        self.graph, self.settings, self._registry = job.graph, job.settings, job.registry
        self.device = open_device(job.device, job.registry)
        with self.device.activate():
            with job.doubting_shapes():
                planned = plan(job.graph, self.settings, job.registry, checked=checked)
            self.program = self._build(planned, progress)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        executable = self.device.load(self.program, self._registry, _NoStore())
        try:
            profile = choose_profile(self.settings.profiles, inputs)
            return executable.run(self.program.seeded(inputs, 0), profile, stream=None, out={})
        finally:
            executable.close()

    def close(self) -> None:
        """Nothing stays on the device between runs."""

    def _build(self, planned: Program, progress: Progress | None) -> Program:
        return planned if self.device.simulated else build(planned, self.settings, progress, portable=False)


class _NoStore:
    def get(self, name: str) -> None:
        return None

    def put(self, name: str, data: bytes) -> None:
        """A trial run keeps nothing."""


def own_results(built: Model | Direct, data: Mapping[str, Array], seed: int | None = 0) -> dict[str, Array]:
    """Raises `Overflow` or `UnexpectedShape` where `Model.run` would turn elsewhere for the answer."""
    with needing_memory("running a model", built.graph.weights.values()):
        arrays = {name: host_array(name, data[name], type_.dtype) for name, type_ in built.graph.inputs.items()}
        if isinstance(built, Direct):
            return built.run(arrays)
        profile = choose_profile(built.settings.profiles, arrays)
        return built.executable.run(built.program.seeded(arrays, seed), profile, stream=None, out={})


def unchecked_results(job: Job) -> dict[str, Array]:
    """What the layers compute when no check holds their results back."""
    return own_results(Direct(job, checked=False), job.fitting_data())


def raw_results(job: Job, model: Model) -> dict[str, Array]:
    """The model's own results, even if they overflow."""
    try:
        return own_results(model, job.fitting_data())
    except Overflow:
        return unchecked_results(job)


def answer(model: Model, data: Mapping[str, Array], seed: int | None = 0) -> tuple[dict[str, Array], str]:
    """The outputs of `Model.run`, and the overflow, if any, because of which they come from fp32."""
    try:
        return own_results(model, data, seed), ""
    except UnexpectedShape:
        return model.run(data, seed=seed), ""
    except Overflow as overflow:
        cause = str(overflow)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OverflowWarning)
        return model.run(data, seed=seed), cause


@contextmanager
def not_on_the_host(so: str) -> Iterator[None]:
    """Refuse a call that the host would answer. `so` says what follows for the command."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", FallbackWarning)
            yield
    except (UnexpectedShape, FallbackWarning) as error:
        raise TrtxError(f"The engines cannot run these inputs, so {so}. {error}") from error


@contextmanager
def quiet_fallbacks() -> Iterator[None]:
    """For the builds after a command's first, which has told of the ops on the host."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FallbackWarning)
        yield
