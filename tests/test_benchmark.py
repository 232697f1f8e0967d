"""The benchmark's logic, with a pretended driver and a pretended engine that doubles its input."""

import ctypes
import importlib
import json
import os
import re
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import report
import timers
from floor import work_of
from isolation import isolated
from results import Results
from workloads import BATCH_RANGE, COLD, RANGES, RECIPES, WORKLOADS

from trtx import Graph, Op, TensorType
from trtx.tooling import show_shape


def memory(address, nbytes):
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)


class Driver:
    """One stream, whose work is done only when it is waited for. A graph holds what was queued during its capture."""

    def __init__(self):
        self.queue, self.before_capture, self.blocks = [], None, []
        stream = SimpleNamespace(handle=7, synchronize=self.synchronize)
        self.pycuda = SimpleNamespace(
            Stream=lambda flags=0: stream,
            pagelocked_empty=np.zeros,
            mem_alloc=self.allocate,
            memcpy_htod_async=lambda to, array, _: self.copy(memory(to, array.nbytes), array),
            memcpy_dtoh_async=lambda array, source, _: self.copy(array, memory(source, array.nbytes)),
        )
        self.bindings = SimpleNamespace(
            cuCtxGetCurrent=lambda: (0, None),
            cuCtxSetCurrent=id,
            CUstream=int,
            CUstream_flags=SimpleNamespace(CU_STREAM_NON_BLOCKING=1),
            CUstreamCaptureMode=SimpleNamespace(CU_STREAM_CAPTURE_MODE_RELAXED=2),
            cuStreamBeginCapture=self.begin_capture,
            cuStreamEndCapture=self.end_capture,
            cuGraphInstantiate=lambda graph, flags: (0, graph),
            cuGraphLaunch=lambda graph, _: (self.queue.extend(graph),),
        )

    def allocate(self, nbytes):
        self.blocks.append(np.zeros(nbytes, np.uint8))
        return self.blocks[-1].ctypes.data

    def copy(self, target, source):
        self.queue.append(lambda: np.copyto(*(one.reshape(-1).view(np.uint8) for one in (target, source))))

    def synchronize(self):
        assert self.before_capture is None
        while self.queue:
            self.queue.pop(0)()

    def begin_capture(self, stream, mode):
        self.before_capture, self.queue = self.queue, []
        return (0,)

    def end_capture(self, stream):
        graph, self.queue, self.before_capture = self.queue, self.before_capture, None
        return 0, graph


class Doubler:
    """An engine and its context. `kernels_run` shows which kernels each run was queued with."""

    def __init__(self, driver):
        self.driver, self.addresses, self.kernels, self.kernels_run = driver, {}, "generic", []
        self.set_tensor_address = self.addresses.__setitem__
        self.get_tensor_mode, self.get_tensor_dtype = {"x": "input"}.get, lambda name: np.float32
        self.create_execution_context = lambda config: self
        self.create_runtime_config = lambda: SimpleNamespace(create_runtime_cache=list, set_runtime_cache=id)

    def __iter__(self):
        return iter("xy")

    def set_input_shape(self, name, shape):
        self.shape = shape

    def get_tensor_shape(self, name):
        return self.shape

    def execute_async_v3(self, stream):
        x, y = (memory(self.addresses[name], 4 * int(np.prod(self.shape))).view(np.float32) for name in "xy")
        kernels = self.kernels
        self.driver.queue.append(lambda: (np.multiply(x, 2, out=y), self.kernels_run.append(kernels)))
        return True


@pytest.fixture
def pretended(monkeypatch):
    driver = Driver()
    modules = {"pycuda": SimpleNamespace(driver=driver.pycuda), "pycuda.driver": driver.pycuda}
    modules |= {"cuda": SimpleNamespace(), "cuda.bindings": SimpleNamespace(driver=driver.bindings)}
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    loaded = SimpleNamespace(**{name: importlib.import_module(name) for name in ("peer", "loops", "recipes")})
    loaded.peer.logger = lambda: None
    loaded.peer.trt = SimpleNamespace(
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda plan: Doubler(driver)),
        TensorIOMode=SimpleNamespace(INPUT="input"),
        nptype=np.dtype,
    )
    yield loaded
    for name in (*vars(loaded), "schedule", "models", "host_loop", "ranges", "ceilings", "extras", "varying"):
        sys.modules.pop(name, None)


