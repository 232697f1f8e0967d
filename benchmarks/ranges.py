"""Models built for a range of shapes. Each public function runs in a process of its own."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from isolation import Figures
from models import Inputs, inputs_file, inputs_for, model_file, profile, reference_file
from timers import checked_error, interleaved, settle
from workloads import Ranged, Shape, read_arrays, write_arrays

import trtx
from trtx.tooling import show_shape

_CALLS = 130
"""trtx captures a shape again as the count of its calls doubles, and so gets the kernels that are specialised since."""


def _inputs(ranged: Ranged, graph: trtx.Graph, work: Path, shape: Shape) -> Inputs:
    return inputs_for(ranged.workload, graph, work, shape)


def _last(arrays: Inputs) -> Inputs:
    """The last image of a batch, which is enough to check."""
    return {name: array[-1:].copy() for name, array in arrays.items()}


def _reference_file(ranged: Ranged, work: Path, shape: Shape) -> Path:
    return reference_file(work, f"{ranged.name}_{show_shape(shape)}")


def write_references(ranged: Ranged, work: Path) -> Figures:
    graph = trtx.load(ranged.workload.folder(work))
    for shape in (ranged.workload.shape, *ranged.new_shapes):
        if not (file := _reference_file(ranged, work, shape)).exists():
            write_arrays(file, trtx.reference(graph, _last(_inputs(ranged, graph, work, shape))))
    return {}


def _specialise(model: trtx.Model, inputs: Inputs, seconds: float) -> bool:
    for _ in range(2):
        specialised = settle(partial(model.run, inputs), seconds / 2)
        for _ in range(_CALLS):
            model.run(inputs)
    return specialised


def build_range(ranged: Ranged, work: Path) -> Figures:
    """It runs only at the workload's shape, so the cache holds no kernel that a call at a new one has asked for."""
    inputs = read_arrays(inputs_file(work, ranged.workload.name))
    shapes = dict.fromkeys(inputs, ranged.range)
    with trtx.compile(ranged.workload.folder(work), precision="fp16", shapes=shapes) as model:
        _specialise(model, inputs, 16)
        model.save(model_file(work, ranged.name))
    return {}


def against_one_shape(ranged: Ranged, work: Path, profiles: Path) -> Iterator[Figures]:
    """The new shapes follow the first call at once, as requests would: nothing waits for work in the background."""
    workload = ranged.workload
    graph, inputs = trtx.load(workload.folder(work)), read_arrays(inputs_file(work, workload.name))
    requests = {shape: _inputs(ranged, graph, work, shape) for shape in ranged.new_shapes}
    model: Any = trtx.open(model_file(work, ranged.name))
    outputs = {workload.shape: _last(model.run(inputs))}
    first_ms, before = {}, psutil.Process().memory_info().rss
    for shape, request in requests.items():
        start = time.perf_counter()
        answer = model.run(request)
        first_ms[show_shape(shape)] = round((time.perf_counter() - start) * 1e3, 1)
        outputs[shape] = _last(answer)
        del answer
    kept = psutil.Process().memory_info().rss - before - sum(x.nbytes for one in outputs.values() for x in one.values())
    errors = [
        checked_error(f"trtx at {shape}", got.values(), read_arrays(_reference_file(ranged, work, shape)).values())
        for shape, got in outputs.items()
    ]
    yield {"first_call_ms": first_ms, "host_mib": round(kept / len(requests) / 2**20), "trtx_error": max(errors)}

    specialised = _specialise(model, inputs, 12)
    fixed: Any = trtx.open(model_file(work, workload.name))
    fixed.run(inputs)
    timers = {"range": model.executable.device_seconds, "one_shape": fixed.executable.device_seconds}
    yield {"gpu_us": interleaved(timers, 50), "specialised": specialised}
    yield profile(profiles, ranged.name, model)
