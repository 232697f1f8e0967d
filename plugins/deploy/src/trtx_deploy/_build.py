"""`trtx build`."""

import shlex
from contextlib import closing
from pathlib import Path

import numpy as np

from trtx import Model, TrtxError
from trtx.ext import tensorrt_version
from trtx.tooling import BUILT_FILE, columns, is_built_file, say
from trtx_deploy._bare import BarePlan, as_it_will_run
from trtx_deploy._files import BARE_PLAN, is_bare_plan, writable
from trtx_deploy._goal import bound_of, require_something_to_check
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress, timed_progress
from trtx_deploy._widen import Search
from trtx_deploy._words import counted, device_words, partition_words, size_words


def build_file(job: Job, name: str, max_error: float | None) -> None:
    bare = is_bare_plan(Path(name))
    source = None if is_built_file(job.path) and not bare else job.path  # a .trtx file may be built again in place
    output = writable(name, BARE_PLAN if bare else BUILT_FILE, job.data_file, source)
    if job.built and job.data is not None:
        job.fitting_data()  # the file's shapes stand, so data that they do not hold would be ignored
    if max_error is not None and job.data is None:
        raise TrtxError("--max-error is measured on real inputs. Add --data inputs.npz.")
    job = as_it_will_run(job) if bare else job
    if max_error is not None:
        bound_of(job, max_error)
        job.fitting_data()
    progress = timed_progress()
    built: Model | BarePlan = BarePlan(job, progress) if bare else job.model(progress)
    if job.data is not None:
        built = _checked(job, built, max_error, progress)
    with closing(built):
        built.save(output)
    job.warn_of_undeclared_shapes()
    content = "a bare plan" if bare else partition_words(built.program)
    say(f"Wrote {output} ({size_words(output.stat().st_size)}): {content}, in {built.settings.precision}")
    columns([(name, " or ".join(str(p[name]) for p in built.settings.profiles)) for name in job.graph.inputs])
    say(f"Built with {tensorrt_version()} for {_target(built)}.")
    for caveat in built.caveats() if isinstance(built, BarePlan) else ():
        say(caveat)


def _target(built: Model | BarePlan) -> str:
    if not built.device.simulated:
        return device_words(built.device)
    if isinstance(built, BarePlan):
        return "TensorRT's default GPUs, as the simulator is none. To be sure that the plan suits your GPU, build on it"
    return "the simulator. On a GPU, the file is built again from its graph when it is opened"


def _checked(job: Job, plain: Model | BarePlan, max_error: float | None, progress: Progress) -> Model | BarePlan:
    """The build to write. Data may be there only for its shapes, so nothing fails unless the user gave a bound."""
    try:
        if max_error is None:
            require_something_to_check(plain.program, plain.device)
        search = Search(job, plain, max_error, progress)
    except TrtxError as error:
        if max_error is not None:
            plain.close()
            raise
        say(f"The build is not checked on --data. {error}", "yellow")
        return plain
    reached = search.widen()
    if not reached and max_error is not None:
        plain.close()
        raise TrtxError(
            f"--max-error {max_error:g} cannot be reached: with every op in fp32, {search.widest}. "
            "Raise it, or look for a wrong op with `trtx verify`."
        )
    if not reached:
        search.come_close()
    _report(search, reached=reached)
    return search.built


def _report(search: Search, *, reached: bool) -> None:
    settings, bound = search.built.settings, search.goal.bound
    measured = f"on the {search.built.device.name} device, {search.measured}"
    if search.zeroed:
        say(
            "The device would mistake NaN and infinity in the data for an overflow, so they were set to 0 for this "
            "check."
        )
    if not reached:
        widest = f" With every op in fp32, {search.widest}." if search.widest is not search.plain else ""
        say(f"The build is not within {bound:g} of the reference on --data: {measured}.{widest}", "yellow")
        say("If the data are typical inputs, `trtx verify` looks for the cause.")
    elif settings.dtype == np.float32:
        say(f"Checked on --data: {measured}, within {bound:g}.")
    elif not search.kept:
        say(
            f"No {'further op' if settings.keep_fp32 else 'op'} needs to be kept in fp32: {measured}, within {bound:g}."
        )
    if search.kept:
        outcome = f": {measured}, within {bound:g}" if reached else ""
        say(f"Kept {counted(len(search.kept), 'op')} in fp32{outcome}. Without that, {search.plain}.")
        columns([(str(op),) for op in search.kept])
        flags = shlex.join(word for name in settings.keep_fp32 for word in ("--keep-fp32", name))
        say(f"To build it again without the search: {flags}")