def test_every_way_moves_all_of_each_new_input(pretended):
    peer, loops, random = pretended.peer.Peer(b"", largest=(5, 250_000)), pretended.loops, np.random.default_rng(0)
    shapes = [(5, 249_999), (2, 3)]
    made = [(loops.Loop(peer, {"x": np.zeros(shape)}, way), shape) for way in loops.WAYS for shape in shapes]
    for loop, shape in made:
        x = random.random(shape, np.float32)
        assert np.array_equal(loop({"x": x})[0], 2 * x), loop.way
    assert len({str(way) for way in loops.WAYS}) == len(loops.WAYS) == 18  # as the docs say


def test_a_graph_gets_specialised_kernels_only_when_it_is_captured_again(pretended):
    peer, x = pretended.peer.Peer(b"", largest=(4,)), {"x": np.ones(3, np.float32)}
    for prepare, right in ((peer.forget_graphs, "generic"), (lambda: None, "generic"), (peer.forget_graphs, "special")):
        prepare()
        pretended.loops.fastest_loop(peer, x)(x)
        assert peer.context.kernels_run[-1] == right
        peer.context.kernels = "special"


@pytest.mark.parametrize(
    ("errors", "chosen"),
    [
        ([0.02], 0),
        ([0.044, 0.031, None, 0.029, 0.001, 0], 3),
        ([0.5, 0.06, 0.04, None, None, None], 1),
        ([None, 1, 1, 1, 1, 0.2], None),
    ],
)
def test_the_peer_gets_the_fastest_recipe_that_meets_the_limit(pretended, errors, chosen):
    figures = pretended.recipes.choose_recipe(lambda recipe: errors[RECIPES.index(recipe)])
    assert figures.get("peer_recipe") == (None if chosen is None else RECIPES[chosen].name)
    assert ("failed" in figures) == (chosen is None)


def test_the_fastest_is_not_one_that_was_lucky_at_first():
    lucky = iter([1] * 12 + [9] * 99)
    steady = {str(seconds): lambda repeats, seconds=seconds: [seconds] * repeats for seconds in (5, 3, 4, 6)}
    assert timers.fastest({"lucky": lambda repeats: [next(lucky) for _ in range(repeats)], **steady}) == "3"


def test_settling_runs_again_after_the_work_in_the_background(monkeypatch):
    busy, runs = iter([True, True, False, False]), []
    monkeypatch.setattr(timers, "_is_busy", lambda: next(busy))
    assert timers.settle(lambda: runs.append(1), 60)
    assert len(runs) == 2
    assert not timers.settle(list, 0)


def test_a_nan_is_wrong():
    with pytest.raises(AssertionError, match="the peer is wrong"):
        timers.checked_error("the peer", [np.ones(2), np.array([1, np.nan])], [np.ones(2)] * 2)


@pytest.mark.parametrize(
    ("measure", "argument", "seconds", "words"),
    [(os._exit, 3, 60, "died with the status 3"), (time.sleep, 600, 0.1, "more than 0.1 s"), (int, "x", 60, "Value")],
)
def test_a_crash_a_hang_and_an_error_become_figures(measure, argument, seconds, words):
    assert words in isolated(measure, argument, seconds=seconds)["failed"]


def test_figures_from_before_a_failure_are_kept():
    figures = isolated(map, json.loads, ['{"gpu_us": 1}', "broken"])
    assert (figures["gpu_us"], "failed" in figures) == (1, True)


def test_rows_that_are_not_measured_again_stay_only_on_the_same_machine(tmp_path):
    file = tmp_path / "results.json"
    results = Results(file, {"device": "A"}, kept=[])
    results.add("a", {"x": 1})
    results.add("b", {"x": 2, "y": 3})
    Results(file, {"device": "A"}, kept=["a"]).add("b", {"x": 4})
    assert json.loads(file.read_text())["rows"] == {"a": {"x": 1}, "b": {"x": 4}}
    Results(file, {"device": "B"}, kept=["a"]).add("b", {"x": 5})
    assert json.loads(file.read_text())["rows"] == {"b": {"x": 5}}


