"""Times the work of a call on the GPU, whole or kernel by kernel."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable
from copy import copy as shallow_copy
from functools import partial
from itertools import pairwise

import numpy as np
import pycuda.driver as pycuda

from trtx import TrtxError, trt
from trtx.ext import HostStep, LoopStep, tf32_override
from trtx_cuda.batches import Padded
from trtx_cuda.call import Call
from trtx_cuda.capture import capture
from trtx_cuda.control import BoundControl, ControlRunner
from trtx_cuda.engine import BoundEngine
from trtx_cuda.fused import BoundFused
from trtx_cuda.lane import Lane, Work
from trtx_cuda.nvrtc import compile_source
from trtx_cuda.placement import Placement
from trtx_cuda.stopwatch import Subject, seconds_behind_itself
from trtx_cuda.streams import Stream

Row = tuple[str, tuple[str, ...], float]
Rows = list[Row]
_SPIN = "__global__ void spin(long long cycles) { for (cycles += clock64(); clock64() < cycles;) {} }"
_CYCLES_PER_SECOND = 2e9
_MOST_ROUNDS = 5


def _timed(stream: Stream, work: Callable[[], object], repeats: int) -> list[float]:
    """Repeats are queued without a pause, so that the time to launch one hides behind the one before."""
    events = [pycuda.Event() for _ in range(repeats + 1)]
    work()
    for event in events[:-1]:
        event.record(stream.raw)
        work()
    events[-1].record(stream.raw)
    stream.raw.synchronize()
    return [end.time_since(start) / 1e3 for start, end in pairwise(events)]


def _traced(lane: Lane, call: Call) -> list[Work]:
    trace: list[Work] = []
    lane.run(call, trace)
    return trace


def capture_anew(lane: Lane, new_call: Callable[[], Call]) -> list[Placement]:
    """A graph holds the kernels that TensorRT had when it was captured. Returns the stages for which that matters."""
    placements = [work for work in _traced(lane, new_call()) if isinstance(work, Placement) and work.stage.dynamic]
    for placement in placements:
        placement.renew()
    lane.run(new_call())
    return placements


def _again(lane: Lane, call: Call, work: Work, launch: Callable[[Placement], None]) -> None:
    """One part of a call that has run, without the copies of the call's inputs and outputs."""
    if isinstance(work, HostStep):
        lane.evaluate(work, call)
        return
    if isinstance(work, ControlRunner):
        again = shallow_copy(call)  # later stages keep the addresses of the first results
        again.addresses, again.arrays, again.owners, again.is_idle = {**call.addresses}, {**call.arrays}, {}, False
        lane.steer(work, again)
        return
    for copy in work.layout.uploads:
        if copy.name not in lane.loaded.program.inputs:
            lane.transfers.upload(call.arrays[copy.name], copy)
    launch(work)
    if work.stage.needs_host:
        if work.stage.counted:
            lane.download_report(work, call)
        lane.stream.raw.synchronize()


def device_seconds(lane: Lane, call: Call, repeats: int) -> list[float]:
    trace = _traced(lane, call)

    def launch(placement: Placement) -> None:
        placement.launch(lane.stream)

    def work() -> None:
        for part in trace:
            _again(lane, call, part, launch)

    return _timed(lane.stream, work, repeats)


def attribute(lane: Lane, call: Call, repeats: int) -> Rows:
    with lane.stream.uncaptured() as stream:
        return _attribute(lane, call, repeats, stream)


