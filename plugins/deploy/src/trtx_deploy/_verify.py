"""`trtx verify`."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import trtx
from trtx import Array, Model, TensorType, TrtxError
from trtx.ext import Tolerance, columns, compare, say
from trtx_deploy._case import write_case
from trtx_deploy._error import check_bound, check_comparable, outside_range, relative_error
from trtx_deploy._job import Job
from trtx_deploy._locate import locate
from trtx_deploy._progress import Progress, timed_progress
from trtx_deploy._windows import Deviation, Judged, Windows
from trtx_deploy._words import counted, device_words

_BOUNDS = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "bf16": 1e-1}
_LISTED_OPS = 12


def verify(job: Job, max_error: float | None, folder: Path) -> bool:
    """Whether every output is within the error. Without one, so must be what goes into a last softmax or sigmoid."""
    bound = _BOUNDS[job.settings.precision] if max_error is None else max_error
    check_bound(bound)
    if not (nearest := next(path for path in (folder, *folder.absolute().parents) if path.exists())).is_dir():
        raise TrtxError(f"{nearest} is a file. Give --out a folder for the case.")
    data, progress = job.fitting_data(), timed_progress()
    logits = _logits(job) if max_error is None else []
    with job.model(progress) as model, job.doubting_shapes():
        if not model.program.engines and (model.device.simulated or not model.program.kernels):
            raise TrtxError("Every op runs as its reference, so there is nothing to check. `trtx inspect` says why.")
        actual = model.run(data)
        progress("Running the reference")
        right = trtx.reference(job.graph.with_outputs([*job.graph.outputs, *logits]), data, registry=job.registry)
    check_comparable({name: right[name] for name in actual}, data)
    job.warn_of_undeclared_shapes()
    say(f"{job.path} in {model.settings.precision} on {device_words(model.device)}")
    if unchecked := [*model.program.fallbacks, *(model.program.kernels if model.device.simulated else ())]:
        types = ", ".join(dict.fromkeys(step.op.type for step in unchecked))
        say(f"These ran as their references, so they are not checked: {types}.")
    worst = _mismatch(actual, right, bound)
    # One that overflows is harmless there: the op that follows saturates anyway.
    logits = [name for name in logits if not outside_range(right[name], model.settings.dtype)]
    if worst is None and logits:
        say("The last op saturates, which can hide a fault. Before it:")
        job = job.with_graph(job.graph.with_outputs(logits))
        with job.model(progress, cache=False) as model:
            actual = model.run(data)
        worst = _mismatch(actual, right, bound)
    if worst is None:
        say(f"Every output is within {bound:g} of the reference.", "green")
    else:
        _diagnose(job, model, actual, worst, folder, progress)
    return worst is None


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
    with model.device.activate():
        windows = Windows(job, progress)
    whole = windows.deviations(job, actual)
    found = locate(windows, model.program, beyond_rounding=any(one.wrong for one in whole.values()))
    if found is None:
        _report_no_op(job, whole[worst])
    else:
        _report_ops(windows, found)
    if windows.unbuilt:
        say(f"This is not certain: {counted(len(windows.unbuilt), 'part')} could not be tried. {windows.unbuilt[0]}")
    if found is None:
        return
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
        say("Suspect a rewrite or a fusion of them.")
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


def _summary(values: Array) -> tuple[str, str]:
    finite = values[np.isfinite(values)]
    span = f"from {float(finite.min()):.4g} to {float(finite.max()):.4g}" if finite.size else "no finite value"
    others = f", and {values.size - finite.size:,} NaN or infinite" if finite.size < values.size else ""
    return str(TensorType.of(values)), span + others


def _report_no_op(job: Job, output: Deviation) -> None:
    precision = job.settings.precision
    if output.wrong:
        say("\nRounding does not explain this, but no part of the model goes wrong when it is built again.")
        say("Run `trtx cache clear`, or build the file again. If the error stays, it comes and goes between builds.")
    else:
        say("\nNo op goes wrong on the reference's inputs: rounding has accumulated.")
        say(f"The reference itself moves by {output.rounding:.3g} when its values are rounded as in {precision}.")
        say(_widening_advice(job) if precision in ("fp16", "bf16") else "--max-error allows for more.")


def _widening_advice(job: Job) -> str:
    return f"`trtx build --precision {job.settings.precision} --data FILE --max-error E` finds ops to keep in fp32."