def texts(rows):
    results = {"machine": {"device": "A", "tensorrt": "B", "cores": 1}, "rows": rows}
    return report.texts_of(results, json.loads((report.HERE / "soak.json").read_text("utf-8")))


def times(**medians):
    return {side: dict.fromkeys(("median", "p10", "p90"), us) for side, us in medians.items()}


def test_the_report_says_what_is_missed_missing_and_over_the_limit():
    row = {"gpu_us": times(trtx=132, peer=100), "trtx_error": 0.001, "peer_error": 0.044, "failed": "compare"}
    found = texts({"ppliteseg-1": row, "crnn_en-6": {"gpu_us": times(trtx=7), "warm_s": 1}})
    assert "the worst model: tuned on | 1.32, from 1 of 11 | 1 | **missed** |" in found["targets"]
    assert f"a warm start, the worst, s | 1.00, from 1 of {len(WORKLOADS)} | 1.5 | met by those |" in found["targets"]
    assert "the peer's loop, geometric mean | not measured" in found["targets"]
    assert re.search(r"crnn_en 6x3x32x100 \| 7 \S+ \| not measured \| not measured", found["gpu_times"])
    assert "**0.0440**, over the limit" in found["errors"]
    assert "missing: ppliteseg-1." in found["machine"]
    assert "**1.32** over 1 of 11 workloads" in found["headline"]
    assert "not tuned on: not measured" in found["headline"]


@pytest.mark.parametrize(("shared", "verdict"), [(9000, "0.90, met"), (8000, "0.80, **missed**")])
def test_the_report_holds_one_model_against_its_copies(shared, verdict):
    soak = json.loads((report.HERE / "soak.json").read_text("utf-8")) | {"throughput": {}}
    assert "| 8 threads, one model | not measured |" in report.load(soak)
    for side, rate in {"one_thread": 1, "one_model": shared, "copies": 10_000}.items():
        soak["throughput"][side] = {"calls_per_second": {"median": rate, "least": 1, "most": 2}, "calls": 7, "wrong": 3}
    assert f"| {verdict} |" in report.load(soak)
    assert "each | 10,000 calls a second (1 to 2); 3 of 7 results differ |" in report.load(soak)


def test_the_means_keep_tuned_models_unseen_ones_and_detectors_apart():
    ours = {one.name: 400 if one.nms or one.loops else 40 if one.tuned else 80 for one in WORKLOADS}
    found = texts({name: {"gpu_us": times(trtx=us, peer=100)} for name, us in ours.items()})["targets"]
    assert "geometric mean: tuned on | 0.40 | 0.5 | met |" in found
    assert "unseen | 0.80 | 0.7 | **missed** |" in found
    assert f"all | {0.4 * 2 ** (4 / 15):.2f} |" in found
    assert "ppyolo_tiny with NMS, over the peer without | 4.00 |" in found
    assert "slanet_ch, over a loop on the host | 4.00 | 0.5 | **missed** |" in found


def test_the_report_holds_the_best_of_each_side_against_the_aim_for_serving():
    def runs(**rates):
        return {
            "64": {side: {"per_second": n, "p50_ms": 1, "p99_ms": 2, "clients_busy": 0.1} for side, n in rates.items()}
        }

    row = {
        "ways": {"proxy": runs(trtx=900, peer=300), "direct 4": runs(trtx=1900, peer=1000)},
        "errors": {"trtx": 0, "peer": 0},
    }
    text = report.serving(
        {"machine": {"device": "A", "ray": "B", "cores": 1, "seconds": 1}, "rows": {"ppocr_cls": row}}
    )
    assert "| with `--proxy` | 64 | 900 (1.0, 2.0) | 300 (1.0, 2.0) | 3.00 |" in text
    assert "1.90 times the peer's best, so the aim of 2 is **missed**" in text


def test_the_report_gives_ranges_and_floors():
    calls = dict(zip(map(show_shape, BATCH_RANGE.new_shapes), (1, 2, 3, 4, 50), strict=True))
    found = texts(
        {
            "ceilings": {"bytes_per_second": 2e12, "operations_per_second": 5e14},
            "resnet50-1": {"work": {"bytes": 1e8, "operations": 8e9}, "chosen": {"fused_launches": 9, "engines": 2}},
            "resnet50-range": {"first_call_ms": calls, "host_mib": 0, "trtx_error": 0},
            "ppocrv5_mobile_det-range": {"gpu_us": times(range=120, one_shape=100), "specialised": False},
        }
    )
    assert "| 50, 16 | 9, 2 |" in found["gpu_times"]
    assert "the worst, ms | 50.00 | 20 | **missed** |\n| the same, the median | 3.00 |" in found["targets"]
    assert "ppocrv5_mobile_det built for its range, over one shape | 1.20 |" in found["targets"]
    assert "still specialising ppocrv5_mobile_det" in found["ranges"]