def _attribute(lane: Lane, call: Call, repeats: int, stream: Stream) -> Rows:
    rows: Rows = []
    cubin, (symbol,) = compile_source(_SPIN, ["spin"], lane.loaded.gpu.capability)
    spin = pycuda.module_from_buffer(cubin).get_function(symbol)

    def hold(seconds: float) -> None:
        """Keep the GPU busy while work is queued. Else each short kernel is charged the time that its launch takes."""
        spin(np.int64(seconds * _CYCLES_PER_SECOND), grid=(1, 1, 1), block=(1, 1, 1), stream=stream.raw)

    def step_by_step(placement: Placement) -> None:
        lane.stream.raw.synchronize()
        for index, step in enumerate(placement.stage.steps):
            enqueue = partial(placement.enqueue_step, index, stream)
            if isinstance(step, BoundEngine):
                rows.extend(_layers(step, enqueue, hold, stream, repeats))
            elif isinstance(step, BoundControl):
                rows.append(_control(step, partial(placement.enqueue_step, index), stream, lane.stream, repeats))
            elif isinstance(step, BoundFused):
                rows.extend(_launches(step, enqueue, stream, lane.stream, repeats))
            else:
                assert not isinstance(step, Padded)
                hold(1e-4 * repeats)
                seconds = sum(_timed(stream, enqueue, repeats)) / repeats
                rows.append((f"{step.runner.step.op.type} kernel", step.runner.step.ops, seconds))

    for part in _traced(lane, call):
        start = time.perf_counter()
        _again(lane, call, part, step_by_step)
        if isinstance(part, HostStep):
            rows.append((f"{part.op.type} on the host", part.ops, time.perf_counter() - start))
        elif isinstance(part, ControlRunner):
            rows.append((f"{_kind(part)}, steered by the host", part.step.ops, time.perf_counter() - start))
    return rows


def _kind(runner: ControlRunner) -> str:
    return "loop" if isinstance(runner.step, LoopStep) else "branch"


def _control(
    step: BoundControl, enqueue: Callable[[Stream], None], stream: Stream, captured: Stream, repeats: int
) -> Row:
    """As a whole, since it runs only as a graph."""
    stream.raw.synchronize()
    if not (graph := capture(captured, enqueue, step.engines)):
        raise TrtxError(f"{step.runner.step.ops[0]} cannot be timed. The GPU may be out of memory.")
    repeats = min(repeats, _MOST_ROUNDS)
    return _kind(step.runner), step.runner.step.ops, sum(_timed(captured, graph.launch, repeats)) / repeats


def _launches(step: BoundFused, enqueue: Callable[[], None], stream: Stream, captured: Stream, repeats: int) -> Rows:
    """Launches overlap, so events between them would tell too much. Each is timed behind itself instead.

    That spoils the sums which a launch adds to. So those before it are run again first, and all of them at the end.
    """
    enqueue()
    stream.raw.synchronize()
    launches = step.launches
    subjects = [Subject(launches, at, partial(launches.enqueue, indices=range(at))) for at in range(len(step.labels))]
    seconds = seconds_behind_itself(captured, subjects, min(repeats, _MOST_ROUNDS))
    enqueue()
    return [(f"fused {title}".strip(), tuple(ops), one) for (title, ops), one in zip(step.labels, seconds, strict=True)]


def _layers(
    step: BoundEngine, enqueue: Callable[[], None], hold: Callable[[float], None], stream: Stream, repeats: int
) -> Rows:
    seconds: dict[str, float] = defaultdict(float)

    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            seconds[name] += milliseconds / 1e3 / repeats

    engine = step.runner.engine
    # A profiler cannot be taken off a context again, so it gets one of its own.
    with step.runner.spare() as context:
        enqueue()
        start = time.perf_counter()
        enqueue()
        launch_seconds = time.perf_counter() - start
        context.profiler = Profiler()
        for _ in range(repeats):
            hold(3 * launch_seconds)
            enqueue()
        stream.raw.synchronize()
    with tf32_override():
        information = engine.raw.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    described = json.loads(information)
    metadata = {one["Name"]: str(one.get("Metadata", "")) for one in described["Layers"] if isinstance(one, dict)}
    by_number = {name.rsplit("#", 2)[1]: ops for name, ops in engine.step.layers.items()}
    rows: Rows = []
    for name, mean in seconds.items():
        numbers = re.findall(r"#(\d+)#", name + metadata.get(name, ""))
        rows.append((name, tuple(dict.fromkeys(op for number in numbers for op in by_number.get(number, ()))), mean))
    return rows
