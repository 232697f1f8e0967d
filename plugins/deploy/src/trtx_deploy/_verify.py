"""`trtx verify`."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtx import Array, Model, TensorType, TrtxError
from trtx.ext import Overflow, Tolerance, compare
from trtx.tooling import columns, say
from trtx_deploy._case import write_case
from trtx_deploy._direct import answer, not_on_the_host, own_results, quiet_fallbacks, raw_results, unchecked_results
from trtx_deploy._error import outside_range, relative_error
from trtx_deploy._goal import Goal, bound_of, require_something_to_check
from trtx_deploy._job import Job
from trtx_deploy._locate import locate
from trtx_deploy._progress import Progress, timed_progress
from trtx_deploy._ranges import Ranges, with_finite_data
from trtx_deploy._windows import Deviation, Judged, Windows
from trtx_deploy._words import counted, device_words, overflow_remedy, region_words

_LISTED_OPS = 12


def verify(job: Job, max_error: float | None, folder: Path) -> bool:
    """Whether every output is within the error. Without one, so must be what goes into a last softmax or sigmoid."""
    bound_of(job, max_error)  # a bad one is refused before the build
    if not (nearest := next(path for path in (folder, *folder.absolute().parents) if path.exists())).is_dir():
        raise TrtxError(f"{nearest} is a file. Give --out a folder for the case.")
    data, progress = job.fitting_data(), timed_progress()
    with job.model(progress) as model:
        require_something_to_check(model.program, model.device)
        with not_on_the_host("there is nothing to check"), job.doubting_shapes():
            actual, overflow = answer(model, data)
    goal = Goal.of(job, model.device, max_error, progress)
    bound = goal.bound
    job.warn_of_undeclared_shapes()
    say(f"{job.path} in {model.settings.precision} on {device_words(model.device)}")
    if unchecked := [*model.program.fallbacks, *(model.program.kernels if model.device.simulated else ())]:
        types = ", ".join(dict.fromkeys(step.op.type for step in unchecked))
        say(f"These ops ran as their NumPy references, so they are not checked: {types}.")
    if overflow:
        say(f"{overflow} So these answers come from a build in fp32.", "yellow")
    ordered, moved = goal.in_order(actual, job, model, progress)
    if moved:
        say(f"{counted(moved, 'row')} came in another order, as rows with nearly the same score can.")
    worst = _mismatch(ordered, goal.right, bound)
    if worst is None and overflow and not _is_right_in_fp16(job.fused_like(model.program), goal, folder, progress):
        return False
    if worst is None and not overflow and goal.logits:
        say("The last op saturates, as a sigmoid does, which can hide a fault. So the tensor before it is checked too:")
        job = job.with_graph(job.graph.with_outputs(goal.logits)).fused_like(model.program)
        with quiet_fallbacks(), job.model(progress) as model:
            actual = raw_results(job, model)
        worst = _mismatch(actual, goal.right, bound)
    if worst is None:
        say(f"Every output is within {bound:g} of the reference{', but only from fp32' * bool(overflow)}.", "green")
    else:
        _diagnose(job.with_options(precision="fp32") if overflow else job, model, actual, worst, folder, progress)
    return worst is None


def _is_right_in_fp16(job: Job, goal: Goal, folder: Path, progress: Progress) -> bool:
    """Answers from fp32 prove nothing about fp16. So this judges a build that keeps just the ops which cannot fit."""
    finite = with_finite_data(job)
    ranges = Ranges(finite)
    if first := ranges.first_overflow():
        op, name, peak = first
        size = f"reaches {peak:.3g}" if peak < math.inf else "is not finite in the reference either"
        say(f"The first op whose values leave the range of fp16 is {op}: {name!r} {size}.")
    progress("Checking in fp16 the ops whose values fit")
    kept = finite.with_options(keep_fp32=[*job.settings.keep_fp32, *(op.writes[0] for op in ranges.too_large())])
    kept = kept.with_graph(job.graph.with_outputs([*job.graph.outputs, *goal.logits]))
    with quiet_fallbacks(), kept.model(cache=False) as model:
        try:
            actual, overflow = own_results(model, kept.fitting_data()), ""
        except Overflow as error:
            actual, overflow = unchecked_results(kept), str(error)
    with model.device.activate():
        windows = Windows(kept, progress)
    if not ranges.all_finite:  # the device cannot tell those values from an overflow
        overflow = ""
    found = None
    if overflow or any(relative_error(values, windows.values[name]) > goal.bound for name, values in actual.items()):
        beyond = any(one.wrong for one in windows.deviations(kept, actual).values())
        found = locate(windows, model.program, beyond_rounding=beyond, overflows=bool(overflow))
    if found and not all(np.isfinite(values).all() for values in found.job.fitting_data().values()):
        found = None  # in fp16, ops pass NaN on so that it is noticed
    if overflow:
        say(f"\nThe build overflows where all of the reference's values fit. {overflow}", "red")
    if found:
        say("\nThe outputs are right only because the build in fp32 took over. The build in fp16 has a fault.", "red")
        _report_ops(windows, found)
        _write_case(windows, found, model, folder)
    elif overflow:
        suspect = "a fused kernel, a converter" if model.program.fused else "a converter"
        say(f"So {suspect} or a rewrite overflows inside, although the result of every op fits fp16.")
    if not found:
        say(overflow_remedy(job))
    return not found and not overflow


def _mismatch(actual: Mapping[str, Array], right: Mapping[str, Array], bound: float) -> str | None:
    """Shows each tensor's error, and returns the worst one's name if it is beyond the bound."""
    errors = {name: relative_error(values, right[name]) for name, values in actual.items()}
    columns([(name, f"error {error:.3g}", "ok" if error <= bound else "WRONG") for name, error in errors.items()])
    if all(error <= bound for error in errors.values()):
        return None
    worst = max(errors, key=errors.__getitem__)
    problem = compare(actual[worst], right[worst], tolerance=Tolerance(rel_l2=bound)).problem
    say(f"Tensor {worst!r} does not match the reference: {problem}.", "red")
    return worst


def _diagnose(
    job: Job, model: Model, actual: Mapping[str, Array], worst: str, folder: Path, progress: Progress
) -> None:
    job, program, is_fused = job.fused_by("none"), model.program, False
    with model.device.activate():
        windows = Windows(job, progress)
    whole = windows.deviations(job, actual)
    if model.program.fused and job.settings.precision == "fp16":
        progress("Trying the model without its fused kernels")
        with quiet_fallbacks(), job.model(cache=False) as layers:
            program, unfused = layers.program, windows.deviations(job, raw_results(job, layers))
        is_fused = any(one.wrong and not unfused[name].wrong for name, one in whole.items())
        windows.fuse_by("guessed" if is_fused else "none")
    found = locate(windows, program, beyond_rounding=any(one.wrong for one in whole.values()))
    if found is not None:
        _report_ops(windows, found)
    if is_fused:
        _report_fused(model, found)
    elif found is None:
        _report_no_op(job, whole[worst])
    if windows.unbuilt:
        say(f"This is not certain: {counted(len(windows.unbuilt), 'part')} could not be tried. {windows.unbuilt[0]}")
    if found is not None:
        _write_case(windows, found, model, folder)


def _write_case(windows: Windows, found: Judged, model: Model, folder: Path) -> None:
    case = write_case(found, windows.culprits(found)[0].type, folder)
    say(f"\nWrote it as a case. To run it: {shlex.join(['trtx', 'run', str(case), '--device', model.device.name])}")


def _report_ops(windows: Windows, found: Judged) -> None:
    ops, graph = windows.culprits(found), found.job.graph
    if len(ops) == 1:
        say(f"\nThe first op that goes wrong is {ops[0]}.", "red")
        if ops[0].attrs:
            say("Its attributes: " + ", ".join(f"{name} = {value!r}" for name, value in ops[0].attrs.items()))
    else:
        say(f"\nThe first op that goes wrong is {ops[0]}, in a group of {len(ops)} that are each right alone:", "red")
        columns([(str(op),) for op in ops[:_LISTED_OPS]] + [("...",)] * (len(ops) > _LISTED_OPS))
        say("The likely cause is a rewrite of these ops, or their fusion into one kernel.")
    name = found.wrong[0]
    deviation = found.deviations[name]
    size = f"is off by {deviation.error:.3g}" if deviation.error < math.inf else "has wrong NaNs, infinities or sizes"
    say(f"On the reference's inputs, {name!r} {size}, where rounding explains at most {deviation.bound:.2g}.")
    roles = {"input": graph.inputs, "weight": graph.weights, "right output": graph.outputs}
    columns([(role, one, *_summary(windows.values[one])) for role, names in roles.items() for one in names])
    computed = [windows.values[one] for op in ops for one in (*op.reads, *op.writes) if one in windows.values]
    settings = found.job.settings
    if any(outside_range(values, settings.dtype) for values in computed):
        say(f"Some of its values lie outside {settings.precision}'s range. {_widening_advice(found.job)}")


def _report_fused(model: Model, found: Judged | None) -> None:
    say(
        "\nA fused kernel is at fault: TensorRT's layers are right. `--kernels never` builds the model without fused "
        "kernels.",
        "red",
    )
    if found is None:
        say("No part goes wrong when it is fused by itself. The model's fused regions:")
        columns([(region_words(step.ops),) for step in model.program.fused])


def _summary(values: Array) -> tuple[str, str]:
    finite = values[np.isfinite(values)]
    span = f"from {float(finite.min()):.4g} to {float(finite.max()):.4g}" if finite.size else "no finite value"
    others = f", and {values.size - finite.size:,} NaN or infinite" if finite.size < values.size else ""
    return str(TensorType.of(values)), span + others


def _report_no_op(job: Job, output: Deviation) -> None:
    precision = job.settings.precision
    if output.wrong:
        say("\nRounding does not explain this, but no part of the model goes wrong when it is built again.")
        say(
            "Run `trtx cache clear`, or build the file again. If the error stays, then TensorRT builds this model "
            "wrongly only some of the time."
        )
    else:
        say("\nNo op goes wrong on the reference's inputs: rounding has accumulated.")
        say(f"The reference itself moves by {output.rounding:.3g} when its values are rounded as in {precision}.")
        say(_widening_advice(job) if precision in ("fp16", "bf16") else "--max-error allows for more.")


def _widening_advice(job: Job) -> str:
    return f"To find ops to keep in fp32: {job.build_command()}"