def test_new_shapes_are_new_and_in_range():
    for one in RANGES:
        assert len(set(one.new_shapes) - {one.workload.shape, one.range[1]}) == 5
        assert np.all(np.clip(one.new_shapes, one.range[0], one.range[2]) == one.new_shapes)


def test_the_ranges_are_those_of_the_models_own_files(shared):
    for one in set(RANGES) - {BATCH_RANGE}:
        text = (shared / "models" / one.workload.model / "inference.yml").read_text("utf-8")
        sizes = re.findall(r"- (\d+)", text[text.index("trt_dynamic_shapes") :])[:12]
        assert np.array_equal(np.reshape(sizes, (3, 4)).astype(int), one.range)


def test_the_floor_counts_convolutions_and_products():
    weights = {"w": np.ones((8, 2, 3, 3), np.float32), "t": np.ones((8, 3, 2, 2), np.float32)}
    ops = [
        Op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "a"}, {"groups": 2}),
        Op("relu", {"X": "a"}, {"Out": "b"}),
        Op("conv2d_transpose", {"Input": "b", "Filter": "t"}, {"Output": "c"}, {"strides": [2, 2]}),
        Op("matmul_v2", {"X": "c", "Y": "c"}, {"Out": "y"}, {"trans_x": True}),
    ]
    graph = Graph({"x": TensorType("float32", (-1, 4, 7, 5))}, ops, ["y"], weights)
    x, a, c, y = 4 * 7 * 5, 8 * 5 * 3, 3 * 10 * 6, 3 * 6 * 6
    elements, terms = (x + 144 + a) + (a + 96 + c) + (2 * c + y), a * 18 + a * 12 + y * 10
    assert work_of(graph, {"x": (1, 4, 7, 5)}) == {"bytes": 2 * elements, "operations": 2 * terms}


@pytest.fixture
def scheduled(pretended, monkeypatch, tmp_path):
    """Runs rows with stand-ins for the measures, and gives what started and ended, in order."""
    schedule, events = importlib.import_module("schedule"), []

    def run(rows, *, resume=False, failing=None):
        def parts(measure, *arguments, seconds):
            event = (measure.__name__, getattr(arguments[0], "name", ""))
            events.append(event)
            time.sleep(0.01)  # lets another thread in, if the schedule has one
            if measure.__name__ in ("build", "cold_start"):
                schedule.models.model_file(tmp_path, arguments[0].name).touch()
            events.append(event)
            yield {"failed": "no"} if event == failing else {"cold_alone_s": 1} if event[0] == "cold_start" else {}

        monkeypatch.setattr(schedule, "parts", parts)
        events.clear()
        results = Results(tmp_path / "results.json", {}, kept=rows if resume else [])
        for row in rows:
            results.retry(row)
        schedule.Schedule(schedule.Options(tmp_path, tmp_path, rows, COLD, False, 8, 8, 1), results)()
        return list(events)

    return run


def test_cold_starts_and_timed_rows_have_the_machine_to_themselves(scheduled):
    events = scheduled([one.name for one in (*WORKLOADS, *RANGES)])
    alone = [event for event in events if event[0] in ("cold_start", "compare", "against_one_shape")]
    assert len(set(alone)) == len(COLD) + len(WORKLOADS) + len(RANGES)
    assert all(events[events.index(event) + 1] == event for event in alone)
    assert {name for measure, name in events if measure == "build"} == {one.name for one in WORKLOADS} - set(COLD)


def test_resuming_repeats_only_what_failed(scheduled):
    rows = [COLD[0], "crnn_en-6"]
    scheduled(rows, failing=("compare", COLD[0]))
    again = {event for event in scheduled(rows, resume=True) if not event[0].startswith("write")}
    assert again == {("compare", COLD[0])}
