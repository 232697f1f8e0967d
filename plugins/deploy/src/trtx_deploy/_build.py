"""`trtx build`."""

import shlex
from contextlib import closing
from pathlib import Path

from trtx import Model, TrtxError
from trtx.ext import BUILT_FILE, columns, is_built_file, say, tensorrt_version
from trtx_deploy._bare import BarePlan, as_it_will_run
from trtx_deploy._files import BARE_PLAN, is_bare_plan, writable
from trtx_deploy._job import Job
from trtx_deploy._progress import timed_progress
from trtx_deploy._widen import Widened, widen
from trtx_deploy._words import counted, device_words, partition_words, size_words


def build_file(job: Job, name: str, max_error: float | None) -> None:
    bare = is_bare_plan(Path(name))
    source = None if is_built_file(job.path) and not bare else job.path  # a .trtx file may be built again in place
    output = writable(name, BARE_PLAN if bare else BUILT_FILE, job.data_file, source)
    if job.built and job.data is not None:
        job.fitting_data()  # the file's shapes stand, so data that they do not hold would be ignored
    if max_error is not None and job.data is None:
        raise TrtxError("--max-error is measured on real inputs. Add --data inputs.npz.")
    progress = timed_progress()
    job = as_it_will_run(job) if bare else job
    built: Model | BarePlan
    if max_error is None:
        built = BarePlan(job, progress) if bare else job.model(progress)
    else:
        widened = widen(job, max_error, BarePlan if bare else lambda trial: trial.model(cache=False), progress)
        built = widened.built
        _report_kept(widened, max_error)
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
        return "its default GPUs, since the simulator names none. To be sure of yours, build on it"
    return "the simulator. On a GPU, the file is built again from its graph when it is opened"


def _report_kept(widened: Widened, max_error: float) -> None:
    measured = f"on the {widened.built.device.name} device, the error is {widened.error:.3g}, within {max_error:g}."
    kept = widened.built.settings.keep_fp32  # with what the user asked for
    if not widened.kept:
        say(f"No {'further op' if kept else 'op'} needs to be kept in fp32: {measured}")
        return
    say(f"Kept {counted(len(widened.kept), 'op')} in fp32: {measured} Without that it is {widened.plain_error:.3g}.")
    columns([(str(op),) for op in widened.kept])
    flags = shlex.join(word for name in kept for word in ("--keep-fp32", name))
    say(f"To build it again without the search: {flags}")
