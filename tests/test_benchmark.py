"""The benchmark's logic, with a pretended driver and a pretended engine that doubles its input."""

import ctypes
import importlib
import json
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import report
import timers
from isolation import isolated
from results import Results
from workloads import RECIPES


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
    for name in vars(loaded):
        del sys.modules[name]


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


def test_the_report_says_what_is_missed_missing_and_over_the_limit():
    times = {side: dict.fromkeys(("median", "p10", "p90"), us) for side, us in {"trtx": 132, "peer": 100}.items()}
    row = {"gpu_us": times, "trtx_error": 0.001, "peer_error": 0.044, "peer_recipe": "fp16", "failed": "compare"}
    results = {"machine": {"device": "A", "tensorrt": "B", "cores": 1}, "rows": {"ppliteseg-1": row}}
    texts = report.figures(results, json.loads((report.HERE / "soak.json").read_text("utf-8")))
    assert "| 1.32 | 1.03 | **missed** |" in texts["targets"]
    assert "the peer's loop, the worst model | not measured" in texts["targets"]
    assert "**0.0440**, over the limit" in texts["gpu_times"]
    assert "missing: ppliteseg-1." in texts["machine"]
    assert "NumPy" not in texts["headline"]
