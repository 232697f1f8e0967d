"""`trtx bench`."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from trtx import Array, Model, TrtxError
from trtx.ext import Overflow, is_float, open_device, tensorrt_version
from trtx.tooling import Measurable, Racing, columns, say, show_shape
from trtx_deploy._direct import not_on_the_host, own_results, quiet_fallbacks
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress, timed_progress
from trtx_deploy._words import overflow_remedy, partition_words, size_words

_LEAST_CALLS = 10
_MOST_REPEATS = 1000
_PROFILED_REPEATS = 50
_STATISTICS = ("min", "p50", "p90", "p99", "max", "mean")


def bench(job: Job, *, warmup: float, seconds: float, top: int, as_json: bool) -> None:
    device = open_device(job.device, job.registry)
    if device.simulated:
        raise TrtxError(f"The {device.name} device carries no timing. Run `trtx bench` on a GPU, with --device cuda.")
    data = _made_up_data(job) if job.data is None else job.fitting_data()
    if job.built and _asks_only_for_a_held_shape(job):
        job = job.with_options(shapes=job.built.settings.profiles)
    progress = timed_progress()
    model, overflow = _answering(job, data, progress)
    with model:
        # By time and not by count: TensorRT-RTX specialises dynamic shapes in the background.
        progress(f"Warming up for {warmup:g} s")
        if isinstance(model.executable, Racing):
            model.executable.prepare_batch()
        _call_times(lambda: model.run(data), warmup)
        measured = model.executable
        if not isinstance(measured, Measurable):
            raise TrtxError(f"The {device.name} device cannot be measured. Use --device cuda.")
        progress(f"Measuring for {seconds:g} s")
        host = _call_times(lambda: model.run(data), seconds)
        on_device = measured.device_seconds(min(len(host), _MOST_REPEATS))
        memory = measured.memory_bytes()
        ops = _by_op(measured.attribute(min(len(host), _PROFILED_REPEATS)))
    report = {
        "version": 1,
        "model": str(job.path),
        "device": device.description,
        "tensorrt": tensorrt_version(),
        "precision": model.settings.precision,
        "overflow": overflow or None,
        "partition": partition_words(model.program),
        "inputs": {name: array.shape for name, array in data.items()},
        "made_up_inputs": job.data is None,
        "calls": len(host),
        "host_us": _statistics(host),
        "device_us": _statistics(on_device),
        "calls_per_second": len(host) / sum(host),
        "memory_bytes": memory,
        "ops": ops,
    }
    if as_json:
        say(json.dumps(report, indent=2))
    else:
        _show(report, top)


def _answering(job: Job, data: dict[str, Array], progress: Progress) -> tuple[Model, str]:
    """The build whose answers these inputs get, and the reason if that is the one in fp32."""
    with ExitStack() as closing:
        model = closing.enter_context(job.model(progress))
        try:
            with not_on_the_host("there is nothing to measure"):
                own_results(model, data)
        except Overflow as overflow:
            cause = str(overflow)
        else:
            closing.pop_all()
            return model, ""
    remedy = "The inputs are made up: give real ones with --data." if job.data is None else overflow_remedy(job)
    told = (
        f"{cause} So a build in fp32 answers these inputs, and that is the one measured. A call of the model in fp16 "
        f"takes the time of both builds. {remedy}"
    )
    with quiet_fallbacks():
        return _answering(job.with_options(precision="fp32"), data, progress)[0], told


def _asks_only_for_a_held_shape(job: Job) -> bool:
    """Then --shape picks the size to run a built file at, and its plans stay."""
    assert job.built is not None
    asked, *others = job.settings.profiles
    return not others and any(
        all(own[name] == one or (one.min == one.max and own[name].holds(one.opt)) for name, one in asked.items())
        for own in job.built.settings.profiles
    )


def _made_up_data(job: Job) -> dict[str, Array]:
    """Near 1, which is valid as an index, a size and a divisor."""
    random, data = np.random.default_rng(0), {}
    for name, range_ in job.settings.profiles[0].items():
        dtype = job.graph.inputs[name].dtype
        low, high = (0.5, 1.5) if is_float(dtype) else (0, 256) if dtype == np.uint8 else (1, 1)
        data[name] = random.uniform(low, high, range_.opt).astype(dtype)
    return data


def _call_times(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _LEAST_CALLS:
        call()
        times.append(time.perf_counter() - start)
    return times


def _statistics(seconds: Sequence[float]) -> dict[str, float]:
    figures = [*np.percentile(seconds, [0, 50, 90, 99, 100]), np.mean(seconds)]
    return {name: round(float(figure) * 1e6, 2) for name, figure in zip(_STATISTICS, figures, strict=True)}


def _by_op(rows: Sequence[tuple[str, tuple[str, ...], float]]) -> list[dict[str, Any]]:
    """Ops that were fused share a row, since their time cannot be divided. The slowest come first."""
    kernels: dict[tuple[str, ...], list[tuple[str, float]]] = defaultdict(list)
    for name, ops, seconds in rows:
        kernels[ops].append((name, seconds))
    spent = {ops: sum(seconds for _, seconds in own) for ops, own in kernels.items()}
    total = sum(spent.values()) or 1
    return [
        {
            "ops": ops,
            "us": round(spent[ops] * 1e6, 2),
            "share": round(spent[ops] / total, 4),
            "kernels": [name for name, _ in kernels[ops]],
        }
        for ops in sorted(spent, key=lambda ops: -spent[ops])
    ]


def _show(report: dict[str, Any], top: int) -> None:
    say(f"{report['model']} in {report['precision']}: {report['partition']}")
    say(f"On {report['device']}, with {report['tensorrt']}")
    shapes = ", ".join(f"{name} = {show_shape(shape)}" for name, shape in report["inputs"].items())
    say(f"Inputs {shapes}" + (", with made-up values (--data gives real ones)" if report["made_up_inputs"] else ""))
    if report["overflow"]:
        say(report["overflow"], "yellow")
    say("\nLatency in microseconds")
    rows = [("NumPy to NumPy", report["host_us"]), ("on the GPU", report["device_us"])]
    columns([("", *_STATISTICS), *((name, *(f"{us:,.1f}" for us in row.values())) for name, row in rows)])
    say(
        f"\nThroughput  {report['calls_per_second']:,.0f} calls a second, over {report['calls']:,} calls made one "
        "after another"
    )
    say(f"GPU memory  {size_words(report['memory_bytes'])}")
    if slowest := report["ops"][:top]:
        say(
            f"\nThe slowest {len(slowest)} of {len(report['ops'])} ops and fusions. Timing them one by one adds "
            "overhead, so their sum exceeds the whole."
        )
        columns([(f"{row['share']:6.1%}", f"{row['us']:9,.1f} us", _label(row)) for row in slowest])


def _label(row: dict[str, Any]) -> str:
    ops, fused = row["ops"], [name for name in row["kernels"] if name.startswith("fused")]
    more = f" + {len(ops) - 3} more" if len(ops) > 3 else ""
    if fused:
        return f"{' + '.join(ops[:3])}{more} [{', '.join(dict.fromkeys(fused))}]".strip()
    return " + ".join(ops[:3]) + more or "TensorRT's own work, such as changes of layout"
