"""No engine of any model is queued while another thread captures one, on a pretended driver."""

import gc
import threading
import time
import weakref
from concurrent.futures import wait
from contextlib import contextmanager

import numpy as np
import pytest

PATIENCE, GLANCE = 10, 0.2
SLOW_SIZE = 100


@pytest.fixture
def compiling(machine, threads):
    """For as long as the block lasts, another model is being queued on another thread."""
    other, entered, done = machine.load("y = engine x"), threading.Event(), threading.Event()

    def on_size(size):
        if size == SLOW_SIZE:
            entered.set()
            assert done.wait(PATIENCE)

    @contextmanager
    def block():
        machine.on_size = on_size
        call = threads.submit(other, x=np.zeros(SLOW_SIZE))
        assert entered.wait(PATIENCE)
        try:
            yield
        finally:
            done.set()
        assert call.result(PATIENCE)["y"].tolist() == [1] * SLOW_SIZE

    return block


def load_loop(machine):
    return machine.load("a = engine x", machine.loop("y = a -> s: c t", "t = engine s", "c = small t"))


@pytest.mark.parametrize("same_model", [True, False])
def test_no_engine_is_queued_until_cuda_has_done_with_a_capture(machine, threads, monkeypatch, same_model):
    run = machine.load("y = engine x")
    other = run if same_model else machine.load("y = engine x")
    if same_model:
        run.executable._lanes._make(None)
    calls, queued = [], []

    def while_ending(graph):
        if not calls:
            before = machine.driver.calls["enqueue"]
            calls.append(threads.submit(other, x=[5, 5]))
            wait(calls, GLANCE)
            queued.append(machine.driver.calls["enqueue"] - before)

    monkeypatch.setattr("cuda.bindings.driver.cuGraphDestroy", while_ending)
    assert run(x=[1])["y"].tolist() == [2]
    assert (queued, calls[0].result(PATIENCE)["y"].tolist()) == ([0], [6, 6])


def test_a_call_goes_without_a_graph_rather_than_wait_for_another_model(machine, compiling):
    run, calls = machine.load("y = engine x"), machine.driver.calls
    with compiling():
        assert [run(x=[value])["y"].tolist() for value in (1, 2)] == [[2], [3]]
        assert calls["cuStreamBeginCapture"] == 0
    assert [run(x=[value])["y"].tolist() for value in (3, 4)] == [[4], [5]]
    assert calls["cuGraphLaunch"] == 1


@pytest.mark.parametrize("has_loop", [False, True])
def test_an_old_graph_serves_on_while_no_fresher_one_can_be_captured(machine, compiling, monkeypatch, has_loop):
    calls = machine.driver.calls
    monkeypatch.setattr(time, "monotonic", lambda: calls["download"] / 20)
    run = load_loop(machine) if has_loop else machine.load("y = engine x")
    right = run(x=[5])["y"].tolist()
    with compiling():
        before = calls.copy()
        assert [run(x=[5])["y"].tolist() for _ in range(40)] == [right] * 40
        since = calls - before
    assert since["cuStreamBeginCapture"] == 0
    assert since["enqueue"] > 0
    assert since["cuGraphLaunch"] >= 30


def test_a_loop_with_no_graph_waits_for_its_turn_and_holds_up_no_other_model(machine, threads, compiling):
    run, third = load_loop(machine), machine.load("y = engine x")
    with compiling():
        call = threads.submit(run, x=[5])
        assert wait([call], GLANCE).not_done
        assert third(x=[1])["y"].tolist() == [2]
        assert machine.driver.calls["cuStreamBeginCapture"] == 0
    assert call.result(PATIENCE)["y"].tolist() == [10]
    assert machine.driver.calls["cuGraphConditionalHandleCreate"] == 1


def test_timing_waits_for_its_graph(machine, threads, compiling):
    run = machine.load("y = engine x")
    with compiling():
        run(x=[1])
        timing = threads.submit(run.executable.device_seconds, 5)
        assert wait([timing], GLANCE).not_done
    timing.result(PATIENCE)
    assert machine.driver.calls["cuGraphLaunch"] == 6


@pytest.fixture
def gate(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.engine_gate._USUAL_SECONDS", PATIENCE)
    return machine.device.activate().engine_gate


@pytest.mark.parametrize(("first", "options"), [("queue", {"compiles": False}), ("capture", {"insists": False})])
def test_a_capture_waits_for_usual_work_to_end(gate, threads, first, options):
    def work():
        capture = threads.submit(gate.capture, lambda: "graph", insists=False)
        assert wait([capture], GLANCE).not_done
        return capture

    assert getattr(gate, first)(work, **options).result(PATIENCE) == "graph"


def test_a_capture_does_not_wait_for_a_batch_to_be_prepared(machine, gate, threads):
    batched, run = machine.load("y = batched x w"), machine.load("y = engine x")
    entered, done = threading.Event(), threading.Event()
    machine.on_size = lambda size: size != SLOW_SIZE or entered.set() or done.wait(PATIENCE)
    batched(x=np.zeros(SLOW_SIZE), w=np.zeros(SLOW_SIZE))
    assert entered.wait(PATIENCE)
    before = machine.driver.calls["cuStreamBeginCapture"]
    try:
        assert threads.submit(run, x=[1]).result(PATIENCE / 2)["y"].tolist() == [2]
        assert machine.driver.calls["cuStreamBeginCapture"] == before
    finally:
        done.set()


@pytest.mark.parametrize(("first", "options"), [("queue", {"compiles": False}), ("capture", {"insists": True})])
def test_an_interrupt_leaves_the_gate_open(gate, threads, first, options):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        getattr(gate, first)(interrupt, **options)
    assert threads.submit(gate.capture, lambda: "graph", insists=False).result(PATIENCE / 2) == "graph"


def test_a_dropped_model_lives_until_its_batch_is_prepared(machine):
    """Else its finalizer would wait for that, perhaps in the capture that keeps the batch from going on."""
    machine.load("y = batched x w")
    executable, done = machine.executables.pop(), threading.Event()
    machine.on_size = lambda size: size != SLOW_SIZE or done.wait(PATIENCE)
    executable.run(dict.fromkeys("xw", np.zeros(SLOW_SIZE, np.float32)), 0, stream=None, out={})
    (aside,) = [thread for thread in threading.enumerate() if thread.name == "trtx-batch"]
    executable = weakref.ref(executable)
    gc.collect()
    assert executable()
    done.set()
    aside.join(PATIENCE)
    gc.collect()
    assert (executable(), machine.driver.memory) == (None, {})
